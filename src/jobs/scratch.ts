// A job's private folder for temporary files. Data is deleted as soon as no later task can need it.

import { mkdirSync, mkdtempSync, realpathSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { OperationError, UsageError, causeOf, isDiskFull, namesIn } from '../base/index.ts';
import { removeFolder } from '../workers/files.ts';

export class Scratch implements AsyncDisposable {
  readonly folder: string;
  readonly #removals: Promise<unknown>[] = [];
  #generation = 0;
  #spared: string | undefined;

  constructor(parent: string = tmpdir()) {
    try {
      mkdirSync(parent, { recursive: true });
      this.folder = mkdtempSync(join(realpathSync(parent), 'maplejuice-'));
    } catch (error) {
      const message = `Cannot keep temporary files in ${parent}: ${causeOf(error)}. Name another folder with --tmp.`;
      throw isDiskFull(error) ? new OperationError(message) : new UsageError(message);
    }
  }

  /** Where the job's programs and shipped files are gathered. */
  get bundleFolder(): string {
    return join(this.folder, 'shipped');
  }

  /** Keeps a package.json above this folder from deciding whether a `.js` module is ESM or CommonJS. */
  startPackageScope(): void {
    writeFileSync(join(this.folder, 'package.json'), '{}');
  }

  attemptFolder(name: string): string {
    return join(this.#generationFolder(this.#generation), name);
  }

  /** Deletes the attempts from before the previous call. The attempts since then must have finished reading them. */
  async discardOlderAttempts(): Promise<void> {
    if (this.#generation > 0) this.discard(this.#generationFolder(this.#generation - 1));
    this.#generation++;
    await Promise.all(this.#removals);
  }

  /** Deletes in the background. Anything that this fails to delete is removed with the whole folder at the end. */
  discard(path: string): void {
    this.#removals.push(rm(path, { recursive: true, force: true }).catch(() => undefined));
  }

  /** Leaves this folder, which is directly inside, when all else is removed. Its caller sees to its removal. */
  spare(folder: string): void {
    this.#spared = folder;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#removals);
    if (this.#spared === undefined) return removeFolder(this.folder);
    for (const name of await namesIn(this.folder))
      if (join(this.folder, name) !== this.#spared) removeFolder(join(this.folder, name));
  }

  #generationFolder(generation: number): string {
    return join(this.folder, String(generation));
  }
}
