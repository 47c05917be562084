// Finds the slices of runs that each partition reads. There is one for every run and partition, so results hold only
// their offsets, and the plan expands those with the functions here.

import type { Partition, RangeCuts, Run } from '../task.ts';

export function wholeRuns(runs: Run[]): Partition {
  return { slices: runs, range: {} };
}

/** The runs must have been cut by hash into `count` partitions. */
export function hashPartitionsOf(runs: Run[], count: number): Partition[] {
  const partitions = Array.from({ length: count }, (): Partition => ({ slices: [], range: {} }));
  for (const { path, largestBlockBytes, end: runEnd, partitions: starts } of runs) {
    for (const [index, [partition, start]] of starts.entries()) {
      const end = starts[index + 1]?.[1] ?? runEnd;
      partitions[partition]?.slices.push({ path, start, end, largestBlockBytes });
    }
  }
  return partitions;
}

/** Gives each range the blocks of each run that can hold its keys. */
export function rangePartitionsOf(runs: Run[], { boundaries, sizes }: RangeCuts): Partition[] {
  const partitions = [undefined, ...boundaries].map((from, position): Partition => ({
    range: { from, to: boundaries[position] },
    slices: [],
  }));
  for (const [index, { path, largestBlockBytes, start: runStart }] of runs.entries()) {
    const runSizes = sizes[index] as number[];
    let at = 0;
    let end = runStart;
    let lastBlockBytes = 0;
    for (const { slices } of partitions) {
      // The last block that starts below a boundary may go on past it.
      const start = end - lastBlockBytes;
      const addedBytes = runSizes[at++] as number;
      if (addedBytes > 0) lastBlockBytes = runSizes[at++] as number;
      end += addedBytes;
      if (end > start) slices.push({ path, start, end, largestBlockBytes });
    }
  }
  return partitions;
}
