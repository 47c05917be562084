// The logs of attempts that have ended, in the node's data folder: one text file each, named JOB.ATTEMPT.log.

import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MIB, Semaphore } from '../../base/index.ts';
import { checkReserve } from '../../workers/index.ts';
import { prune, type Allowance } from './pruning.ts';

const ALLOWANCE: Allowance = { files: 10_000, sizeBytes: 256 * MIB, ageMs: 7 * 24 * 3600_000 };
/** Pruning looks at every file, so it waits until this share of the allowance has been added. */
const SLACK = 1 / 8;

export class AttemptLogs {
  readonly #folder: string;
  readonly #reserveBytes: number;
  readonly #turns = new Semaphore(1);
  #addedShare = 0;

  constructor(folder: string, reserveBytes: number) {
    this.#folder = folder;
    this.#reserveBytes = reserveBytes;
  }

  async keep(job: string, attemptId: string, text: string): Promise<void> {
    await mkdir(this.#folder, { recursive: true });
    checkReserve(this.#folder, this.#reserveBytes);
    await writeFile(this.#pathOf(job, attemptId), text);
    this.#addedShare += Math.max(1 / ALLOWANCE.files, Buffer.byteLength(text) / ALLOWANCE.sizeBytes);
    if (this.#addedShare >= SLACK) await this.prune();
  }

  read(job: string, attemptId: string): Promise<string | null> {
    return readFile(this.#pathOf(job, attemptId), 'utf8').catch(() => null);
  }

  prune(): Promise<void> {
    this.#addedShare = 0;
    return this.#turns.run(() => prune(this.#folder, ALLOWANCE));
  }

  #pathOf(job: string, attemptId: string): string {
    return join(this.#folder, `${job}.${attemptId}.log`);
  }
}
