// Reads the lines that start in one piece of a file, so that pieces cut at any byte give each line once.

import { closeSync, openSync } from 'node:fs';
import { KIB, causeOf, formatSize } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { readAt } from '../files.ts';
import { CHUNK_BYTES, MAX_HEADER_BYTES, MAX_LINE_BYTES } from '../limits.ts';
import { TaskError } from '../task-error.ts';
import type { InputFile, Piece, RecordFormat } from '../task.ts';
import { decode } from './decode.ts';
import { CR, LF, LineCutter } from './line-cutter.ts';
import { withOffsets } from './offsets.ts';

const LINE_END_SEARCH_BYTES = 4 * KIB;

export class PieceReader {
  readonly file: InputFile;
  /** Set by `open`, if files have headers. */
  header: string | undefined;
  /** If it is set before `open`, each line comes after its byte offset and this. */
  offsetJoint: string | undefined;

  readonly #piece: Piece;
  readonly #newline: RecordFormat['newline'];
  readonly #onRead: (bytes: number) => void;
  readonly #supplied: Pick<Attempt, 'readInput'> | undefined;
  #descriptor: number | undefined;
  #start = 0;
  #skippedLines = 0;
  #chunks: AsyncGenerator<Buffer> | undefined;
  #firstChunk: Buffer | undefined;

  /** Without `supplied`, the piece's path is a local file's. */
  constructor(
    piece: Piece,
    newline: RecordFormat['newline'],
    onRead: (bytes: number) => void,
    supplied?: Pick<Attempt, 'readInput'>,
  ) {
    this.file = piece.file;
    this.#piece = piece;
    this.#newline = newline;
    this.#onRead = onRead;
    this.#supplied = supplied;
  }

  /** Returns false if the piece has no records. */
  async open(hasHeader: boolean): Promise<boolean> {
    const { file, start, end } = this.#piece;
    this.#start = this.#lineStartFrom(start, end);
    // The first line belongs to the first piece, even to one that ends inside the byte order mark.
    const isFirst = start === 0;
    if (!isFirst && this.#start >= end) return false;
    // Past this limit the line is too long anyway, and the cutter says so.
    const lastLineEnd = this.#lineStartFrom(end, end + MAX_LINE_BYTES + 2);
    if (hasHeader && !isFirst) {
      const lines = this.#cut(file.textStart, this.#start, () => undefined);
      this.#takeHeader(await nextOf(lines));
    }
    this.#chunks = this.#cut(this.#start, lastLineEnd, this.#onRead);
    this.#firstChunk = await nextOf(this.#chunks);
    if (hasHeader && isFirst) {
      this.#skippedLines = 1;
      this.#firstChunk = this.#takeHeader(this.#firstChunk) ?? (await nextOf(this.#chunks));
    }
    return this.#firstChunk !== undefined;
  }

  /** Whole lines that end in LF. Each chunk is valid until the next is asked for. */
  async *lines(): AsyncGenerator<Buffer> {
    const chunks = this.#chunks as AsyncGenerator<Buffer>;
    let chunk = this.#firstChunk;
    this.#firstChunk = undefined;
    for (chunk ??= await nextOf(chunks); chunk !== undefined; chunk = await nextOf(chunks)) yield chunk;
  }

  /** Reads what a program left unread of a compressed file, because only its end shows that it is whole. */
  async verifyRest(): Promise<void> {
    if (this.file.compression === undefined || this.#chunks === undefined) return;
    while ((await nextOf(this.#chunks)) !== undefined);
  }

  /** How many lines of the file come before the piece's first record. It reads them, so only errors ask. */
  countEarlierLines(): number {
    const cutter = new LineCutter(this.#newline, this.file.name);
    let count = this.#skippedLines;
    for (const bytes of this.#read(this.file.textStart, this.#start, () => this.#onRead(0))) {
      for (const lines of cutter.cut(bytes)) {
        for (let at = 0; at < lines.length; at = lines.indexOf(LF, at) + 1) count++;
      }
    }
    return count;
  }

  close(): void {
    if (this.#descriptor !== undefined) closeSync(this.#descriptor);
    this.#descriptor = undefined;
  }

  /** Returns the lines after the header, if there are any in this chunk. */
  #takeHeader(chunk: Buffer | undefined): Buffer | undefined {
    if (chunk === undefined) return undefined;
    const header = chunk.subarray(0, chunk.indexOf(LF));
    if (header.length > MAX_HEADER_BYTES || header.includes(0)) {
      throw new TaskError(
        'stop',
        `The first line of ${this.file.name} cannot be a header: it is longer than ` +
          `${formatSize(MAX_HEADER_BYTES)} or holds a NUL byte. Leave out --header.`,
      );
    }
    this.header = header.toString();
    return header.length + 1 < chunk.length ? chunk.subarray(header.length + 1) : undefined;
  }

  /** The first line start at or after `position`. Gives up at `limit`, and at the file's end. */
  #lineStartFrom(position: number, limit: number): number {
    const { sizeBytes, textStart } = this.file;
    if (position === 0) return textStart;
    if (position >= sizeBytes) return sizeBytes;
    const end = Math.min(limit, sizeBytes);
    // One byte more is read, to tell a CRLF from a CR.
    const buffer = Buffer.allocUnsafe(LINE_END_SEARCH_BYTES + 1);
    for (let at = position - 1; at < end; at += LINE_END_SEARCH_BYTES) {
      const bytes = this.#fill(buffer.subarray(0, sizeBytes - at), at);
      const found = bytes.findIndex((byte) => byte === LF || (byte === CR && this.#newline === 'any'));
      if (found < 0 || found === LINE_END_SEARCH_BYTES) continue;
      return at + found + (bytes[found] === CR && bytes[found + 1] === LF ? 2 : 1);
    }
    return end;
  }

  #fill(buffer: Buffer, position: number): Buffer {
    const { name, path } = this.file;
    if (this.#supplied) return buffer.subarray(0, this.#supplied.readInput(path, buffer, position));
    let length;
    try {
      length = readAt((this.#descriptor ??= openSync(path, 'r')), buffer, position);
    } catch (error) {
      throw new TaskError('retry', `Cannot read ${name}: ${causeOf(error)}.`);
    }
    if (length === buffer.length) return buffer;
    throw new TaskError(
      'stop',
      `${name} got shorter while the job ran. Run the job on a file that stays as it is.`,
    );
  }

  *#read(start: number, end: number, onRead: (bytes: number) => void): Generator<Buffer> {
    const buffer = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, end - start));
    for (let at = start; at < end;) {
      // A replica is verified in aligned chunks, and one that is read whole needs no copy.
      const bytes = this.#fill(buffer.subarray(0, Math.min(end - at, CHUNK_BYTES - (at % CHUNK_BYTES))), at);
      at += bytes.length;
      onRead(bytes.length);
      yield bytes;
    }
  }

  async *#cut(start: number, end: number, onRead: (bytes: number) => void): AsyncGenerator<Buffer> {
    const cutter = new LineCutter(this.#newline, this.file.name, start);
    const { file, offsetJoint } = this;
    const text = decode(file, this.#read(start, end, onRead));
    const chunks = offsetJoint === undefined ? text : withOffsets(text, start, file.textStart, offsetJoint);
    for await (const bytes of chunks) {
      for (const lines of cutter.cut(bytes)) yield lines;
      // A small compressed file can take long to give all that it holds.
      onRead(0);
    }
    yield* cutter.finish();
  }
}

async function nextOf(chunks: AsyncGenerator<Buffer>): Promise<Buffer | undefined> {
  const next = await chunks.next();
  return next.done ? undefined : next.value;
}
