// Reads an index where it is: in a local folder, or in SDFS.

import { createWriteStream, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { OperationError, UsageError, causeOf } from '../../base/index.ts';
import { readFile } from '../../client/index.ts';
import { Scratch, withSdfsMark } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import type { Cluster } from '../../sdfs/index.ts';
import { MANIFEST_FILE, parseManifest, shardFileName, type Manifest, type ShardRole } from './manifest.ts';
import { Shard } from './shard-file.ts';

export interface IndexSource {
  /** As the user knows it. */
  name: string;
  read(file: string): Buffer | Promise<Buffer>;
  /** Returns a descriptor of the file, or of a copy. */
  open(file: string): number | Promise<number>;
}

export function localIndex(folder: string): IndexSource {
  return {
    name: folder,
    read: (file) => readFileSync(join(folder, file)),
    open: (file) => openSync(join(folder, file), 'r'),
  };
}

export function storedIndex(
  cluster: Cluster,
  folder: string,
  tmp: string | undefined,
  signal: AbortSignal,
): IndexSource {
  const bytesOf = async (file: string): Promise<AsyncGenerator<Buffer>> =>
    (await readFile(cluster, `${folder}/${file}`, { signal })).bytes;
  return {
    name: withSdfsMark(folder),
    read: async (file) => buffer(await bytesOf(file)),
    // The copy loses its name at once, so its space comes back however the server ends.
    open: async (file) => {
      await using scratch = new Scratch(tmp);
      const copy = join(scratch.folder, file);
      await pipeline(await bytesOf(file), createWriteStream(copy));
      return openSync(copy, 'r');
    },
  };
}

async function reading<Result>(
  source: IndexSource,
  file: string,
  action: (file: string) => Result | Promise<Result>,
): Promise<Result> {
  try {
    return await action(file);
  } catch (error) {
    if (error instanceof OperationError && !isRpcError(error, 'not-found')) throw error;
    const cause = error instanceof OperationError ? 'there is no such file' : causeOf(error);
    throw new UsageError(
      `Cannot read ${file} of the index ${source.name}: ${cause}. An index is a folder that search index has made.`,
    );
  }
}

export async function readManifest(source: IndexSource): Promise<Manifest> {
  return parseManifest(await reading(source, MANIFEST_FILE, source.read), source.name);
}

export async function openShard(
  source: IndexSource,
  { digests }: Manifest,
  { role, shard }: { role: ShardRole; shard: number },
  signal?: AbortSignal,
): Promise<Shard> {
  const file = shardFileName(role, shard);
  return Shard.open(
    await reading(source, file, source.open),
    `${source.name}/${file}`,
    digests[file],
    signal,
  );
}
