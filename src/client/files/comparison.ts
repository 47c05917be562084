// Finds how a local tree differs from a stored folder. It goes by content, since a file can change and keep its time.

import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  Digest,
  PIECE_BYTES,
  SMALL_BLOCK_BYTES,
  allFiles,
  folderPrefix,
  foldersAbove,
  listFiles,
  openSource,
  readSmallFile,
  type AttributeUpdate,
  type Cluster,
  type ListedFile,
  type Meter,
  type WriteOptions,
} from '../../sdfs/index.ts';
import { digestOfKeys } from './backup.ts';
import type { LocalFile, LocalTree } from './local-tree.ts';

const FILES_PER_TURN = 100;

async function digestOf(
  { path, sizeBytes, keys }: LocalFile,
  signal: AbortSignal | undefined,
): Promise<string> {
  if (keys) return digestOfKeys(keys);
  const digest = new Digest();
  if (sizeBytes <= SMALL_BLOCK_BYTES) return digest.add(readSmallFile(path)).finish();
  const source = await openSource(path);
  const buffer = Buffer.allocUnsafe(PIECE_BYTES);
  try {
    for (let length; !signal?.aborted && (length = await source.fill(buffer)) > 0;)
      digest.add(buffer.subarray(0, length));
    return digest.finish();
  } finally {
    source.close();
  }
}

/** A file that cannot be read counts as changed: storing it then reports the cause. */
async function isIdentical(
  file: LocalFile,
  old: ListedFile,
  { replicas, signal }: WriteOptions,
): Promise<boolean> {
  const isKept = old.fewestReplicas > 0 && old.replicas === (replicas ?? file.replicas ?? old.replicas);
  return (
    isKept &&
    old.sizeBytes === file.sizeBytes &&
    old.digest === (await digestOf(file, signal).catch(() => undefined))
  );
}

function hasAttributesOf({ attributes }: LocalFile, { attributes: old = {} }: ListedFile): boolean {
  return (['mode', 'mtimeMs', 'atimeMs'] as const).every((key) => (attributes[key] ?? old[key]) === old[key]);
}

export interface Comparison {
  changed: (LocalFile & { isReplacing?: true })[];
  identical: LocalFile[];
  /** For the identical files that have another mode or time. */
  updates: (AttributeUpdate & { sizeBytes: number })[];
  gone: { name: string; sizeBytes: number }[];
}

/** Identical files count as done. */
export async function compare(
  cluster: Cluster,
  tree: LocalTree,
  folder: string,
  meter: Meter,
  options: WriteOptions,
): Promise<Comparison> {
  const { signal } = options;
  const local = new Map<string, Comparison['changed'][number]>(tree.files.map((file) => [file.name, file]));
  const identical = [];
  const updates = [];
  const gone = [];
  const request = { name: folderPrefix(folder), isPrefix: true };
  for await (const old of allFiles((after) => cluster.call(listFiles, { ...request, after }, { signal }))) {
    const { name, sizeBytes, digest } = old;
    const file = local.get(name);
    if (!file) {
      if (![name, ...foldersAbove(name)].some((each) => tree.omittedNames.has(each)))
        gone.push({ name, sizeBytes });
    } else if (await isIdentical(file, old, options)) {
      if (identical.push(file) % FILES_PER_TURN === 0) await nextTurn();
      local.delete(file.name);
      if (!hasAttributesOf(file, old)) updates.push({ name, sizeBytes, digest, attributes: file.attributes });
      meter.add(sizeBytes, 1);
    } else {
      local.set(name, { ...file, isReplacing: true });
    }
    signal?.throwIfAborted();
  }
  return { changed: [...local.values()], identical, updates, gone };
}
