// Finds how a local tree differs from a stored folder. It goes by content, since times do not survive a copy.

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
  type Cluster,
  type ListedFile,
  type Meter,
  type WriteOptions,
} from '../../sdfs/index.ts';
import type { LocalFile, LocalTree } from './local-tree.ts';

const FILES_PER_TURN = 100;

async function digestOf({ path, sizeBytes }: LocalFile, signal: AbortSignal | undefined): Promise<string> {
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
  const isKept = old.fewestReplicas > 0 && old.replicas === (replicas ?? old.replicas);
  return (
    isKept &&
    old.sizeBytes === file.sizeBytes &&
    old.digest === (await digestOf(file, signal).catch(() => undefined))
  );
}

export interface Comparison {
  changed: LocalFile[];
  identical: LocalFile[];
  goneNames: string[];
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
  const local = new Map(tree.files.map((file) => [file.name, file]));
  const identical = [];
  const goneNames = [];
  const request = { name: folderPrefix(folder), isPrefix: true };
  for await (const old of allFiles((after) => cluster.call(listFiles, { ...request, after }, { signal }))) {
    const file = local.get(old.name);
    if (!file) {
      if (![old.name, ...foldersAbove(old.name)].some((name) => tree.omittedNames.has(name)))
        goneNames.push(old.name);
    } else if (await isIdentical(file, old, options)) {
      if (identical.push(file) % FILES_PER_TURN === 0) await nextTurn();
      local.delete(file.name);
      meter.add(file.sizeBytes, 1);
    }
    signal?.throwIfAborted();
  }
  return { changed: [...local.values()], identical, goneNames };
}
