// What a user is told about kept work: the command that ends a failure report, and what a summary says of reuse.

import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { describeBar } from '../../../src/cli/progress-bar.ts';
import { startMaplejuice } from '../../support/command.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { errorOf, outputOf, rerunOf, resumeOf, shell, succeed, usageErrorOf } from './shell.ts';

const PICKY = `#!/bin/sh\nawk '/bad/ { exit 3 } { print }'\n`;
const MENDED = '#!/bin/sh\ncat\n';
const FILES = { 'in/a': 'one\n', 'in/b': 'two\n', 'in/c': 'bad\n', map: PICKY };
const JOB = 'maplejuice run --maple map in --maples 3 --threads 1 --attempts 1';

test('the command that ends a failure report resumes the job, whose summary says what was reused and what changed', async () => {
  const folder = temporaryFolder(FILES);
  const resume = resumeOf(await errorOf(`${JOB} --env "A=it's" --env $'B=\\n'`, folder));
  const again = await errorOf(resume, folder);
  expect(again).toContain('\nReused 2 tasks.\n');
  expect(resumeOf(again)).toBe(resume);

  writeFileSync(join(folder, 'map'), MENDED);
  const { stdout, stderr } = await succeed(resume, folder);
  expect(stdout).toBe('bad\none\ntwo\n');
  expect(stderr.split('\n')).toEqual([
    'Resuming with 2 finished tasks, for 8 B of the input.',
    expect.stringMatching(/^Done in .*: read 4 B of 12 B \(/),
    expect.stringMatching(/^Reused 2 of \d tasks\.$/),
    'Mapped 1 file (not finished before): in/c',
    'Changed since the kept tasks ran: map',
    '',
  ]);
});

test('JSON has the command, and the same fields on reuse for a failure as for a success', async () => {
  const folder = temporaryFolder(FILES);
  const failure = JSON.parse(await errorOf(`${JOB} --json`, folder));
  expect(failure).toMatchObject({ reusedTasks: 0, resume: expect.stringMatching(/ --json --resume$/) });
  expect(failure).not.toHaveProperty('changedPrograms');
  const reused = {
    reusedTasks: 2,
    reusedBytes: 8,
    changedPrograms: ['map'],
    reuse: { resumed: expect.any(String), causes: { unfinished: { count: 1, names: ['in/c'] } } },
  };
  writeFileSync(join(folder, 'map'), `${PICKY}# not mended yet\n`);
  expect(JSON.parse(await errorOf(failure.resume, folder))).toMatchObject({ state: 'failed', ...reused });
  writeFileSync(join(folder, 'map'), MENDED);
  const { stderr } = await succeed(failure.resume, folder);
  expect(JSON.parse(stderr)).toMatchObject({ state: 'succeeded', ...reused });
});

test('with nothing to resume, a job says so before its tasks end, and again in its summary', async () => {
  const folder = temporaryFolder({ in: 'a\n' });
  const maple = `until [ -e ${folder}/gate ]; do sleep 0.05; done; cat`;
  const run = startMaplejuice(['run', '--maple', maple, 'in', '--resume'], { cwd: folder });
  await waitFor(() => run.stderrSoFar() === 'There is nothing to resume, so everything runs.\n');
  writeFileSync(join(folder, 'gate'), '');
  expect((await run.outcome).stderr).toMatch(/\nDone.*\nThere was nothing to resume, so everything ran\.\n$/);
});

test.each([
  ['--env A=2', 'other variables'],
  ['--env A=1 --header', 'other options'],
  ['--env A=1 -o out', 'other inputs, another output'],
])('with "%s", a job that has nothing to resume says how a kept one differs', async (change, difference) => {
  const folder = temporaryFolder(FILES);
  const job = `MAPLEJUICE_CACHE=$PWD/kept ${JOB}`;
  await errorOf(`${job} --env A=1`, folder);
  expect((await shell(`${job} ${change} --resume`, folder)).stderr).toContain(
    `so everything runs. A kept job has the same maple, but ${difference}`,
  );
});

test('an incremental job names the files that it maps, as text', async () => {
  const folder = temporaryFolder({ 'in/a': 'one\n', 'in/b': 'two\n' });
  const job = 'maplejuice run --maple cat in --incremental --juices 1';
  await succeed(job, folder);
  const { stderr } = await succeed(`echo x >>in/b; echo y >$'in/c\\e[2J\\nDone'; ${job}`, folder);
  expect(stderr).toContain(
    '\nReused 1 of 4 tasks.\nMapped 1 file (new): in/c\\x1b[2J\\nDone\nMapped 1 file (changed): in/b\n',
  );
  expect((await succeed(job, folder)).stderr).toMatch(/read 0 B of 12 B, wrote.*\nReused 3 of 4 tasks\.\n$/);
});

test('a changed juice is given as the reason why finished juices run again', async () => {
  const folder = temporaryFolder({ in: 'a\nbad\n', juice: PICKY });
  const job = 'maplejuice run --maple cat --juice juice in --juices 2 --threads 1 --attempts 1';
  const resume = resumeOf(await errorOf(job, folder));
  writeFileSync(join(folder, 'juice'), MENDED);
  expect((await succeed(resume, folder)).stderr).toContain(
    'Changed since the kept tasks ran: juice\nFinished juices were not reused, because the juice has changed.\n',
  );
});

test.each([
  ['--resume -- -in', '--resume -- -in'],
  ['-- -in', '--resume -- -in'],
  ['--separator -- --name --resume ./-in', '--separator -- --name --resume ./-in --resume'],
])('after "%s" the command ends in "%s"', async (typed, printed) => {
  const report = await errorOf(`maplejuice run --maple false --attempts 1 ${typed}`, { '-in': 'a\n' });
  expect(resumeOf(report).split(' --attempts 1 ')[1]).toBe(printed);
});

test('a failure that comes from no task ends with the command too', async () => {
  const maple = `seq -f "reporter:counter:$MAPLEJUICE_INPUT,%g,1" 9000 >&2`;
  const files = Object.fromEntries([...'abcdef'].map((name) => [`in/${name}`, 'a\n']));
  const job = `maplejuice run --maple '${maple}' in --maples 6`;
  const folder = temporaryFolder(files);
  expect(await errorOf(job, folder)).toMatch(/^error: .*different counters.*\nTo resume .*\n.* --resume\n$/);
  expect(JSON.parse(await errorOf(`${job} --json`, folder))).toMatchObject({
    state: 'failed',
    resume: expect.stringMatching(/ --resume$/),
  });
});

test('Ctrl-C prints the command, which keeps the tasks that had finished', async () => {
  const map = `#!/bin/sh\ncase $MAPLEJUICE_INPUT in */c) touch $STARTED; sleep 600;; esac; cat`;
  const folder = temporaryFolder({ ...FILES, map });
  const args = [...JOB.split(' ').slice(1), '--env', `STARTED=${folder}/started`, '--json'];
  const { child, outcome } = startMaplejuice(args, { cwd: folder });
  await waitFor(() => existsSync(join(folder, 'started')));
  child.kill('SIGINT');
  const resume = resumeOf((await outcome).stderr);
  writeFileSync(join(folder, 'map'), MENDED);
  expect(JSON.parse((await succeed(resume, folder)).stderr).reusedTasks).toBeGreaterThan(0);
});

test('streaming resumes too', async () => {
  const folder = temporaryFolder({ ...FILES, map: MENDED, reduce: PICKY });
  const job =
    'maplejuice streaming -files map,reduce -mapper map -reducer reduce -input in -output out --json';
  const { resume } = JSON.parse(await outputOf(`! ${job}`, folder));
  writeFileSync(join(folder, 'reduce'), MENDED);
  const summary = JSON.parse(await outputOf(resume, folder));
  expect(summary).toMatchObject({ reusedTasks: summary.maples, changedPrograms: ['reduce'] });
  expect(await outputOf('cat out/part-00000', folder)).toBe('bad\t\none\t\ntwo\t\n');
});

test('a usage error, a single task and a sample get no command', async () => {
  expect(await usageErrorOf(`${JOB} absent`, FILES)).not.toContain('--resume');
  expect(await errorOf(`${JOB} --task maple-3`, FILES)).not.toContain('--resume');
  expect(await errorOf(`${JOB} --sample 3`, FILES)).not.toContain('--resume');
});

test('a sample says that it reuses nothing', async () => {
  expect((await succeed(`${JOB} --sample 1 --resume`, FILES)).stderr).toContain('neither reuses work');
});

test('the rerun command of a job whose cuts kept work has moved meets the same failure', async () => {
  const folder = temporaryFolder({ 'in/a': 'one\n', 'in/b': 'two\n', map: PICKY });
  const job = 'maplejuice run --maple map in --incremental --attempts 1';
  await succeed(job, folder);
  const rerun = rerunOf(await errorOf(`echo bad >in/c; ${job}`, folder));
  expect(await errorOf(rerun, folder)).toContain('exit:   status 3');
  expect(await outputOf(`${rerun} --print-input`, folder)).toBe('bad\n');
});

test('a failure on a known line names --skip-bad, and one in a juice does not', async () => {
  const module = (role: string) => `export function ${role}() { throw new Error('no'); }`;
  const files = { in: 'a\n', 'm.mjs': module('maple'), 'j.mjs': module('juice') };
  expect(await errorOf('maplejuice run m.mjs in --attempts 1', files)).toContain('add --skip-bad N');
  expect(await errorOf('maplejuice run j.mjs in --attempts 1', files)).not.toContain('--skip-bad');
});

test('the progress bar takes its speed and the time left from the bytes that were read', () => {
  const clock = vi.spyOn(performance, 'now').mockReturnValue(1000);
  onTestFinished(() => clock.mockRestore());
  const progress = { label: 'maple', doneBytes: 910, totalBytes: 1000, reusedBytes: 900, startedMs: 0 };
  expect(describeBar(progress)).toMatch(/91% {2}10 B\/s {2}9\.00 s left$/);
  expect(describeBar({ ...progress, doneBytes: 900 })).toMatch(/90%$/);
});
