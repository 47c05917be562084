// Runs the WebAssembly kernel (./assembly), which hashes, sorts and merges, and lays out its memory.
// A thread has one instance, reused by its tasks in turn. The regions that must hold the longest line
// are address space only: their pages cost nothing until such a line comes.

import binary from '#wasm/engine';
import { KIB, MIB, type Fold } from '../../base/index.ts';
import { CHUNK_BYTES, MAX_LINE_BYTES } from '../limits.ts';
import { needsSortKeys } from '../shuffle/sort-keys.ts';
import type { RecordFormat } from '../task.ts';

interface KernelExports {
  memory: WebAssembly.Memory;
  separator: WebAssembly.Global<'i32'>;
  setRecordFormat(
    separatorLength: number,
    crEndsLines: boolean,
    sortsValues: boolean,
    hasSortKeys: boolean,
  ): void;
  openTable(region: number, regionEnd: number, fold: number, partitions: number, hashSeed: number): void;
  addLines(start: number, end: number): number;
  addKeys(
    text: number,
    length: number,
    bounds: number,
    boundsEnd: number,
    tail: number,
    tailLength: number,
  ): void;
  spillTable(): void;
  openBlockWriter(buffer: number): void;
  setMinBlocksPerRun(count: number): void;
  limitBlockWeight(limit: bigint): void;
  writeLines(start: number, end: number): void;
  closeBlock(): void;
  setKeyRange(from: number, fromLength: number, to: number, toLength: number): void;
  addMergeSource(source: number, buffer: number): void;
  startMerge(sourceCount: number): void;
  mergeLines(to: number, limit: number, fold: number): number;
  mergeGroups(to: number, limit: number, repeatCounts: number, fold: number): number;
  mergeIntoBlocks(): void;
}

// The next three interfaces are the kernel's callbacks, which assembly/callbacks.ts describes.
export interface BlockTarget {
  writeBlock(length: number, weight: number, key: number, keyLength: number): void;
  beginPartition(partition: number): void;
  endRun(): void;
}

export interface BlockSource {
  readBlock(source: number): number;
  rejectBlock(source: number): never;
  foldValue(key: number, keyLength: number, tail: number, tailLength: number, repeats: number): boolean;
  endFold(to: number): number;
}

export interface KeyChecker {
  checkValue(key: number, keyLength: number, tail: number, tailLength: number): boolean;
  rejectKey(key: number, length: number): never;
  rejectBounds(start: number, end: number): never;
}

interface Region {
  start: number;
  end: number;
}

/** Each region is followed by this much padding, because the kernel reads and writes a little past what it is given. */
export const PADDING_BYTES = 64;

/** This must equal the constant of the same name in assembly/merge.ts. */
export const MAX_MERGE_SOURCES = 512;

const STATIC_DATA_BYTES = 512 * KIB;
const PAGE_BYTES = 64 * KIB;
const LONGEST_CHUNK_BYTES = MAX_LINE_BYTES + MIB;
const FOLD_CODES: Record<Fold, number> = { sum: 1, min: 2, max: 3 };

export function foldCode(fold: Fold | undefined): number {
  return fold === undefined ? 0 : FOLD_CODES[fold];
}

/** The share of a task's budget that buffers a merge. The key table has the rest. */
export function mergeBudgetBytes(memoryBytes: number): number {
  return Math.floor(Math.min(memoryBytes / 4, MAX_MERGE_SOURCES * (CHUNK_BYTES + 2 * PADDING_BYTES)));
}

type RegionName =
  'input' | 'bounds' | 'tail' | 'block' | 'range' | 'merged' | 'repeatCounts' | 'sources' | 'table';

/**
 * Lays out the regions, which follow the kernel's static data in this order:
 *
 *   input          the chunk of lines, or the text of `emit.keys`, that is being added
 *   bounds, tail   the key bounds and the shared tail of `emit.keys`
 *   block          the frame of the block that is being written
 *   range          the two keys that bound a merge
 *   merged         the chunk that a merge gives out
 *   repeatCounts   a number for each line of that chunk, when it is read as groups
 *   sources        a buffer for one block of each run that is being merged
 *   table          the key table
 */
function layOut(memoryBytes: number): Record<RegionName, Region> {
  let top = STATIC_DATA_BYTES;
  const reserve = (bytes: number): Region => {
    const region = { start: top, end: top + Math.ceil(bytes / PADDING_BYTES) * PADDING_BYTES };
    top = region.end + PADDING_BYTES;
    return region;
  };
  return {
    input: reserve(LONGEST_CHUNK_BYTES),
    bounds: reserve(CHUNK_BYTES),
    tail: reserve(CHUNK_BYTES),
    block: reserve(LONGEST_CHUNK_BYTES),
    range: reserve(CHUNK_BYTES),
    merged: reserve(LONGEST_CHUNK_BYTES),
    repeatCounts: reserve((CHUNK_BYTES + 2) * Uint32Array.BYTES_PER_ELEMENT),
    // A merge takes at least two sources, however large their blocks are.
    sources: reserve(2 * LONGEST_CHUNK_BYTES),
    table: reserve(memoryBytes - mergeBudgetBytes(memoryBytes)),
  };
}

/** It outlasts an instance, so that the next one starts with optimised code. */
let compiled: WebAssembly.Module | undefined;

export class Kernel {
  readonly exports: KernelExports;
  regions = layOut(0);
  bytes: Buffer = Buffer.alloc(0);
  separator = '';

  // The kernel's callbacks go to these objects. Code that calls into the kernel first sets the one that it needs.
  blockTarget!: BlockTarget;
  blockSource!: BlockSource;
  keyChecker!: KeyChecker;

  constructor() {
    const callbacks: BlockTarget & BlockSource & KeyChecker = {
      writeBlock: (length, weight, key, keyLength) =>
        this.blockTarget.writeBlock(length, weight, key, keyLength),
      beginPartition: (partition) => this.blockTarget.beginPartition(partition),
      endRun: () => this.blockTarget.endRun(),
      readBlock: (source) => this.blockSource.readBlock(source),
      rejectBlock: (source) => this.blockSource.rejectBlock(source),
      foldValue: (key, keyLength, tail, tailLength, repeats) =>
        this.blockSource.foldValue(key, keyLength, tail, tailLength, repeats >>> 0),
      endFold: (to) => this.blockSource.endFold(to),
      checkValue: (key, keyLength, tail, tailLength) =>
        this.keyChecker.checkValue(key, keyLength, tail, tailLength),
      rejectKey: (key, length) => this.keyChecker.rejectKey(key, length),
      rejectBounds: (start, end) => this.keyChecker.rejectBounds(start, end),
    };
    compiled ??= new WebAssembly.Module(binary);
    const instance = new WebAssembly.Instance(compiled, {
      callbacks: { ...callbacks },
    });
    this.exports = instance.exports as unknown as KernelExports;
    if (this.exports.memory.buffer.byteLength > STATIC_DATA_BYTES)
      throw new RangeError("the kernel's static data would overlap its regions");
  }

  /** Prepares for a task. The memory grows only here, so views of it stay valid until the task ends. */
  reset(format: RecordFormat, memoryBytes: number): void {
    const { memory, separator } = this.exports;
    this.regions = layOut(memoryBytes);
    const missingBytes = this.regions.table.end + PADDING_BYTES - memory.buffer.byteLength;
    if (missingBytes > 0) memory.grow(Math.ceil(missingBytes / PAGE_BYTES));
    this.bytes = Buffer.from(memory.buffer);
    this.separator = format.separator;
    const separatorLength = this.bytes.write(format.separator, separator.value);
    this.exports.setRecordFormat(
      separatorLength,
      format.newline === 'any',
      format.sortValues,
      needsSortKeys(format.pairing),
    );
  }

  textAt(start: number, length: number): string {
    return this.bytes.toString('utf8', start, start + length);
  }

  /** Copies `source` to the start of `region`, and returns its end there. */
  load(region: Region, source: Uint8Array): number {
    if (source.length > region.end - region.start) throw new RangeError('the bytes overflow their region');
    this.bytes.set(source, region.start);
    return region.start + source.length;
  }
}

let threadKernel: Kernel | undefined;
let largestBudgetBytes = 0;

export function kernelFor(format: RecordFormat, memoryBytes: number): Kernel {
  threadKernel ??= new Kernel();
  largestBudgetBytes = Math.max(largestBudgetBytes, memoryBytes);
  threadKernel.reset(format, memoryBytes);
  return threadKernel;
}

/**
 * Frees the thread's kernel if a task has used it with a larger budget than this. Call it between tasks. WebAssembly
 * memory cannot shrink, and goes back to the system only when its instance is collected.
 */
export async function freeKernelAbove(memoryBytes: number): Promise<void> {
  if (largestBudgetBytes <= memoryBytes) return;
  threadKernel = undefined;
  largestBudgetBytes = 0;
  // The inspector is the only way to ask for a collection that needs no flag for the whole process.
  const session = new (await import('node:inspector/promises')).Session();
  session.connect();
  await session.post('HeapProfiler.collectGarbage').finally(() => session.disconnect());
}
