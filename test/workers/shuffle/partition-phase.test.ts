// Merging runs before the juice tasks read them changes no byte of a result. The limits here are tiny, so that small
// jobs need that phase, some of them several times.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { runsOf } from '../../../src/jobs/plan.ts';
import type { ShuffleLimits } from '../../../src/jobs/shuffle-limits.ts';
import type { StageSpec } from '../../../src/jobs/stages.ts';
import type { FieldRange, Pairing } from '../../../src/workers/task.ts';
import { runJobInParts, type TestJob } from '../in-process.ts';
import { RandomText, firstDifference, jobShape, joinLines, textShape } from '../reference.ts';

const limits = fc.record<ShuffleLimits>({
  maxSlices: fc.constantFrom(13, 40, 1000),
  maxRuns: fc.constantFrom(2, 5, 1000),
  minSliceBytes: fc.constantFrom(1, 100_000),
  fewSlices: fc.constantFrom(1, 20),
});

/** Runs the job with and without the limits. Returns how many `partition` phases the limits added. */
async function checkSameBytes(job: TestJob, shuffle: ShuffleLimits): Promise<number> {
  let addedPhases = 0;
  const plain = await runJobInParts({
    ...job,
    afterPhase: ({ kind }) => (addedPhases -= Number(kind === 'partition')),
  });
  const limited = await runJobInParts({
    ...job,
    shuffle,
    afterPhase: ({ kind, tasks }, results) => {
      addedPhases += Number(kind === 'partition');
      const slices = tasks.map(({ task }) => (task.kind === 'juice' ? task.partition.slices.length : 0));
      if (kind !== 'merge') expect(Math.max(...slices)).toBeLessThanOrEqual(shuffle.maxRuns);
      if (kind === 'juice') expect(slices.reduce((a, b) => a + b)).toBeLessThanOrEqual(shuffle.maxSlices);
      const offsets = runsOf(results).flatMap(({ partitions }) => (partitions.length > 1 ? partitions : []));
      expect(offsets.length).toBeLessThanOrEqual(shuffle.maxSlices);
    },
  });
  // Ranges may be cut at other keys, but each part of a folder must hold the same lines.
  const joint = job.stage.parts ? '|' : '';
  expect(firstDifference(limited.join(joint), plain.join(joint))).toBeUndefined();
  return addedPhases;
}

const SUM = { kind: 'fold', fold: 'sum' } as const;

test('values keep their order, their repeats and their totals', async () => {
  const variant = fc.record({
    programs: fc.constantFrom<Partial<StageSpec>>({}, {}, { juice: SUM }, { combine: SUM }),
    separator: fc.constantFrom('\t', '\t', '::'),
    newline: fc.constantFrom('any' as const, 'lf' as const),
    sortValues: fc.boolean(),
    hasPrefix: fc.boolean(),
  });
  const addedPhases: number[] = [];
  await fc.assert(
    fc.asyncProperty(
      textShape,
      jobShape,
      variant,
      limits,
      async (shape, { memoryBytes, ...cuts }, each, shuffle) => {
        const { programs, hasPrefix, ...format } = each;
        const random = new RandomText(shape);
        const { separator } = format;
        const folds = programs.juice ?? programs.combine;
        const lineOf = (): string =>
          folds
            ? `k${random.below(shape.distinctKeys)}${separator}${random.pick(['1', '1', '-2.5', '9'.repeat(30)])}`
            : random.key() + random.pick(['', `${separator}1`, `${separator}1`, separator + random.word()]);
        const files = folds ? [joinLines(Array.from({ length: shape.lines }, lineOf))] : random.files(lineOf);
        const stage = { ...programs, options: { ...cuts, ...format } };
        addedPhases.push(await checkSameBytes({ files, stage, memoryBytes, hasPrefix }, shuffle));
      },
    ),
    { seed: 17, numRuns: 80, endOnFailure: true },
  );
  expect(addedPhases).toEqual(expect.arrayContaining([0, 1, 2]));
});

function field(number: number, isNumeric: boolean): FieldRange {
  return { first: number, firstByte: 1, last: number, lastByte: 0, isNumeric, isReversed: isNumeric };
}

test("Hadoop's sort keys give each part the same lines", async () => {
  const pairing = fc.record<Pairing>({
    maple: fc.constantFrom(1, 2).map((keyFields) => ({ separator: '\t', keyFields, joint: '\t' })),
    fieldSeparator: fc.constant('\t'),
    sortBy: fc.constantFrom(undefined, [field(1, false), field(2, true)]),
    partitionBy: fc.constantFrom(undefined, [field(1, false)]),
  });
  const addedPhases: number[] = [];
  await fc.assert(
    fc.asyncProperty(
      textShape,
      jobShape,
      pairing,
      limits,
      async (shape, { memoryBytes, ...cuts }, each, shuffle) => {
        const random = new RandomText(shape);
        const files = random.files(() => `${random.key()}\t${random.below(30)}\t${random.below(3)}`);
        const options = { ...cuts, partitioner: 'hash' } as const;
        const stage = { options, pairing: each, parts: { skipsEmpty: false } };
        addedPhases.push(await checkSameBytes({ files, stage, memoryBytes }, shuffle));
      },
    ),
    { seed: 18, numRuns: 40, endOnFailure: true },
  );
  expect(addedPhases).toEqual(expect.arrayContaining([0, 1, 2]));
});

test('a maple task that spills more hashed runs than its share merges them itself', async () => {
  const files = [joinLines(Array.from({ length: 20_000 }, (_, index) => `${index % 5003}\t${index}`))];
  const stage = { options: { maples: 2, juices: 7, partitioner: 'hash' } } as const;
  const shuffle = { maxSlices: 28, maxRuns: 100, minSliceBytes: 1, fewSlices: 28 };
  expect(await checkSameBytes({ files, stage, memoryBytes: 32 * 1024 }, shuffle)).toBe(0);
});
