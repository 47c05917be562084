// Streams one partition out of many runs, in key order, within the task's memory budget.

import { isUtf8 } from 'node:buffer';
import { rmSync } from 'node:fs';
import { KIB, quote, type Fold } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { decodeUtf8, findInvalidLine } from '../formats/lines.ts';
import {
  MAX_MERGE_SOURCES,
  PADDING_BYTES,
  foldCode,
  mergeBudgetBytes,
  type BlockSource,
  type Kernel,
} from '../kernel/kernel.ts';
import { CHUNK_BYTES } from '../limits.ts';
import { ExactFold, checkNumber } from '../programs/fold.ts';
import {
  TaskError,
  type KeyRange,
  type Partition,
  type Run,
  type RunSlice,
  type RunsOutput,
} from '../task.ts';
import { FRAME_HEADER_BYTES, RunFile, damagedRun, openFrame, readingNeighbours } from './run-file.ts';
import { hashPartitionsOf } from './slices.ts';

/** A merge gets at least this much memory, whatever the budget, because with less it would take too many passes. */
const MIN_MERGE_BYTES = 16 * CHUNK_BYTES;

/** A small run has hundreds of tiny blocks. They are read this much at a time, because a read costs more than one. */
const READ_AHEAD_BYTES = 8 * KIB;

interface Source {
  slice: RunSlice;
  position: number;
  buffer: Buffer;
  /** The bytes from `position` on that have been read ahead. */
  ahead: Buffer;
}

/**
 * Each line of `text` is a key or a tail. Its entry in `repeatCounts` is 0 for a key, or else how often the tail
 * repeats.
 */
interface GroupBatch {
  text: Buffer;
  repeatCounts: Uint32Array;
}

interface FoldState {
  fold: Fold;
  isJuice: boolean;
  /** Folds the values that are too long or too large for the kernel. */
  exact: ExactFold;
}

export class Merge implements BlockSource {
  readonly #kernel: Kernel;
  readonly #input: Pick<Attempt, 'readInput'>;
  readonly #sources: Source[] = [];
  readonly #onRead: (bytes: number) => void;
  #foldState: FoldState | undefined;

  /**
   * The kernel has one merge, so this ends any earlier one. The slices must be in input order, and fit in its memory.
   */
  constructor(
    kernel: Kernel,
    input: Pick<Attempt, 'readInput'>,
    { slices, range }: Partition,
    onRead: (bytes: number) => void,
  ) {
    this.#kernel = kernel;
    this.#input = input;
    this.#onRead = onRead;
    kernel.blockSource = this;
    this.#setRange(range);
    let top = kernel.regions.sources.start;
    for (const [source, slice] of slices.entries()) {
      const buffer = kernel.bytes.subarray(top, top + slice.largestBlockBytes);
      this.#sources.push({ slice, position: slice.start, buffer, ahead: buffer.subarray(0, 0) });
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
    const { slice, position } = source;
    const body = openFrame(this.#fill(source)) ?? this.rejectBlock(index);
    source.position += FRAME_HEADER_BYTES + body.length;
    source.ahead = source.ahead.subarray(source.position - position);
    this.#onRead(source.position - position);
    return 2 * body.length + Number(source.position === slice.end);
  }

  /** Puts the next block at the start of the source's buffer, and returns the part of that which it has filled. */
  #fill(source: Source): Buffer {
    const { slice, position, buffer } = source;
    const read = (target: Buffer): Buffer =>
      target.subarray(0, this.#input.readInput(slice.path, target, position));
    const bytesLeft = slice.end - position;
    const target = buffer.subarray(0, bytesLeft);
    if (source.ahead.length < target.length) {
      const aheadBytes = Math.min(bytesLeft, READ_AHEAD_BYTES);
      if (aheadBytes < 2 * target.length) return read(target);
      source.ahead = read(Buffer.allocUnsafe(aheadBytes));
    }
    return target.subarray(0, source.ahead.copy(target));
  }

  rejectBlock(index: number): never {
    const { slice, position } = this.#sources[index] as Source;
    throw damagedRun(slice.path, position);
  }

  /**
   * Folds each key's values into one. As a juice, which must be read with `lines`, the fold refuses a value that is not
   * a number. As a combiner it lets such a value through, because the juice may accept it.
   */
  foldBy(fold: Fold, role: 'combine' | 'juice'): this {
    this.#foldState = { fold, isJuice: role === 'juice', exact: new ExactFold(fold) };
    return this;
  }

  foldValue(key: number, keyLength: number, tail: number, tailLength: number, repeats: number): boolean {
    const kernel = this.#kernel;
    const { fold, isJuice, exact } = this.#foldState as FoldState;
    const tailText = kernel.textAt(tail, tailLength);
    if (exact.add(tailText.slice(kernel.separator.length), repeats)) return true;
    if (isJuice) checkNumber(fold, kernel.separator, kernel.textAt(key, keyLength), tailText);
    return isJuice;
  }

  endFold(to: number): number {
    const { bytes, separator } = this.#kernel;
    const result = this.#foldState?.exact.finish();
    return result === undefined ? to : to + bytes.write(separator + result, to);
  }

  /** Each chunk is valid until the next is asked for. */
  *lines(): Generator<Buffer> {
    const fold = foldCode(this.#foldState?.fold);
    const { bytes, regions, exports } = this.#kernel;
    const { start } = regions.merged;
    for (;;) {
      const end = exports.mergeLines(start, start + CHUNK_BYTES, fold);
      if (end <= start) return;
      yield bytes.subarray(start, end);
    }
  }

  /** Returns the next batch, which is valid until the next call. Its text is empty at the end of the merge. */
  nextGroups(): GroupBatch {
    const { bytes, regions, exports } = this.#kernel;
    const { merged, repeatCounts } = regions;
    const fold = foldCode(this.#foldState?.fold);
    const end = exports.mergeGroups(merged.start, merged.start + CHUNK_BYTES, repeatCounts.start, fold);
    return {
      text: bytes.subarray(merged.start, end),
      repeatCounts: new Uint32Array(bytes.buffer, repeatCounts.start, CHUNK_BYTES + 2),
    };
  }
}

/** Cuts slices, in order, into batches that one merge can buffer. */
function batchSlices<Slice extends RunSlice>(slices: Slice[], memoryBytes: number): Slice[][] {
  const budgetBytes = Math.max(mergeBudgetBytes(memoryBytes), MIN_MERGE_BYTES);
  let batch: Slice[] = [];
  let batchBytes = 0;
  const batches = [batch];
  for (const slice of slices) {
    const bytes = slice.largestBlockBytes + PADDING_BYTES;
    if (batch.length === MAX_MERGE_SOURCES || (batch.length >= 2 && batchBytes + bytes > budgetBytes)) {
      batch = [];
      batches.push(batch);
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
  let previousPath: string | undefined;
  for (let pass = 1; ; pass++) {
    const batches = batchSlices(slices, memoryBytes);
    if (batches.length === 1) return new Merge(kernel, attempt, { slices, range }, onRead);
    const file = new RunFile(kernel, attempt, `merge-${pass}`);
    readingNeighbours(attempt, (input) => {
      for (const batch of batches) {
        new Merge(kernel, input, { slices: batch, range }, () => attempt.noteActivity());
        kernel.exports.mergeIntoBlocks();
        file.endRun();
      }
    });
    const merged = file.close();
    if (previousPath !== undefined) rmSync(previousPath);
    previousPath = merged[0]?.path;
    slices = merged;
  }
}

/**
 * Takes the runs that a task has spilled. If they are more than its output may have, it merges them, a hash
 * partition at a time, and deletes their file.
 */
export function limitRuns(
  kernel: Kernel,
  attempt: Attempt,
  spilled: Run[],
  { hashPartitions = 0, maxRuns = Infinity }: Pick<Partial<RunsOutput>, 'hashPartitions' | 'maxRuns'>,
  memoryBytes: number,
): Run[] {
  let runs = spilled;
  for (let pass = 1; runs.length > maxRuns; pass++) {
    const file = new RunFile(kernel, attempt, `runs-${pass}`);
    for (const batch of batchSlices(runs, memoryBytes)) {
      for (const [number, partition] of hashPartitionsOf(batch, hashPartitions).entries()) {
        if (partition.slices.length === 0) continue;
        file.beginPartition(number);
        new Merge(kernel, attempt, partition, () => attempt.noteActivity());
        kernel.exports.mergeIntoBlocks();
      }
      file.endRun();
    }
    rmSync((runs[0] as Run).path);
    runs = file.close();
  }
  return runs;
}

/** Reads a merge as keys, each with its tails, in strings. It decodes a whole batch at once, for speed. */
export class Groups {
  readonly #merge: Merge;
  readonly #encoding: 'utf8' | 'latin1';
  #text = '';
  #at = 0;
  #repeatCounts: Uint32Array = new Uint32Array(0);
  #line = 0;
  #key: string | undefined;
  #tail = '';
  #repeatsLeft = 0;

  /** With `latin1`, any bytes are accepted, one character each. */
  constructor(merge: Merge, encoding: 'utf8' | 'latin1') {
    this.#merge = merge;
    this.#encoding = encoding;
  }

  /** Skips what is left of the current key's values, and returns the next key, or undefined at the end. */
  nextKey(): string | undefined {
    do this.#repeatsLeft = 0;
    while (this.nextTail() !== undefined);
    this.#key = this.#at < this.#text.length ? this.#takeLine() : undefined;
    return this.#key;
  }

  /**
   * Returns the key's next tail: the separator and the value, or '' if the line had neither. It is undefined after the
   * last.
   */
  nextTail(): string | undefined {
    if (this.#repeatsLeft === 0) {
      if (this.#at === this.#text.length && !this.#loadBatch()) return undefined;
      this.#repeatsLeft = this.#repeatCounts[this.#line] as number;
      if (this.#repeatsLeft === 0) return undefined;
      this.#tail = this.#takeLine();
    }
    this.#repeatsLeft--;
    return this.#tail;
  }

  #takeLine(): string {
    const start = this.#at;
    const end = this.#text.indexOf('\n', start);
    this.#at = end + 1;
    this.#line++;
    return this.#text.slice(start, end);
  }

  #loadBatch(): boolean {
    const { text, repeatCounts } = this.#merge.nextGroups();
    if (text.length === 0) return false;
    if (this.#encoding === 'utf8' && !isUtf8(text)) {
      throw new TaskError(
        'stop',
        `A module's juice takes text, but ${quote(findInvalidLine(text).text)} is not UTF-8. ` +
          "Name the input's encoding with --encoding, or use an executable, which takes any bytes.",
      );
    }
    this.#text = this.#encoding === 'utf8' ? decodeUtf8(text) : text.toString('latin1');
    this.#repeatCounts = repeatCounts;
    this.#at = this.#line = 0;
    // Every batch starts with a key. If that only continues the current key, it is skipped.
    if (this.#takeLine() !== this.#key) this.#at = this.#line = 0;
    return true;
  }
}
