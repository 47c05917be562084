// The local runs that a node keeps beyond their job, for `--resume` and `--incremental`. Each finished attempt's file
// gets a second name here, which stays for as long as the Raft log lists the attempt as kept work.

import { existsSync, statSync } from 'node:fs';
import { link, mkdir, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { namesIn } from '../../base/index.ts';
import { sizeInChecksum } from '../../workers/files.ts';
import { ownerNameOf } from './scratch.ts';

export interface WantedRuns {
  attemptIds: string[];
  /** A job may still run if it is one of these, or if its number is higher than `lastNumber`. */
  openJobs: string[];
  lastNumber: number;
}

function folderFor(tmp: string, dataFolder: string): string {
  const deviceOf = (path: string): number =>
    existsSync(path) ? statSync(path).dev : deviceOf(dirname(path));
  return deviceOf(tmp) === deviceOf(dataFolder)
    ? join(dataFolder, 'kept-runs')
    : join(tmp, `${ownerNameOf(dataFolder)}.kept`);
}

export class KeptRuns {
  readonly #folder: string;
  /** The ids of the attempts that each job has claimed. */
  readonly #claims = new Map<string, Set<string>>();

  constructor(tmp: string, dataFolder: string) {
    this.#folder = folderFor(tmp, dataFolder);
  }

  /** It never throws, because runs that cannot be kept are only made again. */
  async add(attemptId: string, path: string): Promise<void> {
    await mkdir(this.#folder, { recursive: true, mode: 0o700 })
      .then(() => link(path, join(this.#folder, attemptId)))
      .catch(() => undefined);
  }

  async remove(attemptId: string): Promise<void> {
    await rm(join(this.#folder, attemptId), { force: true }).catch(() => undefined);
  }

  /** Only the size is checked. The task that reads a damaged run finds that out, and the run is then made again. */
  claim(job: string, outputs: { attemptId: string; checksum: string }[]): Promise<boolean[]> {
    const claimed = this.#claims.get(job) ?? new Set();
    this.#claims.set(job, claimed);
    return Promise.all(
      outputs.map(async ({ attemptId, checksum }) => {
        claimed.add(attemptId);
        const stats = await stat(join(this.#folder, attemptId)).catch(() => undefined);
        return stats?.size === sizeInChecksum(checksum);
      }),
    );
  }

  /** The id must be fit to be a file's name, or else it gives nothing. */
  pathOf(attemptId: string): string | undefined {
    return /^\w[\w.-]*$/.test(attemptId) ? join(this.#folder, attemptId) : undefined;
  }

  async keepOnly({ attemptIds, openJobs, lastNumber }: WantedRuns): Promise<void> {
    const isOpen = (job: string): boolean =>
      openJobs.includes(job) || Number(job.slice('job-'.length)) > lastNumber;
    for (const job of this.#claims.keys()) if (!isOpen(job)) this.#claims.delete(job);
    const wanted = new Set(attemptIds);
    const isClaimed = (id: string): boolean => this.#claims.values().some((claimed) => claimed.has(id));
    for (const id of await namesIn(this.#folder))
      if (!wanted.has(id) && !isOpen(id.slice(0, id.indexOf('.'))) && !isClaimed(id)) await this.remove(id);
  }
}
