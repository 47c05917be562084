// Where --skip-bad stops: input in which nothing passes, long lists, input that changes, and jobs that are resumed.

import { expect, test } from 'vitest';
import { errorOf, lines, outputOf } from './shell.ts';
import { PICKY, placesOf, skipping } from './skipping.ts';

const ALL_BAD = lines(12, (index) => `BAD ${index}`);

test.each([1, 5])('a file of a few bad records is set aside, with %i tasks', async (maples) => {
  const files = { a: 'BAD 1\nBAD 2\n', picky: PICKY };
  const skipped = await skipping(`--maple picky --maples ${maples} a`, files);
  expect([skipped.stdout, placesOf(skipped).flat()]).toEqual(['', [1, 'BAD 1', 2, 'BAD 2']]);
});

test.each([1, 5])('one good record lets all others be set aside, with %i tasks', async (maples) => {
  const files = { a: `good\n${ALL_BAD}`, b: ALL_BAD, picky: PICKY };
  const { stdout, rejects } = await skipping(`--maple picky --maples ${maples} a b`, files);
  expect([stdout, rejects.length]).toEqual(['good\n', 24]);
});

test.each([
  ['one task', '--maple picky --maples 1 a b'],
  ['more tasks than lines', '--maple picky --maples 30 a b'],
  ['a module', '--maple m.mjs --maples 2 a b'],
  ['kept work', '--maple picky --incremental a b'],
  ['a header that the program reads', `--maple 'read -r head; ! grep BAD' --maples 1 with-header`],
])('a maple that passes none of 13 records fails the job, with %s', async (_name, words) => {
  const module = 'export function maple() { throw new Error("typo") }';
  const files = { a: ALL_BAD, b: 'BAD\n', 'with-header': `n\n${ALL_BAD}BAD\n`, 'm.mjs': module };
  const report = await errorOf(`maplejuice run --skip-bad 99 ${words}`, { ...files, picky: PICKY });
  expect(report).toMatch(/^error: The maple has failed on 13 records and passed none/);
});

test.each([1, 2])(
  'a program that reads a whole file and always fails is not excused, with %i tasks',
  async (maples) => {
    const line = `maplejuice run --maple 'cat; exit 1' --no-split --maples ${maples} --skip-bad 9 a b`;
    expect(await errorOf(line, { a: '1\n', b: '2\n' })).toMatch(/failed on 2 records and passed none/);
  },
);

test('a bad first record is set aside, though the program fails on empty input in the same way', async () => {
  const maple = `#!/usr/bin/awk -f\n/BAD/ { exit 1 } 1; END { if (NR == 0) exit 1 }`;
  const { stdout, rejects } = await skipping('--maple map --maples 1 a', { a: 'BAD\ngood\n', map: maple });
  expect([stdout, rejects.length]).toEqual(['good\n', 1]);
});

test('long records are shortened in the same way for any number of tasks', async () => {
  const files = { a: lines(40, (index) => (index % 2 ? 'good' : 'BAD'.padEnd(60_000, 'é'))), picky: PICKY };
  const one = await skipping('--maple picky --maples 1 a', files);
  const four = await skipping('--maple picky --maples 4 a', files);
  expect(one.rejects.map(({ record }) => record?.length === 200)).toEqual([
    ...Array<boolean>(16).fill(false),
    ...Array<boolean>(4).fill(true),
  ]);
  expect(JSON.stringify(four.rejects) === JSON.stringify(one.rejects)).toBe(true);
});

test('rejects that take more than 32 MiB fail the job, whatever the limit', async () => {
  const make = `perl -e 'print "good\\n", ("BAD" . "x" x 64000 . "\\n") x 16' >a; for n in $(seq 34); do cp a in$n; done`;
  const report = await errorOf(`${make}; maplejuice run --maple '! grep -q BAD' --skip-bad 9999 in*`);
  expect(report).toMatch(/more than the 32\.0 MiB that a job may list/);
});

test('a file that is rewritten under the program is not set aside', async () => {
  const line = `maplejuice run --maple "echo x >$PWD/a; ! grep BAD" --skip-bad 5 --attempts 1 a`;
  expect(await errorOf(line, { a: 'good\nBAD\n' })).toMatch(/^error: a got shorter while the job ran/);
});

const RESUME = 'maplejuice run --maple map --juice reduce --skip-bad 20 --maples 2 a b -o out --rejects list';

test('a resumed job lists the rejects of the tasks that it reuses', async () => {
  const files = { a: 'a\nBAD 1\n', b: 'BAD 2\nb\n', map: PICKY, reduce: '#!/bin/sh\nexit 1' };
  const line = `! ${RESUME} && printf '#!/bin/sh\\ncat' >reduce && ${RESUME} --resume --json && wc -l <list`;
  expect(await outputOf(line, files)).toMatch(/(?=.*"reusedTasks": ?2\b)(?=.*"rejected": ?2\b).*\n2\n$/s);
});

test('a resumed job gives a mended maple the records that it had all failed on', async () => {
  const files = { a: ALL_BAD, b: 'BAD\n', map: PICKY, reduce: '#!/bin/sh\ncat' };
  const line = `! ${RESUME} && cp reduce map && ${RESUME} --resume && cat list && wc -l <out`;
  expect(await outputOf(line, files)).toBe('13\n');
});
