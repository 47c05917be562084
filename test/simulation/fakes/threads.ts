// Stands in for a node's I/O and HTTP threads, and for `node:worker_threads`. The real block server and task I/O run in
// the node's one simulated process, and a message between threads is an event of that process. Messages are not copied.

import { EventEmitter } from 'node:events';
import { copyForJob } from '../../../src/client/jobs/sdfs-copies.ts';
import { serveTaskIo } from '../../../src/jobs/executor/task-io.ts';
import { serveChannel } from '../../../src/net/channel.ts';
import { RpcClient } from '../../../src/net/rpc-client.ts';
import { Router } from '../../../src/net/rpc-server.ts';
import type { IoThreadOptions } from '../../../src/node/io-thread.ts';
import { openRaftChannel } from '../../../src/node/peer-methods.ts';
import { serveBlocks } from '../../../src/sdfs/blocks/server.ts';
import { clusterThrough } from '../../../src/sdfs/transfer/transfer.ts';
import { world } from '../world.ts';

export async function startIoThread(options: IoThreadOptions) {
  const { dispatch, log, dataFolder, blocksFolder, tmp, localAddress: address, taskIoPort: port } = options;
  const process = world.running;
  const { machine } = process;
  const router = new Router((name, json, context) => {
    world.executorChecks.noteCall(name, json);
    return dispatch(name, json, context);
  });
  router.handleStream(openRaftChannel, (_, calls) => serveChannel(router, calls));
  const rpc = new RpcClient();
  const listener = { process, router, nodeId: options.nodeId };
  const cluster = clusterThrough(rpc, { address });
  await serveBlocks({ folder: blocksFolder, router, rpc, log, rowPort: { close() {} } });
  await serveTaskIo({
    port,
    router,
    cluster,
    nodeId: () => listener.nodeId,
    dataFolder,
    blocksFolder,
    tmp,
    log,
    copyForJob,
  });
  machine.listener = listener;
  return {
    rename(id: string) {
      listener.nodeId = id;
    },
    async close() {
      machine.listener = undefined;
    },
  };
}

export function startHttpThread() {
  return { close: async () => undefined };
}

const DELIVERY_MS = 0.02;

class MessagePort extends EventEmitter {
  other!: MessagePort;
  readonly #process = world.running;
  /** A real port, too, holds its messages until it has a listener. */
  readonly #inbox: unknown[] = [];
  #isClosed = false;

  override on(event: string, listener: (...args: unknown[]) => void) {
    if (event === 'message' && this.#inbox.length > 0) this.#process.after(DELIVERY_MS, this.#deliver);
    return super.on(event, listener);
  }

  postMessage(message: unknown) {
    if (this.#isClosed) return;
    this.other.#inbox.push(message);
    this.#process.after(DELIVERY_MS, this.other.#deliver);
  }

  close() {
    if (this.#isClosed) return;
    for (const port of [this, this.other]) {
      port.#isClosed = true;
      this.#process.after(DELIVERY_MS, () => port.emit('close'));
    }
  }

  ref() {}

  unref() {}

  readonly #deliver = () => {
    while (this.#inbox.length > 0 && this.listenerCount('message') > 0)
      this.emit('message', this.#inbox.shift());
  };
}

export class MessageChannel {
  readonly port1 = new MessagePort();
  readonly port2 = new MessagePort();

  constructor() {
    this.port1.other = this.port2;
    this.port2.other = this.port1;
  }
}
