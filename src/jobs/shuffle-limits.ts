// Every juice task reads a slice of every run, so a shuffle has runs times partitions of them. These limits say when
// that is too many. The plan then merges groups of runs into fewer and larger ones first, in a `partition` phase.

import { KIB } from '../base/index.ts';
import type { Run } from '../workers/task.ts';

export interface ShuffleLimits {
  /** The most slices of one shuffle. It must be at least the most partitions. */
  maxSlices: number;
  /** The most runs that one task reads, and that one `maple` leaves under its PREFIX. It must be at least 2. */
  maxRuns: number;
  /** Reading a smaller slice costs more than merging its bytes once more does. */
  minSliceBytes: number;
  /** This many slices cost less than another phase does, however small they are. */
  fewSlices: number;
}

/** On one machine a slice costs only an object in memory, and a read. */
export const LOCAL_SHUFFLE: ShuffleLimits = {
  maxSlices: 4_000_000,
  maxRuns: Infinity,
  minSliceBytes: KIB,
  fewSlices: 65_536,
};

/** On a cluster the slices' offsets go into the Raft log, and a task's assignment lists each of its runs. */
export const CLUSTER_SHUFFLE: ShuffleLimits = {
  maxSlices: 250_000,
  maxRuns: 8192,
  minSliceBytes: 4 * KIB,
  fewSlices: 2048,
};

/** The most runs that may be cut into this many partitions. */
export function allowedRuns({ maxSlices, maxRuns }: ShuffleLimits, partitions: number): number {
  return Math.max(1, Math.min(maxRuns, Math.floor(maxSlices / partitions)));
}

/** The most runs that are worth cutting into this many partitions, if together they have `bytes`. */
export function worthwhileRuns(limits: ShuffleLimits, partitions: number, bytes: number): number {
  const slices = Math.max(limits.fewSlices, bytes / limits.minSliceBytes);
  return Math.min(allowedRuns(limits, partitions), Math.ceil(slices / partitions));
}

export function weightOf(runs: Run[]): number {
  return runs.reduce((total, run) => total + run.weight, 0);
}

/**
 * Groups consecutive runs by weight, into at most `count` groups of at most `maxRuns`. It makes more groups only if the
 * runs do not fit in so few.
 */
export function inEvenGroups(runs: Run[], count: number, maxRuns: number): Run[][] {
  const groupCount = Math.max(count, Math.ceil(runs.length / maxRuns));
  const groupWeight = weightOf(runs) / groupCount;
  const groups: Run[][] = [];
  let weightSoFar = 0;
  for (const [index, run] of runs.entries()) {
    const group = groups.at(-1);
    const groupsLeft = groupCount - groups.length;
    const hasItsShare = weightSoFar + run.weight / 2 >= groups.length * groupWeight;
    const restFits = groupsLeft > 0 && runs.length - index <= groupsLeft * maxRuns;
    if (group === undefined || group.length === maxRuns || (hasItsShare && restFits)) groups.push([run]);
    else group.push(run);
    weightSoFar += run.weight;
  }
  return groups;
}
