// Shows the names as a tree. A folder costs one search, however many files lie below it.

import type { SdfsHost } from '../host.ts';
import { membersById } from '../members.ts';
import type { FileInfo, Page } from '../methods.ts';
import { attributesFileOf, folderName, folderPrefix } from '../names.ts';
import { attributesOf } from '../state/attributes.ts';
import type { StoredFile } from '../state/block-table.ts';
import type { FileTree } from '../state/file-tree.ts';
import {
  countFolders,
  describeName,
  listChildren,
  listLevels,
  type FolderCount,
  type TreeEntry,
} from '../tree-methods.ts';
import { serveRead } from './forwarding.ts';
import { infoOf, listed } from './reads.ts';

const ENTRIES_PER_PAGE = 1000;
/** Counting this many takes a few milliseconds of the main thread. */
const FILES_COUNTED_PER_PAGE = 20_000;

type FolderEntry = Extract<TreeEntry, { kind: 'folder' }>;

/** No name lies between an entry and this. `0` is the character after `/`. */
function successorOf({ kind, name }: TreeEntry): string {
  return name + (kind === 'file' ? '\0' : '0');
}

function folderEntry(tree: FileTree, name: string, modifiedMs: number): FolderEntry {
  return {
    kind: 'folder',
    name,
    modifiedMs,
    attributes: attributesOf(tree.get(attributesFileOf(name)) ?? {}),
  };
}

/** The folder that holds the name `depth` levels below `prefix`, if the name is that deep. */
function folderAt(name: string, prefix: string, depth: number): string | undefined {
  let end = prefix.length - 1;
  for (let level = 0; level < depth; level++) {
    end = name.indexOf('/', end + 1);
    if (end === -1) return undefined;
  }
  return name.slice(0, Math.max(end, 0));
}

function levelsOf<File extends FileInfo>(
  tree: FileTree,
  { name, depth, after }: { name: string; depth: number; after?: string | undefined },
  describe: (file: StoredFile) => File,
  weigh: (file: StoredFile) => number = () => 1,
): Page<FolderEntry | ({ kind: 'file' } & File)> {
  const prefix = folderPrefix(folderName(name));
  const files = [];
  let next = after ?? prefix;
  for (let weight = 0; weight < ENTRIES_PER_PAGE;) {
    const [file] = tree.withPrefix(prefix, next);
    if (!file) return { files };
    const folder = folderAt(file.name, prefix, depth);
    const entry =
      folder === undefined
        ? { kind: 'file' as const, ...describe(file) }
        : folderEntry(tree, folder, file.modifiedMs);
    files.push(entry);
    weight += folder === undefined ? weigh(file) : 1;
    next = successorOf(entry);
  }
  return { files, next };
}

function countsOf(tree: FileTree, prefix: string, depth: number, start: string): Page<FolderCount> {
  const counts: FolderCount[] = [];
  let fileCount = 0;
  for (const { name, sizeBytes } of tree.withPrefix(prefix, start)) {
    if (fileCount++ === FILES_COUNTED_PER_PAGE || counts.length === ENTRIES_PER_PAGE)
      return { files: counts, next: name };
    const folder = folderAt(name, prefix, depth) ?? name.slice(0, Math.max(name.lastIndexOf('/'), 0));
    if (counts.at(-1)?.name !== folder) counts.push({ name: folder, fileCount: 0, sizeBytes: 0 });
    const count = counts.at(-1)!;
    count.fileCount++;
    count.sizeBytes += sizeBytes;
  }
  return { files: counts };
}

export function serveTreeReads(host: SdfsHost): void {
  const { namespace } = host;

  serveRead(host, describeName, (request): TreeEntry | null => {
    const name = folderName(request.name);
    const file = namespace.files.get(name);
    if (file) return { kind: 'file', ...infoOf(file) };
    const [first] = namespace.files.withPrefix(folderPrefix(name));
    return first || name === '' ? folderEntry(namespace.files, name, first?.modifiedMs ?? 0) : null;
  });

  serveRead(host, listChildren, ({ name, after }) =>
    levelsOf(namespace.files, { name, depth: 1, after }, infoOf),
  );

  serveRead(host, listLevels, (request) => {
    const members = membersById(host);
    return levelsOf(
      namespace.files,
      request,
      (file) => listed(file, members),
      ({ blocks }) => blocks.length || 1,
    );
  });

  serveRead(host, countFolders, ({ name, depth, after }) => {
    const prefix = folderPrefix(folderName(name));
    return countsOf(namespace.files, prefix, depth, after ?? prefix);
  });
}
