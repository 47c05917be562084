// The main thread's end of the HTTP thread.

import { Worker } from 'node:worker_threads';
import { ThreadLink, threadFile, type Log } from '../base/index.ts';

/** V8 would let the young generation grow to 48 MiB, and keep that much after one large download. */
const YOUNG_GENERATION_MIB = 6;

export interface HttpSettings {
  host: string;
  port: number;
  tlsKey: Uint8Array;
  /** The address at which the node reaches itself. */
  localAddress: string;
}

/** What the HTTP thread serves to the main thread, which serves it the node log in turn. */
export interface HttpThreadMethods {
  listen(): Promise<void>;
}

export interface HttpThread {
  /** Resolves with undefined once the port is open, or with the reason why it cannot be opened. */
  readonly startFailure: Promise<Error | undefined>;
  close(): Promise<void>;
}

/** The thread holds no state, so after a fault a new one takes its place, and the node goes on. */
export function startHttpThread(settings: HttpSettings, log: Log): HttpThread {
  const { promise: startFailure, resolve: settle } = Promise.withResolvers<Error | undefined>();
  let thread: Worker;
  let isClosed = false;
  const runThread = async (): Promise<void> => {
    thread = new Worker(threadFile('http'), {
      workerData: settings,
      resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MIB },
    });
    const link = new ThreadLink<HttpThreadMethods>(thread, { serve: log });
    await link.call('listen', []);
    settle(undefined);
    thread.on('error', (error: Error) =>
      log.error(`The HTTP port starts again after a fault: ${error.stack}`),
    );
    await link.closed;
  };
  const keepRunning = async (): Promise<void> => {
    while (!isClosed) await runThread();
  };
  keepRunning().catch((error: Error) => {
    if (isClosed) return;
    log.error(`The HTTP port is closed: ${error.message}`);
    settle(error);
    void thread.terminate();
  });
  return {
    startFailure,
    close: async (): Promise<void> => {
      isClosed = true;
      await thread.terminate();
    },
  };
}
