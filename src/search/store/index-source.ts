// Reads the manifest and the shards of an index, in whichever storage it is.

import { openSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { OperationError, UsageError, causeOf } from '../../base/index.ts';
import { Scratch } from '../../jobs/index.ts';
import { childOf, fetchFile, isNotFound, type Location, type Storage } from '../../storage/index.ts';
import { MANIFEST_FILE, parseManifest, shardFileName, type Manifest, type ShardRole } from './manifest.ts';
import { Shard } from './shard-file.ts';

export interface IndexSource {
  storage: Storage;
  folder: Location;
  /** Where a shard that is not local is copied to. */
  tmp?: string | undefined;
  signal: AbortSignal;
}

async function explainingFailure<Result>(
  { folder, signal }: IndexSource,
  file: string,
  work: Promise<Result>,
): Promise<Result> {
  try {
    return await work;
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof OperationError && !isNotFound(error)) throw error;
    const cause = error instanceof OperationError ? 'there is no such file' : causeOf(error);
    throw new UsageError(
      `Cannot read ${file} of the index ${folder.text}: ${cause}. An index is a folder that search index has made.`,
    );
  }
}

/** Returns a descriptor of the file or of a copy. A copy is unlinked at once, so it is freed however the server ends. */
async function openFile({ storage, folder, tmp, signal }: IndexSource, file: string): Promise<number> {
  await using cleanUps = new AsyncDisposableStack();
  const scratchFolder = (): string => cleanUps.use(new Scratch(tmp)).folder;
  return openSync(await fetchFile(storage, childOf(folder, file), scratchFolder, signal), 'r');
}

export async function readManifest(source: IndexSource): Promise<Manifest> {
  const { storage, folder, signal } = source;
  const reading = buffer(storage.read(childOf(folder, MANIFEST_FILE), { signal }));
  return parseManifest(await explainingFailure(source, MANIFEST_FILE, reading), folder.text);
}

export async function openShard(
  source: IndexSource,
  { digests }: Manifest,
  { role, shard }: { role: ShardRole; shard: number },
): Promise<Shard> {
  const file = shardFileName(role, shard);
  const descriptor = await explainingFailure(source, file, openFile(source, file));
  return Shard.open(descriptor, `${source.folder.text}/${file}`, digests[file], source.signal);
}
