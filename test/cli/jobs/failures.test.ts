// Retries, time-outs, and the report of a failed job with its rerun command.

import { hostname } from 'node:os';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { errorOf, outputOf, rerunOf, shell, succeed, usageErrorOf } from './shell.ts';

const FILES = { 'my data': 'a\t1\nb\t2\nc\t3\n' };
const FAIL_ON_B = `#!/bin/sh
  while read -r key value; do
    [ "$key" != "$BAD" ] || { echo "cannot do $key" >&2; exit 7; }
    printf '%s\\t%s\\n' "$key" "$value"
  done`;

test("a failed attempt is tried again, and only the last one's output and counters count", async () => {
  const maple = `cat; echo reporter:counter:g,n,1 >&2; ! mkdir $PWD/1 2>/dev/null && ! mkdir $PWD/2 2>/dev/null`;
  const { stdout, stderr } = await succeed(`maplejuice run --maple "${maple}" 'my data'`, FILES);
  expect(stdout).toBe(FILES['my data']);
  expect(stderr).toMatch(/Attempt 2 of maple-1 failed.*\nDone.*2 failed attempts\.\n {2}g\.n: 1\n$/);
});

test.each([
  ['', 4],
  ['--attempts 2', 2],
])('with "%s" a task is tried %i times', async (option, count) => {
  const line = `maplejuice run --maple "echo >>$PWD/tries; false" 'my data' ${option} || wc -l <tries`;
  expect(Number(await outputOf(line, FILES))).toBe(count);
});

test('the report names the task, node, input, status and stderr, and its command reruns that task', async () => {
  const folder = temporaryFolder({ ...FILES, map: FAIL_ON_B });
  const line = `maplejuice run --maple map 'my data' --maples 3 --env BAD=b --env "X=it's" -o out --attempts 2`;
  const report = await errorOf(line, folder);
  expect(report).toContain(`error: map exited with status 7.
  task:   maple-2 on ${hostname()}, after 2 attempts
  input:  my data, bytes 4 to 8, line 2
  line:   "b\\t2"
  exit:   status 7
  stderr: cannot do b
`);
  const rerun = rerunOf(report);
  expect(await errorOf(rerun, folder)).toMatch(/maple-2 .* 1 attempt\n[^]*cannot do b\n$/);
  expect(await outputOf(`${rerun} --print-input`, folder)).toBe('b\t2\n');
  expect(await outputOf(`printf '#!/bin/sh\\ntr b B' >map; ${rerun}`, folder)).toBe('B\t2\n');
});

test.each(['range', 'hash'])('a failed juice task of a %s job can be rerun', async (partitioner) => {
  const folder = temporaryFolder({ ...FILES, juice: FAIL_ON_B });
  const line = `maplejuice run --maple 'cat\n' --juice juice 'my data' --juices 3 --partitioner ${partitioner} \\
    --env BAD=b --attempts 1 --no-split --sort-values --memory 1M --json -o out`;
  const { status, stdout } = await shell(line, folder);
  const report = JSON.parse(stdout);
  expect([status, report]).toMatchObject([1, { state: 'failed', exitStatus: 7, stderr: 'cannot do b' }]);
  expect(await errorOf(report.rerun, folder)).toContain(`task:   ${report.task} on`);
  expect(await outputOf(`${report.rerun} --print-input`, folder)).toContain('b\t2\n');
});

test('a failure names the one file of a task that caused it', async () => {
  const files = { map: FAIL_ON_B, 'in/1': 'a\n', 'in/2': 'b\n', 'in/3': 'c\n' };
  expect(await errorOf('maplejuice run --maple map in --env BAD=b --attempts 1', files)).toContain(
    'input:  in/2, bytes 0 to 2',
  );
});

test('a task that the job does not have is refused', async () => {
  expect(await usageErrorOf(`maplejuice run sort 'my data' --maples 2 --task maple-9`, FILES)).toContain(
    'This job has no task maple-9. Its tasks go up to maple-2.',
  );
});

test("a signal is named, and a program's control characters do not reach the terminal", async () => {
  const line = String.raw`maplejuice run --maple 'printf "\033[2J" >&2; kill -KILL $$' 'my data' --attempts 1`;
  const report = await errorOf(line, FILES);
  expect(report).toMatch(/was killed by SIGKILL[^]*stderr: \\x1b\[2J/);
  expect(report).not.toContain('\x1b');
});

test.each([
  ['', '--task-timeout 0.3'],
  ['TASK_TIMEOUT_SECS=0.3', ''],
])('a silent attempt is killed: %s%s', async (variable, option) => {
  const line = `${variable} maplejuice run --maple 'sleep 600' 'my data' --attempts 2 ${option}`;
  expect(await errorOf(line, FILES)).toMatch(/was killed.*--task-timeout.*\n.*after 2 attempts/);
});

test('--task-timeout 0 is no limit, and beats the variable', async () => {
  const line = `TASK_TIMEOUT_SECS=0.01 maplejuice run --maple 'sleep 0.5; cat' 'my data' --task-timeout 0`;
  expect(await outputOf(line, FILES)).toBe(FILES['my data']);
});

test('an attempt that logs outlives the time-out', async () => {
  const maple = 'for i in {1..24}; do echo reporter:status:busy >&2; sleep 0.25; done; cat';
  expect(await outputOf(`maplejuice run --maple '${maple}' 'my data' --task-timeout 5`, FILES)).toBe(
    FILES['my data'],
  );
});

test("one task's failure ends the others", async () => {
  const maple = `read key _; [ $key = a ] && { echo $$ >"$HERE/pid"; exec sleep 600; }
    until [ -s "$HERE/pid" ]; do sleep 0.05; done; false`;
  const line = `HERE=$PWD maplejuice run --maple '${maple}' 'my data' --maples 3 --threads 2 --attempts 1 || cat pid`;
  const pid = Number(await outputOf(line, FILES));
  expect(pid).toBeGreaterThan(1);
  await waitFor(() => !isRunning(pid));
});
