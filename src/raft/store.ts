// The calling side of the log's thread.

import { Worker } from 'node:worker_threads';
import { threadFile } from '../base/index.ts';
import type { Stored, Write } from './protocol.ts';

export type StoreCall =
  | { type: 'load' }
  | { type: 'write'; write: Write }
  | { type: 'read'; snapshotId: number; number: number }
  | { type: 'shrink' }
  | { type: 'close' };

/** The thread keeps nothing between calls, so V8's usual nursery would only be idle memory. */
const YOUNG_HEAP_MIB = 4;

export class LogStore {
  readonly #thread: Worker;
  readonly #exited: Promise<void>;
  readonly #calls: PromiseWithResolvers<unknown>[] = [];
  #failure: unknown = new Error('the log is closed');
  #hasExited = false;

  constructor(path: string) {
    const resourceLimits = { maxYoungGenerationSizeMb: YOUNG_HEAP_MIB };
    this.#thread = new Worker(threadFile('consensus-log'), { workerData: path, resourceLimits });
    this.#thread.on('message', (answer) => this.#calls.shift()?.resolve(answer));
    this.#thread.on('error', (error) => (this.#failure = error));
    this.#exited = new Promise((resolve) => {
      this.#thread.on('exit', () => {
        this.#hasExited = true;
        for (const call of this.#calls.splice(0)) call.reject(this.#failure);
        resolve();
      });
    });
  }

  load(): Promise<Stored> {
    return this.#call({ type: 'load' });
  }

  /** Resolves once the write is fsynced. */
  write(write: Write): Promise<void> {
    return this.#call({ type: 'write', write });
  }

  readPiece(snapshotId: number, number: number): Promise<string | undefined> {
    return this.#call({ type: 'read', snapshotId, number });
  }

  shrink(): Promise<void> {
    return this.#call({ type: 'shrink' });
  }

  /** Finishes the calls made so far. */
  close(): Promise<void> {
    this.#thread.postMessage({ type: 'close' } satisfies StoreCall);
    return this.#exited;
  }

  #call<Answer>(call: StoreCall): Promise<Answer> {
    if (this.#hasExited) return Promise.reject(this.#failure);
    const pending = Promise.withResolvers<unknown>();
    this.#calls.push(pending);
    this.#thread.postMessage(call);
    return pending.promise as Promise<Answer>;
  }
}
