// Fetches the blocks of a PREFIX that a read needs, a batch at a time, into a temporary file for the merge.

import { mkdtemp, open, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { OperationError, Semaphore, causeOf, printable, quote } from '../../base/index.ts';
import { runsOfKeyed, type KeyedRuns } from '../../jobs/index.ts';
import { RpcError } from '../../net/index.ts';
import {
  Download,
  fileName,
  locateIds,
  lookupKeyed,
  type Cluster,
  type FileVersion,
  type ReadOptions,
} from '../../sdfs/index.ts';
import { StoredRuns, type Partition, type Run } from '../../workers/index.ts';

const FETCHES_AT_ONCE = 8;

export interface VersionOptions extends ReadOptions {
  /** By default the current one. For `PREFIX_K` it is the version of the PREFIX. */
  version?: number | undefined;
}

export type StoredKeys = FileVersion & KeyedRuns;

/** Chooses from the runs' indexes what to merge, and in which order. */
export type Selection = (stored: StoredRuns, runs: Run[], keys: StoredKeys) => Partition[];

interface ByteRange {
  start: number;
  end: number;
}

/** The PREFIX as it is now. What is appended later is left out. */
export async function lookupKeys(
  cluster: Cluster,
  name: string,
  { stale, version, signal }: VersionOptions = {},
): Promise<StoredKeys> {
  const prefix = fileName(name);
  const set = await cluster.call(lookupKeyed, { prefix, firstPart: 0, stale, version }, { signal });
  const parts = [...set.parts];
  while (parts.length < set.partCount) {
    const page = await cluster.call(
      lookupKeyed,
      { prefix, firstPart: parts.length, stale, version },
      { signal },
    );
    if (page.id !== set.id)
      throw new RpcError('not-found', `${quote(prefix)} was replaced while it was read. Read it again.`);
    parts.push(...page.parts.slice(0, set.partCount - parts.length));
  }
  const { id, sizeBytes, modifiedMs } = set;
  return { id, name: prefix, sizeBytes, modifiedMs, ...runsOfKeyed({ ...set, parts }) };
}

function failLocally(error: unknown): never {
  const cause = `Cannot keep temporary files in ${printable(tmpdir())}: ${causeOf(error)}`;
  throw new OperationError(`${cause}. Name another folder in TMPDIR.`);
}

/** The file then holds just these ranges, each at its own offset. */
async function fetchInto(
  path: string,
  ranges: ByteRange[],
  read: (range: ByteRange) => AsyncIterable<Buffer>,
): Promise<void> {
  const file = await open(path, 'w').catch(failLocally);
  const turns = new Semaphore(FETCHES_AT_ONCE);
  const fetch = async (range: ByteRange): Promise<void> => {
    let position = range.start;
    for await (const piece of read(range)) {
      for (let done = 0; done < piece.length;)
        done += (await file.write(piece, done, piece.length - done, position + done).catch(failLocally))
          .bytesWritten;
      position += piece.length;
    }
  };
  await Promise.all(ranges.map((range) => turns.run(() => fetch(range)))).finally(() => file.close());
}

/** Nothing is held before its first step, or after it ends or is returned. */
export async function* readPartitions<Item>(
  cluster: Cluster,
  keys: StoredKeys,
  select: Selection,
  merge: (stored: StoredRuns, partition: Partition) => Iterable<Item>,
  options: ReadOptions,
): AsyncGenerator<Item> {
  const located = (await locateIds(cluster, [keys.id], options)).get(keys.id);
  if (!located) return;
  const folder = await mkdtemp(join(tmpdir(), 'maplejuice-')).catch(failLocally);
  const download = new Download(cluster, options);
  try {
    download.keep([located]);
    const file = await download.withAllBlocks(located);
    const read = ({ start, end }: ByteRange): AsyncIterable<Buffer> => download.read(file, start, end);
    const path = join(folder, 'runs');
    const runs = keys.runs.map((run) => ({ ...run, path }));
    const indexes = runs.map(({ end, indexEnd }) => ({ start: end, end: indexEnd }));
    await fetchInto(path, indexes, read);
    const stored = new StoredRuns(folder, keys.format, download.signal);
    for (const partition of select(stored, runs, keys)) {
      await fetchInto(path, partition.slices, read);
      for (const item of merge(stored, partition)) {
        yield item;
        // At a node's console, this thread also sends the heartbeats.
        await nextTurn();
        download.signal.throwIfAborted();
      }
    }
  } finally {
    await download.close();
    await rm(folder, { recursive: true, force: true });
  }
}
