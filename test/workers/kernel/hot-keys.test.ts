// Keys that are counted often leave the key table for a smaller one. That must never show in a result.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { runJob } from '../in-process.ts';
import { RandomText, firstDifference, groupsOf, joinLines, textShape } from '../reference.ts';

const memoryBytes = fc.constantFrom(32 * 1024, 300_000, 2 ** 24);

/** Files that start with enough counting lines to make keys hot, and end with other values for the same keys. */
function countingFiles(random: RandomText, countingTail: string, otherTail: () => string): string[][] {
  const common = Array.from({ length: 12 }, () => random.key().slice(0, random.below(14)));
  const key = () =>
    (random.below(4) > 0 ? random.pick(common) : random.key().slice(-40)).replaceAll('\t', ' ');
  return Array.from({ length: 5 }, () => [
    ...Array.from({ length: 1200 }, () => key() + countingTail),
    ...Array.from({ length: random.below(6) }, () => key() + random.pick([otherTail(), countingTail])),
  ]);
}

test('the values of a counted key keep their order', async () => {
  const separators = fc.constantFrom('\t', '::', 'aa');
  await fc.assert(
    fc.asyncProperty(textShape, memoryBytes, separators, async (shape, memoryBytes, separator) => {
      const random = new RandomText(shape);
      const countingTail = random.pick(['', separator, `${separator}1`, `${separator}12345`]);
      const files = countingFiles(random, countingTail, () => `${separator}other ${random.below(3)}`);
      const stage = { options: { maples: 1, separator } };
      const result = await runJob({ files: files.map(joinLines), memoryBytes, stage });
      const expected = groupsOf(files.flat(), separator).flatMap(([key, tails]) =>
        tails.map((tail) => key + tail),
      );
      expect(firstDifference(result, joinLines(expected))).toBeUndefined();
    }),
    { seed: 11, numRuns: 30, endOnFailure: true },
  );
});

test('the sum of a counted key is exact, however near it comes to the limits of 32 bits', async () => {
  const jumps = [-(2 ** 30), -500, 7, 2 ** 29 - 500, 2 ** 30 - 500, 2 ** 40];
  await fc.assert(
    fc.asyncProperty(textShape, memoryBytes, async (shape, memoryBytes) => {
      const random = new RandomText(shape);
      const files = countingFiles(random, '\t1', () => `\t${random.pick(jumps)}`);
      const stage = { combine: { kind: 'fold', fold: 'sum' } as const, options: { maples: 1 } };
      const result = await runJob({ files: files.map(joinLines), memoryBytes, stage });
      const expected = groupsOf(files.flat(), '\t').map(
        ([key, tails]) => `${key}\t${tails.reduce((sum, tail) => sum + Number(tail), 0)}`,
      );
      expect(firstDifference(result, joinLines(expected))).toBeUndefined();
    }),
    { seed: 12, numRuns: 30, endOnFailure: true },
  );
});

const source = { kind: 'file', name: 'counting.mjs' } as const;
const stage = {
  maple: { kind: 'module', source, stage: 0, role: 'maple' } as const,
  combine: { kind: 'fold', fold: 'sum' } as const,
  options: { maples: 1 },
};

test('a key is counted past 2^30, one by one', async () => {
  const [start, count] = [2 ** 30 - 2 ** 23 - 2000, 2 ** 23 + 2 ** 14];
  expect(await runJob({ files: [`${start} ${count}\n`], stage })).toBe(`k\t${start + count}\n`);
});

test('a task that fails leaves no counts for the next', async () => {
  await expect(runJob({ files: ['5 16384\nno numbers\n'], stage })).rejects.toThrow(/BigInt/);
  expect(await runJob({ files: ['0 16384\n'], stage })).toBe('k\t16384\n');
});
