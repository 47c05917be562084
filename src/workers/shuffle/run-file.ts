// The format of run files, and the sinks that write them. A file holds any number of runs. A run is its blocks,
// which the kernel encodes, and then its index: the first key, the size and the weight of each block, as JSON.
//
// Each block, and each index, is one frame:
//
//   u32 little-endian   the body's length
//   u32 little-endian   the body's CRC-32
//   bytes               the body

import { closeSync, openSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import type { Fold } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { readAt, type FileWriter } from '../files.ts';
import { LF } from '../formats/lines.ts';
import { invalidBounds, invalidKey, type Sink } from '../io/sinks.ts';
import { PADDING_BYTES, foldCode, type BlockTarget, type Kernel, type KeyChecker } from '../kernel/kernel.ts';
import { CHUNK_BYTES, MAX_LINE_BYTES, MIN_TASK_MEMORY_BYTES } from '../limits.ts';
import { BadNumberError, checkNumber } from '../programs/fold.ts';
import { TaskError, type Run, type TaskResult } from '../task.ts';

export const FRAME_HEADER_BYTES = 8;

/** Fills in the header of a frame whose body is in place. */
export function sealFrame(frame: Buffer): Buffer {
  frame.writeUInt32LE(frame.length - FRAME_HEADER_BYTES, 0);
  frame.writeUInt32LE(crc32(frame.subarray(FRAME_HEADER_BYTES)), 4);
  return frame;
}

/** The body of the frame that `bytes` start with, or undefined if it is cut short or damaged. */
export function openFrame(bytes: Buffer): Buffer | undefined {
  if (bytes.length <= FRAME_HEADER_BYTES) return undefined;
  const length = bytes.readUInt32LE(0);
  const body = bytes.subarray(FRAME_HEADER_BYTES, FRAME_HEADER_BYTES + length);
  return length > 0 && body.length === length && crc32(body) === bytes.readUInt32LE(4) ? body : undefined;
}

export function damagedRun(path: string, position: number): TaskError {
  return new TaskError(
    'stop',
    `The temporary file ${path} is damaged near byte ${position}. Check that disk, or name another folder with --tmp.`,
    { badInput: path },
  );
}

/**
 * Index keys are cut to this length. That loses nothing: range boundaries are index keys too, and a cut key is below
 * such a boundary exactly when the whole key is.
 */
export const MAX_INDEX_KEY_BYTES = 1024;

/** Even a small task's runs get about this many blocks, so that their indexes have enough keys to cut even ranges from. */
export const MIN_BLOCKS_PER_TASK = 256;

export type IndexEntry = [firstKey: string, frameBytes: number, weight: number];

function encodeIndex(entries: IndexEntry[]): Buffer {
  return sealFrame(
    Buffer.concat([Buffer.alloc(FRAME_HEADER_BYTES), Buffer.from(JSON.stringify(entries), 'latin1')]),
  );
}

export function readIndex(run: Run, input: Pick<Attempt, 'readInput'>): IndexEntry[] {
  const frame = Buffer.allocUnsafe(run.indexEnd - run.end);
  const body = openFrame(frame.subarray(0, input.readInput(run.path, frame, run.end)));
  if (body === undefined) throw damagedRun(run.path, run.end);
  return JSON.parse(body.toString('latin1')) as IndexEntry[];
}

/**
 * Gives `work` a reader that keeps the last file open. An incremental job has a run for each of its inputs, thousands to
 * a file, and opening the file costs more than reading such a run.
 */
export function readingNeighbours<Result>(
  attempt: Attempt,
  work: (input: Pick<Attempt, 'readInput'>) => Result,
): Result {
  let open: { path: string; descriptor: number } | undefined;
  const close = (): void => {
    if (open !== undefined) closeSync(open.descriptor);
    open = undefined;
  };
  const readInput: Attempt['readInput'] = (path, target, position) => {
    if (attempt.isLocator(path)) return attempt.readInput(path, target, position);
    if (open?.path !== path) close();
    open ??= { path, descriptor: openSync(path, 'r') };
    return readAt(open.descriptor, target, position);
  };
  try {
    return work({ readInput });
  } finally {
    close();
  }
}

export class RunFile implements BlockTarget {
  readonly #runs: Run[] = [];
  readonly #kernel: Kernel;
  readonly #attempt: Attempt;
  readonly #file: FileWriter;
  #index: IndexEntry[] = [];
  #partitions: Run['partitions'] = [];
  #runStart: number;

  /** The kernel has one block writer, so its blocks go to this file until another RunFile is made. */
  constructor(kernel: Kernel, attempt: Attempt, name: string) {
    this.#kernel = kernel;
    this.#attempt = attempt;
    this.#file = attempt.createFile(name);
    this.#runStart = this.#file.sizeBytes;
    kernel.blockTarget = this;
    kernel.exports.openBlockWriter(kernel.regions.block.start + FRAME_HEADER_BYTES);
  }

  writeBlock(length: number, weight: number, key: number, keyLength: number): void {
    const { bytes, regions } = this.#kernel;
    const frame = bytes.subarray(regions.block.start, regions.block.start + FRAME_HEADER_BYTES + length);
    sealFrame(frame);
    this.#file.write(frame, { offset: FRAME_HEADER_BYTES, crc: frame.readUInt32LE(4) });
    const firstKey = bytes.toString('latin1', key, key + Math.min(keyLength, MAX_INDEX_KEY_BYTES));
    this.#index.push([firstKey, frame.length, weight]);
    this.#attempt.noteActivity();
  }

  beginPartition(partition: number): void {
    this.#partitions.push([partition, this.#file.sizeBytes]);
  }

  endRun(): void {
    if (this.#index.length === 0) return;
    const end = this.#file.sizeBytes;
    this.#file.write(encodeIndex(this.#index));
    this.#runs.push({
      path: this.#file.path,
      start: this.#runStart,
      end,
      indexEnd: this.#file.sizeBytes,
      largestBlockBytes: this.#index.reduce((largest, [, frameBytes]) => Math.max(largest, frameBytes), 0),
      weight: this.#index.reduce((total, [, , weight]) => total + weight, 0),
      partitions: this.#partitions,
    });
    this.#runStart = this.#file.sizeBytes;
    this.#index = [];
    this.#partitions = [];
  }

  close(): Run[] {
    this.#file.close();
    return this.#runs;
  }
}

/** Writes lines as a run in the order given, without sorting them. */
export class UnsortedRunSink implements Sink {
  readonly #kernel: Kernel;
  readonly #file: RunFile;

  constructor(kernel: Kernel, attempt: Attempt, name: string = 'runs') {
    this.#kernel = kernel;
    this.#file = new RunFile(kernel, attempt, name);
  }

  addLines(lines: Uint8Array): void {
    const { input } = this.#kernel.regions;
    this.#kernel.exports.writeLines(input.start, this.#kernel.load(input, lines));
  }

  close(): TaskResult {
    this.#kernel.exports.closeBlock();
    this.#file.endRun();
    return { runs: this.#file.close() };
  }
}

/** Gives lines to the kernel's key table, which groups and sorts them, and spills a run whenever it is full. */
export class TableSink implements Sink, KeyChecker {
  readonly fold: Fold | undefined;
  lineCount = 0;
  readonly #kernel: Kernel;
  readonly #file: RunFile;
  readonly #hashPartitions: number;

  constructor(kernel: Kernel, attempt: Attempt, name: string, hashPartitions: number, fold?: Fold) {
    this.fold = fold;
    this.#hashPartitions = hashPartitions;
    this.#kernel = kernel;
    this.#file = new RunFile(kernel, attempt, name);
    kernel.keyChecker = this;
    this.limitMemory(Infinity);
    this.setMinBlocks(MIN_BLOCKS_PER_TASK);
  }

  /** Opens the table anew, in the start of its region. */
  limitMemory(bytes: number): void {
    const { exports, regions } = this.#kernel;
    const { start, end } = regions.table;
    const sizeBytes = Math.ceil(Math.max(bytes, MIN_TASK_MEMORY_BYTES) / PADDING_BYTES) * PADDING_BYTES;
    const seed = Math.random() * 2 ** 32;
    exports.openTable(
      start,
      Math.min(end, start + sizeBytes),
      foldCode(this.fold),
      this.#hashPartitions,
      seed,
    );
  }

  addLines(lines: Uint8Array): void {
    const { input } = this.#kernel.regions;
    this.lineCount += this.#kernel.exports.addLines(input.start, this.#kernel.load(input, lines));
  }

  addKeys(bytes: Uint8Array, bounds: Uint32Array, tail: Uint8Array): boolean {
    if (tail.length > CHUNK_BYTES || bytes.length + tail.length > MAX_LINE_BYTES) return false;
    const kernel = this.#kernel;
    const { regions } = kernel;
    kernel.load(regions.input, bytes);
    kernel.load(regions.tail, tail);
    const boundsBytes = new Uint8Array(bounds.buffer, bounds.byteOffset, bounds.byteLength);
    for (let at = 0; at < boundsBytes.length; at += CHUNK_BYTES) {
      const boundsEnd = kernel.load(regions.bounds, boundsBytes.subarray(at, at + CHUNK_BYTES));
      const { input } = regions;
      kernel.exports.addKeys(
        input.start,
        bytes.length,
        regions.bounds.start,
        boundsEnd,
        regions.tail.start,
        tail.length,
      );
    }
    return true;
  }

  checkValue(key: number, keyLength: number, tail: number, tailLength: number): boolean {
    const kernel = this.#kernel;
    const keyText = kernel.textAt(key, keyLength);
    try {
      return checkNumber(this.fold as Fold, kernel.separator, keyText, kernel.textAt(tail, tailLength));
    } catch (error) {
      const earlier = kernel.bytes.subarray(kernel.regions.input.start, key);
      if (error instanceof BadNumberError)
        error.tableLine = this.lineCount + earlier.filter((byte) => byte === LF).length + 1;
      throw error;
    }
  }

  rejectKey(key: number, length: number): never {
    throw invalidKey(this.#kernel.textAt(key, length));
  }

  rejectBounds(start: number, end: number): never {
    throw invalidBounds(start >>> 0, end >>> 0);
  }

  /** A task that writes a run for each of many pieces gives each a share of the blocks. */
  setMinBlocks(count: number): this {
    this.#kernel.exports.setMinBlocksPerRun(count);
    return this;
  }

  close(): TaskResult {
    this.#kernel.exports.spillTable();
    return { runs: this.#file.close() };
  }
}
