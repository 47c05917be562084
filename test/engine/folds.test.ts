// sum, min and max are exact for integers of any size, as combiner, as juice or as both.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { runJob } from './in-process.ts';
import {
  RandomText,
  firstDifference,
  groupsOf,
  jobShape,
  joinLines,
  recordsOf,
  textShape,
} from './reference.ts';

const FOLDS = {
  sum: (a: bigint, b: bigint) => a + b,
  min: (a: bigint, b: bigint) => (b < a ? b : a),
  max: (a: bigint, b: bigint) => (b > a ? b : a),
};

/** Around these, the kernel moves a total to a wider form, or leaves it to the host. */
const MAGNITUDES = [
  0n,
  2n ** 29n,
  2n ** 30n,
  2n ** 31n,
  2n ** 53n,
  10n ** 17n,
  10n ** 18n,
  2n ** 62n,
  2n ** 63n,
  10n ** 40n,
];

const folding = fc.record({
  fold: fc.constantFrom('sum' as const, 'sum' as const, 'min' as const, 'max' as const),
  roles: fc.subarray(['combine', 'juice'], { minLength: 1 }),
  magnitudes: fc.subarray(MAGNITUDES, { minLength: 1, maxLength: 3 }),
  signs: fc.constantFrom([''], ['-'], ['', '-'], ['', '-', '+', '00']),
  sortValues: fc.boolean(),
});

test('a fold gives what BigInt gives', async () => {
  await fc.assert(
    fc.asyncProperty(textShape, jobShape, folding, async (shape, { memoryBytes, ...cuts }, choice) => {
      const { fold, roles, magnitudes, signs, sortValues } = choice;
      const random = new RandomText(shape);
      const digits = () => String(random.pick(magnitudes) + BigInt(random.below(5) - 2)).replace('-', '');
      const files = random.files(
        () => `${random.key().replaceAll('\t', ' ')}\t${random.pick(signs)}${digits()}`,
      );
      const programs = Object.fromEntries(roles.map((role) => [role, { kind: 'fold', fold }]));
      const result = await runJob({
        files,
        memoryBytes,
        stage: { ...programs, options: { ...cuts, sortValues } },
      });
      const expected = groupsOf(recordsOf(files), '\t').map(
        ([key, tails]) => `${key}\t${tails.map(BigInt).reduce(FOLDS[fold])}`,
      );
      expect(firstDifference(result, joinLines(expected))).toBeUndefined();
    }),
    { seed: 3, numRuns: 100, endOnFailure: true },
  );
});

test.each([
  ['sum', '13.75'],
  ['min', '-0.25'],
  ['max', '10'],
] as const)('%s takes fractions among integers', async (fold, expected) => {
  const stage = { combine: { kind: 'fold', fold } as const, options: { maples: 2 } };
  expect(await runJob({ files: ['k\t2\nk\t1.5\nk\t1e1\nk\t-.25\nk\t0.5\n'], stage })).toBe(
    `k\t${expected}\n`,
  );
});

test.each(['k\tabc', 'k\t', 'k', 'k\t-', 'k\t1x'])('sum refuses the record %j', async (line) => {
  const stage = { combine: { kind: 'fold', fold: 'sum' } as const, options: {} };
  await expect(runJob({ files: [`k\t1\n${line}\n`], stage })).rejects.toThrow(
    /sum needs numbers, but the key/,
  );
});
