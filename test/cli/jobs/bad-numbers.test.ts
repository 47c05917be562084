// A fold says where a value that is no number came from, and takes a module's numbers as JavaScript prints them.

import { expect, test } from 'vitest';
import { errorOf, lines, outputOf } from './shell.ts';

const SPLIT = `const [key, value] = line.split('\\t');`;
const FILES = {
  'sales.tsv': 'name\tamount\nfig\t1.5\n',
  'good.tsv': lines(3, () => 'fig\t1'),
  // The first lines only count, which takes another way into the key table, and they fill more than one chunk.
  'late.tsv': lines(40_000, (index) => `fig\t${index === 38_999 ? 'n/a' : index < 30_000 ? 1 : 2.5}`),
  'text.mjs': `export function maple(line, emit) { ${SPLIT} emit(key, value); } export const juice = 'sum';`,
  'number.mjs': `export function maple(line, emit) { ${SPLIT} emit(key, Number(value)); } export const combine = 'sum';`,
  'catching.mjs': `export function maple(line, emit) { ${SPLIT} try { emit(key, value); } catch {} } export const juice = 'max';`,
  'juice-only.mjs': `export const juice = 'min';`,
};
const JOBS = [
  '--maple cat --juice sum',
  '--maple cat --combine sum',
  'text.mjs',
  'number.mjs',
  'catching.mjs',
  'juice-only.mjs',
];

test.each(JOBS)('%s names the file and the line, and --header only for a first line', async (job) => {
  expect(await errorOf(`maplejuice run ${job} good.tsv sales.tsv --maples 1`, FILES)).toMatch(
    /needs numbers, but the key "name" has the value "\w+", on line 1 of sales\.tsv\. .* add --header\./,
  );
  const late = await errorOf(`maplejuice run ${job} late.tsv --maples 2 --header`, FILES);
  expect(late).toContain(', on line 39000 of late.tsv. Write each record');
});

test("behind a program that changes its lines, it names the line of the program's output", async () => {
  const run = (maple: string, input: string) =>
    errorOf(`maplejuice run --maple '${maple}' --juice sum ${input}`, FILES);
  expect(await run('cut -c2-', 'good.tsv sales.tsv --maples 1')).toMatch(
    /on line 1 of the maple's output for sales\.tsv\. .* add --header\./,
  );
  expect(await run('sed 1d', 'late.tsv --maples 1')).toContain(
    "on line 38999 of the maple's output for late.tsv. Write each record",
  );
  expect(await run('sed 1d', 'late.tsv --maples 2')).toMatch(/output for late\.tsv from byte \d+\. Write/);
});

test('a later stage names no line and no --header, as its input is no file of the user', async () => {
  const files = {
    ...FILES,
    'm.mjs': `export const stages = [{ juice: 'sum' }, { maple: (line, emit) => emit('k', line), juice: 'sum' }];`,
  };
  expect(await errorOf('maplejuice run m.mjs good.tsv', files)).toContain(
    'in part 1 of the output of stage 1. Write',
  );
});

test("a module's numbers add up as the decimals that they print as", async () => {
  const files = { ...FILES, in: 'a\t0.1\na\t0.2\nb\t1e23\nb\t1e-7\nc\t-0\n' };
  expect(await outputOf('maplejuice run number.mjs in', files)).toBe(
    `a\t0.3\nb\t1${'0'.repeat(23)}.0000001\nc\t0\n`,
  );
});

test('--print-input shows the values of a juice that folds as maple emitted them', async () => {
  const line = 'maplejuice run --maple cat --juice sum good.tsv --task juice-1 --print-input';
  expect(await outputOf(line, FILES)).toBe(FILES['good.tsv']);
});
