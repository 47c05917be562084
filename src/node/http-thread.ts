// The main thread's end of the HTTP thread.

import { Worker } from 'node:worker_threads';
import { errorOfKind, threadFile, type ErrorKind, type Log } from '../base/index.ts';

/** V8 would let it grow to 48 MiB, and keep that much after one large download. */
const YOUNG_GENERATION_MIB = 6;

export interface HttpSettings {
  host: string;
  port: number;
  tlsKey: Uint8Array;
  /** Where the node reaches itself. */
  localAddress: string;
}

export type FromHttpThread =
  | { type: 'listening' }
  | { type: 'failed'; cause: string; kind: ErrorKind }
  | { type: 'log'; level: keyof Log; message: string };

export interface HttpThread {
  /** Resolves once the port is had, or with the reason why it cannot be. */
  readonly refusal: Promise<Error | undefined>;
  close(): Promise<void>;
}

/** The thread holds no state, so after a fault a new one takes its place, and the node goes on. */
export function startHttpThread(settings: HttpSettings, log: Log): HttpThread {
  const { promise: refusal, resolve: settle } = Promise.withResolvers<Error | undefined>();
  let thread: Worker;
  let isClosed = false;
  const start = (): void => {
    let hasListened = false;
    const refuse = (error: Error): void => {
      log.error(`The HTTP port is closed: ${error.message}`);
      settle(error);
    };
    thread = new Worker(threadFile('http'), {
      workerData: settings,
      resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MIB },
    });
    thread.on('message', (message: FromHttpThread) => {
      if (message.type === 'log') log[message.level](message.message);
      else if (message.type === 'failed') refuse(errorOfKind(message.kind, message.cause));
      else {
        hasListened = true;
        settle(undefined);
      }
    });
    thread.on('error', (error: Error) =>
      hasListened ? log.error(`The HTTP port starts again after a fault: ${error.stack}`) : refuse(error),
    );
    thread.on('exit', () => hasListened && !isClosed && start());
  };
  start();
  return {
    refusal,
    close: async (): Promise<void> => {
      isClosed = true;
      await thread.terminate();
    },
  };
}
