// Cuts runs into ranges of keys with even weights, from the runs' indexes alone. The weight of some records is the
// number of bytes that they would fill as lines.

import type { Attempt } from '../attempt.ts';
import type { RangeCuts, Run } from '../task.ts';
import { readIndex, readingNeighbours, type IndexEntry } from './run-file.ts';

/** These bound the memory that choosing boundaries takes, however large the runs are. The larger bound counts. */
const MAX_SAMPLES = 32_768;
const MAX_SAMPLES_PER_RANGE = 32;

/** A run with fewer samples than this would be known only by its lowest keys. */
const MIN_SAMPLES_PER_RUN = 8;

/** Boundaries go into the Raft log, so each is cut to this length unless it takes more to tell two keys apart. */
const BOUNDARY_BYTES = 64;

interface Sample {
  key: string;
  weight: number;
}

/** Passes over runs until they weigh `minWeight`. The run that is chosen stands for them too, at `scale` times its weight. */
function* sampleRuns(runs: Run[], minWeight: number): Generator<{ run: Run; scale: number }> {
  let weight = 0;
  for (const run of runs) {
    weight += run.weight;
    if (weight < minWeight && run !== runs.at(-1)) continue;
    yield { run, scale: weight / run.weight };
    weight = 0;
  }
}

function sampleIndex(index: IndexEntry[], scale: number, sampleWeight: number): Sample[] {
  const samples: Sample[] = [];
  for (const [key, , blockWeight] of index) {
    const weight = scale * blockWeight;
    const last = samples.at(-1);
    if (last !== undefined && last.weight < sampleWeight) last.weight += weight;
    else samples.push({ key, weight });
  }
  return samples;
}

/** Returns a start of `key` that is above `previous`. */
function boundaryBetween(previous: string, key: string): string {
  let shared = 0;
  while (shared < previous.length && previous[shared] === key[shared]) shared++;
  return key.slice(0, Math.max(shared + 1, BOUNDARY_BYTES));
}

/**
 * Returns the ascending keys that part `count` ranges, or as many ranges as the samples have keys. A key heavier than a
 * fair share makes the other ranges lighter.
 */
export function chooseBoundaries(samples: Sample[], count: number): string[] {
  const weights = new Map<string, number>();
  for (const { key, weight } of samples) weights.set(key, (weights.get(key) ?? 0) + weight);
  const keys = [...weights.keys()].sort();
  const boundaries: string[] = [];
  let weightLeft = samples.reduce((total, { weight }) => total + weight, 0);
  let rangeWeight = 0;
  for (const [index, key] of keys.entries()) {
    const weight = weights.get(key) ?? 0;
    const rangesLeft = count - boundaries.length;
    const isFull = rangeWeight + weight / 2 > weightLeft / rangesLeft;
    const needsEveryKey = keys.length - index < rangesLeft;
    if (index > 0 && (isFull || needsEveryKey)) {
      boundaries.push(boundaryBetween(keys[index - 1] as string, key));
      weightLeft -= rangeWeight;
      rangeWeight = 0;
    }
    rangeWeight += weight;
  }
  return boundaries;
}

/** Returns one run's entry in `RangeCuts.sizes`. */
function sizesOfRanges(index: IndexEntry[], boundaries: string[]): number[] {
  const sizes: number[] = [];
  let blocksPassed = 0;
  for (const to of [...boundaries, undefined]) {
    let bytes = 0;
    let lastBlockBytes = 0;
    for (; blocksPassed < index.length; blocksPassed++) {
      const [firstKey, frameBytes] = index[blocksPassed] as IndexEntry;
      if (to !== undefined && firstKey >= to) break;
      lastBlockBytes = frameBytes;
      bytes += frameBytes;
    }
    sizes.push(bytes);
    if (bytes > 0) sizes.push(lastBlockBytes);
  }
  return sizes;
}

export function cutRanges(runs: Run[], count: number, attempt: Attempt): RangeCuts {
  const sampleCount = Math.max(MAX_SAMPLES, count * MAX_SAMPLES_PER_RANGE);
  const sampleWeight = runs.reduce((total, run) => total + run.weight, 0) / sampleCount;
  return readingNeighbours(attempt, (input) => {
    const indexOf = (run: Run): IndexEntry[] => {
      attempt.noteActivity();
      return readIndex(run, input);
    };
    const samples = [...sampleRuns(runs, MIN_SAMPLES_PER_RUN * sampleWeight)].flatMap(({ run, scale }) =>
      sampleIndex(indexOf(run), scale, sampleWeight),
    );
    const boundaries = chooseBoundaries(samples, count);
    return { boundaries, sizes: runs.map((run) => sizesOfRanges(indexOf(run), boundaries)) };
  });
}
