// On a cluster, no phase of a plan grows as maples times juices, up to the most of each that a job may have.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { GIB, KIB, MIB } from '../../src/base/index.ts';
import { MAX_JUICES, MAX_MAPLES, type JobOptions } from '../../src/jobs/options.ts';
import { phasesOf, planMaple, planRun, runsOf, type Job, type Phase } from '../../src/jobs/plan.ts';
import { CLUSTER_SHUFFLE, inEvenGroups } from '../../src/jobs/shuffle-limits.ts';
import { localSizing } from '../../src/jobs/splits.ts';
import type { Run, Task, TaskResult } from '../../src/workers/task.ts';

const { maxRuns, maxSlices } = CLUSTER_SHUFFLE;

function runOf(bytes: number, partitionCount = 0): Run {
  const partitions = Array.from({ length: partitionCount }, (_, n): [number, number] => [n, n]);
  return {
    path: 'run',
    start: 0,
    end: bytes,
    indexEnd: bytes,
    largestBlockBytes: 1,
    weight: bytes,
    partitions,
  };
}

/** Every run has keys of every partition. */
function resultOf(task: Task, sizeBytes: number): TaskResult {
  if (task.kind === 'ranges') {
    const boundaries = new Array<string>(task.count - 1).fill('');
    return { cuts: { boundaries, sizes: task.runs.map(() => new Array<number>(2 * task.count).fill(1)) } };
  }
  if (task.kind === 'describe' || task.output.kind !== 'runs') return {};
  return { runs: [runOf(sizeBytes, task.output.isCutLater ? 0 : task.output.hashPartitions)] };
}

function follow(planOf: typeof planRun, sizeBytes: number, slots: number, options: JobOptions) {
  const job: Job = {
    stages: [{ options }],
    inputs: [{ name: 'in', path: 'in', sizeBytes, textStart: 0, isSplittable: true }],
    shippedFolder: '',
    slots,
    memoryBytes: GIB,
    sizing: { ...localSizing(slots), shuffle: CLUSTER_SHUFFLE },
  };
  const plan = planOf(job);
  const phases: Phase[] = [];
  let offsetCount = 0;
  let next = plan.next([]);
  while (!next.done) {
    const results = next.value.tasks.map((planned) => resultOf(planned.task, planned.sizeBytes));
    for (const { partitions } of runsOf(results)) offsetCount += partitions.length;
    phases.push(next.value);
    next = plan.next(results);
  }
  return { phases, kinds: phases.map(({ kind }) => kind), offsetCount, results: next.value };
}

function sliceCounts(phases: Phase[], kind: Phase['kind']): number[] {
  const tasks = phases.flatMap((phase) => (phase.kind === kind ? phase.tasks : []));
  return tasks.map(({ task }) => (task.kind === 'juice' ? task.partition.slices.length : 0));
}

test.each([
  ['range', 9 * MIB, 1000, 1000],
  ['hash', 9 * MIB, 1000, 1000],
  ['range', 1000 * GIB, MAX_MAPLES, MAX_JUICES],
  ['hash', 1000 * GIB, MAX_MAPLES, MAX_JUICES],
  ['hash', 1000 * GIB, 20_000, 1],
] as const)(
  '%s, %i bytes, %i maples and %i juices stay within the limits',
  (partitioner, bytes, maples, juices) => {
    const { phases, offsetCount } = follow(planRun, bytes, 64, { maples, juices, partitioner });
    const slices = sliceCounts(phases, 'juice');
    expect(slices).toHaveLength(juices);
    expect(slices.reduce((a, b) => a + b)).toBeLessThanOrEqual(maxSlices);
    expect(offsetCount).toBeLessThanOrEqual(maxSlices);
    expect(Math.max(...slices, ...sliceCounts(phases, 'partition'))).toBeLessThanOrEqual(maxRuns);
  },
);

test('a large cluster merges no runs unless it is asked for many juices', () => {
  const { kinds, phases } = follow(planRun, 100 * GIB, 2048, { maples: 6144 });
  expect(kinds).toEqual(['maple', 'ranges', 'juice']);
  expect(sliceCounts(phases, 'juice')).toHaveLength(Math.floor(maxSlices / 6144));
});

test('slices are merged only if they would be tiny', () => {
  const kindsFor = (sliceBytes: number) =>
    follow(planRun, 10_000 * sliceBytes, 4, { maples: 100, juices: 100 }).kinds;
  expect(kindsFor(64 * KIB)).toEqual(['maple', 'ranges', 'juice']);
  expect(kindsFor(KIB)).toEqual(['maple', 'partition', 'ranges', 'juice']);
});

test('maple stores its own runs if they are few enough, and otherwise merged ones', () => {
  expect(follow((job) => phasesOf(planMaple(job)), GIB, 4, { maples: maxRuns }).phases).toMatchObject([
    { storesRuns: true },
  ]);
  const { phases, kinds, results } = follow((job) => phasesOf(planMaple(job)), GIB, 4, {
    maples: maxRuns + 1,
  });
  expect(kinds).toEqual(['maple', 'partition']);
  expect(phases.map(({ storesRuns }) => storesRuns)).toEqual([false, undefined]);
  expect(runsOf(results).length).toBeLessThan(100);
});

test('groups keep the order of their runs, and are no larger or more than asked where both can hold', async () => {
  const weights = fc.array(fc.constantFrom(1, 2, 50, 10_000), { minLength: 1, size: 'medium' });
  const small = fc.integer({ min: 1, max: 12 });
  await fc.assert(
    fc.property(weights, small, small, (all, count, most) => {
      const runs = all.map((weight) => runOf(weight));
      const groups = inEvenGroups(runs, count, most);
      expect(groups.flat()).toEqual(runs);
      expect(Math.max(...groups.map(({ length }) => length))).toBeLessThanOrEqual(most);
      expect(groups.length).toBeLessThanOrEqual(Math.max(count, Math.ceil(runs.length / most)));
    }),
    { seed: 19, numRuns: 300 },
  );
});
