// Reads blocks from whichever holders have sound replicas. Clients read this way, and so does a node that repairs.
// Both ends of the reply to `blocks.read` are in the second half of the file.

import type { Readable } from 'node:stream';
import { KIB, causeOf } from '../../base/index.ts';
import { freeBuffer } from '../../net/buffers.ts';
import { RpcError, isRpcError } from '../../net/method.ts';
import type { RpcClient } from '../../net/rpc-client.ts';
import {
  damageOf,
  damaged,
  readBlocks,
  type BlockRange,
  type BlockRef,
  type Holder,
  type ReplicaFault,
} from './methods.ts';
import {
  BUFFER_BYTES,
  StreamSource,
  sourceBytes,
  tableBytes,
  takeData,
  takeTable,
  wholeOf,
  type RecordSource,
} from './record.ts';

/** A silent holder gets the short time-out while another may do better, and the long one once all have been tried. */
const SHORT_STALL_MS = 1500;
const LONG_STALL_MS = 20_000;

export interface HeldBlock {
  block: BlockRef;
  /** The holders are in the order of preference. */
  holders: Holder[];
}

export interface ReaderOptions {
  rpc: RpcClient;
  signal?: AbortSignal | undefined;
  onDamage(block: BlockRef, holder: Holder, damage: ReplicaFault): void;
}

interface ReadAttempt {
  holder: Holder;
  stallMs: number;
}

/** Returns a sentence that names the holder, such as "10.0.0.2:7400: Its disk is full." */
export function describeHolderError(holder: Holder, error: unknown): string {
  const cause = causeOf(error);
  return cause.includes(holder.address) ? cause : `${holder.address}: ${cause}`;
}

export class ReplicaReader {
  readonly #options: ReaderOptions;
  /** Holders that failed are asked last from then on, so a dead one costs its time-out once. */
  readonly #failedIds = new Set<string>();

  constructor(options: ReaderOptions) {
    this.#options = options;
  }

  /**
   * Yields verified bytes only, and goes on at another holder from the byte where one failed. When none
   * is left, it fails with the code `unreadable`, whose data is true if some holder may yet come back.
   */
  async *read(range: BlockRange, holders: Holder[]): AsyncGenerator<Buffer> {
    const failures = new Map<string, { start: number; isDamage: boolean; count: number; reason: string }>();
    let { start } = range;
    const nextAttempt = (): ReadAttempt | undefined => {
      // A holder that failed at an earlier position is tried again, as its replica may be corrupt only there.
      const holder = this.#ranked(holders).find(({ id }) => failures.get(id)?.start !== start);
      if (holder) return { holder, stallMs: holders.length > 1 ? SHORT_STALL_MS : LONG_STALL_MS };
      const slow = holders.find(({ id }) => !failures.get(id)?.isDamage && failures.get(id)?.count === 1);
      return slow && { holder: slow, stallMs: LONG_STALL_MS };
    };
    for (let attempt = nextAttempt(); attempt; attempt = nextAttempt()) {
      const { holder } = attempt;
      const rest = { ...range, start };
      let reply;
      try {
        reply = await this.#open(attempt, [rest]);
        for await (const buffer of reply.take(rest)) {
          start += buffer.length;
          yield buffer;
        }
        return;
      } catch (error) {
        const isDamage = this.#noteFailure(range.block, holder, error);
        const count = failures.get(holder.id)?.start === start ? 2 : 1;
        failures.set(holder.id, { start, isDamage, count, reason: describeHolderError(holder, error) });
      } finally {
        reply?.close();
      }
    }
    const reasons = [...failures.values()].map(({ reason }) => reason);
    const data = [...failures.values()].some(({ isDamage }) => !isDamage);
    throw new RpcError('unreadable', reasons.join(' ') || `No node holds block ${range.block.id}.`, { data });
  }

  async readWhole({ block, holders }: HeldBlock): Promise<Buffer> {
    const data = Buffer.allocUnsafe(block.sizeBytes);
    let position = 0;
    for await (const buffer of this.read(wholeOf(block), holders)) {
      position += buffer.copy(data, position);
      freeBuffer(buffer);
    }
    return data;
  }

  /**
   * Fetches small blocks, with one request to each preferred holder. The result lacks the blocks that failed
   * everywhere.
   */
  async tryBatch(wanted: HeldBlock[]): Promise<Map<string, Buffer>> {
    const found = new Map<string, Buffer>();
    const tried = new Set<string>();
    const firstHolder = ({ block, holders }: HeldBlock): Holder | undefined =>
      this.#ranked(holders).find(({ id }) => !found.has(block.id) && !tried.has(`${block.id} ${id}`));
    for (;;) {
      const asks = wanted.flatMap((held) => {
        const holder = firstHolder(held);
        return holder ? [{ holder, block: held.block }] : [];
      });
      if (asks.length === 0) return found;
      for (const { holder, block } of asks) tried.add(`${block.id} ${holder.id}`);
      const byHolder = [...Map.groupBy(asks, ({ holder }) => holder.id).values()];
      await Promise.all(byHolder.map((group) => this.#fetchBatch(group, found)));
    }
  }

  async #fetchBatch(asks: { holder: Holder; block: BlockRef }[], found: Map<string, Buffer>): Promise<void> {
    let reply;
    try {
      for (const { holder, block } of asks) {
        try {
          const attempt = { holder, stallMs: SHORT_STALL_MS };
          reply ??= await this.#open(
            attempt,
            asks.map((ask) => wholeOf(ask.block)),
          );
          for await (const data of reply.take(wholeOf(block))) found.set(block.id, data);
        } catch (error) {
          if (!this.#noteFailure(block, holder, error)) return;
        }
      }
    } finally {
      reply?.close();
    }
  }

  #ranked(holders: Holder[]): Holder[] {
    const hasFailed = ({ id }: Holder): number => Number(this.#failedIds.has(id));
    return holders.toSorted((a, b) => hasFailed(a) - hasFailed(b));
  }

  async #open({ holder, stallMs }: ReadAttempt, ranges: BlockRange[]): Promise<RangeReplyReader> {
    const { rpc, signal } = this.#options;
    const reply = await rpc.open(holder, readBlocks, { ranges }, { signal, timeoutMs: stallMs });
    return new RangeReplyReader(reply, ranges.length, stallMs);
  }

  /** Returns true if the replica is at fault, and false if its holder is. */
  #noteFailure(block: BlockRef, holder: Holder, error: unknown): boolean {
    this.#options.signal?.throwIfAborted();
    if (!(error instanceof RpcError) || isRpcError(error, 'bad-request')) throw error;
    const damage = damageOf(error);
    if (damage) this.#options.onDamage(block, holder, damage);
    else this.#failedIds.add(holder.id);
    return damage !== undefined;
  }
}

// The reply to `blocks.read`, both ends. For each range it has one byte, which is 0, or 1 for a missing
// replica, or 2 for a corrupt one. After a 0 come the block's table and the chunks around the range.
// The holder sends what its disk has, and the reader verifies it: one pass covers the disk and the wire.

const STATUSES = [undefined, 'missing', 'corrupt'] as const;
/** Small ranges are gathered into writes of this size. */
const GATHER_BYTES = 256 * KIB;

async function* replyParts(
  sources: AsyncIterable<[BlockRange, RecordSource | ReplicaFault]>,
): AsyncGenerator<Buffer> {
  let scratch: Buffer | undefined;
  for await (const [range, source] of sources) {
    const isDamaged = typeof source === 'string';
    yield Buffer.of(isDamaged ? STATUSES.indexOf(source) : 0);
    if (isDamaged) continue;
    let length = tableBytes(range.block.sizeBytes);
    for (let leftBytes = sourceBytes(range); leftBytes > 0; length = Math.min(leftBytes, BUFFER_BYTES)) {
      // The scratch buffer can be reused: a part this large fills the socket, so it is sent before the next is asked
      // for.
      const part =
        length > GATHER_BYTES
          ? (scratch ??= Buffer.allocUnsafe(BUFFER_BYTES)).subarray(0, length)
          : Buffer.allocUnsafe(length);
      await source.fill(part);
      yield part;
      leftBytes -= length;
    }
  }
}

export async function* rangeReply(
  sources: AsyncIterable<[BlockRange, RecordSource | ReplicaFault]>,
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
  /** The bytes of the current range that have not been read yet. */
  #bytesLeft = 0;

  constructor(reply: Readable, rangeCount: number, stallMs: number) {
    this.#reply = reply;
    this.#source = new StreamSource(reply, stallMs);
    this.#rangesLeft = rangeCount;
  }

  /**
   * Yields the next range's bytes. Ranges must be taken in the order of the request. A damaged one does not spoil the
   * next.
   */
  async *take(range: BlockRange): AsyncGenerator<Buffer> {
    while (this.#bytesLeft > 0) await this.fill(Buffer.allocUnsafe(Math.min(this.#bytesLeft, BUFFER_BYTES)));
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
