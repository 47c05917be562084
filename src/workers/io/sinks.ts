// A sink takes the lines that a program writes. This file has the interface, and the sinks that write a task's part
// of the result. The sinks that write runs for the shuffle are in ../shuffle/run-file.ts.

import { MIB, formatSize, quote, type Fold } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import type { FileWriter } from '../files.ts';
import { COMPRESSORS, EXTENSIONS, type Compress, type PartCompression } from '../formats/compress.ts';
import { ByteWriter, LF } from '../formats/lines.ts';
import { CHUNK_BYTES, MAX_LINE_BYTES } from '../limits.ts';
import { limiting } from '../order/result-order.ts';
import { TaskError, type LinesOutput, type PartFormat, type TaskResult, type TaskSettings } from '../task.ts';

export interface Sink {
  /** Set if it folds the values, which must then be numbers. */
  readonly fold?: Fold | undefined;
  /** How many lines it has taken, if it counts them. */
  readonly lineCount?: number;
  /** Takes one chunk of whole lines, each ending in LF. */
  addLines(lines: Uint8Array): void;
  /** Takes keys that share one tail (the separator and the value). Returns false if they must be given as lines. */
  addKeys?(bytes: Uint8Array, bounds: Uint32Array, tail: Uint8Array): boolean;
  /** If it sorts lines, it will do so in no more memory than this. Call it before the first line. */
  limitMemory?(bytes: number): void;
  close(): TaskResult;
}

export function invalidKey(key: string): TaskError {
  return new TaskError(
    'stop',
    `The module emitted the key ${quote(key)}, which holds a line end or the separator. ` +
      'Remove or escape it, or choose another --separator.',
  );
}

export function invalidBounds(start: number, end: number): TaskError {
  return new TaskError(
    'stop',
    `emit.keys was given the bounds ${start} and ${end}, which are not within its bytes.`,
  );
}

class LineFileSink implements Sink {
  readonly #file: FileWriter;

  constructor(attempt: Attempt) {
    this.#file = attempt.createFile('lines');
  }

  addLines(lines: Uint8Array): void {
    this.#file.write(lines);
  }

  close(): TaskResult {
    this.#file.close();
    return { lines: { path: this.#file.path, start: 0, end: this.#file.sizeBytes } };
  }
}

/** While `length` is below CHUNK_BYTES, at least this much of the buffer is free. */
const SPARE_BYTES = CHUNK_BYTES;

const MAX_UTF8_BYTES_PER_CHARACTER = 3;

/** Gathers lines that are made one at a time into chunks for a sink. */
export class LineWriter {
  // These are public for callers that encode short lines in place.
  readonly buffer = Buffer.allocUnsafe(CHUNK_BYTES + SPARE_BYTES);
  length = 0;
  readonly #sink: Pick<Sink, 'addLines'>;

  constructor(sink: Pick<Sink, 'addLines'>) {
    this.#sink = sink;
  }

  /** Adds a line. It must hold no line end, as one is added here. */
  write(line: string, encoding: 'utf8' | 'latin1'): void {
    if (line.length * MAX_UTF8_BYTES_PER_CHARACTER >= SPARE_BYTES) return this.#writeLong(line, encoding);
    if (this.length >= CHUNK_BYTES) this.flush();
    this.length += this.buffer.write(line, this.length, encoding);
    this.buffer[this.length++] = LF;
  }

  #writeLong(line: string, encoding: 'utf8' | 'latin1'): void {
    if (Buffer.byteLength(line, encoding) > MAX_LINE_BYTES) {
      const limit = formatSize(MAX_LINE_BYTES);
      throw new TaskError(
        'stop',
        `The module emitted a line longer than ${limit}. Emit it as several records.`,
      );
    }
    this.flush();
    this.#sink.addLines(Buffer.from(`${line}\n`, encoding));
  }

  flush(): void {
    const { length } = this;
    this.length = 0;
    if (length > 0) this.#sink.addLines(this.buffer.subarray(0, length));
  }
}

/**
 * Lines are compressed this much at a time, each time as a gzip member or a zstd frame. Readers join those, so a task
 * can compress as it goes, and the parts of all tasks can be concatenated.
 */
const MEMBER_BYTES = 4 * MIB;

class CompressingSink implements Sink {
  readonly #file: Sink;
  readonly #compress: Compress;
  readonly #pending = new ByteWriter();

  constructor(file: Sink, compression: PartCompression) {
    this.#file = file;
    this.#compress = COMPRESSORS[compression]();
  }

  addLines(lines: Uint8Array): void {
    if (this.#pending.length >= MEMBER_BYTES) this.#writeMember(false);
    this.#pending.add(lines);
  }

  /** A member is written even if there are no lines, because an empty file is not a valid compressed file. */
  close(): TaskResult {
    this.#writeMember(true);
    return this.#file.close();
  }

  #writeMember(isLast: boolean): void {
    this.#file.addLines(this.#compress(this.#pending.take(), isLast));
  }
}

function compressing(file: Sink, compression: PartCompression | undefined): Sink {
  return compression === undefined ? file : new CompressingSink(file, compression);
}

/** Writes one `part-NNNNN` file of a result that is a folder. */
class PartSink implements Sink {
  readonly #file: Sink;
  readonly #writer: Sink;
  readonly #format: PartFormat;
  readonly #name: string;
  #isEmpty = true;

  constructor(file: Sink, format: PartFormat, number: number) {
    this.#file = file;
    this.#writer = compressing(file, format.compression);
    this.#format = format;
    this.#name = `part-${String(number).padStart(5, '0')}${format.compression ? EXTENSIONS[format.compression] : ''}`;
  }

  addLines(lines: Uint8Array): void {
    this.#isEmpty &&= lines.length === 0;
    this.#writer.addLines(lines);
  }

  close(): TaskResult {
    if (this.#isEmpty && this.#format.skipsEmpty) return this.#file.close();
    return { ...this.#writer.close(), part: this.#name };
  }
}

export function openLineSink(
  { part, compression, limit }: LinesOutput,
  { taskNumber = 0 }: TaskSettings,
  attempt: Attempt,
): Sink {
  const file = new LineFileSink(attempt);
  return part === undefined
    ? limiting(compressing(file, compression), limit)
    : new PartSink(file, part, taskNumber);
}
