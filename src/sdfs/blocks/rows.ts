// Starts the row thread, which keeps the small blocks, and calls it from another thread.

import { MessageChannel, Worker, type MessagePort } from 'node:worker_threads';
import { ThreadLink, threadFile, type Log } from '../../base/index.ts';
import type { RowTable } from './row-table.ts';

export type RowOperations = Pick<
  RowTable,
  'put' | 'get' | 'list' | 'delete' | 'setAside' | 'release' | 'usage'
> & {
  open(path: string): void;
  close(): void;
};

export type RowOperation = {
  [Name in keyof RowOperations]: { name: Name; args: Parameters<RowOperations[Name]> };
}[keyof RowOperations];

export interface RowThreadMethods {
  perform(operation: RowOperation): Promise<unknown>;
}

/** The thread keeps rows only briefly, so a small young generation is enough and saves memory on an idle node. */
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
  readonly #link: ThreadLink<RowThreadMethods>;
  #isClosed = false;

  constructor(port: MessagePort, log: Log) {
    this.#port = port;
    this.#link = new ThreadLink(port, { serve: log });
  }

  /** A change is fsynced when this resolves. */
  call<Name extends keyof RowOperations>(
    name: Name,
    ...args: Parameters<RowOperations[Name]>
  ): Promise<ReturnType<RowOperations[Name]>> {
    if (this.#isClosed) return Promise.reject(new Error('the node is stopping'));
    const result = this.#link.call('perform', [{ name, args } as RowOperation]);
    return result as Promise<ReturnType<RowOperations[Name]>>;
  }

  async close(): Promise<void> {
    if (this.#isClosed) return;
    const closing = this.call('close');
    this.#isClosed = true;
    await closing.finally(() => this.#port.close());
  }
}
