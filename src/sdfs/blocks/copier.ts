// Fetches blocks from other nodes into this node's store, as they are or joined into one.

import { Semaphore, causeOf } from '../../base/index.ts';
import { RpcError, freeBuffer, type RpcClient } from '../../net/index.ts';
import { inGroups } from './groups.ts';
import type { CopyResult, DamagedReplica, JoinResult } from './methods.ts';
import { isSmall, makeRecord, tableOf } from './record.ts';
import { ReplicaReader, type HeldBlock } from './replica-reader.ts';
import type { Source } from './sources.ts';
import type { BlockStore } from './store.ts';
import { Throttle } from './throttle.ts';

/** Each holds a block in memory, where the sound chunks of several rotten replicas can make a whole one. */
const COPIES_AT_ONCE = 2;

function partsSource(parts: Buffer[]): Source {
  const unread = [...parts];
  return {
    fill(target: Buffer): Promise<void> {
      for (let position = 0, part; position < target.length && (part = unread.shift());) {
        const copiedBytes = part.copy(target, position);
        if (copiedBytes < part.length) unread.unshift(part.subarray(copiedBytes));
        position += copiedBytes;
      }
      return Promise.resolve();
    },
  };
}

export class Copier {
  readonly #store: BlockStore;
  readonly #rpc: RpcClient;
  readonly #turns = new Semaphore(COPIES_AT_ONCE);
  readonly #throttle = new Throttle();

  constructor(store: BlockStore, rpc: RpcClient) {
    this.#store = store;
    this.#rpc = rpc;
  }

  async copy(
    wanted: HeldBlock[],
    bytesPerSecond: number | undefined,
    signal: AbortSignal,
  ): Promise<CopyResult> {
    const failed: CopyResult['failed'] = [];
    const damaged = new Map<string, DamagedReplica>();
    const reader = this.#readerFor(damaged, signal);
    const fail = (blocks: HeldBlock[], error: unknown): void => {
      signal.throwIfAborted();
      const isDiskFull = error instanceof RpcError && error.code === 'disk-full';
      failed.push(...blocks.map(({ block }) => ({ id: block.id, reason: causeOf(error), isDiskFull })));
    };
    const copyGroup = async (group: HeldBlock[]): Promise<void> => {
      const groupBytes = group.reduce((sum, { block }) => sum + block.sizeBytes, 0);
      await this.#throttle.take(groupBytes, bytesPerSecond, signal);
      const fetched = await this.#fetchLacking(group, reader, fail);
      if (fetched.size === 0) return;
      const blocks = [...fetched.keys()].map(({ block }) => block);
      const parts = [...fetched.values()].flatMap((data) => [tableOf(data), data]);
      await this.#store
        .write(blocks, partsSource(parts))
        .catch((error: unknown) => fail([...fetched.keys()], error));
      parts.forEach(freeBuffer);
    };
    const smallFirst = wanted.toSorted((a, b) => a.block.sizeBytes - b.block.sizeBytes);
    const groups = [...inGroups(smallFirst, ({ block }) => block.sizeBytes)];
    await Promise.all(groups.map((group) => this.#turns.run(() => copyGroup(group))));
    return { failed, damaged: [...damaged.values()] };
  }

  async join(id: string, parts: HeldBlock[], signal: AbortSignal): Promise<JoinResult> {
    const damaged = new Map<string, DamagedReplica>();
    const reader = this.#readerFor(damaged, signal);
    const pieces: Buffer[] = [];
    try {
      for (const group of inGroups(parts, ({ block }) => block.sizeBytes)) {
        const batch = await reader.tryBatch(group.filter(({ block }) => isSmall(block)));
        for (const held of group) pieces.push(batch.get(held.block.id) ?? (await reader.readWhole(held)));
      }
      const { block, table, data } = makeRecord(id, Buffer.concat(pieces));
      signal.throwIfAborted();
      await this.#store.write([block], partsSource([table, data]));
      return { outcome: { block }, damaged: [...damaged.values()] };
    } catch (error) {
      signal.throwIfAborted();
      return { outcome: { failure: causeOf(error) }, damaged: [...damaged.values()] };
    }
  }

  #readerFor(damaged: Map<string, DamagedReplica>, signal: AbortSignal): ReplicaReader {
    return new ReplicaReader({
      rpc: this.#rpc,
      signal,
      onDamage: ({ id: blockId }, { id: holderId }, fault) =>
        damaged.set(`${blockId} ${holderId}`, { blockId, holderId, fault }),
    });
  }

  async #fetchLacking(
    group: HeldBlock[],
    reader: ReplicaReader,
    fail: (blocks: HeldBlock[], error: unknown) => void,
  ): Promise<Map<HeldBlock, Buffer>> {
    const blocks = group.map(({ block }) => block);
    const unsound = await this.#store.findDamage(blocks);
    const lacking = group.filter(({ block }) => unsound.has(block.id));
    const batch = await reader.tryBatch(lacking.filter(({ block }) => isSmall(block)));
    const fetched = new Map<HeldBlock, Buffer>();
    for (const held of lacking) {
      try {
        fetched.set(held, batch.get(held.block.id) ?? (await reader.readWhole(held)));
      } catch (error) {
        fail([held], error);
      }
    }
    return fetched;
  }
}
