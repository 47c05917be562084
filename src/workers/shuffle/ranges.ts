// Cuts runs into ranges of keys with even weights, from the runs' indexes alone. The weight of some records is the
// number of bytes that they would fill as lines.

import type { Attempt } from '../attempt.ts';
import type { Partition, Run } from '../task.ts';
import { readIndex, type IndexEntry } from './run-file.ts';

/** Bounds the memory that choosing boundaries takes, however large the runs are. */
const MAX_SAMPLES = 32_768;

/** Each range holds a slice of every run. If that would make more slices than this, fewer ranges are cut. */
const MAX_SLICES = 4_000_000;

interface Sample {
  key: string;
  weight: number;
}

function sampleIndex(index: IndexEntry[], sampleWeight: number): Sample[] {
  const samples: Sample[] = [];
  for (const [key, , weight] of index) {
    const last = samples.at(-1);
    if (last !== undefined && last.weight < sampleWeight) last.weight += weight;
    else samples.push({ key, weight });
  }
  return samples;
}

/** Returns at most `count - 1` ascending keys. A key heavier than a fair share makes the other ranges lighter. */
export function chooseBoundaries(samples: Sample[], count: number): string[] {
  const weights = new Map<string, number>();
  for (const { key, weight } of samples) weights.set(key, (weights.get(key) ?? 0) + weight);
  const boundaries: string[] = [];
  let weightLeft = samples.reduce((total, { weight }) => total + weight, 0);
  let rangeWeight = 0;
  for (const key of [...weights.keys()].sort()) {
    const weight = weights.get(key) ?? 0;
    const fairShare = weightLeft / (count - boundaries.length);
    if (rangeWeight > 0 && rangeWeight + weight / 2 > fairShare) {
      boundaries.push(key);
      weightLeft -= rangeWeight;
      rangeWeight = 0;
    }
    rangeWeight += weight;
  }
  return boundaries;
}

/** Gives each partition the blocks of this run that can hold its keys. */
function sliceRun(run: Run, partitions: Partition[], attempt: Attempt): void {
  const { path, largestBlockBytes } = run;
  const index = readIndex(run, attempt);
  let blocksPassed = 0;
  let start = run.start;
  let end = run.start;
  let lastBlockStart = run.start;
  for (const { range, slices } of partitions) {
    for (; blocksPassed < index.length; blocksPassed++) {
      const [firstKey, frameBytes] = index[blocksPassed] as IndexEntry;
      if (range.to !== undefined && firstKey >= range.to) break;
      lastBlockStart = end;
      end += frameBytes;
    }
    if (end > start) slices.push({ path, start, end, largestBlockBytes });
    // The last block that starts below a boundary may go on past it.
    start = lastBlockStart;
  }
}

export function cutRanges(
  runs: Run[],
  count: number,
  attempt: Attempt,
  maxSlices: number = MAX_SLICES,
): Partition[] {
  const sampleWeight = runs.reduce((total, run) => total + run.weight, 0) / MAX_SAMPLES;
  const samples = runs.flatMap((run) => {
    attempt.noteActivity();
    return sampleIndex(readIndex(run, attempt), sampleWeight);
  });
  const boundaries = chooseBoundaries(samples, Math.min(count, Math.ceil(maxSlices / runs.length)));
  const partitions = [undefined, ...boundaries].map((from, position): Partition => ({
    range: { from, to: boundaries[position] },
    slices: [],
  }));
  for (const run of runs) {
    attempt.noteActivity();
    sliceRun(run, partitions, attempt);
  }
  return partitions;
}
