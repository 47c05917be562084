// The job's side of `--skip-bad` on one machine: its limit, its list of rejects, and damaged files in a failure report.

import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { DAMAGED, PICKY, SHARDS, placesIn } from './bad-inputs.ts';
import { errorOf, shell, succeed, usageErrorOf } from './shell.ts';

const FILES = { ...PICKY, 'in/a.txt': 'a\nbad 1\nb\n', 'in/b.gz': DAMAGED, 'in/c.txt': 'c\nd\nbad 2\n' };
const RUN = 'maplejuice run picky.mjs in';
const PLACES = ['in/a.txt:2:bad 1', 'in/b.gz', 'in/c.txt:3:bad 2'];

const read = (folder: string, name: string) => readFileSync(join(folder, name), 'utf8');

test('the list lies beside the output, in input order, and is the same for any task count', async () => {
  const folder = temporaryFolder(FILES);
  const { stderr } = await succeed(`${RUN} --skip-bad 3 -o out --maples 1`, folder);
  expect(stderr).toContain('Set aside 2 records and 1 damaged file, listed in .out.rejects.jsonl\n');
  const list = read(folder, '.out.rejects.jsonl');
  expect(placesIn(list)).toEqual(PLACES);
  const { stdout } = await succeed(`${RUN} --skip-bad 3 -o many --maples 5 --json`, folder);
  expect(read(folder, '.many.rejects.jsonl')).toBe(list);
  expect(JSON.parse(stdout)).toMatchObject({
    rejected: 2,
    rejectsFile: '.many.rejects.jsonl',
    skippedFiles: 1,
    skips: { damaged: { count: 1, names: ['in/b.gz'] } },
  });
});

test('one reject too many fails the job, also if every task is reused', async () => {
  const folder = temporaryFolder(FILES);
  const tooMany = /more than --skip-bad 2 allows:\n {2}in\/a.txt, line 2, "bad 1": [^]*raise --skip-bad/;
  expect(await errorOf(`${RUN} --skip-bad 2 --maples 3 -o out`, folder)).toMatch(tooMany);
  expect(readdirSync(folder).sort()).toEqual(['in', 'picky.mjs']);
  await succeed(`${RUN} --skip-bad 3 --maples 3 --incremental -o out`, folder);
  expect(await errorOf(`${RUN} --skip-bad 2 --maples 3 --incremental -o again`, folder)).toMatch(tooMany);
});

test("a run with no rejects removes the last run's list, and empties one that was named", async () => {
  const folder = temporaryFolder(FILES);
  await succeed(`${RUN} --skip-bad 3 -o out; maplejuice run sort in/a.txt -o out --force`, folder);
  expect(existsSync(join(folder, '.out.rejects.jsonl'))).toBe(false);
  await succeed('echo old > list; maplejuice run sort in/a.txt --skip-bad 1 --rejects list --force', folder);
  expect(read(folder, 'list')).toBe('');
});

test('each job that writes to stdout has a list of its own, which no job reads', async () => {
  const folder = temporaryFolder(FILES);
  const run = 'maplejuice run ../picky.mjs . --skip-bad 3';
  const { stdout } = await succeed(`cd in; ${run}; ${run}`, folder);
  expect(stdout).toBe('a\t1\nb\t1\nc\t1\nd\t1\n'.repeat(2));
  expect(readdirSync(join(folder, 'in')).filter((name) => name.startsWith('.rejects-'))).toHaveLength(2);
});

test("a list that a module names inside an input folder is no part of that job's input", async () => {
  const module = `${PICKY['picky.mjs']}\nexport const options = { skipBad: 3, rejects: 'in/list' };`;
  const folder = temporaryFolder({ ...FILES, 'picky.mjs': module });
  await succeed(`${RUN} -o out; ${RUN} -o out --force`, folder);
  expect(placesIn(read(folder, 'in/list'))).toEqual(PLACES);
});

test.each([
  ['--rejects list', 'Add --skip-bad N'],
  ['--skip-bad 1 --rejects mine', 'mine already exists'],
  ['--skip-bad 1 --rejects missing/list', 'missing/list'],
  ['--skip-bad 1 --rejects ./a --force', 'it is an input'],
  ['--skip-bad 1 --rejects ./out -o out --force', 'the result goes there'],
  ['--skip-bad 1 -o odd', '.odd.rejects.jsonl already exists'],
  ['--skip-bad 1 --engine spark', '--skip-bad is for'],
  ['--rejects list --engine spark', '--rejects is for'],
  ['--sample 1 --engine spark', '--sample is for'],
  ['--resume --engine spark', '--resume is for'],
  ['--incremental --engine spark', '--incremental is for'],
])('%s is refused before any work', async (flags, message) => {
  const folder = temporaryFolder({ a: 'a\n', mine: 'mine\n', '.odd.rejects.jsonl': 'mine\n' });
  expect(await usageErrorOf(`maplejuice run --maple "touch $PWD/ran" a ${flags}`, folder)).toContain(message);
  expect(readdirSync(folder).sort()).toEqual(['.odd.rejects.jsonl', 'a', 'mine']);
});

test("Spark refuses a module's option by its name", async () => {
  const files = { a: 'a\n', 'm.mjs': `${PICKY['picky.mjs']}\nexport const options = { sample: 3 };` };
  expect(await usageErrorOf('maplejuice run m.mjs a --engine spark', files)).toContain(
    "module's option sample",
  );
});

test('a failure names the damaged files of every task, without running the program on them', async () => {
  const folder = temporaryFolder(SHARDS);
  const run = `maplejuice run --maple "echo >> $PWD/starts; cat" shards --maples 6 --threads 1`;
  const report = JSON.parse((await shell(`${run} -o out --json`, folder)).stdout) as {
    damagedFiles: { file: string }[];
    error: string;
  };
  expect(report.damagedFiles.map(({ file }) => file)).toEqual(['shards/2.gz', 'shards/4.gz', 'shards/6.gz']);
  expect(report.error).toContain('pass --skip-bad 3');
  expect(read(folder, 'starts').length).toBeLessThanOrEqual(2);
  expect(await errorOf(run, folder)).toMatch(
    /files: +shards\/2.gz: .*\n +shards\/4.gz: .*\n +shards\/6.gz: /,
  );
  expect((await succeed(`${run} --skip-bad 3`, folder)).stdout).toBe('five\none\nthree\n');
});
