// A buffer that grows, for lines that are rewritten a few bytes at a time.

import { CHUNK_BYTES } from '../limits.ts';

/** Below this, a loop is quicker than a call of `copy`. */
const SHORT_COPY_BYTES = 64;

export class ByteWriter {
  // Public, for callers that `reserve` and then write in place.
  buffer: Buffer = Buffer.allocUnsafe(2 * CHUNK_BYTES);
  length = 0;

  reserve(bytes: number): void {
    if (this.length + bytes <= this.buffer.length) return;
    this.buffer = Buffer.concat([this.buffer.subarray(0, this.length)], 2 * (this.length + bytes));
  }

  addByte(byte: number): void {
    this.reserve(1);
    this.buffer[this.length++] = byte;
  }

  add(source: Uint8Array, start: number = 0, end: number = source.length): void {
    this.reserve(end - start);
    const { buffer } = this;
    let { length } = this;
    if (end - start > SHORT_COPY_BYTES) buffer.set(source.subarray(start, end), length);
    else for (let at = start; at < end; at++) buffer[length++] = source[at] as number;
    this.length += end - start;
  }

  /** What was written. It is valid until the next write. */
  take(): Buffer {
    const bytes = this.buffer.subarray(0, this.length);
    this.length = 0;
    return bytes;
  }
}
