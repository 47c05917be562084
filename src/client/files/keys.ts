// Reads what a maple left under its PREFIX: one key as a file, a range of keys, or the list of its keys. No file is
// stored for a key, so its lines are merged from the runs.

import { isUtf8 } from 'node:buffer';
import { mkdtemp, open, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  KIB,
  MIB,
  OperationError,
  Semaphore,
  causeOf,
  printable,
  quote,
  shellWord,
} from '../../base/index.ts';
import { runsOfKeyed, type KeyedRuns } from '../../jobs/prefix.ts';
import { RpcError } from '../../net/method.ts';
import { findPrefixes, lookupKeyed, type FileVersion } from '../../sdfs/methods.ts';
import { MAX_NAME_BYTES, fileName } from '../../sdfs/names.ts';
import { Download, locateIds } from '../../sdfs/transfer/download.ts';
import { ProgressMeter, type Cluster, type ReadOptions } from '../../sdfs/transfer/transfer.ts';
import { StoredRuns, type KeySize } from '../../workers/shuffle/stored-runs.ts';
import type { KeyRange, Partition, Run } from '../../workers/task.ts';

/** About this many bytes are fetched before the first of their lines is yielded. */
const BATCH_BYTES = 8 * MIB;

/**
 * Two neighbouring batches may each need the same block of every run, so a batch must be much larger than those
 * blocks.
 */
const BATCH_BYTES_PER_RUN = MIB;

export interface KeyView {
  prefix: string;
  /** The key is a binary string, with one character for each byte. */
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
    const batches = Map.groupBy(whole.slices, (slice) => {
      totalBytes += bytesIn([slice]);
      return Math.floor(totalBytes / BATCH_BYTES);
    });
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
  const meter = new ProgressMeter(options, undefined, 1);
  const merge = (stored: StoredRuns, partition: Partition): Iterable<Buffer> => stored.lines(partition);
  for await (const lines of readPartitions(cluster, keys, select, merge, options)) {
    meter.add(lines.length);
    if (lines.length > 0) yield lines;
  }
}

/** Yields the lines of these keys, as a juice program would get them. */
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

/** Yields the keys in byte order, in batches. */
export function listKeys(
  cluster: Cluster,
  keys: StoredKeys,
  options: ReadOptions = {},
): AsyncGenerator<KeySize[]> {
  return readPartitions(cluster, keys, everyKey, (stored, partition) => stored.keys(partition), options);
}

/** Lists what the name may stand for, likeliest first: `a_b_c` is the key `c` of `a_b`, or else `b_c` of `a`. */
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
    keysMeantBy(name.slice(keyStart)).map((key) => ({ prefix, key })),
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

const FETCHES_AT_ONCE = 8;
/** Fetching this many bytes that are not needed costs less than another request does. */
const MAX_GAP_BYTES = 32 * KIB;

export interface VersionOptions extends ReadOptions {
  /** The default is the current version. For `PREFIX_K` it is the version of the PREFIX. */
  version?: number | undefined;
}

export type StoredKeys = FileVersion & KeyedRuns;

/** Chooses from the runs' indexes what to merge, and in which order. */
type Selection = (stored: StoredRuns, runs: Run[], keys: StoredKeys) => Partition[];

interface ByteRange {
  start: number;
  end: number;
}

/** Looks up the PREFIX as it is now. What is appended later is left out. */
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

/** Joins ascending ranges that are close together, as those of many small runs are. */
function joinClose(ranges: ByteRange[]): ByteRange[] {
  const joined: ByteRange[] = [];
  for (const { start, end } of ranges) {
    const last = joined.at(-1);
    if (last && start - last.end <= MAX_GAP_BYTES && end - last.start <= BATCH_BYTES) last.end = end;
    else joined.push({ start, end });
  }
  return joined;
}

/** Overwrites the file at `path` with these ranges, each at its own offset. */
async function fetchInto(
  path: string,
  ranges: ByteRange[],
  read: (range: ByteRange) => AsyncIterable<Buffer>,
): Promise<void> {
  const file = await open(path, 'w').catch(failLocally);
  const slots = new Semaphore(FETCHES_AT_ONCE);
  const fetch = async (range: ByteRange): Promise<void> => {
    let position = range.start;
    for await (const buffer of read(range)) {
      for (let done = 0; done < buffer.length;)
        done += (await file.write(buffer, done, buffer.length - done, position + done).catch(failLocally))
          .bytesWritten;
      position += buffer.length;
    }
  };
  await Promise.all(joinClose(ranges).map((range) => slots.run(() => fetch(range)))).finally(() =>
    file.close(),
  );
}

/**
 * Fetches the blocks that a read needs into a temporary file, a partition at a time, and merges them. Nothing is held
 * before the generator starts, or after it ends or is returned.
 */
async function* readPartitions<Item>(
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
        // This gives the event loop a turn, because at a node's console this thread also sends the heartbeats.
        await nextTurn();
        download.signal.throwIfAborted();
      }
    }
  } finally {
    await download.close();
    await rm(folder, { recursive: true, force: true });
  }
}

// Keys are any bytes, and names are text. In a name, `\xNN` stands for a byte that text cannot show.
// Keys are "binary" strings here, one character a byte.

const ESCAPE = /\\x([0-9a-f]{2})/gi;
const PLAIN_ASCII = /^[ -[\]-~]*$/;
/** A control character, or a backslash that would be read as an escape. */
const UNSHOWABLE = /\p{Cc}|\\(?=x[0-9a-fA-F]{2})/gu;

function escape(bytes: Buffer): string {
  return bytes.toString('hex').replace(/../g, '\\x$&');
}

function escapeKey(key: string): string {
  if (PLAIN_ASCII.test(key)) return key;
  const bytes = Buffer.from(key, 'latin1');
  const encoding = isUtf8(bytes) ? 'utf8' : 'latin1';
  const escapeCharacter = (character: string): string => escape(Buffer.from(character, encoding));
  const text = bytes.toString(encoding).replace(UNSHOWABLE, escapeCharacter);
  return encoding === 'utf8' ? text : text.replace(/[^ -~]/g, escapeCharacter);
}

export function keyName(prefix: string, key: string): string {
  return `${prefix}_${escapeKey(key)}`;
}

/** Returns the keys that the text may mean: first with its escapes decoded, and then just as it is. */
export function keysMeantBy(text: string): string[] {
  const literal = Buffer.from(text).toString('latin1');
  const unescaped = literal.replace(ESCAPE, (_escape, hex: string) => String.fromCharCode(parseInt(hex, 16)));
  return [...new Set([unescaped, literal])];
}
