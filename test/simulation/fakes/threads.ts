// Stands in for a node's I/O thread, with the real block server on the main thread, and for its HTTP thread.

import { Router, RpcClient } from '../../../src/net/index.ts';
import type { IoThreadOptions } from '../../../src/node/io-thread.ts';
import { clusterThrough, serveBlocks } from '../../../src/sdfs/index.ts';
import { world } from '../world.ts';

export async function startIoThread(options: IoThreadOptions) {
  const { dispatch, log, nodeId, blocksFolder: folder, localAddress: address, taskIoPort: taskIo } = options;
  const process = world.running;
  const { machine } = process;
  const router = new Router(dispatch);
  const rpc = new RpcClient();
  await serveBlocks({ folder, router, rpc, log, rowPort: { close() {} } });
  taskIo.open(router, clusterThrough(rpc, { address }));
  const listener = (machine.listener = { process, router, nodeId });
  return {
    rename: (id: string) => void (listener.nodeId = id),
    close: async () => void (machine.listener = undefined),
  };
}

export function startHttpThread() {
  return { close: async () => undefined };
}
