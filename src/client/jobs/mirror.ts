// Local copies of the SDFS files that a job names, for what has to be done on this machine.

import { existsSync, mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { UsageError } from '../../base/index.ts';
import { withoutSdfsMark } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import { fileName, type Cluster } from '../../sdfs/index.ts';
import { getFile, getFolder } from '../files/index.ts';

export class Mirror {
  /** The path of each copy, by the name that was asked for. */
  readonly copies = new Map<string, string>();
  readonly #cluster: Cluster;
  readonly #folder: string;
  readonly #signal: AbortSignal;

  constructor(cluster: Cluster, scratchFolder: string, signal: AbortSignal) {
    this.#cluster = cluster;
    this.#folder = join(scratchFolder, 'sdfs');
    this.#signal = signal;
  }

  /** Resolves with false if SDFS has no file of that name. */
  tryFile(text: string): Promise<boolean> {
    return this.#try(text, (name, path) => getFile(this.#cluster, name, path, { signal: this.#signal }));
  }

  async addFile(text: string): Promise<void> {
    if (!(await this.tryFile(text)))
      throw new UsageError(`There is no file ${text}. ls shows what there is.`);
  }

  async addFileOrFolder(text: string): Promise<void> {
    const fetchFolder = (name: string, path: string): Promise<unknown> =>
      getFolder(this.#cluster, name, path, { signal: this.#signal });
    if (!(await this.tryFile(text)) && !(await this.#try(text, fetchFolder)))
      throw new UsageError(`There is no file or folder ${text}. ls shows what there is.`);
  }

  /** Copies lie as they do in SDFS, so a program inside a shipped folder is known to be. */
  async #try(text: string, fetch: (name: string, path: string) => Promise<unknown>): Promise<boolean> {
    try {
      const name = fileName(withoutSdfsMark(text));
      const path = join(this.#folder, name);
      mkdirSync(dirname(path), { recursive: true });
      if (!existsSync(path)) await fetch(name, path);
      this.copies.set(text, path);
      return true;
    } catch (error) {
      if (isRpcError(error, 'not-found', 'bad-name')) return false;
      throw error;
    }
  }
}
