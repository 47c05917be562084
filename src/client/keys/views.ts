// The ways to read a PREFIX: one key as a file, a range of keys, or the list of its keys.

import { MIB, quote, shellWord } from '../../base/index.ts';
import { RpcError } from '../../net/index.ts';
import { MAX_NAME_BYTES, Meter, findPrefixes, type Cluster, type ReadOptions } from '../../sdfs/index.ts';
import type { KeyRange, KeySize, Partition, Run, StoredRuns } from '../../workers/index.ts';
import { keyName, keysSpelled } from './key-names.ts';
import { lookupKeys, readPartitions, type Selection, type StoredKeys } from './key-reader.ts';

/** About this much is fetched before its first line is given. */
const BATCH_BYTES = 8 * MIB;

/** Two neighbouring batches may each need the same block of every run, so they must be much larger. */
const BATCH_BYTES_PER_RUN = MIB;

export interface KeyView {
  prefix: string;
  /** One character a byte. */
  key: string;
}

function bytesIn(slices: Partition['slices']): number {
  return slices.reduce((total, { start, end }) => total + end - start, 0);
}

function everyKey(stored: StoredRuns, runs: Run[]): Partition[] {
  const batchBytes = Math.max(BATCH_BYTES, runs.length * BATCH_BYTES_PER_RUN);
  return stored.cut(runs, Math.ceil(bytesIn(runs) / batchBytes));
}

/** Unless they are sorted or folded, a key's lines in one run simply follow those in the run before. */
function oneKey(key: string): Selection {
  return (stored, runs, { format }) => {
    const whole = stored.select(runs, { from: key, to: `${key}\0` });
    if (format.sortValues || format.combinedBy) return [whole];
    let totalBytes = 0;
    const batches = Map.groupBy(whole.slices, (slice) =>
      Math.floor((totalBytes += bytesIn([slice])) / BATCH_BYTES),
    );
    return [...batches.values()].map((slices) => ({ ...whole, slices }));
  };
}

async function* linesOf(
  cluster: Cluster,
  prefix: string,
  select: Selection,
  options: ReadOptions,
): AsyncGenerator<Buffer> {
  const keys = await lookupKeys(cluster, prefix, options);
  const meter = new Meter(options, undefined, 1);
  const merge = (stored: StoredRuns, partition: Partition): Iterable<Buffer> => stored.lines(partition);
  for await (const lines of readPartitions(cluster, keys, select, merge, options)) {
    meter.add(lines.length);
    if (lines.length > 0) yield lines;
  }
}

/** The lines of these keys, as a juice program would get them. */
export function readKeyRange(
  cluster: Cluster,
  prefix: string,
  range: KeyRange,
  options: ReadOptions = {},
): AsyncGenerator<Buffer> {
  const isWhole = range.from === undefined && range.to === undefined;
  return linesOf(
    cluster,
    prefix,
    isWhole ? everyKey : (stored, runs) => [stored.select(runs, range)],
    options,
  );
}

/** In byte order, in batches. */
export function listKeys(
  cluster: Cluster,
  keys: StoredKeys,
  options: ReadOptions = {},
): AsyncGenerator<KeySize[]> {
  return readPartitions(cluster, keys, everyKey, (stored, partition) => stored.keys(partition), options);
}

/** What the name may stand for, likeliest first: `a_b_c` is the key `c` of `a_b`, else `b_c` of `a`. */
export async function findKeyViews(
  cluster: Cluster,
  name: string,
  { stale, signal }: ReadOptions = {},
): Promise<KeyView[]> {
  if (!name.includes('_')) return [];
  const matches = await cluster.call(
    findPrefixes,
    { name: name.slice(0, MAX_NAME_BYTES + 1), stale },
    { signal },
  );
  return matches.flatMap(({ prefix, keyStart }) =>
    keysSpelled(name.slice(keyStart)).map((key) => ({ prefix, key })),
  );
}

/** Reads the first of the views that has any line, and returns it. */
export async function* readKeyView(
  cluster: Cluster,
  views: KeyView[],
  options: ReadOptions = {},
): AsyncGenerator<Buffer, KeyView> {
  for (const view of views) {
    let hasLines = false;
    for await (const lines of linesOf(cluster, view.prefix, oneKey(view.key), options)) {
      hasLines = true;
      yield lines;
    }
    if (hasLines) return view;
  }
  const { prefix, key } = views[0]!;
  const cause = `There is no file ${quote(keyName(prefix, key))} in SDFS: ${quote(prefix)} has no such key`;
  throw new RpcError('not-found', `${cause}. \`ls --keys ${shellWord(prefix)}\` lists its keys.`);
}

export async function measureKeyView(
  cluster: Cluster,
  views: KeyView[],
  options: ReadOptions = {},
): Promise<KeyView & KeySize> {
  const chunks = readKeyView(cluster, views, options);
  for (let sizeBytes = 0; ;) {
    const next = await chunks.next();
    if (next.done) return { ...next.value, sizeBytes };
    sizeBytes += next.value.length;
  }
}
