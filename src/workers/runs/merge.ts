// Streams one partition out of many runs, in key order, within the task's memory budget.

import { rmSync } from 'node:fs';
import type { Fold } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import {
  MAX_MERGE_SOURCES,
  PADDING_BYTES,
  foldCode,
  mergeBudgetBytes,
  type BlockSource,
  type Kernel,
} from '../kernel/kernel.ts';
import { CHUNK_BYTES } from '../limits.ts';
import type { KeyRange, Partition, RunSlice } from '../task.ts';
import { FRAME_HEADER_BYTES, damagedRun, openFrame } from './frames.ts';
import { RunFile } from './run-file.ts';

/** The kernel's integers have 18 digits. */
const MAX_FOLDED_MAGNITUDE = 9e17;

/** Below this much memory a merge would take too many passes, whatever the budget says. */
const MIN_MERGE_BYTES = 16 * CHUNK_BYTES;

interface Source {
  slice: RunSlice;
  position: number;
  buffer: Buffer;
}

/** A key or a tail on each line of `text`, and a number for each: 0 for a key, else the tail's repeats. */
export interface GroupBatch {
  text: Buffer;
  repeatCounts: Uint32Array;
}

export class Merge implements BlockSource {
  /** Whether every value is an integer that the kernel can fold without overflow. */
  readonly isFoldable: boolean;
  readonly #kernel: Kernel;
  readonly #input: Pick<Attempt, 'readInput'>;
  readonly #sources: Source[] = [];
  readonly #onRead: (bytes: number) => void;

  /** Takes over the kernel's merge. The slices are in input order, and fit in its memory. */
  constructor(
    kernel: Kernel,
    input: Pick<Attempt, 'readInput'>,
    { slices, range }: Partition,
    onRead: (bytes: number) => void,
  ) {
    this.#kernel = kernel;
    this.#input = input;
    this.#onRead = onRead;
    const magnitude = slices.reduce((total, slice) => total + (slice.magnitude ?? Infinity), 0);
    this.isFoldable = magnitude < MAX_FOLDED_MAGNITUDE;
    kernel.blockSource = this;
    this.#setRange(range);
    let top = kernel.regions.sources.start;
    for (const [source, slice] of slices.entries()) {
      const buffer = kernel.bytes.subarray(top, top + slice.largestBlockBytes);
      this.#sources.push({ slice, position: slice.start, buffer });
      kernel.exports.addMergeSource(source, top + FRAME_HEADER_BYTES);
      top += slice.largestBlockBytes + PADDING_BYTES;
    }
    kernel.exports.startMerge(slices.length);
  }

  #setRange({ from, to }: KeyRange): void {
    const { bytes, regions, exports } = this.#kernel;
    const lower = regions.range.start;
    const lowerLength = bytes.write(from ?? '', lower, 'latin1');
    const upper = lower + lowerLength;
    const upperLength = bytes.write(to ?? '', upper, 'latin1');
    exports.setKeyRange(
      from === undefined ? 0 : lower,
      lowerLength,
      to === undefined ? 0 : upper,
      upperLength,
    );
  }

  readBlock(index: number): number {
    const source = this.#sources[index] as Source;
    const { slice, position, buffer } = source;
    const length = this.#input.readInput(slice.path, buffer.subarray(0, slice.end - position), position);
    const body = openFrame(buffer.subarray(0, length)) ?? this.rejectBlock(index);
    source.position += FRAME_HEADER_BYTES + body.length;
    this.#onRead(source.position - position);
    return 2 * body.length + Number(source.position === slice.end);
  }

  rejectBlock(index: number): never {
    const { slice, position } = this.#sources[index] as Source;
    throw damagedRun(slice.path, position);
  }

  /** Each chunk is valid until the next is asked for. Pass a fold only if the merge `isFoldable`. */
  *lines(fold?: Fold): Generator<Buffer> {
    const { bytes, regions, exports } = this.#kernel;
    const { start } = regions.merged;
    for (let end; (end = exports.mergeLines(start, start + CHUNK_BYTES, foldCode(fold))) > start;) {
      yield bytes.subarray(start, end);
    }
  }

  /** Valid until the next call. The text is empty at the end. */
  nextGroups(): GroupBatch {
    const { bytes, regions, exports } = this.#kernel;
    const { merged, repeatCounts } = regions;
    const end = exports.mergeGroups(merged.start, merged.start + CHUNK_BYTES, repeatCounts.start);
    return {
      text: bytes.subarray(merged.start, end),
      repeatCounts: new Uint32Array(bytes.buffer, repeatCounts.start, CHUNK_BYTES + 2),
    };
  }
}

/** Cuts slices, in order, into batches that one merge can buffer. */
function batchSlices(slices: RunSlice[], budgetBytes: number): RunSlice[][] {
  let batch: RunSlice[] = [];
  let batchBytes = 0;
  const batches = [batch];
  for (const slice of slices) {
    const bytes = slice.largestBlockBytes + PADDING_BYTES;
    if (batch.length === MAX_MERGE_SOURCES || (batch.length >= 2 && batchBytes + bytes > budgetBytes)) {
      batches.push((batch = []));
      batchBytes = 0;
    }
    batch.push(slice);
    batchBytes += bytes;
  }
  return batches;
}

/**
 * If the partition has more slices than fit in memory, they are first merged into fewer. That uses the
 * kernel's block writer, so open any RunFile after this.
 */
export function openMerge(
  kernel: Kernel,
  attempt: Attempt,
  { slices, range }: Partition,
  memoryBytes: number,
  onRead: (bytes: number) => void,
): Merge {
  const budgetBytes = Math.max(mergeBudgetBytes(memoryBytes), MIN_MERGE_BYTES);
  let previousPath: string | undefined;
  for (let pass = 1; ; pass++) {
    const batches = batchSlices(slices, budgetBytes);
    if (batches.length === 1) return new Merge(kernel, attempt, { slices, range }, onRead);
    const file = new RunFile(kernel, attempt, `merge-${pass}`);
    for (const batch of batches) {
      new Merge(kernel, attempt, { slices: batch, range }, () => attempt.beat());
      kernel.exports.mergeIntoBlocks();
      file.endRun(Infinity);
    }
    const merged = file.close();
    if (previousPath !== undefined) rmSync(previousPath);
    previousPath = merged[0]?.path;
    slices = merged;
  }
}
