// The two folders of bounded size that the executor has in a node's data folder: the archives of recent job bundles,
// and the task logs of attempts that have ended.

import { createHash, randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { mkdir, readFile, rename, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { GIB, MIB, OperationError, Semaphore, namesIn } from '../../base/index.ts';
import { readRanges } from '../../sdfs/transfer/download.ts';
import type { Cluster } from '../../sdfs/transfer/transfer.ts';
import { checkReserve } from '../../workers/files.ts';
import { unpackBundle } from '../bundle-archive.ts';
import { StagingFile } from './input-staging.ts';
import { HOLDER_MAX_WAIT_MS, type TaskAssignment } from './methods.ts';

export interface FolderLimits {
  files: number;
  sizeBytes: number;
  ageMs: number;
}

/** Deletes the oldest files of a folder until it is within its limits. Those that are in use stay, and do not count. */
export async function prune(
  folder: string,
  limits: FolderLimits,
  isInUse: (name: string) => boolean = () => false,
): Promise<void> {
  const files = [];
  for (const name of await namesIn(folder)) {
    const stats = await stat(join(folder, name)).catch(() => undefined);
    if (stats && !isInUse(name)) files.push({ name, size: stats.size, mtimeMs: stats.mtimeMs });
  }
  let totalBytes = 0;
  for (const [index, { name, size, mtimeMs }] of files.sort((a, b) => b.mtimeMs - a.mtimeMs).entries()) {
    totalBytes += size;
    const isAllowed =
      index < limits.files && totalBytes <= limits.sizeBytes && Date.now() - mtimeMs <= limits.ageMs;
    if (!isAllowed && !isInUse(name)) await rm(join(folder, name), { force: true });
  }
}

const BUNDLE_LIMITS: FolderLimits = { files: 64, sizeBytes: GIB, ageMs: 24 * 3600_000 };

type JobBundle = NonNullable<TaskAssignment['bundle']>;

async function digestOf(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const bytes of createReadStream(path)) hash.update(bytes as Buffer);
  return hash.digest('hex');
}

/** Archives are named by digest. Each job unpacks its own copy, since a program can change the files that it is given. */
export class BundleCache {
  readonly #folder: string;
  readonly #cluster: Cluster;
  readonly #reserveBytes: number;
  /** By digest, the archives that are in use. Jobs with other bundles do not wait for a large or slow one. */
  readonly #uses = new Map<string, { lock: Semaphore; count: number }>();
  readonly #pruning = new Semaphore(1);

  constructor(folder: string, cluster: Cluster, reserveBytes: number) {
    this.#folder = folder;
    this.#cluster = cluster;
    this.#reserveBytes = reserveBytes;
  }

  async unpack({ fileId, digest }: JobBundle, target: string, signal: AbortSignal): Promise<void> {
    const use = this.#uses.get(digest) ?? { lock: new Semaphore(1), count: 0 };
    this.#uses.set(digest, use);
    use.count++;
    try {
      // A pruning that is under way may have chosen this archive already.
      await this.#pruning.run(() => Promise.resolve());
      const archive = join(this.#folder, digest);
      await use.lock.run(async () => {
        const isCached = (await digestOf(archive).catch(() => undefined)) === digest;
        if (isCached) await utimes(archive, new Date(), new Date());
        else await this.#fetch({ fileId, digest }, archive, signal);
      });
      await unpackBundle(archive, target);
    } finally {
      if (--use.count === 0) this.#uses.delete(digest);
    }
  }

  /** The name of an archive's draft begins with its digest. */
  prune(): Promise<void> {
    const isInUse = (name: string): boolean => this.#uses.has(name.split('.')[0] ?? '');
    return this.#pruning.run(() => prune(this.#folder, BUNDLE_LIMITS, isInUse));
  }

  async #fetch({ fileId, digest }: JobBundle, archive: string, signal: AbortSignal): Promise<void> {
    await mkdir(this.#folder, { recursive: true });
    const draft = `${archive}.${randomUUID()}`;
    const hash = createHash('sha256');
    try {
      await using stagingFile = new StagingFile(draft, this.#reserveBytes);
      const options = { signal, maxWaitMs: HOLDER_MAX_WAIT_MS };
      for await (const { bytes, position } of readRanges(this.#cluster, [{ id: fileId }], options)) {
        hash.update(bytes);
        await stagingFile.write(bytes, position);
      }
      if (hash.digest('hex') !== digest)
        throw new OperationError(
          "The job's programs and files changed while they were sent. Submit the job again.",
        );
      await rename(draft, archive);
    } finally {
      await rm(draft, { force: true });
    }
  }
}

const LOG_LIMITS: FolderLimits = { files: 10_000, sizeBytes: 256 * MIB, ageMs: 7 * 24 * 3600_000 };
/** Pruning looks at every file, so it waits until this share of a limit has been added. */
const PRUNE_AFTER_SHARE = 1 / 8;

/** Each task log is one text file, named JOB.ATTEMPT.log. */
export class AttemptLogs {
  readonly #folder: string;
  readonly #reserveBytes: number;
  readonly #lock = new Semaphore(1);
  #addedShare = 0;

  constructor(folder: string, reserveBytes: number) {
    this.#folder = folder;
    this.#reserveBytes = reserveBytes;
  }

  async save(job: string, attemptId: string, text: string): Promise<void> {
    await mkdir(this.#folder, { recursive: true });
    checkReserve(this.#folder, this.#reserveBytes);
    await writeFile(this.#pathOf(job, attemptId), text);
    this.#addedShare += Math.max(1 / LOG_LIMITS.files, Buffer.byteLength(text) / LOG_LIMITS.sizeBytes);
    if (this.#addedShare >= PRUNE_AFTER_SHARE) await this.prune();
  }

  read(job: string, attemptId: string): Promise<string | null> {
    return readFile(this.#pathOf(job, attemptId), 'utf8').catch(() => null);
  }

  prune(): Promise<void> {
    this.#addedShare = 0;
    return this.#lock.run(() => prune(this.#folder, LOG_LIMITS));
  }

  #pathOf(job: string, attemptId: string): string {
    return join(this.#folder, `${job}.${attemptId}.log`);
  }
}
