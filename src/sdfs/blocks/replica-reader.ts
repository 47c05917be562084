// Reads blocks from whichever holders have them sound. Clients read with it, and so does a node that repairs.

import { causeOf } from '../../base/index.ts';
import { RpcError, freeBuffer, isRpcError, type RpcClient } from '../../net/index.ts';
import { damageOf, type Damage } from './faults.ts';
import { readBlocks, type BlockRange, type BlockRef, type Holder } from './methods.ts';
import { RangeReplyReader } from './range-reply.ts';
import { wholeOf } from './record.ts';

/** A silent holder is left quickly while another may do better, and waited for once all have been tried. */
const HASTY_MS = 1500;
const PATIENT_MS = 20_000;

export interface HeldBlock {
  block: BlockRef;
  /** In the order of preference. */
  holders: Holder[];
}

export interface ReaderOptions {
  rpc: RpcClient;
  signal?: AbortSignal | undefined;
  onDamage(block: BlockRef, holder: Holder, damage: Damage): void;
}

interface Attempt {
  holder: Holder;
  stallMs: number;
}

/** Such as "10.0.0.2:7400: Its disk is full." */
export function blame(holder: Holder, error: unknown): string {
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
    const nextAttempt = (): Attempt | undefined => {
      // A replica with a rotten chunk further up may well have this one sound.
      const holder = this.#ranked(holders).find(({ id }) => failures.get(id)?.start !== start);
      if (holder) return { holder, stallMs: holders.length > 1 ? HASTY_MS : PATIENT_MS };
      const slow = holders.find(({ id }) => !failures.get(id)?.isDamage && failures.get(id)?.count === 1);
      return slow && { holder: slow, stallMs: PATIENT_MS };
    };
    for (let attempt; (attempt = nextAttempt());) {
      const { holder } = attempt;
      const rest = { ...range, start };
      let reply;
      try {
        reply = await this.#open(attempt, [rest]);
        for await (const piece of reply.take(rest)) {
          start += piece.length;
          yield piece;
        }
        return;
      } catch (error) {
        const isDamage = this.#noteFailure(range.block, holder, error);
        const count = failures.get(holder.id)?.start === start ? 2 : 1;
        failures.set(holder.id, { start, isDamage, count, reason: blame(holder, error) });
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
    for await (const piece of this.read(wholeOf(block), holders)) {
      position += piece.copy(data, position);
      freeBuffer(piece);
    }
    return data;
  }

  /** Asks each holder once for all the small blocks that it is first for. The result lacks those that failed. */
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
          const attempt = { holder, stallMs: HASTY_MS };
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

  async #open({ holder, stallMs }: Attempt, ranges: BlockRange[]): Promise<RangeReplyReader> {
    const { rpc, signal } = this.#options;
    const reply = await rpc.open(holder, readBlocks, { ranges }, { signal, timeoutMs: stallMs });
    return new RangeReplyReader(reply, ranges.length, stallMs);
  }

  /** True if the replica is at fault, and false if its holder is. */
  #noteFailure(block: BlockRef, holder: Holder, error: unknown): boolean {
    this.#options.signal?.throwIfAborted();
    if (!(error instanceof RpcError) || isRpcError(error, 'bad-request')) throw error;
    const damage = damageOf(error);
    if (damage) this.#options.onDamage(block, holder, damage);
    else this.#failedIds.add(holder.id);
    return damage !== undefined;
  }
}
