// Answers questions on old versions and the trash.

import { quote } from '../../base/index.ts';
import type { SdfsHost } from '../host.ts';
import type { Page } from '../methods.ts';
import { fileName, folderName, folderPrefix } from '../names.ts';
import { refusal } from '../state/file-tree.ts';
import { changeIdOf, numberOf, type OldVersion, type Trash } from '../state/trash.ts';
import type { Timings } from '../timings.ts';
import {
  listTrash,
  listTrashChildren,
  listVersions,
  readRetention,
  trashTotal,
  type KeptVersion,
  type TrashEntry,
  type VersionInfo,
} from '../version-methods.ts';
import { serveRead } from './forwarding.ts';
import { infoOf } from './reads.ts';

const VERSIONS_PER_PAGE = 2000;

function describe({ header }: Trash, versions: readonly OldVersion[]): KeptVersion[] {
  return versions.toReversed().map(({ file, removal }) => ({
    ...infoOf(file),
    version: numberOf(file),
    removal: {
      reason: removal.deletionId === undefined ? 'replaced' : 'deleted',
      by: removal.by,
      atMs: removal.atMs,
      changeId: changeIdOf(removal),
      remainingMs: Math.max(0, removal.clockMs + header.retention.keepMs - header.clockMs),
    },
  }));
}

function pageOf(trash: Trash, name: string, after: string | undefined): Page<KeptVersion> {
  const files = after === undefined ? describe(trash, trash.versionsOf(name)) : [];
  for (const history of trash.withPrefix(
    folderPrefix(name),
    after === undefined ? undefined : `${after}\0`,
  )) {
    if (files.push(...describe(trash, history.versions)) >= VERSIONS_PER_PAGE)
      return { files, next: history.name };
  }
  return { files };
}

/** A folder costs one search, however much lies below it. */
function* childrenOf(trash: Trash, prefix: string, start = prefix): Generator<TrashEntry> {
  for (let next = start; ;) {
    const [history] = trash.withPrefix(prefix, next);
    if (!history) return;
    const { name, versions } = history;
    const end = name.indexOf('/', prefix.length);
    if (end === -1) {
      yield {
        kind: 'file',
        name,
        newest: describe(trash, versions.slice(-1))[0]!,
        versionCount: versions.length,
      };
      next = `${name}\0`;
    } else {
      yield { kind: 'folder', name: name.slice(0, end) };
      // The character 0 comes just after the slash.
      next = `${name.slice(0, end)}0`;
    }
  }
}

export function serveVersionReads(host: SdfsHost, timings: Timings): void {
  const { namespace } = host;

  serveRead(host, listVersions, (request): VersionInfo[] => {
    const { files, trash } = namespace;
    const name = fileName(request.name);
    const current = files.get(name);
    const old = describe(trash, trash.versionsOf(name));
    if (current) return [{ ...infoOf(current), version: numberOf(current) }, ...old];
    if (old.length > 0) return old;
    const isFolder = files.isFolder(name) || !trash.withPrefix(folderPrefix(name)).next().done;
    throw refusal(
      'not-found',
      isFolder
        ? `${quote(name)} is a folder, and only files have versions. \`trash\` lists the old versions in a folder.`
        : `There is no file ${quote(name)} in SDFS, and no old version of one. \`ls\` and \`trash\` show what there is.`,
    );
  });

  serveRead(host, listTrash, ({ name, after }) => pageOf(namespace.trash, folderName(name), after));

  serveRead(host, listTrashChildren, ({ name, start, maxCount }) =>
    childrenOf(namespace.trash, folderPrefix(folderName(name)), start)
      .take(maxCount)
      .toArray(),
  );

  serveRead(host, trashTotal, (request) => {
    const { trash } = namespace;
    const name = folderName(request.name);
    const total = { fileCount: 0, sizeBytes: 0, lastSerial: trash.header.lastSerial };
    if (name === '') return { ...total, ...trash.total };
    const add = (versions: readonly OldVersion[]): void => {
      total.fileCount += versions.length;
      for (const { file } of versions) total.sizeBytes += file.sizeBytes;
    };
    add(trash.versionsOf(name));
    for (const { versions } of trash.withPrefix(folderPrefix(name))) add(versions);
    return total;
  });

  serveRead(host, readRetention, () => ({
    ...namespace.trash.header.retention,
    maxCount: timings.maxTrashCount,
  }));
}
