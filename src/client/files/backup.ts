// Carries a maple's PREFIX, and the settings of files, from `getdir` to `putdir`, which may be on another cluster.

import { randomUUID } from 'node:crypto';
import { posix } from 'node:path';
import { printable, quote } from '../../base/index.ts';
import { RpcError } from '../../net/index.ts';
import {
  ATTRIBUTES_FILE,
  DEFAULT_REPLICAS,
  LocalFileError,
  PERMISSION_BITS,
  addKeying,
  allFiles,
  compareNames,
  inBatches,
  lookupFolder,
  readKeying,
  streamSource,
  type Cluster,
  type FileInfo,
  type KeyedSource,
  type LocatedFile,
  type Omissions,
  type ReadOptions,
  type Upload,
  type WrittenFile,
} from '../../sdfs/index.ts';
import {
  encodeBackupFile,
  keysHeader,
  meaningOf,
  readBackupFile,
  settingsHeader,
  type BackupFile,
  type FileSettings,
  type KeysHeader,
} from './backup-format.ts';
import type { LocalFile, LocalTree } from './local-tree.ts';

/** The stored files of a folder, by their names. */
export type StoredIds = Map<string, Pick<LocatedFile, 'id' | 'sizeBytes' | 'digest'>>;

/**
 * What a local copy of the file would not tell. Only a copy of the whole store notes it for ordinary files, so that
 * the copy of any other folder has no file that the user did not expect.
 */
export function settingsOf(file: FileInfo, name: string, isWholeStore: boolean): FileSettings | undefined {
  const { attributes = {}, isKeyed } = file;
  if (posix.basename(name) === ATTRIBUTES_FILE) return { name, attributes };
  if (!isWholeStore) return undefined;
  const replicas = isKeyed || file.replicas === DEFAULT_REPLICAS ? undefined : file.replicas;
  const isUnusual = attributes.atimeMs !== undefined || (attributes.mode ?? 0) > PERMISSION_BITS;
  if (isUnusual) return { name, replicas, attributes };
  return replicas === undefined ? undefined : { name, replicas };
}

/** The PREFIX as it is at the first step, as the bytes of a local file. */
export async function* encodeKeys(
  cluster: Cluster,
  file: LocatedFile,
  read: (file: LocatedFile) => AsyncIterable<Buffer>,
  { stale, signal }: ReadOptions,
): AsyncGenerator<Buffer> {
  const { name, replicas } = file;
  const readPage = async (
    firstPart: number,
    firstSource: number,
  ): Promise<NonNullable<typeof readKeying.response>> => {
    const page = await cluster.call(readKeying, { prefix: name, firstPart, firstSource, stale }, { signal });
    if (page.id === file.id) return page;
    throw new RpcError('not-found', `${quote(name)} was replaced while it was read. Read it again.`);
  };
  const { metadata, sizeBytes, partCount, sourceCount, parts, sources } = await readPage(0, 0);
  while (parts.length < partCount || sources.length < sourceCount) {
    const page = await readPage(parts.length, sources.length);
    parts.push(...page.parts.slice(0, partCount - parts.length));
    sources.push(...page.sources.slice(0, sourceCount - sources.length));
  }
  yield* encodeBackupFile({ name, replicas, metadata, parts, sources }, read({ ...file, sizeBytes }));
}

/**
 * Turns the files that `getdir` wrote for itself into what they stand for. A damaged PREFIX is left out, as a file that
 * cannot be read is. Damaged settings concern any file, so they fail the call. The files come in the order of their names.
 */
export async function readBackupIn(
  tree: LocalTree,
  omissions: Omissions,
  signal: AbortSignal | undefined,
): Promise<LocalTree> {
  const files = new Map<string, LocalFile>();
  const settings: FileSettings[] = [];
  const omittedNames = new Set([...tree.omittedNames].flatMap((name) => [name, meaningOf(name).name]));
  for (const local of tree.files) {
    const { kind, name } = meaningOf(local.name);
    if (kind === 'settings') {
      for (const each of (await readBackupFile(local.path, settingsHeader, signal)).header.files)
        settings.push({ ...each, name: name + each.name });
      continue;
    }
    const other = files.get(name);
    if (other) {
      const cause = `${printable(other.path)} and ${printable(local.path)} would both be stored as ${quote(name)}`;
      throw new LocalFileError(`${cause}. Delete the one that is out of date.`);
    }
    try {
      const keys = kind === 'keys' ? await readBackupFile(local.path, keysHeader, signal) : undefined;
      files.set(name, {
        ...local,
        name,
        ...(keys && { keys, sizeBytes: keys.bodyBytes, replicas: keys.header.replicas }),
      });
    } catch (error) {
      if (!(error instanceof LocalFileError)) throw error;
      omittedNames.add(name);
      omissions.fail(error.message);
    }
  }
  for (const { name, replicas, attributes } of settings) {
    const file = files.get(name);
    if (file)
      files.set(name, {
        ...file,
        replicas: replicas ?? file.replicas,
        attributes: attributes ?? file.attributes,
      });
  }
  return { files: [...files.values()].sort((a, b) => compareNames(a.name, b.name)), omittedNames };
}

/** It covers the header too, so a PREFIX never counts as identical to a file that has the bytes of its runs. */
export function digestOfKeys({ checksum }: BackupFile<KeysHeader>): string {
  return `k1:${checksum}`;
}

export async function storedIdsIn(
  cluster: Cluster,
  folder: string,
  signal: AbortSignal | undefined,
): Promise<StoredIds> {
  const ids: StoredIds = new Map();
  for await (const { name, id, sizeBytes, digest } of allFiles((after) =>
    cluster.call(lookupFolder, { folder, after }, { signal }),
  ))
    ids.set(name, { id, sizeBytes, digest });
  return ids;
}

/**
 * `maple --append` knows a source by its id, which is new once the source has been restored. Without the new one, it
 * would add a source that had been renamed a second time.
 */
function restoredSources(header: KeysHeader, prefix: string, ids: StoredIds): KeyedSource[] {
  const [oldFolder, newFolder] = [posix.dirname(`/${header.name}`), posix.dirname(`/${prefix}`)];
  const moved = (name: string): string =>
    posix.join(newFolder, posix.relative(oldFolder, `/${name}`)).slice(1);
  return header.sources.map(({ storedAs, ...source }) => {
    const file = storedAs && ids.get(moved(storedAs.name));
    const isSame =
      file && file.sizeBytes === storedAs.sizeBytes && ['', file.digest].includes(storedAs.digest);
    return isSame ? { ...source, name: moved(source.name), fileId: file.id } : source;
  });
}

/** The upload must commit what this gives next, and nothing with it. */
export async function sendKeys(
  cluster: Cluster,
  upload: Upload,
  name: string,
  keys: BackupFile<KeysHeader>,
  ids: StoredIds,
): Promise<WrittenFile> {
  const { metadata, parts } = keys.header;
  const add = (lists: Partial<Pick<KeysHeader, 'parts' | 'sources'>>): Promise<null> =>
    cluster.call(
      addKeying,
      { requestId: randomUUID(), uploadId: upload.id, metadata, parts: [], sources: [], ...lists },
      { signal: upload.signal },
    );
  const file = await upload.sendFile(name, { ...streamSource(keys.body()), sizeBytes: keys.bodyBytes });
  if (parts.length === 0) await add({});
  for (const batch of inBatches(parts)) await add({ parts: batch });
  for (const batch of inBatches(restoredSources(keys.header, name, ids))) await add({ sources: batch });
  return { ...file, digest: digestOfKeys(keys) };
}
