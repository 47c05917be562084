// The engine's result equals a plain stable sort's, whatever the bytes and however the job is cut up.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { runJob } from '../in-process.ts';
import {
  RandomText,
  compare,
  firstDifference,
  groupsOf,
  jobShape,
  joinLines,
  recordsOf,
  textShape,
} from '../reference.ts';

const recordFormat = fc.record({
  separator: fc.constantFrom('\t', '\t', '', '::', 'aa', 'é'),
  newline: fc.constantFrom('any' as const, 'lf' as const),
  sortValues: fc.boolean(),
});

function sorted(lines: string[], separator: string, sortValues: boolean): string {
  const groups = groupsOf(lines, separator);
  return joinLines(
    groups.flatMap(([key, tails]) => (sortValues ? tails.sort(compare) : tails).map((tail) => key + tail)),
  );
}

test('lines come out by key, in input order or in order of value', async () => {
  await fc.assert(
    fc.asyncProperty(textShape, jobShape, recordFormat, async (shape, { memoryBytes, ...cuts }, format) => {
      const separator = Buffer.from(format.separator).toString('latin1');
      const random = new RandomText(shape);
      // Some texts repeat one value almost always, as counting jobs do.
      const oddsOfOther = random.pick([1, 3, 200]);
      const usual = random.pick(['', separator, `${separator}1`]);
      const tail = () =>
        random.below(oddsOfOther) > 0 ? usual : random.pick(['', separator + random.word()]);
      const files = random.files(() => random.key() + tail());
      const result = await runJob({ files, memoryBytes, stage: { options: { ...cuts, ...format } } });
      const expected = sorted(recordsOf(files, format.newline), separator, format.sortValues);
      expect(firstDifference(result, expected)).toBeUndefined();
    }),
    { seed: 1, numRuns: 100, endOnFailure: true },
  );
});

test('with no juice tasks, lines keep their order', async () => {
  await fc.assert(
    fc.asyncProperty(textShape, jobShape, async (shape, { maples }) => {
      const random = new RandomText(shape);
      const files = random.files(() => random.key());
      const result = await runJob({ files, stage: { options: { maples, juices: 0 } } });
      expect(firstDifference(result, joinLines(recordsOf(files)))).toBeUndefined();
    }),
    { seed: 2, numRuns: 25, endOnFailure: true },
  );
});

test.each([
  { partitioner: 'range', juices: 1, sortValues: false },
  { partitioner: 'range', juices: 3, sortValues: true },
  { partitioner: 'hash', juices: 2, sortValues: false },
] as const)('more runs than one merge can take are merged in passes, with %o', async (options) => {
  // A run with a 70 kB line needs a buffer that large, so a merge takes 14 of them. 220 need three merges.
  const lines = Array.from({ length: 220 }, (_, index) => [
    `${index % 7}\t${1000 - index}`,
    `${index % 5}\t${String(1000 - index).padEnd(70_000, '.')}`,
  ]).flat();
  let runs = 0;
  const result = await runJob({
    files: [joinLines(lines)],
    memoryBytes: 100_000,
    stage: { options },
    afterPhase: (phase, results) => {
      if (phase.kind === 'maple') runs = results.flatMap((maple) => maple.runs ?? []).length;
    },
  });
  expect(runs).toBeGreaterThan(14 * 14);
  expect(firstDifference(result, sorted(lines, '\t', options.sortValues))).toBeUndefined();
});

test('a thousand tiny runs keep each key in input order', async () => {
  const lines = Array.from({ length: 1100 }, (_, index) => `${index % 3}\t${index}`);
  const result = await runJob({ files: [joinLines(lines)], stage: { options: { maples: 1100, juices: 2 } } });
  expect(result).toBe(sorted(lines, '\t', false));
});
