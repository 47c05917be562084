// How long SDFS waits for things, and how much it keeps.

import { getHeapStatistics } from 'node:v8';
import { KIB, MIB } from '../base/index.ts';

export const DEFAULT_TIMINGS = {
  /** Too short, and a writer loses its upload to an election. Too long, and a killed `put` keeps its space. */
  leaseMs: 30_000,
  /** From a file's deletion, or from its readers' last word, to freeing its blocks. */
  graceMs: 15_000,
  /** From the start to the first scrub, and the least rest between two. */
  scrubRestMs: 60_000,
  scrubBytesPerSecond: 8 * MIB,
  /** Between comparisons of the disk with the log that nothing has asked for. */
  reconcileEveryMs: 3_600_000,
  /** Between the master's passes over the files that have grown. Shorter, and it joins fewer blocks at a time. */
  compactEveryMs: 5000,
  /** Every node keeps the trash's list in memory, and an old version of a small file takes up to 1 KiB there. */
  maxTrashCount: Math.min(1_000_000, Math.floor(getHeapStatistics().heap_size_limit / (2 * KIB))),
};

export type Timings = typeof DEFAULT_TIMINGS;

// Things that run out a fixed time after they were last renewed.

export class Deadlines {
  readonly #durationMs: number;
  /** The soonest comes first, since a renewal moves its id to the end. */
  readonly #endsMs = new Map<string, number>();

  constructor(durationMs: number) {
    this.#durationMs = durationMs;
  }

  renew(id: string, nowMs: number): void {
    this.#endsMs.delete(id);
    this.#endsMs.set(id, nowMs + this.#durationMs);
  }

  has(id: string): boolean {
    return this.#endsMs.has(id);
  }

  forget(id: string): void {
    this.#endsMs.delete(id);
  }

  /** They stay until they are forgotten. */
  expired(nowMs: number, maxCount: number): string[] {
    const ids: string[] = [];
    for (const [id, endMs] of this.#endsMs) {
      if (endMs > nowMs || ids.length === maxCount) break;
      ids.push(id);
    }
    return ids;
  }
}
