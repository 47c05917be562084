// The local runs that a node leaves for its next process when it is stopped during a job, so that a rolling restart
// makes no finished task run again. They are moved to a folder of their own in --tmp, and a list of them is written
// last. The next process deletes the list as it takes them over, so after a crash nothing is trusted.

import { mkdir, readFile, rename, rm, rmdir, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { discard, ownerNameOf } from './scratch.ts';

export interface LocalOutput {
  job: string;
  attemptId: string;
  /** By file name. */
  paths: ReadonlyMap<string, string>;
}

export interface Handover {
  /** That of the executor which made the runs. The master's records name it. */
  instanceId: string;
  outputs: LocalOutput[];
}

interface SavedList {
  nodeId: string;
  instanceId: string;
  attempts: { job: string; attemptId: string; files: { name: string; sizeBytes: number }[] }[];
}

export class SavedRuns {
  readonly #folder: string;
  readonly #listPath: string;
  /** The jobs whose runs are left for the next process. */
  #savedJobs = new Set<string>();

  constructor(tmp: string, dataFolder: string) {
    this.#folder = join(tmp, `${ownerNameOf(dataFolder)}.saved-runs`);
    this.#listPath = join(this.#folder, 'list.json');
  }

  /** It moves the files, so their old paths are no use afterwards. */
  async save(nodeId: string, { instanceId, outputs }: Handover): Promise<void> {
    if (outputs.length === 0) return;
    const list: SavedList = { nodeId, instanceId, attempts: [] };
    for (const { job, attemptId, paths } of outputs) {
      const files = [];
      for (const [name, path] of paths) {
        const target = this.#pathOf(job, attemptId, name);
        await mkdir(dirname(target), { recursive: true, mode: 0o700 });
        await rename(path, target);
        files.push({ name, sizeBytes: (await stat(target)).size });
      }
      list.attempts.push({ job, attemptId, files });
    }
    await writeFile(this.#listPath, JSON.stringify(list));
    this.#savedJobs = new Set(outputs.map(({ job }) => job));
  }

  /** Unless all the runs are there and are this node's, it deletes them and gives nothing. */
  async takeOver(nodeId: string): Promise<Handover | undefined> {
    const handover = await this.#read(nodeId).catch(() => undefined);
    await (handover ? rm(this.#listPath) : discard(this.#folder));
    return handover;
  }

  /** Deletes what was taken over for the job, unless it has been saved again. */
  async remove(job: string): Promise<void> {
    if (this.#savedJobs.has(job)) return;
    await discard(join(this.#folder, job));
    // This fails while the folder has another job's runs, or if there is none.
    await rmdir(this.#folder).catch(() => undefined);
  }

  async #read(nodeId: string): Promise<Handover | undefined> {
    const list = JSON.parse(await readFile(this.#listPath, 'utf8')) as SavedList;
    if (list.nodeId !== nodeId) return undefined;
    const outputs: LocalOutput[] = [];
    for (const { job, attemptId, files } of list.attempts) {
      const paths = new Map<string, string>();
      for (const { name, sizeBytes } of files) {
        const path = this.#pathOf(job, attemptId, name);
        if ((await stat(path)).size !== sizeBytes) return undefined;
        paths.set(name, path);
      }
      outputs.push({ job, attemptId, paths });
    }
    return { instanceId: list.instanceId, outputs };
  }

  #pathOf(job: string, attemptId: string, name: string): string {
    return join(this.#folder, job, `${attemptId}.${name}`);
  }
}
