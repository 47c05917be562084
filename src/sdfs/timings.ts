// How long SDFS waits for things, and a table of deadlines for timing them.

import { getHeapStatistics } from 'node:v8';
import { KIB, MIB } from '../base/index.ts';

export const DEFAULT_TIMINGS = {
  /**
   * An upload's lease. If too short, a writer loses its upload to an election. If too long, a killed `put` keeps its
   * space.
   */
  leaseMs: 30_000,
  /** The readers' grace: the time from a file's removal, or its readers' last renewal, until its blocks are freed. */
  graceMs: 15_000,
  /** The delay before the first scrub, and the shortest pause between two scrubs. */
  scrubRestMs: 60_000,
  scrubBytesPerSecond: 8 * MIB,
  /** How often a node compares its disk with the namespace when no event has called for it. */
  reconcileEveryMs: 3_600_000,
  /** The pause between two passes of compaction. If it is shorter, each join takes fewer blocks. */
  compactEveryMs: 5000,
  /** Every node keeps the trash's list in memory, and an old version of a small file takes up to 1 KiB there. */
  maxTrashCount: Math.min(1_000_000, Math.floor(getHeapStatistics().heap_size_limit / (2 * KIB))),
};

export type Timings = typeof DEFAULT_TIMINGS;

/** Tracks ids that each expire a fixed time after their last renewal. */
export class Deadlines {
  readonly #durationMs: number;
  /** The soonest deadline comes first, since a renewal moves its id to the end. */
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

  /** Lists the expired ids. They are listed again until they are forgotten. */
  expired(nowMs: number, maxCount: number): string[] {
    const ids: string[] = [];
    for (const [id, endMs] of this.#endsMs) {
      if (endMs > nowMs || ids.length === maxCount) break;
      ids.push(id);
    }
    return ids;
  }
}
