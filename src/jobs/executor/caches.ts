// Keeps a folder of files within bounds, by deleting the oldest.

import { createHash, randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { mkdir, readFile, rename, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { GIB, MIB, OperationError, Semaphore, namesIn } from '../../base/index.ts';
import { readRanges, type Cluster } from '../../sdfs/index.ts';
import { checkReserve } from '../../workers/index.ts';
import { unpackBundle } from '../bundle-archive.ts';
import { HOLDER_MAX_WAIT_MS, type TaskAssignment } from './methods.ts';
import { Spool } from './input-staging.ts';

export interface Allowance {
  files: number;
  sizeBytes: number;
  ageMs: number;
}

export async function prune(folder: string, allowance: Allowance): Promise<void> {
  const files = [];
  for (const name of await namesIn(folder)) {
    const { size, mtimeMs } = await stat(join(folder, name));
    files.push({ name, size, mtimeMs });
  }
  let totalBytes = 0;
  for (const [index, { name, size, mtimeMs }] of files.sort((a, b) => b.mtimeMs - a.mtimeMs).entries()) {
    totalBytes += size;
    const isAllowed =
      index < allowance.files && totalBytes <= allowance.sizeBytes && Date.now() - mtimeMs <= allowance.ageMs;
    if (!isAllowed) await rm(join(folder, name), { force: true });
  }
}

// Keeps the archives of recent bundles, by digest. Each job unpacks its own copy, since a program can
// change the files that it is given.

const BUNDLE_LIMITS: Allowance = { files: 64, sizeBytes: GIB, ageMs: 24 * 3600_000 };

type JobBundle = NonNullable<TaskAssignment['bundle']>;

async function digestOf(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const bytes of createReadStream(path)) hash.update(bytes as Buffer);
  return hash.digest('hex');
}

export class BundleCache {
  readonly #folder: string;
  readonly #cluster: Cluster;
  readonly #reserveBytes: number;
  /** Nothing is pruned while it is being unpacked. */
  readonly #turns = new Semaphore(1);

  constructor(folder: string, cluster: Cluster, reserveBytes: number) {
    this.#folder = folder;
    this.#cluster = cluster;
    this.#reserveBytes = reserveBytes;
  }

  unpack({ fileId, digest }: JobBundle, target: string, signal: AbortSignal): Promise<void> {
    return this.#turns.run(async () => {
      const archive = join(this.#folder, digest);
      const isCached = (await digestOf(archive).catch(() => undefined)) === digest;
      if (isCached) await utimes(archive, new Date(), new Date());
      else await this.#fetch({ fileId, digest }, archive, signal);
      await unpackBundle(archive, target);
    });
  }

  prune(): Promise<void> {
    return this.#turns.run(() => prune(this.#folder, BUNDLE_LIMITS));
  }

  async #fetch({ fileId, digest }: JobBundle, archive: string, signal: AbortSignal): Promise<void> {
    await mkdir(this.#folder, { recursive: true });
    const draft = join(this.#folder, randomUUID());
    const hash = createHash('sha256');
    try {
      await using spool = new Spool(draft, this.#reserveBytes);
      const options = { signal, maxWaitMs: HOLDER_MAX_WAIT_MS };
      for await (const { bytes, position } of readRanges(this.#cluster, [{ id: fileId }], options)) {
        hash.update(bytes);
        await spool.write(bytes, position);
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

// The logs of attempts that have ended, in the node's data folder: one text file each, named JOB.ATTEMPT.log.

const LOG_LIMITS: Allowance = { files: 10_000, sizeBytes: 256 * MIB, ageMs: 7 * 24 * 3600_000 };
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
    this.#addedShare += Math.max(1 / LOG_LIMITS.files, Buffer.byteLength(text) / LOG_LIMITS.sizeBytes);
    if (this.#addedShare >= SLACK) await this.prune();
  }

  read(job: string, attemptId: string): Promise<string | null> {
    return readFile(this.#pathOf(job, attemptId), 'utf8').catch(() => null);
  }

  prune(): Promise<void> {
    this.#addedShare = 0;
    return this.#turns.run(() => prune(this.#folder, LOG_LIMITS));
  }

  #pathOf(job: string, attemptId: string): string {
    return join(this.#folder, `${job}.${attemptId}.log`);
  }
}
