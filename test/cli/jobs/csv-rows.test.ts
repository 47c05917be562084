// CSV read as rows, through the command line. test/workers/rows/ holds the reader itself against Python's.

import { expect, test } from 'vitest';
import { errorOf, outputOf, usageErrorOf } from './shell.ts';

const CAT = 'maplejuice run --maple cat --juices 0';

/** The lines inside each quoted cell look like rows, and the title has a quote that is never closed. */
const NOTES = Array.from({ length: 300 }, (_, id) => ({
  id: String(id),
  note: `a\\\r\n${id}:b;"\nc:\\`,
  size: '5" nail',
}));
const EXPORT = `"Notes\nid:note:size\n${NOTES.map(({ id, note, size }) => `${id}:"${note.replaceAll('"', '""')}":${size}\n`).join('')}`;
const EXPORT_OPTIONS = '--delimiter : --skip-rows 1 --maples 13';

test('a file of any name is cut between its rows, for an executable and for a built-in', async () => {
  const files = { 'export.txt': EXPORT };
  expect(await outputOf(`${CAT} ${EXPORT_OPTIONS} export.txt`, files)).toBe(
    NOTES.map((row) => `${JSON.stringify(row)}\n`).join(''),
  );
  expect(
    await outputOf(`maplejuice run group ${EXPORT_OPTIONS} --env AGG=count,sum:id export.txt`, files),
  ).toBe('{"count":300,"sum_id":44850}\n');
});

test('each file has its own delimiter and order of columns, and may be empty', async () => {
  const files = { 'a.csv': 'x,y\n1,2\n', 'b.TSV': 'y\tx\n4\t3\n', 'c.csv': '', 'd.csv': 'x;y\n' };
  expect(await outputOf(`${CAT} --select x,y .`, files)).toBe('{"x":"1","y":"2"}\n{"x":"3","y":"4"}\n');
});

test('a pipe needs --format', async () => {
  expect(await outputOf(`printf 'a;b\\n1;2\\n' | ${CAT} --format csv -`)).toBe('{"a":"1","b":"2"}\n');
  expect(await errorOf(`printf 'a;b\\n1;2\\n' | ${CAT} --rows -`)).toContain('--format csv');
});

test('a bad row in a later piece is named by its line in the file, and is not tried again', async () => {
  const error = await errorOf(`${CAT} ${EXPORT_OPTIONS} export.txt`, { 'export.txt': `${EXPORT}1:2\n` });
  expect(error).toContain('export.txt, line 903: The row has 2 fields, but the header names 3.');
  expect(error).toContain('after 1 attempt');
});

test('options that do not go with rows are refused', async () => {
  const files = { 'a.csv': 'x\n1\n' };
  expect(await usageErrorOf(`${CAT} --rows --header a.csv`, files)).toContain('Leave out --header');
  expect(await usageErrorOf(`${CAT} --format jsonl --delimiter , a.csv`, files)).toContain(
    '--delimiter is for CSV and TSV',
  );
  expect(await usageErrorOf(`${CAT} --skip-rows 1 a.jsonl`, { 'a.jsonl': '{}\n' })).toContain(
    '--skip-rows is for CSV',
  );
});

test('a name that says no format is refused before any task starts', async () => {
  const files = { 'in/a.csv': 'x\n1\n', 'in/README.md': 'Words\n' };
  expect(await errorOf(`${CAT} --rows in`, files)).toMatch(
    /in\/README.md does not say.*--exclude README.md\.\s*$/,
  );
  expect(await outputOf(`${CAT} --rows in --exclude README.md`, files)).toBe('{"x":"1"}\n');
});

test('a row that a module rejects fails the job, even if the module catches the error', async () => {
  const files = {
    'a.csv': 'x\n1\n',
    'job.mjs': `export function mapleRows(rows) { try { rows.reject(0, 'No good'); } catch {} }`,
  };
  expect(await errorOf('maplejuice run job.mjs a.csv', files)).toContain('a.csv, line 2: No good.');
});

test.each([1, 4])('--select needs its field in some row of JSON Lines, in %i tasks', async (tasks) => {
  const files = { 'a.jsonl': '{"a":1}\n'.repeat(50), 'b.jsonl': '{"b":2}\n' };
  const job = `${CAT} a.jsonl b.jsonl --maples ${tasks}`;
  expect(await outputOf(`${job} --select b`, files)).toBe(`${'{}\n'.repeat(50)}{"b":2}\n`);
  expect(await errorOf(`${job} --select a,c -o out`, files)).toMatch(
    /a.jsonl.*no row has the field "c".*--allow-missing/,
  );
});
