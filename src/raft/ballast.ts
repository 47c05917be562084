// A file that holds some space for the log. Another program can take every free byte of the disk, and a replica
// that cannot write its log must stop. Deleting the ballast lets it go on, until the disk has room again.

import { randomBytes } from 'node:crypto';
import { existsSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { GIB, KIB, MIB } from '../base/index.ts';

/** Twice what the log holds before a snapshot takes its place. */
const MAX_BYTES = 8 * MIB;
const MAX_SHARE_OF_DISK = 1 / 32;
/** A disk with more free than this gets no ballast, since the log is written many times before that much goes. */
const AMPLE_BYTES = 16 * GIB;
const EXHAUSTED_BYTES = 128 * KIB;
/** It comes back only once several times its size is free, or it would come and go all the time. */
const FREE_PER_BALLAST = 3;
const RETRY_MS = 60_000;

export class Ballast {
  /** Whether the log lives on the space that the ballast held. */
  isSpent = false;
  readonly #path: string;
  #exists: boolean;
  #retryAtMs = 0;

  constructor(path: string) {
    this.#path = path;
    this.#exists = existsSync(path);
  }

  /** Writes or deletes it, as the free space asks. */
  tend(): void {
    const { bavail, blocks, frsize } = statfsSync(dirname(this.#path));
    const freeBytes = bavail * frsize;
    const sizeBytes = Math.floor(Math.min(blocks * frsize * MAX_SHARE_OF_DISK, MAX_BYTES));
    if (freeBytes < EXHAUSTED_BYTES) this.release();
    if (freeBytes <= FREE_PER_BALLAST * sizeBytes) return;
    this.isSpent = false;
    if (!this.#exists && freeBytes < AMPLE_BYTES && performance.now() >= this.#retryAtMs)
      this.#write(sizeBytes);
  }

  /** Whether there was one to delete. */
  release(): boolean {
    if (!this.#exists) return false;
    rmSync(this.#path, { force: true });
    this.#exists = false;
    this.isSpent = true;
    return true;
  }

  #write(sizeBytes: number): void {
    try {
      // Zeros would take no space on a file system that compresses.
      writeFileSync(this.#path, randomBytes(sizeBytes));
      this.#exists = true;
    } catch {
      rmSync(this.#path, { force: true });
      this.#retryAtMs = performance.now() + RETRY_MS;
    }
  }
}
