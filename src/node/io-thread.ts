// What the main thread and the I/O thread tell each other.

import { Worker, type MessagePort } from 'node:worker_threads';
import { errorOfKind, threadFile, type ErrorKind, type Log } from '../base/index.ts';
import type { Dispatch, Reply } from '../net/index.ts';
import { startRowThread } from '../sdfs/index.ts';

export interface IoSettings {
  host: string;
  port: number;
  tlsKey: Uint8Array;
  nodeId: string;
  dataFolder: string;
  blocksFolder: string;
  tmp: string;
  /** Where the node reaches itself. */
  localAddress: string;
  rowPort: MessagePort;
  taskIoPort: MessagePort;
}

export type ToIoThread =
  { type: 'reply'; callId: number; reply: Reply } | { type: 'renamed'; nodeId: string } | { type: 'close' };

export type FromIoThread =
  | { type: 'listening' }
  | { type: 'failed'; cause: string; kind: ErrorKind }
  | { type: 'call'; callId: number; name: string; json: string }
  | { type: 'abandoned'; callId: number }
  | { type: 'log'; level: keyof Log; message: string }
  | { type: 'closed' };

// The main thread's end of the I/O thread.

/** By default V8 goes on doubling it in a thread that stays busy, up to 128 MiB resident. This gives 32. */
const YOUNG_GENERATION_MIB = 48;

export interface IoThreadOptions extends Omit<IoSettings, 'rowPort'> {
  dispatch: Dispatch;
  log: Log;
  onFatal(error: Error): void;
}

export interface IoThread {
  rename(nodeId: string): void;
  close(): Promise<void>;
}

export async function startIoThread({
  dispatch,
  log,
  onFatal,
  ...options
}: IoThreadOptions): Promise<IoThread> {
  const settings: IoSettings = { ...options, rowPort: startRowThread() };
  const thread = new Worker(threadFile('io'), {
    workerData: settings,
    transferList: [settings.rowPort, settings.taskIoPort],
    resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MIB },
  });
  const tell = (message: ToIoThread): void => thread.postMessage(message);
  const callers = new Map<number, AbortController>();
  const exited = new Promise((resolve) => thread.once('exit', resolve));

  const answer = async (callId: number, name: string, json: string): Promise<void> => {
    const caller = new AbortController();
    callers.set(callId, caller);
    tell({ type: 'reply', callId, reply: await dispatch(name, json, { signal: caller.signal }) });
    callers.delete(callId);
  };

  await new Promise<void>((resolve, reject) => {
    thread.on('error', reject).on('message', (message: FromIoThread) => {
      switch (message.type) {
        case 'call':
          return void answer(message.callId, message.name, message.json);
        case 'abandoned':
          return callers.get(message.callId)?.abort();
        case 'log':
          return log[message.level](message.message);
        case 'listening':
          return resolve();
        case 'closed':
          return void thread.terminate();
        case 'failed':
          void thread.terminate();
          return reject(errorOfKind(message.kind, message.cause));
      }
    });
  });
  thread.on('error', onFatal);
  return {
    rename: (nodeId) => tell({ type: 'renamed', nodeId }),
    close: async (): Promise<void> => {
      tell({ type: 'close' });
      await exited;
    },
  };
}
