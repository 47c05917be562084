// Local copies of the SDFS files that a job names. The client needs them to load a module and pack the bundle, and
// to rerun a task on this machine.

import { existsSync, mkdirSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { UsageError } from '../../base/index.ts';
import type { JobOptions } from '../../jobs/options.ts';
import type { JobRequest } from '../../jobs/request.ts';
import { isRpcError } from '../../net/method.ts';
import { lookupFile } from '../../sdfs/methods.ts';
import { fileName, foldersAbove } from '../../sdfs/names.ts';
import type { Cluster } from '../../sdfs/transfer/transfer.ts';
import { needsCluster, parseLocation, type Location } from '../../storage/location.ts';
import type { KeyRange } from '../../workers/task.ts';
import { getFile } from '../files/get-file.ts';
import { getFolder } from '../files/get-folder.ts';
import { lookupKeys, readKeyRange } from '../files/keys.ts';

function isAbsence(error: unknown): boolean {
  return isRpcError(error, 'not-found', 'bad-name');
}

/** Whether SDFS stores a file of that name. The keys of a PREFIX do not count. */
export async function hasStoredFile(cluster: Cluster, name: string, signal: AbortSignal): Promise<boolean> {
  try {
    return !(await cluster.call(lookupFile, { name: fileName(name) }, { signal })).isKeyed;
  } catch (error) {
    if (isAbsence(error)) return false;
    throw error;
  }
}

export class SdfsCopies {
  /** The path of each copy, by the text of its location. */
  readonly paths = new Map<string, string>();
  readonly #fetchedNames = new Set<string>();
  readonly #cluster: Cluster;
  readonly #folder: string;
  readonly #signal: AbortSignal;

  constructor(cluster: Cluster, scratchFolder: string, signal: AbortSignal) {
    this.#cluster = cluster;
    this.#folder = join(scratchFolder, 'sdfs');
    this.#signal = signal;
  }

  /** Copies the programs and the shipped files that are in SDFS. Folders come first, as a program may be inside one. */
  async addProgramsOf({ programs, files = [] }: JobRequest): Promise<void> {
    for (const { location } of files) if (needsCluster(location)) await this.#addFileOrFolder(location);
    const texts = Object.values(programs).filter((text) => typeof text === 'string');
    for (const location of texts.map((text) => parseLocation(text)))
      if (needsCluster(location)) await this.addFile(location);
  }

  async addFile(location: Location): Promise<void> {
    if (!(await this.#tryCopy(location, getFile)))
      throw new UsageError(`There is no file ${location.text}. ls shows what there is.`);
  }

  /** Copies the lines of some keys of a PREFIX. Returns the options with which to read the copy as an input. */
  async addKeys({ path: prefix, text }: Location, range: KeyRange): Promise<JobOptions> {
    const options = { signal: this.#signal };
    const { separator, newline, sortValues, header } = (await lookupKeys(this.#cluster, prefix, options))
      .format;
    const path = `${this.#folder}-keys`;
    const lines = readKeyRange(this.#cluster, prefix, range, options);
    await writeFile(path, header === undefined ? '' : `${header}\n`);
    await writeFile(path, lines, { flag: 'a' });
    this.paths.set(text, path);
    return {
      separator,
      newline,
      header: header !== undefined,
      encoding: undefined,
      ...(sortValues && { sortValues }),
    };
  }

  async #addFileOrFolder(location: Location): Promise<void> {
    if (!(await this.#tryCopy(location, getFile)) && !(await this.#tryCopy(location, getFolder)))
      throw new UsageError(`There is no file or folder ${location.text}. ls shows what there is.`);
  }

  /**
   * Resolves with false if there is nothing to copy. The copies keep their paths from SDFS, so that the bundle can
   * tell that a program lies inside a shipped folder.
   */
  async #tryCopy(
    { path: typedName, text }: Location,
    get: typeof getFile | typeof getFolder,
  ): Promise<boolean> {
    try {
      const name = fileName(typedName);
      const path = join(this.#folder, name);
      mkdirSync(dirname(path), { recursive: true });
      // A folder may exist only because one of its files was fetched.
      const isFetched = [name, ...foldersAbove(name)].some((each) => this.#fetchedNames.has(each));
      if (!isFetched || !existsSync(path))
        await get(this.#cluster, name, path, { signal: this.#signal, isForJob: true });
      this.#fetchedNames.add(name);
      this.paths.set(text, path);
      return true;
    } catch (error) {
      if (isAbsence(error)) return false;
      throw error;
    }
  }
}
