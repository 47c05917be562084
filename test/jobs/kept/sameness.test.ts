// Which local jobs, programs and inputs count as the same, as a user of the command sees it.

import { appendFileSync, readFileSync, rmSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { maplejuice } from '../../support/command.ts';
import { temporaryFolder, writeFiles } from '../../support/folders.ts';

interface Summary {
  reusedTasks: number;
  changedPrograms?: string[];
  reuse?: { resumed?: string | null };
}

const LOGGING = 'echo "$MAPLEJUICE_INPUT" >> ~/log';

/** `mapped` has the inputs that a maple has noted in the log. */
async function run(folder: string, args: string[], input?: string) {
  const log = join(folder, 'log');
  writeFileSync(log, '');
  const env = { HOME: folder, MAPLEJUICE_CACHE: join(folder, 'cache') };
  const { stdout, stderr, status } = await maplejuice(['run', ...args, '--attempts', '1', '--json'], {
    cwd: folder,
    env,
    input,
  });
  const mapped = readFileSync(log, 'utf8').split('\n').filter(Boolean).sort();
  return { stdout, status, mapped, ...(JSON.parse(stderr) as Summary) };
}

test('an input is mapped again if it is rewritten with its size and time, is another link, or is a pipe', async () => {
  const folder = temporaryFolder({ 'in/a': 'a\n', 'in/b': 'b\n', c: 'c\n', d: 'd\n' });
  for (const name of ['in/a', 'c', 'd']) utimesSync(join(folder, name), 1000, 1000);
  symlinkSync('../c', join(folder, 'in/link'));
  const args = ['--maple', `${LOGGING}; cat`, '--incremental', 'in', '-'];
  await run(folder, args, 'p\n');
  writeFiles(folder, { 'in/a': 'z\n' });
  utimesSync(join(folder, 'in/a'), 1000, 1000);
  rmSync(join(folder, 'in/link'));
  symlinkSync('../d', join(folder, 'in/link'));
  expect(await run(folder, args, 'q\n')).toMatchObject({
    stdout: 'b\nd\nq\nz\n',
    mapped: ['-', 'in/a', 'in/link'],
  });
});

test('work that was done while a named file changed is not reused once the file has its old bytes again', async () => {
  const folder = temporaryFolder({ in: 'old\nnew\n', words: 'old\n', edits: '' });
  const edit = '#!/bin/sh\nif [ -e ~/edits ]; then echo new > ~/words; fi\n';
  writeFiles(folder, { 'edit.sh': edit });
  const args = ['--maple', './edit.sh; grep -f ~/words', '--file', 'edit.sh', '--incremental', 'in'];
  expect((await run(folder, args)).stdout).toBe('new\n');
  rmSync(join(folder, 'edits'));
  writeFiles(folder, { words: 'old\n' });
  expect(await run(folder, args)).toMatchObject({ stdout: 'old\n', reusedTasks: 0 });
  expect(await run(folder, args)).toMatchObject({ stdout: 'old\n', reusedTasks: 1 });
});

test('an incremental job keeps its maples when only its juice changes', async () => {
  const folder = temporaryFolder({ in: 'a\t1\na\t2\n', 'juice.sh': '#!/bin/sh\ncat\n' });
  const runWith = (juice: string) =>
    run(folder, ['--maple', `${LOGGING}; cat`, '--juice', juice, '--incremental', 'in']);
  await runWith('juice.sh');
  appendFileSync(join(folder, 'juice.sh'), 'echo end\n');
  expect(await runWith('juice.sh')).toMatchObject({ stdout: 'a\t1\na\t2\nend\n', mapped: [] });
  expect(await runWith('sum')).toMatchObject({ stdout: 'a\t3\n', mapped: [] });
});

test('a job that gains a missing --file is resumed, and one with another folder’s file is not', async () => {
  const map = `${LOGGING}; cat`;
  const folder = temporaryFolder({ in: 'b\na\n', 'x/map.sh': map, 'y/map.sh': map, 'juice.sh': 'tac' });
  const args = ['--maple', 'sh map.sh', '--juice', 'sh juice.sh', '--juices', '1', 'in', '--resume'];
  expect((await run(folder, [...args, '--file', 'x/map.sh'])).status).toBe(1);
  expect(await run(folder, [...args, '--file', 'y/map.sh'])).toMatchObject({ status: 1, mapped: ['in'] });
  expect(await run(folder, [...args, '--file', './y/map.sh', '--file', 'juice.sh'])).toMatchObject({
    stdout: 'b\na\n',
    mapped: [],
    changedPrograms: ['juice.sh'],
  });
});

test('a module that is mended in its last stage does not run its first again', async () => {
  const text = `
    import { appendFileSync } from 'node:fs';
    const note = (word: string) => appendFileSync(process.env.HOME + '/log', word + '\\n');
    export const stages = [
      { maple(line: string, emit) { note('maple'); emit(line, 1); }, juice(key, values, emit) { note('juice'); emit(key, 2); } },
      { juice(key: string, values, emit) { emitt(key, 3); } },
    ];`;
  const folder = temporaryFolder({ in: 'a\n', 'job.ts': text });
  expect(await run(folder, ['job.ts', 'in'])).toMatchObject({ status: 1, mapped: ['juice', 'maple'] });
  writeFiles(folder, { 'job.ts': text.replace('emitt', 'emit') });
  expect(await run(folder, ['job.ts', 'in', '--resume'])).toMatchObject({
    stdout: 'a\t3\n',
    mapped: [],
    changedPrograms: ['job.ts'],
  });
});
