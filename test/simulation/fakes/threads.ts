// Stands in for a node's I/O thread, whose real block server and task I/O run on the main thread, and for its HTTP
// thread.

import { serveTaskIo } from '../../../src/jobs/executor/task-io.ts';
import { Router, RpcClient, serveChannel } from '../../../src/net/index.ts';
import type { IoThreadOptions } from '../../../src/node/io-thread.ts';
import { openRaftChannel } from '../../../src/node/peer-methods.ts';
import { clusterThrough, serveBlocks } from '../../../src/sdfs/index.ts';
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
