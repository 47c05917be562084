// Starts the row thread, which keeps the small blocks, and calls it from another thread.

import { MessageChannel, Worker, type MessagePort } from 'node:worker_threads';
import { threadFile, type Log } from '../../base/index.ts';
import type { RowTable } from './row-table.ts';

type Operations = Pick<RowTable, 'put' | 'get' | 'list' | 'delete' | 'setAside' | 'release' | 'usage'> & {
  open(path: string): void;
  close(): void;
};

export type RowCall = {
  [Name in keyof Operations]: { number: number; name: Name; args: Parameters<Operations[Name]> };
}[keyof Operations];

export type RowReply =
  | { number: number; result?: unknown; error?: { message: string; code: string | undefined } }
  | { warning: string };

/** The thread holds little but the rows in passing, so a small nursery keeps an idle node small. */
const YOUNG_HEAP_MIB = 2;

/**
 * Call this on the main thread, which alone can start threads in the executable, and hand the port to
 * `serveBlocks`. The thread ends when the port is closed.
 */
export function startRowThread(): MessagePort {
  const { port1, port2 } = new MessageChannel();
  new Worker(threadFile('block-rows'), {
    workerData: port2,
    transferList: [port2],
    resourceLimits: { maxYoungGenerationSizeMb: YOUNG_HEAP_MIB },
  });
  return port1;
}

export class Rows {
  readonly #port: MessagePort;
  readonly #waiting = new Map<number, PromiseWithResolvers<unknown>>();
  #callCount = 0;
  #isClosed = false;

  constructor(port: MessagePort, log: Log) {
    this.#port = port;
    port.on('message', (reply: RowReply) => {
      if ('warning' in reply) return log.error(reply.warning);
      const waiting = this.#waiting.get(reply.number);
      this.#waiting.delete(reply.number);
      if (reply.error) waiting?.reject(Object.assign(new Error(), reply.error));
      else waiting?.resolve(reply.result);
    });
  }

  /** A change is fsynced when this resolves. */
  call<Name extends keyof Operations>(
    name: Name,
    ...args: Parameters<Operations[Name]>
  ): Promise<ReturnType<Operations[Name]>> {
    if (this.#isClosed) return Promise.reject(new Error('the node is stopping'));
    const waiting = Promise.withResolvers<unknown>();
    const number = this.#callCount++;
    this.#waiting.set(number, waiting);
    this.#port.postMessage({ number, name, args });
    return waiting.promise as Promise<ReturnType<Operations[Name]>>;
  }

  async close(): Promise<void> {
    if (this.#isClosed) return;
    const closing = this.call('close');
    this.#isClosed = true;
    await closing.finally(() => this.#port.close());
  }
}
