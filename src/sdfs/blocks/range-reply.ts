// The reply to `blocks.read`, both ends. For each range it has one byte, which is 0, or 1 for a missing
// replica, or 2 for a corrupt one. After a 0 come the block's table and the chunks around the range.
// The holder sends what its disk has, and the reader verifies it: one pass covers the disk and the wire.

import type { Readable } from 'node:stream';
import { KIB } from '../../base/index.ts';
import { damaged, type Damage } from './faults.ts';
import type { BlockRange } from './methods.ts';
import { tableBytes } from './record.ts';
import { PIECE_BYTES, StreamSource, sourceBytes, takeData, takeTable, type Source } from './sources.ts';

const STATUSES = [undefined, 'missing', 'corrupt'] as const;
/** Small ranges are gathered into writes of this size. */
const GATHER_BYTES = 256 * KIB;

async function* replyParts(sources: AsyncIterable<[BlockRange, Source | Damage]>): AsyncGenerator<Buffer> {
  let scratch: Buffer | undefined;
  for await (const [range, source] of sources) {
    const isDamaged = typeof source === 'string';
    yield Buffer.of(isDamaged ? STATUSES.indexOf(source) : 0);
    if (isDamaged) continue;
    let length = tableBytes(range.block.sizeBytes);
    for (let leftBytes = sourceBytes(range); leftBytes > 0; length = Math.min(leftBytes, PIECE_BYTES)) {
      // A part too large to be gathered fills the socket, so it has been sent when the next is asked for.
      const part =
        length > GATHER_BYTES
          ? (scratch ??= Buffer.allocUnsafe(PIECE_BYTES)).subarray(0, length)
          : Buffer.allocUnsafe(length);
      await source.fill(part);
      yield part;
      leftBytes -= length;
    }
  }
}

export async function* rangeReply(
  sources: AsyncIterable<[BlockRange, Source | Damage]>,
): AsyncGenerator<Buffer> {
  const gathered: Buffer[] = [];
  let gatheredBytes = 0;
  for await (const part of replyParts(sources)) {
    if (gathered.length > 0 && gatheredBytes + part.length > GATHER_BYTES) {
      yield Buffer.concat(gathered.splice(0));
      gatheredBytes = 0;
    }
    if (part.length > GATHER_BYTES) {
      yield part;
    } else {
      gathered.push(part);
      gatheredBytes += part.length;
    }
  }
  yield Buffer.concat(gathered);
}

export class RangeReplyReader {
  readonly #reply: Readable;
  readonly #source: StreamSource;
  #rangesLeft: number;
  /** Of the current range. */
  #bytesLeft = 0;

  constructor(reply: Readable, rangeCount: number, stallMs: number) {
    this.#reply = reply;
    this.#source = new StreamSource(reply, stallMs);
    this.#rangesLeft = rangeCount;
  }

  /** Call it for the ranges in the order of the request. One that is damaged does not spoil the next. */
  async *take(range: BlockRange): AsyncGenerator<Buffer> {
    while (this.#bytesLeft > 0) await this.fill(Buffer.allocUnsafe(Math.min(this.#bytesLeft, PIECE_BYTES)));
    const status = Buffer.allocUnsafe(1);
    await this.#source.fill(status);
    this.#rangesLeft--;
    if (status[0] !== 0) throw damaged(range.block, STATUSES[status.readUInt8()] ?? 'corrupt');
    this.#bytesLeft = sourceBytes(range);
    yield* takeData(this, range, await takeTable(this, range));
  }

  async fill(target: Buffer): Promise<void> {
    await this.#source.fill(target);
    this.#bytesLeft -= target.length;
  }

  close(): void {
    if (this.#rangesLeft === 0 && this.#bytesLeft === 0) this.#source.release();
    else this.#reply.destroy();
  }
}
