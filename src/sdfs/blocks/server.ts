// Answers the methods in `methods.ts` from a block store, and copies blocks from other nodes into it. It runs on a
// node's I/O thread, and never blocks it.

import { setTimeout as sleep } from 'node:timers/promises';
import type { MessagePort } from 'node:worker_threads';
import { OperationError, Semaphore, causeOf, rateLimited, type Log } from '../../base/index.ts';
import { freeBuffer } from '../../net/buffers.ts';
import { RpcError, isRpcError } from '../../net/method.ts';
import type { RpcClient } from '../../net/rpc-client.ts';
import type { Router } from '../../net/rpc-server.ts';
import * as methods from './methods.ts';
import type { CopyResult, DamagedReplica, JoinResult, ReplicaFault } from './methods.ts';
import { ReplicaReader, rangeReply, type HeldBlock } from './reading.ts';
import { StreamSource, inGroups, isSmall, makeRecord, tableOf, type RecordSource } from './record.ts';
import { Rows } from './rows.ts';
import { BlockStore } from './store.ts';

/** Each running write holds up to 2 MiB of memory. A write that waits holds only its socket's buffer. */
const WRITES_AT_ONCE = 32;
/** A writer has its block in memory before it calls, so one that is silent for this long has gone. */
const WRITER_STALL_MS = 30_000;
const DISK_WARNING_INTERVAL_MS = 60_000;

export interface BlockServerOptions {
  folder: string;
  /** From `startRowThread`. */
  rowPort: MessagePort;
  router: Router;
  rpc: RpcClient;
  log: Log;
  /** What blocks leave free on the disk. The default is a twentieth of it, between 8 MiB and 1 GiB. */
  reserveBytes?: number;
}

export interface BlockServer {
  /** The caller must close the listener first. */
  close(): Promise<void>;
}

export async function serveBlocks(options: BlockServerOptions): Promise<BlockServer> {
  const { folder, rowPort, router, log, reserveBytes } = options;
  const rows = new Rows(rowPort, log);
  const store = new BlockStore(folder, rows, reserveBytes);
  try {
    await store.open();
  } catch (error) {
    rowPort.close();
    if (error instanceof OperationError) throw error;
    throw new OperationError(
      `Cannot keep blocks in ${folder}: ${causeOf(error)}. Check that its disk has room and can be written, and start again.`,
    );
  }
  handleWrites(store, options);
  handleMaintenance(store, options);
  router.handleStream(methods.readBlocks, ({ ranges }) => rangeReply(store.sources(ranges)));
  return { close: () => rows.close() };
}

function handleWrites(store: BlockStore, { router, log }: BlockServerOptions): void {
  const slots = new Semaphore(WRITES_AT_ONCE);
  const warn = rateLimited((message) => log.warn(message), DISK_WARNING_INTERVAL_MS);
  router.handleStream(methods.writeBlocks, async ({ blocks, isSoonRead }, body) => {
    const source = new StreamSource(body, WRITER_STALL_MS);
    try {
      await slots.run(() => store.write(blocks, source, isSoonRead));
    } catch (error) {
      if (isRpcError(error, 'disk-full', 'disk-failed')) warn(`This node refused a block. ${error.message}`);
      throw error;
    } finally {
      source.release();
    }
  });
}

function handleMaintenance(store: BlockStore, { router, rpc }: BlockServerOptions): void {
  const copier = new Copier(store, rpc);
  const throttle = new Throttle();
  router.handle(methods.copyBlocks, ({ copies, bytesPerSecond }, { signal }) => {
    const wanted = copies.map(({ block, sources }) => ({ block, holders: sources }));
    return copier.copy(wanted, bytesPerSecond, signal);
  });
  router.handle(methods.joinBlocks, ({ id, parts }, { signal }) => {
    const wanted = parts.map(({ block, sources }) => ({ block, holders: sources }));
    return copier.join(id, wanted, signal);
  });
  router.handle(methods.verifyBlocks, async ({ blocks, bytesPerSecond }, { signal }) => {
    const found = await store.findDamage(blocks, (bytes) => throttle.take(bytes, bytesPerSecond, signal));
    const idsWith = (damage: ReplicaFault): string[] =>
      [...found.keys()].filter((id) => found.get(id) === damage);
    return { missing: idsWith('missing'), corrupt: idsWith('corrupt') };
  });
  router.handle(methods.listBlocks, ({ cursor }) => store.list(cursor));
  router.handle(methods.deleteBlocks, ({ ids }) => store.delete(ids));
  router.handle(methods.setBlocksAside, ({ ids }) => store.setAside(ids));
  router.handle(methods.releaseBlocks, () => store.release());
  router.handle(methods.blockSpace, () => store.space());
}

/** Each copy holds a whole block in memory, so that it can combine the sound chunks of several corrupt replicas. */
const COPIES_AT_ONCE = 2;

function partsSource(parts: Buffer[]): RecordSource {
  const unread = [...parts];
  return {
    fill(target: Buffer): Promise<void> {
      let position = 0;
      while (position < target.length && unread.length > 0) {
        const part = unread.shift()!;
        const copiedBytes = part.copy(target, position);
        if (copiedBytes < part.length) unread.unshift(part.subarray(copiedBytes));
        position += copiedBytes;
      }
      return Promise.resolve();
    },
  };
}

/** Fetches blocks from other nodes into this node's store, as they are or joined into one. */
class Copier {
  readonly #store: BlockStore;
  readonly #rpc: RpcClient;
  readonly #slots = new Semaphore(COPIES_AT_ONCE);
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
    await Promise.all(groups.map((group) => this.#slots.run(() => copyGroup(group))));
    return { failed, damaged: [...damaged.values()] };
  }

  async join(id: string, parts: HeldBlock[], signal: AbortSignal): Promise<JoinResult> {
    const damaged = new Map<string, DamagedReplica>();
    const reader = this.#readerFor(damaged, signal);
    const buffers: Buffer[] = [];
    try {
      for (const group of inGroups(parts, ({ block }) => block.sizeBytes)) {
        const batch = await reader.tryBatch(group.filter(({ block }) => isSmall(block)));
        for (const held of group) buffers.push(batch.get(held.block.id) ?? (await reader.readWhole(held)));
      }
      const { block, table, data } = makeRecord(id, Buffer.concat(buffers));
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

/** Timers are too coarse for a shorter wait, so it is added to the next one. */
const SHORTEST_WAIT_MS = 20;

class Throttle {
  #paidUntilMs = 0;

  /** Waits until the bytes of earlier calls have had their time, which leaves the disk and the network to users. */
  async take(bytes: number, bytesPerSecond: number | undefined, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (bytesPerSecond === undefined) return;
    const waitMs = Math.max(this.#paidUntilMs - performance.now(), 0);
    this.#paidUntilMs = performance.now() + waitMs + (bytes / bytesPerSecond) * 1000;
    if (waitMs >= SHORTEST_WAIT_MS) await sleep(waitMs, undefined, { signal });
  }
}
