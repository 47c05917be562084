// Keeps the archives of recent bundles, by digest. Each job unpacks its own copy, since a program can
// change the files that it is given.

import { createHash, randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { mkdir, rename, rm, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { GIB, OperationError, Semaphore } from '../../base/index.ts';
import { readRanges, type Cluster } from '../../sdfs/index.ts';
import { HOLDER_MAX_WAIT_MS, type TaskAssignment } from './methods.ts';
import { unpackBundle } from '../bundle-archive.ts';
import { prune, type Allowance } from './pruning.ts';
import { Spool } from './spool.ts';

const ALLOWANCE: Allowance = { files: 64, sizeBytes: GIB, ageMs: 24 * 3600_000 };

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
    return this.#turns.run(() => prune(this.#folder, ALLOWANCE));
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
