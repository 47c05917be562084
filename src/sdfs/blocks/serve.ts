// Answers the block methods from a store. It runs on a node's I/O thread, and never blocks it.

import type { MessagePort } from 'node:worker_threads';
import { OperationError, Semaphore, causeOf, rateLimited, type Log } from '../../base/index.ts';
import { isRpcError, type Router, type RpcClient } from '../../net/index.ts';
import { Copier } from './copier.ts';
import type { Damage } from './faults.ts';
import * as methods from './methods.ts';
import { rangeReply } from './range-reply.ts';
import { Rows } from './rows.ts';
import { StreamSource } from './sources.ts';
import { BlockStore } from './store.ts';
import { Throttle } from './throttle.ts';

/** Each holds up to 2 MiB of its own. Those that wait hold only their socket's buffer. */
const WRITES_AT_ONCE = 32;
/** A writer has its block at hand before it calls, so one that is silent this long has gone. */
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
  /** Close the listener first. */
  close(): Promise<void>;
}

function handleWrites(store: BlockStore, { router, log }: BlockServerOptions): void {
  const turns = new Semaphore(WRITES_AT_ONCE);
  const warn = rateLimited((message) => log.warn(message), DISK_WARNING_INTERVAL_MS);
  router.handleStream(methods.writeBlocks, async ({ blocks, isSoonRead }, body) => {
    const source = new StreamSource(body, WRITER_STALL_MS);
    try {
      await turns.run(() => store.write(blocks, source, isSoonRead));
    } catch (error) {
      if (isRpcError(error, 'disk-full', 'disk-failed')) warn(`This node refused a block. ${error.message}`);
      throw error;
    } finally {
      source.release();
    }
  });
}

function handleUpkeep(store: BlockStore, { router, rpc }: BlockServerOptions): void {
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
    const idsWith = (damage: Damage): string[] => [...found.keys()].filter((id) => found.get(id) === damage);
    return { missing: idsWith('missing'), corrupt: idsWith('corrupt') };
  });
  router.handle(methods.listBlocks, ({ cursor }) => store.list(cursor));
  router.handle(methods.deleteBlocks, ({ ids }) => store.delete(ids));
  router.handle(methods.setBlocksAside, ({ ids }) => store.setAside(ids));
  router.handle(methods.releaseBlocks, () => store.release());
  router.handle(methods.blockSpace, () => store.space());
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
  handleUpkeep(store, options);
  router.handleStream(methods.readBlocks, ({ ranges }) => rangeReply(store.sources(ranges)));
  return { close: () => rows.close() };
}
