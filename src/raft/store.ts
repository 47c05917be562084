// The calling side of the log's thread.

import { Worker } from 'node:worker_threads';
import { ThreadLink, threadFile } from '../base/index.ts';
import type { OnDiskLog } from './database.ts';
import type { Stored, Write } from './protocol.ts';

export type LogThreadMethods = Pick<OnDiskLog, 'load' | 'write' | 'readPiece' | 'shrink' | 'close'>;

/** The thread keeps nothing between calls, so V8's usual nursery would only be idle memory. */
const YOUNG_HEAP_MIB = 4;

export class LogStore {
  readonly #link: ThreadLink<LogThreadMethods>;

  constructor(path: string) {
    const resourceLimits = { maxYoungGenerationSizeMb: YOUNG_HEAP_MIB };
    const thread = new Worker(threadFile('consensus-log'), { workerData: path, resourceLimits });
    this.#link = new ThreadLink(thread, { closedMessage: 'the log is closed' });
  }

  load(): Promise<Stored> {
    return this.#link.call('load', []);
  }

  /** Resolves once the write is fsynced. */
  write(write: Write): Promise<void> {
    return this.#link.call('write', [write]);
  }

  readPiece(snapshotId: number, number: number): Promise<string | undefined> {
    return this.#link.call('readPiece', [snapshotId, number]);
  }

  shrink(): Promise<void> {
    return this.#link.call('shrink', []);
  }

  /** Finishes the calls made so far. */
  close(): Promise<void> {
    this.#link.notify('close', []);
    return this.#link.closed;
  }
}
