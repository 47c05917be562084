// Local copies of the SDFS files that a job names, for what has to be done on this machine.

import { existsSync, mkdirSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { UsageError } from '../../base/index.ts';
import { withoutSdfsMark, type JobOptions } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import {
  fileName,
  foldersAbove,
  lookupFile,
  sourceFiles,
  type Cluster,
  type SourceOptions,
} from '../../sdfs/index.ts';
import type { KeyRange } from '../../workers/index.ts';
import { getFile } from '../files/get-file.ts';
import { getFolder } from '../files/get-folder.ts';
import { lookupKeys, readKeyRange } from '../files/keys.ts';

function isAbsence(error: unknown): boolean {
  return isRpcError(error, 'not-found', 'bad-name');
}

export class Mirror {
  /** The path of each copy, by the name that was asked for. */
  readonly copies = new Map<string, string>();
  readonly #fetchedNames = new Set<string>();
  readonly #cluster: Cluster;
  readonly #folder: string;
  readonly #signal: AbortSignal;

  constructor(cluster: Cluster, scratchFolder: string, signal: AbortSignal) {
    this.#cluster = cluster;
    this.#folder = join(scratchFolder, 'sdfs');
    this.#signal = signal;
  }

  /** Whether SDFS stores a file of that name. The keys of a maple do not count. */
  async hasFile(text: string): Promise<boolean> {
    try {
      const name = fileName(withoutSdfsMark(text));
      return !(await this.#cluster.call(lookupFile, { name }, { signal: this.#signal })).isKeyed;
    } catch (error) {
      if (isAbsence(error)) return false;
      throw error;
    }
  }

  async addFile(text: string): Promise<void> {
    if (!(await this.#tryFile(text)))
      throw new UsageError(`There is no file ${text}. ls shows what there is.`);
  }

  async addFileOrFolder(text: string): Promise<void> {
    const fetchFolder = (name: string, path: string): Promise<unknown> =>
      getFolder(this.#cluster, name, path, { signal: this.#signal, isForJob: true });
    if (!(await this.#tryFile(text)) && !(await this.#try(text, fetchFolder)))
      throw new UsageError(`There is no file or folder ${text}. ls shows what there is.`);
  }

  /** The names of the files that a job's source stands for now. */
  async expand(source: string, options: Omit<SourceOptions, 'signal'>): Promise<string[]> {
    const files = await sourceFiles(this.#cluster, source, { ...options, signal: this.#signal });
    return files.map(({ name }) => name);
  }

  /** Copies the lines of some keys of a PREFIX. Returns the options with which to read the copy as an input. */
  async addKeys(text: string, range: KeyRange): Promise<JobOptions> {
    const prefix = withoutSdfsMark(text);
    const options = { signal: this.#signal };
    const { separator, newline, sortValues, header } = (await lookupKeys(this.#cluster, prefix, options))
      .format;
    const path = `${this.#folder}-keys`;
    const lines = readKeyRange(this.#cluster, prefix, range, options);
    await writeFile(path, header === undefined ? '' : `${header}\n`);
    await writeFile(path, lines, { flag: 'a' });
    this.copies.set(text, path);
    return {
      separator,
      newline,
      header: header !== undefined,
      encoding: undefined,
      ...(sortValues && { sortValues }),
    };
  }

  #tryFile(text: string): Promise<boolean> {
    return this.#try(text, (name, path) =>
      getFile(this.#cluster, name, path, { signal: this.#signal, isForJob: true }),
    );
  }

  /** Copies lie as they do in SDFS, so a program inside a shipped folder is known to be. */
  async #try(text: string, fetch: (name: string, path: string) => Promise<unknown>): Promise<boolean> {
    try {
      const name = fileName(withoutSdfsMark(text));
      const path = join(this.#folder, name);
      mkdirSync(dirname(path), { recursive: true });
      // A folder may exist only because one of its files was fetched.
      const isFetched = [name, ...foldersAbove(name)].some((each) => this.#fetchedNames.has(each));
      if (!isFetched || !existsSync(path)) await fetch(name, path);
      this.#fetchedNames.add(name);
      this.copies.set(text, path);
      return true;
    } catch (error) {
      if (isAbsence(error)) return false;
      throw error;
    }
  }
}
