// Rows under `--skip-bad`, in failure reports and in kept work, on one machine.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { ORDERS, fixture } from '../../workers/rows/parquet/read.ts';
import { placesIn } from './bad-inputs.ts';
import { ROW_COUNT, ROW_FILES, ROW_REJECTS } from './row-jobs.ts';
import { errorOf, lines, outputOf, rerunOf } from './shell.ts';

const read = (folder, name) => readFileSync(join(folder, name), 'utf8');

test.each([
  ['count.awk', 1],
  ['count.awk', 5],
  ['count.mjs', 3],
])('%s has rows set aside with their own line and text, in %i tasks', async (maple, tasks) => {
  const folder = temporaryFolder(ROW_FILES);
  const run = `maplejuice run --rows --maple ${maple} --juice sum in --maples ${tasks} --skip-bad 5 --rejects list`;
  expect(await outputOf(run, folder)).toBe(ROW_COUNT);
  expect(placesIn(read(folder, 'list'))).toEqual(ROW_REJECTS);
});

test('rows that do not parse or are rejected cost no second run, and one too many fails the job', async () => {
  const folder = temporaryFolder({
    'a.csv': 'n\n1\n2\n3,3\n4\n5\n',
    'odd.mjs': `import { appendFileSync } from 'node:fs';
      export const setup = ({ env }) => appendFileSync(env.STARTS, 'x');
      export function mapleRows(rows, emit) {
        for (let row = rows.length - 1; row >= 0; row--) {
          if (rows.text(row, 0) % 2 === 0) rows.reject(row, 'It is even.');
          else emit(rows.row(row));
        }
      }`,
  });
  const run = 'maplejuice run odd.mjs a.csv --env STARTS=$PWD/starts --maples 1';
  expect(await outputOf(`${run} --skip-bad 3 --rejects list`, folder)).toBe('{"n":"1"}\n{"n":"5"}\n');
  expect(placesIn(read(folder, 'list'))).toEqual(['a.csv:3:2', 'a.csv:4:3,3', 'a.csv:5:4']);
  expect(read(folder, 'starts')).toBe('x');
  expect(await errorOf(`${run} --skip-bad 2`, folder)).toContain('than the 2 that --skip-bad allows');
  expect(await errorOf(run, folder)).toContain('a.csv, line 3: It is even.');
});

test('a bad row is found although the program stops reading before it', async () => {
  const files = { 'a.jsonl': `${lines(100_000, (id) => `{"id":${id}}`)}oops\n` };
  const run = "maplejuice run --rows --maple 'head -1' a.jsonl --maples 1";
  expect(await errorOf(run, files)).toContain('a.jsonl, line 100001: The line is not a JSON object.');
});

test('a fault of the whole file is not set aside, and under --no-split a file with a bad row is', async () => {
  const folder = temporaryFolder({
    'a.jsonl': '[\n{"a":1},\n{"a":2}\n]\n',
    'b.jsonl': '{}\n{\n',
    'c.jsonl': '{}\n',
  });
  const run = 'maplejuice run --rows --maple cat --skip-bad 9 --rejects list';
  expect(await errorOf(`${run} a.jsonl`, folder)).toContain('is one JSON array');
  expect(await outputOf(`${run} b.jsonl c.jsonl --no-split`, folder)).toBe('{}\n');
  expect(placesIn(read(folder, 'list'))).toEqual(['b.jsonl']);
});

test.each(['count.awk', 'count.mjs'])(
  "the report of %s names the file's line, and its task prints JSON",
  async (maple) => {
    const folder = temporaryFolder({ ...ROW_FILES, 'a.csv': 'id,note\n1,"a\nb"\n\n2,crash\n' });
    const report = await errorOf(`maplejuice run --rows --maple ${maple} a.csv --attempts 2`, folder);
    expect(report).toMatch(/a\.csv, .*line 5\n.*"2,crash"/);
    expect(await outputOf(`${rerunOf(report)} --print-input`, folder)).toBe(
      '{"id":"1","note":"a\\nb"}\n{"id":"2","note":"crash"}\n',
    );
  },
);

test.each(['sum.mjs', `'awk -F\\" "{ print \\$4 \\"\\t\\" \\$8 }"'`])(
  "a bad number from %s has the file's line",
  async (maple) => {
    const files = {
      'a.csv': 'shop;amount\n"a\nb";1\nc;12,50\nd;2\n',
      'sum.mjs': "export const mapleRow = (row, emit) => emit('all', row.amount);",
    };
    expect(await errorOf(`maplejuice run --rows --maple ${maple} --juice sum a.csv`, files)).toContain(
      'has the value "12,50", on line 4 of a.csv.',
    );
  },
);

test('kept work brings its bad rows, and is not reused for other fields', async () => {
  const folder = temporaryFolder({ 'in/a.csv': 'x,y\n1,2\n3\n', 'in/b.jsonl': '{"x":4,"y":5}\n' });
  const run =
    'maplejuice run --rows --maple cat in --juices 0 --skip-bad 1 --rejects list -o out --force --json';
  const reusedBy = async (flags) => JSON.parse(await outputOf(`${run} ${flags}`, folder)).reusedTasks;
  await reusedBy('--incremental');
  expect(await reusedBy('--incremental')).toBeGreaterThan(0);
  expect(read(folder, 'out')).toBe('{"x":"1","y":"2"}\n{"x":4,"y":5}\n');
  expect(placesIn(read(folder, 'list'))).toEqual(['in/a.csv:3:3']);
  expect(await reusedBy('--incremental --select y')).toBe(0);
  expect(read(folder, 'out')).toBe('{"y":"2"}\n{"y":5}\n');
});

test('a resumed job keeps the tasks before a crash, and gives the bytes of a clean run', async () => {
  const folder = temporaryFolder({
    'a.csv': `id,note\n${lines(3000, (id) => `${id},"a\n${id}"`)}`,
    'copy.mjs':
      "export function mapleRow(row, emit) { if (row.id === '2999') throw new Error('no'); emit(row); }",
  });
  const run = 'maplejuice run copy.mjs a.csv --juices 0 --maples 3 --threads 1 --attempts 1 -o out';
  await errorOf(run, folder);
  const summary = await outputOf(`sed -i s/2999/none/ copy.mjs; ${run} --resume --json`, folder);
  expect(JSON.parse(summary).reusedTasks).toBe(2);
  expect(read(folder, 'out')).toBe(lines(3000, (id) => `{"id":"${id}","note":"a\\n${id}"}`));
});

test.each([`--maple '! grep -q t7'`, 'picky.mjs'])(
  'a row of Parquet that fails %s is listed by its number',
  async (program) => {
    const folder = temporaryFolder({
      'a.parquet': fixture('orders'),
      'picky.mjs': "export function mapleRow(row) { if (row.id === 7) throw new Error('no'); }",
    });
    await outputOf(`maplejuice run ${program} a.parquet --skip-bad 1 --rejects list`, folder);
    expect(placesIn(read(folder, 'list'))).toEqual([`a.parquet:8:${JSON.stringify(ORDERS[7])}`]);
  },
);

test('a job that had too many rejects is resumed with a mended program', async () => {
  const folder = temporaryFolder({
    'a.csv': `n\n${lines(100, String)}`,
    'job.mjs': `export function mapleRow({ n }, emit) { if (n % 50 === 7) throw new Error('no good'); emit(n); }`,
    'mended.mjs': 'export const mapleRow = ({ n }, emit) => emit(n);',
  });
  const run = 'maplejuice run job.mjs a.csv --juices 0 --maples 2 --skip-bad 1 --attempts 1 -o out';
  expect(await errorOf(run, folder)).toContain('more than --skip-bad 1 allows');
  expect(await outputOf(`cp mended.mjs job.mjs; ${run} --resume; cat out`, folder)).toBe(lines(100, String));
});
