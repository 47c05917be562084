// A job's private folder for temporary files. Data is deleted as soon as no later task can need it.

import { mkdirSync, mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { OperationError, UsageError, causeOf, isDiskFull } from '../base/index.ts';

const REMOVAL = { recursive: true, force: true, maxRetries: 3 };

export class Scratch {
  readonly folder: string;
  readonly #removals: Promise<unknown>[] = [];
  #generation = 0;

  constructor(parent: string) {
    try {
      mkdirSync(parent, { recursive: true });
      this.folder = mkdtempSync(join(realpathSync(parent), 'maplejuice-'));
    } catch (error) {
      const message = `Cannot keep temporary files in ${parent}: ${causeOf(error)}. Name another folder with --tmp.`;
      throw isDiskFull(error) ? new OperationError(message) : new UsageError(message);
    }
  }

  attemptFolder(name: string): string {
    return join(this.#generationFolder(this.#generation), name);
  }

  /** Call it when the attempts since the last call have read all that they need of those before. */
  discardOlderAttempts(): void {
    if (this.#generation > 0) this.discard(this.#generationFolder(this.#generation - 1));
    this.#generation++;
  }

  /** Deletes in the background. Whatever that leaves goes with the whole folder. */
  discard(path: string): void {
    this.#removals.push(rm(path, REMOVAL).catch(() => undefined));
  }

  async remove(): Promise<void> {
    await Promise.all(this.#removals);
    rmSync(this.folder, REMOVAL);
  }

  #generationFolder(generation: number): string {
    return join(this.folder, String(generation));
  }
}
