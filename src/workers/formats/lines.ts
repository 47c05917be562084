// Lines of text as bytes: cutting any stream into chunks of whole lines that end in LF, decoding those chunks, and
// building new ones.

import { isAscii, isUtf8 } from 'node:buffer';
import { formatSize } from '../../base/index.ts';
import { CHUNK_BYTES, MAX_LINE_BYTES } from '../limits.ts';
import { TaskError, type Newline } from '../task.ts';

export type Chunks = Iterable<Buffer> | AsyncIterable<Buffer>;

export const LF = 10;
export const CR = 13;

export function indexOfCrOrLf(bytes: Buffer): number {
  const lf = bytes.indexOf(LF);
  const cr = (lf < 0 ? bytes : bytes.subarray(0, lf)).indexOf(CR);
  return cr < 0 ? lf : cr;
}

/** Drops the CRs before each LF, in place. Text that was converted to CRLF twice has two. */
function dropFinalCrs(lines: Buffer): Buffer {
  if (!lines.includes(CR)) return lines;
  // The loop starts at 0 because V8 runs it at half the speed if it starts at what `indexOf` returns.
  let length = 0;
  for (let at = 0; at < lines.length; at++) {
    const byte = lines[at] as number;
    if (byte === LF) while (length > 0 && lines[length - 1] === CR) length--;
    lines[length++] = byte;
  }
  return lines.subarray(0, length);
}

function adviceForLongLine(line: Buffer): string {
  const middle = line.subarray(line.length / 2, line.length / 2 + CHUNK_BYTES);
  if (middle.every((byte) => byte === 0))
    return "It is a run of NUL bytes, as a log has that was truncated while it was open. Drop them: <(tr -d '\\000' < FILE).";
  if (line.includes(CR)) return 'If its CRs end lines, add --newline any.';
  return 'Records are lines: check that this is text, with line ends.';
}

/** Takes bytes in chunks of any size, and gives them out as chunks of whole lines that end in LF. */
export class LineCutter {
  /** With `auto`, a lone CR is data. The owner may change this setting until the cutter has been given a CR. */
  newline: Newline;
  /** If set, a line that is too long is no error. It loses some of what is past the limit, but is still too long. */
  shortensLongLines = false;
  readonly #sourceName: string;
  #buffer: Buffer = Buffer.allocUnsafe(2 * CHUNK_BYTES);
  /** The unfinished line is at [#pendingStart, #end) in the buffer. */
  #pendingStart = 0;
  #end = 0;
  #sourceOffset: number;
  #endedInCr = false;

  /** `sourceName` and `sourceOffset` are used only in the error for a line that is too long. */
  constructor(newline: Newline, sourceName: string, sourceOffset: number = 0) {
    this.newline = newline;
    this.#sourceName = sourceName;
    this.#sourceOffset = sourceOffset;
  }

  /** Each chunk is valid until the next is asked for. */
  *cut(bytes: Uint8Array): Generator<Buffer> {
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      const lines = this.#append(bytes.subarray(at, at + CHUNK_BYTES));
      if (lines.length > 0) yield lines;
    }
  }

  /** Gives the last line, if it had no line end. The cutter can then start on another stream. */
  *finish(): Generator<Buffer> {
    this.#endedInCr = false;
    if (this.#end > this.#pendingStart) yield this.#append(Uint8Array.of(LF));
  }

  #append(window: Uint8Array): Buffer {
    const pendingBytes = this.#end - this.#pendingStart;
    this.#movePendingToFront(pendingBytes + window.length);
    this.#buffer.set(window, pendingBytes);
    let added = this.#buffer.subarray(pendingBytes, pendingBytes + window.length);
    if (this.newline === 'any' && (this.#endedInCr || added.includes(CR))) added = this.#replaceCrs(added);
    const firstLineEnd = added.indexOf(LF);
    if (pendingBytes + (firstLineEnd < 0 ? added.length : firstLineEnd) > MAX_LINE_BYTES) {
      if (!this.shortensLongLines) throw this.#tooLong(this.#buffer.subarray(0, pendingBytes));
      if (firstLineEnd < 0 && pendingBytes > MAX_LINE_BYTES + CHUNK_BYTES) added = added.subarray(0, 0);
    }
    this.#sourceOffset += window.length;
    this.#end = pendingBytes + added.length;
    this.#pendingStart = firstLineEnd < 0 ? 0 : pendingBytes + added.lastIndexOf(LF) + 1;
    const lines = this.#buffer.subarray(0, this.#pendingStart);
    return this.newline === 'auto' ? dropFinalCrs(lines) : lines;
  }

  #tooLong(line: Buffer): TaskError {
    const [limit, start] = [formatSize(MAX_LINE_BYTES), this.#sourceOffset - line.length];
    return new TaskError(
      'stop',
      `${this.#sourceName} has a line longer than ${limit}, at byte ${start}. ${adviceForLongLine(line)}`,
    );
  }

  #movePendingToFront(neededBytes: number): void {
    const old = this.#buffer;
    if (neededBytes > old.length) this.#buffer = Buffer.allocUnsafe(2 * old.length);
    if (this.#buffer !== old || this.#pendingStart > 0)
      old.copy(this.#buffer, 0, this.#pendingStart, this.#end);
  }

  /** Rewrites CRLF and CR as LF, in place. */
  #replaceCrs(bytes: Buffer): Buffer {
    let length = 0;
    let previous = this.#endedInCr ? CR : 0;
    for (let at = 0; at < bytes.length; at++) {
      const byte = bytes[at] as number;
      if (byte > CR) bytes[length++] = byte;
      else if (byte !== LF || previous !== CR) bytes[length++] = byte === CR ? LF : byte;
      previous = byte;
    }
    this.#endedInCr = previous === CR;
    return bytes.subarray(0, length);
  }
}

export function countLines(lines: Buffer): number {
  let count = 0;
  for (let at = lines.indexOf(LF); at >= 0; at = lines.indexOf(LF, at + 1)) count++;
  return count;
}

export function decodeUtf8(bytes: Buffer): string {
  // For ASCII, Latin-1 gives the same string, and is faster because it is a plain copy.
  return bytes.toString(isAscii(bytes) ? 'latin1' : 'utf8');
}

/** The first line that is not UTF-8, counted from 0, in a chunk that has one. */
export function findInvalidLine(lines: Buffer): { index: number; text: string } {
  for (let start = 0, index = 0; ; index++) {
    const line = lines.subarray(start, lines.indexOf(LF, start));
    start += line.length + 1;
    if (!isUtf8(line) || start >= lines.length) return { index, text: line.toString() };
  }
}

/** Up to this length, a loop is quicker than a native copy. */
const SHORT_COPY_BYTES = 64;

/** A buffer that grows, for lines that are rewritten a few bytes at a time. */
export class ByteWriter {
  // These are public for callers that `reserve` and then write in place.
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

  /** Returns what was written, and empties the writer. The bytes are valid until the next write. */
  take(): Buffer {
    const bytes = this.buffer.subarray(0, this.length);
    this.length = 0;
    return bytes;
  }
}
