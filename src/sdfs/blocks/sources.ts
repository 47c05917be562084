// Where a record's bytes come from, and the one way to take them: verified.

import { finished, type Readable } from 'node:stream';
import { MIB, causeOf, formatDuration } from '../../base/index.ts';
import { RpcError, freeBuffer } from '../../net/index.ts';
import { damaged } from './faults.ts';
import type { BlockRange } from './methods.ts';
import { areSoundChunks, chunksAround, isSoundTable, tableBytes } from './record.ts';

/** How much is verified, written or sent at a time. A multiple of the chunk size. */
export const PIECE_BYTES = MIB;

/** Gives a record's table, and then the chunks around some range. */
export interface Source {
  /** Fills all of `target` with the next bytes. */
  fill(target: Buffer): Promise<void>;
}

/** How many bytes a source gives for the range. */
export function sourceBytes(range: BlockRange): number {
  const { start, end } = chunksAround(range);
  return tableBytes(range.block.sizeBytes) + end - start;
}

export async function takeTable(source: Source, { block }: BlockRange): Promise<Buffer> {
  const table = Buffer.allocUnsafe(tableBytes(block.sizeBytes));
  await source.fill(table);
  if (!isSoundTable(block, table)) throw damaged(block, 'corrupt');
  return table;
}

/** Yields the range's bytes. With a `scratch` buffer, each piece is overwritten by the next. */
export async function* takeData(
  source: Source,
  range: BlockRange,
  table: Buffer,
  scratch?: Buffer,
): AsyncGenerator<Buffer> {
  const { start, end } = chunksAround(range);
  for (let position = start; position < end; position += PIECE_BYTES) {
    const length = Math.min(PIECE_BYTES, end - position);
    const piece = scratch?.subarray(0, length) ?? Buffer.allocUnsafe(length);
    await source.fill(piece);
    if (!areSoundChunks(table, position, piece)) throw damaged(range.block, 'corrupt');
    yield piece.subarray(Math.max(range.start - position, 0), range.end - position);
  }
}

/** Reads the range from a whole record, wherever that is kept. */
export function recordSource(range: BlockRange, read: (target: Buffer, position: number) => unknown): Source {
  const dataPosition = tableBytes(range.block.sizeBytes);
  let position = 0;
  return {
    async fill(target: Buffer): Promise<void> {
      await read(target, position);
      position += target.length;
      if (position === dataPosition) position += chunksAround(range).start;
    },
  };
}

interface Fill {
  target: Buffer;
  filledBytes: number;
  settle: PromiseWithResolvers<void>;
  stallTimer: NodeJS.Timeout;
}

/**
 * Copies what a socket delivers straight into the reader's buffer. Iterating over the stream would cost
 * a second copy, and a promise for every 16 KiB.
 */
export class StreamSource implements Source {
  readonly #stream: Readable;
  readonly #stallMs: number;
  #unread: Buffer = Buffer.alloc(0);
  #fill: Fill | undefined;
  #failure: Error | undefined;

  /** Only the time in which a reader waits counts towards `stallMs`. */
  constructor(stream: Readable, stallMs: number) {
    this.#stream = stream;
    this.#stallMs = stallMs;
    stream.pause().on('data', this.#receive);
    finished(stream, { writable: false }, (error) =>
      this.#fail(`The transfer broke off${error ? `: ${causeOf(error).replace(/\.$/, '')}` : ''}.`),
    );
  }

  fill(target: Buffer): Promise<void> {
    const filledBytes = this.#unread.copy(target);
    this.#unread = this.#unread.subarray(filledBytes);
    if (filledBytes === target.length) return Promise.resolve();
    if (this.#failure) return Promise.reject(this.#failure);
    const stall = (): void => this.#fail(`No data came for ${formatDuration(this.#stallMs)}.`);
    const settle = Promise.withResolvers<void>();
    this.#fill = { target, filledBytes, settle, stallTimer: setTimeout(stall, this.#stallMs) };
    this.#stream.resume();
    return settle.promise;
  }

  /** Lets the rest of the stream pass unread, so that its connection can be used again. */
  release(): void {
    this.#stream.off('data', this.#receive).resume();
  }

  readonly #receive = (bytes: Buffer): void => {
    const fill = this.#fill;
    const copiedBytes = fill ? bytes.copy(fill.target, fill.filledBytes) : 0;
    if (copiedBytes < bytes.length) {
      this.#unread = bytes.subarray(copiedBytes);
      this.#stream.pause();
    } else {
      freeBuffer(bytes);
    }
    if (!fill) return;
    fill.filledBytes += copiedBytes;
    if (fill.filledBytes < fill.target.length) fill.stallTimer.refresh();
    else this.#endFill()?.resolve();
  };

  #fail(message: string): void {
    this.#failure ??= new RpcError('unreachable', message);
    this.#endFill()?.reject(this.#failure);
  }

  #endFill(): PromiseWithResolvers<void> | undefined {
    const fill = this.#fill;
    this.#fill = undefined;
    clearTimeout(fill?.stallTimer);
    return fill?.settle;
  }
}
