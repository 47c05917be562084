// The main thread's end of the I/O thread.

import { Worker, type MessagePort } from 'node:worker_threads';
import { ThreadLink, threadFile, type Log } from '../base/index.ts';
import type { Dispatch, Reply } from '../net/rpc-server.ts';
import { startRowThread } from '../sdfs/blocks/rows.ts';

/** By default V8 keeps doubling the young generation of a busy thread, up to 128 MiB resident. This limit gives 32. */
const YOUNG_GENERATION_MIB = 48;

export interface IoSettings {
  host: string;
  port: number;
  tlsKey: Uint8Array;
  nodeId: string;
  dataFolder: string;
  blocksFolder: string;
  tmp: string;
  /** The address at which the node reaches itself. */
  localAddress: string;
  rowPort: MessagePort;
  taskIoPort: MessagePort;
}

/** What the I/O thread serves to the main thread. */
export interface IoThreadMethods {
  /** Resolves once the TCP port is open. */
  start(): Promise<void>;
  rename(nodeId: string): void;
  close(): Promise<void>;
}

/** What the main thread serves to the I/O thread. */
export interface MainThreadMethods {
  dispatch(callId: number, name: string, json: string): Promise<Reply>;
  /** Says that the caller of a dispatched call has gone. */
  abandon(callId: number): void;
  log(level: keyof Log, message: string): void;
}

export interface IoThreadOptions extends Omit<IoSettings, 'rowPort'> {
  dispatch: Dispatch;
  log: Log;
  onFatal(error: Error): void;
}

export type IoThread = Omit<IoThreadMethods, 'start'>;

function mainThreadMethods(dispatch: Dispatch, log: Log): MainThreadMethods {
  const callers = new Map<number, AbortController>();
  return {
    dispatch: (callId, name, json): Promise<Reply> => {
      const caller = new AbortController();
      callers.set(callId, caller);
      return dispatch(name, json, { signal: caller.signal }).finally(() => callers.delete(callId));
    },
    abandon: (callId) => callers.get(callId)?.abort(),
    log: (level, message) => log[level](message),
  };
}

export async function startIoThread(options: IoThreadOptions): Promise<IoThread> {
  const { dispatch, log, onFatal, ...given } = options;
  const settings: IoSettings = { ...given, rowPort: startRowThread() };
  const thread = new Worker(threadFile('io'), {
    workerData: settings,
    transferList: [settings.rowPort, settings.taskIoPort],
    resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MIB },
  });
  const link = new ThreadLink<IoThreadMethods>(thread, { serve: mainThreadMethods(dispatch, log) });
  await link.call('start', []).catch((error: unknown) => {
    void thread.terminate();
    throw error;
  });
  thread.on('error', onFatal);
  return {
    rename: (nodeId) => link.notify('rename', [nodeId]),
    close: async (): Promise<void> => {
      // The call fails if a fault has ended the thread already, and that fault is the one to report.
      await link.call('close', []).catch(onFatal);
      await thread.terminate();
    },
  };
}
