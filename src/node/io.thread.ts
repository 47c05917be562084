// The I/O thread. It owns the TCP port, serves blocks, tasks' data and log searches, and passes other calls to
// the main thread.

import { parentPort, workerData, type MessagePort } from 'node:worker_threads';
import { OperationError, causeOf, errorKindOf, logThrough } from '../base/index.ts';
import { serveTaskIo } from '../jobs/index.ts';
import { Router, RpcClient, listen, type Dispatch, type Reply } from '../net/index.ts';
import { clusterThrough, serveBlocks } from '../sdfs/index.ts';
import type { FromIoThread, IoSettings, ToIoThread } from './io-thread.ts';
import { serveLogSearch } from './log-search.ts';

const mainThread = parentPort as MessagePort;
const settings = workerData as IoSettings;
const awaitedReplies = new Map<number, (reply: Reply) => void>();
let { nodeId } = settings;
let lastCallId = 0;

function tell(message: FromIoThread): void {
  mainThread.postMessage(message);
}

const log = logThrough((level, message) => tell({ type: 'log', level, message }));

const askMainThread: Dispatch = (name, json, { signal }) => {
  const callId = ++lastCallId;
  signal.addEventListener('abort', () => tell({ type: 'abandoned', callId }));
  tell({ type: 'call', callId, name, json });
  return new Promise((resolve) => awaitedReplies.set(callId, resolve));
};

async function serve(): Promise<void> {
  const { host, port, rowPort, taskIoPort, dataFolder, blocksFolder, tmp } = settings;
  const keys = { tls: Buffer.from(settings.tlsKey) };
  const router = new Router(askMainThread);
  const rpc = new RpcClient(keys);
  serveLogSearch({ router, folder: dataFolder });
  const blocks = await serveBlocks({ folder: blocksFolder, rowPort, router, rpc, log });
  const cluster = clusterThrough(rpc, { address: settings.localAddress });
  await serveTaskIo({
    port: taskIoPort,
    router,
    cluster,
    nodeId: () => nodeId,
    dataFolder,
    blocksFolder,
    tmp,
    log,
  });
  const listener = await listen({ host, port, keys, router, log, id: () => nodeId });
  const close = async (): Promise<void> => {
    await listener.close();
    rpc.close();
    await blocks.close();
    tell({ type: 'closed' });
  };
  mainThread.on('message', (message: ToIoThread) => {
    if (message.type === 'close') void close();
    else if (message.type === 'renamed') nodeId = message.nodeId;
    else {
      awaitedReplies.get(message.callId)?.(message.reply);
      awaitedReplies.delete(message.callId);
    }
  });
  tell({ type: 'listening' });
}

serve().catch((error: unknown) => {
  const cause =
    error instanceof OperationError
      ? error.message
      : `Cannot open ${settings.blocksFolder}: ${causeOf(error)}.`;
  tell({ type: 'failed', cause, kind: errorKindOf(error) });
});
