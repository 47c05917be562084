// The command that reruns a failed task runs that same task, though kept work had cut the job otherwise than usual.

import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { start } from '../../support/command.ts';
import { KeptProject, NAMES } from './kept-project.ts';
import { lines } from './shell.ts';

/** It fails at the key `key9`, and shows all that it has read. */
const PICKY = `tee seen | grep -q '^key9' && { cat seen >&2; exit 1; }; cat seen`;

/** Runs the report's command with no kept work at hand, and then with it. Both must print the same. */
async function rerun(project: KeptProject, job: string[], flag: string = '') {
  const { stderr } = await project.run([...job, '--attempts', '1', '--json']);
  const report = JSON.parse(stderr);
  expect(report.rerun).toContain(' --span ');
  const contents = () => project.kept().map((path) => [path, readFileSync(path, 'latin1')]);
  const before = contents();
  const runWith = (cache: string) =>
    start(['bash', '-c', `${report.rerun} ${flag} --json`], {
      cwd: project.folder,
      env: { MAPLEJUICE_CACHE: cache, MAPLEJUICE_NODE: undefined },
    }).outcome;
  const [alone, beside] = await Promise.all([runWith(`${project.cache}-none`), runWith(project.cache)]);
  expect(beside.stdout).toBe(alone.stdout);
  expect(contents()).toEqual(before);
  return { report, ...alone };
}

test('a maple between reused files reads the same files', async () => {
  const project = new KeptProject();
  const job = ['run', '--maple', `awk '/BAD/ { exit 1 } 1'`, 'in', '--incremental', '--threads', '1'];
  await project.succeed(job);
  project.write('in/3', 'good\n');
  project.write('in/4', 'BAD\n');
  const { report, stdout } = await rerun(project, job, '--print-input');
  expect([report.task, stdout]).toEqual(['maple-2', 'good\nBAD\n']);
});

test.each([
  ['range', ['--juices', '3']],
  ['hash', ['--partitioner', 'hash']],
])('a juice of a %s job reads the same keys', async (_name, flags) => {
  const project = new KeptProject(
    Object.fromEntries(
      NAMES.map((name) => [`in/${name}`, lines(2, (index) => `key${Number(name) * 2 - index}`)]),
    ),
  );
  const job = ['run', '--maple', 'cat', '--juice', PICKY, 'in', '--incremental', ...flags];
  const { report, status, stderr } = await rerun(project, job);
  expect(report.stderr).toContain('key9');
  expect(status).toBe(1);
  expect(JSON.parse(stderr)).toMatchObject({ task: report.task, stderr: report.stderr });
});

test("a later stage's maple reads the same lines", async () => {
  const project = new KeptProject({
    'stages.mjs': `export const stages = [
      { maple(line, emit) { emit(line, 1); }, juice: 'sum' },
      { maple(line) { console.error(line); if (line.startsWith('key5')) throw new Error('no'); }, options: { maples: 3 } },
    ];`,
  });
  const { report, stderr } = await rerun(project, [
    'run',
    'stages.mjs',
    'in',
    '--incremental',
    '--juices',
    '2',
  ]);
  const keysIn = (log: string) => log.match(/^key\d+/gm);
  expect(report.task).toMatch(/^stage2-maple-[2-9]/);
  expect(keysIn(report.stderr)).toContain('key5');
  expect(keysIn(JSON.parse(stderr).stderr)).toEqual(keysIn(report.stderr));
});

test.each([
  ['--span files:0.0-1.0', '--span needs --task'],
  ['--span nothing --task maple-1', '--span takes the text that a failure report has printed'],
  ['--span keys:- --task maple-1', '--span is not that of maple-1'],
  ['--span files:0.0-7.0 --task maple-1', '--span does not fit the input'],
])('%s is refused', async (flags, message) => {
  const outcome = await new KeptProject().run(['run', '--maple', 'cat', 'in', ...flags.split(' ')]);
  expect(outcome).toMatchObject({ status: 2, stderr: expect.stringContaining(message) });
});
