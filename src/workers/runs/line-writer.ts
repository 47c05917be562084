// Gathers lines that are made one at a time into chunks for a sink.

import { formatSize } from '../../base/index.ts';
import { LF } from '../input/line-cutter.ts';
import { CHUNK_BYTES, MAX_LINE_BYTES } from '../limits.ts';
import { TaskError } from '../task-error.ts';
import type { Sink } from './sinks.ts';

/** While `length` is below CHUNK_BYTES, at least this much of the buffer is free. */
export const SPARE_BYTES = CHUNK_BYTES;

const MAX_UTF8_BYTES_PER_CHARACTER = 3;

export class LineWriter {
  // Public, for callers that encode short lines in place.
  readonly buffer = Buffer.allocUnsafe(CHUNK_BYTES + SPARE_BYTES);
  length = 0;
  readonly #sink: Pick<Sink, 'addLines'>;

  constructor(sink: Pick<Sink, 'addLines'>) {
    this.#sink = sink;
  }

  /** `line` holds no line end. */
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
