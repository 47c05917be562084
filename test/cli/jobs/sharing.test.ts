// What the options for sharing a cluster do on one machine.

import { expect, onTestFinished, test } from 'vitest';
import { startMaplejuice } from '../../support/command.ts';
import { temporaryFolder, writeFiles } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { lines, outputOf, usageErrorOf } from './shell.ts';

const FILES = { in: lines(40, (index) => index + 100) };

/** Each task prints how many are running. None ends before two have started. */
const COUNTING_MAPLE = `#!/bin/bash
  cd "$HERE"; touch running.$$ started.$$
  until set -- started.*; [ $# -ge 2 ]; do sleep 0.02; done
  cat >/dev/null; set -- running.*; echo $#; rm running.$$`;

test.each(['--max-tasks 2', '--cpus 3'])('with %s, six threads run two tasks at most', async (option) => {
  const line = `HERE=$PWD maplejuice run --maple count in --maples 12 --threads 6 ${option} | tail -1`;
  expect(await outputOf(line, { ...FILES, count: COUNTING_MAPLE })).toBe('2\n');
});

test('a label, a priority and more slots than the machine has leave the result as it is', async () => {
  expect(await outputOf('maplejuice run sort in --name x --priority high --cpus 1000', FILES)).toBe(FILES.in);
});

test.each([
  ['run sort in --after 7', '--after is for a job on a cluster'],
  ['search index in -o index --after 7', '--after is for a job on a cluster'],
  ['run sort in --priority urgent', '--priority must be low or normal or high'],
  ['run sort in --max-tasks 0', '--max-tasks must be'],
  ['run sort in --cpus half', '--cpus must be'],
  [`run sort in --name $'a\\nb'`, '--name must be one line'],
])('%s is refused', async (line, message) => {
  expect(await usageErrorOf(`maplejuice ${line}`, FILES)).toContain(message);
});

test('a job whose one task leaves the threads idle is told the option', async () => {
  const cwd = temporaryFolder(FILES);
  const maple = `until [ -e ${cwd}/go ]; do sleep 0.1; done; cat`;
  const run = startMaplejuice(['run', '--maple', maple, 'in', '--threads', '4', '--local'], { cwd });
  onTestFinished(() => void run.child.kill());
  const advice = '3 of 4 slots are idle, because there is only 1 maple task. Pass --maples 4.\n';
  await waitFor(() => run.stderrSoFar() === advice);
  writeFiles(cwd, { go: '' });
  expect(await run.outcome).toMatchObject({ status: 0, stdout: FILES.in });
});
