// sum, min and max are exact for decimals of any size, as combiner, as juice or as both.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { runJob } from '../in-process.ts';
import {
  RandomText,
  firstDifference,
  groupsOf,
  jobShape,
  joinLines,
  recordsOf,
  textShape,
} from '../reference.ts';

const FOLDS = {
  sum: (a: bigint, b: bigint) => a + b,
  min: (a: bigint, b: bigint) => (b < a ? b : a),
  max: (a: bigint, b: bigint) => (b > a ? b : a),
};

/** Around these, the kernel moves a total to a wider form, or leaves it to JavaScript. */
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
        stage: { ...programs, options: { ...cuts, sortValues, newline: 'any' } },
      });
      const expected = groupsOf(recordsOf(files, 'any'), '\t').map(
        ([key, tails]) => `${key}\t${tails.map(BigInt).reduce(FOLDS[fold])}`,
      );
      expect(firstDifference(result, joinLines(expected))).toBeUndefined();
    }),
    { seed: 3, numRuns: 100, endOnFailure: true },
  );
});

/** The reference keeps every value in units of 10^-SCALE. */
const SCALE = 340;

function plainly(units: bigint): string {
  const digits = String(units < 0n ? -units : units).padStart(SCALE + 1, '0');
  const text = `${digits.slice(0, -SCALE)}.${digits.slice(-SCALE)}`.replace(/\.?0*$/, '');
  return units < 0n ? `-${text}` : text;
}

const decimals = fc.record({
  wholeDigits: fc.subarray([0, 1, 3, 9, 10, 17, 18, 19, 30], { minLength: 1, maxLength: 3 }),
  fractionDigits: fc.subarray([0, 1, 2, 9, 10, 17, 18, 19, 30], { minLength: 1, maxLength: 3 }),
  alphabet: fc.constantFrom('0123456789', '0123456789', '9', '09', '0001', '05'),
  exponents: fc.constantFrom([''], [''], ['', 'e-05', 'E+3', 'e0'], ['', '', 'e17', 'e-18', 'e300', 'e-300']),
  blanks: fc.constantFrom([''], [''], ['', ' ']),
  longestRepeat: fc.constantFrom(1, 1, 9),
  // Under `keep`, the values reach the merge as they were written, with their repeats counted.
  combiner: fc.constantFrom('none', 'fold', 'keep'),
});

test('a fold of decimals, however they are spelled, gives what scaled BigInts give', async () => {
  const property = fc.asyncProperty(
    textShape,
    jobShape,
    folding,
    decimals,
    async (shape, job, choice, kind) => {
      const { memoryBytes, ...cuts } = job;
      const { fold, signs, sortValues } = choice;
      const random = new RandomText(shape);
      const digits = (counts: number[]) =>
        Array.from({ length: random.pick(counts) }, () => random.pick([...kind.alphabet])).join('');
      const unitsOf = new Map<string, bigint>();
      const value = () => {
        const fraction = digits(kind.fractionDigits);
        const whole = digits(kind.wholeDigits) || (fraction ? '' : '0');
        const [sign, exponent, blank] = [signs, kind.exponents, kind.blanks].map((each) => random.pick(each));
        const point = fraction || random.below(20) === 0 ? '.' : '';
        const text = `${blank}${sign}${whole}${point}${fraction}${exponent}${blank}`;
        const shift = SCALE - fraction.length + Number(exponent.slice(1));
        unitsOf.set(`\t${text}`, BigInt(sign + whole + fraction) * 10n ** BigInt(shift));
        return text;
      };
      const files = random.files(() => {
        const line = `${random.key().replaceAll('\t', ' ')}\t${value()}`;
        return `${line}\n`.repeat(random.below(kind.longestRepeat)) + line;
      });
      const juice = { kind: 'fold', fold } as const;
      const combine = { none: undefined, fold: juice, keep: { kind: 'command', command: 'cat' } }[
        kind.combiner
      ];
      const options = {
        ...cuts,
        sortValues,
        newline: 'any',
        maples: Math.min(cuts.maples, kind.combiner === 'keep' ? 2 : 20),
      };
      const result = await runJob({ files, memoryBytes, stage: { combine, juice, options } });
      const expected = groupsOf(recordsOf(files, 'any'), '\t').map(
        ([key, tails]) => `${key}\t${plainly(tails.map((tail) => unitsOf.get(tail)!).reduce(FOLDS[fold]))}`,
      );
      expect(firstDifference(result, joinLines(expected))).toBeUndefined();
    },
  );
  await fc.assert(property, { seed: 14, numRuns: 100, endOnFailure: true });
});

test.each([
  ['sum', '1.10 2.20', '3.3'],
  ['sum', '0.1 0.2 -0.3', '0'],
  ['sum', '1e-05 1e-07', '0.0000101'],
  ['sum', '1e300 0.5 -1e300', '0.5'],
  ['sum', '1e-1000 -1', `-0.${'9'.repeat(1000)}`],
  ['sum', `${'9'.repeat(100_000)} 1`, `1${'0'.repeat(100_000)}`],
  ['min', '-0.0 0 -0', '0'],
  ['max', '-0e-500', '0'],
  ['min', '0.30000000000000000001 0.3', '0.3'],
  ['max', '9007199254740992.5 9007199254740992.25', '9007199254740992.5'],
] as const)('%s is exact in case %#', async (fold, values, expected) => {
  const files = [joinLines(values.split(' ').map((value) => `k\t${value}`))];
  const stage = { juice: { kind: 'fold', fold } as const, options: { maples: 2 } };
  expect(await runJob({ files, stage })).toBe(`k\t${expected}\n`);
});

test('empty rows among the values of the empty key do not split its total', async () => {
  const stage = {
    combine: { kind: 'command', command: 'cat' },
    juice: { kind: 'fold', fold: 'sum' },
    options: {},
  };
  expect(await runJob({ files: ['\t1.5\n\n\t2\n \n'], stage })).toBe('\t3.5\n');
});

test.each(['1e1001', '1e-999999999999', `0.${'1'.repeat(100_000)}`])(
  'sum refuses a number past its limits, in case %#',
  async (value) => {
    const stage = { juice: { kind: 'fold', fold: 'sum' } as const, options: {} };
    await expect(runJob({ files: [`k\t${value}\n`], stage })).rejects.toThrow(
      'sum takes up to 100,000 digits and an exponent from -1000 to 1000',
    );
  },
);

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

const NOT_NUMBERS = [
  'abc',
  '',
  '-',
  '1x',
  '.',
  '1.2.3',
  '1e',
  '1e+',
  'e5',
  '.e5',
  '- 1',
  '1 2',
  '0x10',
  'NaN',
];

test.each(['k', ...NOT_NUMBERS.map((value) => `k\t${value}`)])('sum refuses the record %j', async (line) => {
  const stage = { combine: { kind: 'fold', fold: 'sum' } as const, options: {} };
  await expect(runJob({ files: [`k\t1\n${line}\n`], stage })).rejects.toThrow(
    /sum needs numbers, but the key/,
  );
});
