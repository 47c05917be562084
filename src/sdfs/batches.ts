// Cuts long lists into batches that fit one request, and joins the pages of long answers.

import { MIB } from '../base/index.ts';
import { MAX_BLOCKS_PER_REQUEST } from './blocks/methods.ts';
import { mergeSkips, type InputRule, type Skips } from './input-rule.ts';
import {
  MAX_BATCH_BYTES,
  RUN_SOURCE_KINDS,
  listSource,
  type Damage,
  type FileVersion,
  type FsckPage,
  type Page,
} from './methods.ts';
import type { Cluster } from './transfer/transfer.ts';

export function* slicesOf<Item>(items: readonly Item[], length: number): Generator<Item[]> {
  for (let start = 0; start < items.length; start += length) yield items.slice(start, start + length);
}

/** Cuts blocks into batches for a block store. A batch ends with the block that brings it to `batchBytes`. */
export function* inDiskBatches<Item extends { sizeBytes: number }>(
  blocks: Iterable<Item>,
  batchBytes = 64 * MIB,
): Generator<Item[]> {
  let batch: Item[] = [];
  let sizeBytes = 0;
  for (const block of blocks) {
    sizeBytes += block.sizeBytes;
    if (batch.push(block) < MAX_BLOCKS_PER_REQUEST && sizeBytes < batchBytes) continue;
    yield batch;
    batch = [];
    sizeBytes = 0;
  }
  if (batch.length > 0) yield batch;
}

/** Cuts items into batches whose JSON fits a request, provided that each item does. */
export function* inBatches<Item>(items: Iterable<Item>, maxCount = Infinity): Generator<Item[]> {
  let batch: Item[] = [];
  let batchBytes = 1;
  for (const item of items) {
    const itemBytes = Buffer.byteLength(JSON.stringify(item)) + 1;
    if (batch.length > 0 && (batch.length >= maxCount || batchBytes + itemBytes > MAX_BATCH_BYTES)) {
      yield batch;
      batch = [];
      batchBytes = 1;
    }
    batch.push(item);
    batchBytes += itemBytes;
  }
  if (batch.length > 0) yield batch;
}

type FetchPage<File> = (after: string | undefined) => Promise<Page<File>>;

/** Yields every page of a listing, as in `allPages((after) => cluster.call(listFiles, { name, after }))`. */
export async function* allPages<File>(fetchPage: FetchPage<File>): AsyncGenerator<File[]> {
  let after: string | undefined;
  do {
    const page = await fetchPage(after);
    yield page.files;
    after = page.next;
  } while (after !== undefined);
}

export async function* allFiles<File>(fetchPage: FetchPage<File>): AsyncGenerator<File> {
  for await (const files of allPages(fetchPage)) yield* files;
}

export interface SourceOptions {
  mayBePrefix?: boolean;
  rule?: InputRule | undefined;
  /** The names that are left out are added to this record. */
  skips?: Skips | undefined;
  signal: AbortSignal;
}

/** The files that a job would read for the source now. */
export async function sourceFiles(
  cluster: Cluster,
  source: string,
  { mayBePrefix = false, rule, skips, signal }: SourceOptions,
): Promise<FileVersion[]> {
  const kinds = mayBePrefix ? undefined : [...RUN_SOURCE_KINDS];
  const found: FileVersion[] = [];
  for (;;) {
    const page = await cluster.call(
      listSource,
      { source, kinds, rule, firstIndex: found.length },
      { signal },
    );
    if (skips && found.length === 0) Object.assign(skips, mergeSkips([skips, page.skips]));
    if (found.push(...page.files) >= page.fileCount) return found;
  }
}

function addDamage(total: Damage, more: Damage): void {
  total.missing += more.missing;
  total.corrupt += more.corrupt;
  total.underReplicated += more.underReplicated;
}

export type FsckReport = Omit<FsckPage, 'next'>;

export function emptyFsckReport(): FsckReport {
  const checked = { blockCount: 0, sizeBytes: 0 };
  return { missing: 0, corrupt: 0, underReplicated: 0, damagedFiles: [], checked, silentAddresses: [] };
}

/** Adds a file's damage to the report. The parts of one file come one after another, and share an entry. */
export function addDamagedFile(report: FsckReport, file: Damage & { name: string }): void {
  addDamage(report, file);
  const previous = report.damagedFiles.at(-1);
  if (previous?.name === file.name) addDamage(previous, file);
  else report.damagedFiles.push(file);
}

/** Adds up the pages of an fsck, as in `runFsck((from) => cluster.call(fsckPage, { from }))`. */
export async function runFsck(
  fetchPage: (from: FsckPage['next']) => Promise<FsckPage>,
  onProgress?: (soFar: FsckReport) => void,
): Promise<FsckReport> {
  const report = emptyFsckReport();
  let from: FsckPage['next'];
  do {
    const page = await fetchPage(from);
    for (const file of page.damagedFiles) addDamagedFile(report, file);
    report.checked.blockCount += page.checked.blockCount;
    report.checked.sizeBytes += page.checked.sizeBytes;
    report.silentAddresses = [...new Set([...report.silentAddresses, ...page.silentAddresses])];
    onProgress?.(report);
    from = page.next;
  } while (from);
  return report;
}
