// `maplejuice each` on one machine.

import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { maplejuice, startMaplejuice } from '../../support/command.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { Project, filesIn, numbers, testEach } from './each.ts';

testEach(maplejuice);

test.each([
  ['cp {in} {out}', [], '-o must be a template'],
  ['echo {line}', [], '{line} needs --lines'],
  ['cat {in}', ['--lines'], 'there is no {in}'],
  ['cat', ['--lines', '-o', 'out/{path}'], 'It takes {line}'],
  ['cat', ['-o', 'out/{name}', '--limit', '1'], '--limit works on the joined stdouts'],
  ['cat', ['--shards', '2'], 'no --shards'],
  ['cat', ['--engine', 'spark'], 'Leave out --engine spark'],
  ['cat', ['-o', `out/{name}${'x'.repeat(255)}`], 'more than 255 bytes'],
  ['cat', ['-o', 'in/{name}', '--force'], 'input'],
  [' ', [], 'The command is empty'],
])('%j with %j is refused', async (command, args, message) => {
  const outcome = await new Project(maplejuice, { a: '1' }).each(command, ['in', ...args]);
  expect(outcome).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining(message) });
});

test('a file that is named goes by its base name, and one that is not UTF-8 by its escapes', async () => {
  const project = new Project(maplejuice, { 'sub/a.tar.gz': '1' });
  writeFileSync(Buffer.from(project.path('in/caf\xe9.txt'), 'latin1'), '2');
  const { stdout } = await project.ok('echo {name} {path} $(cat {in})', ['in/sub/a.tar.gz', './in/', '-'], {
    input: '3',
  });
  expect(stdout).toBe('a.tar.gz a.tar 1\ncaf\\xe9.txt caf\\xe9 2\nsub/a.tar.gz sub/a.tar 1\n- - 3\n');
});

test('a failure says how to get the outputs of the other items, and that keeps their work', async () => {
  const project = new Project(maplejuice, { a: '1', b: '2' });
  const command = 'NOTE {name}; cat; [ {name} = a ]';
  const args = ['in', '-o', 'out/', '--attempts', '1', '--threads', '1'];
  expect((await project.each(command, args)).stderr).toContain('without up to N items, add --skip-bad N');
  await project.ok(command, [...args, '--skip-bad', '1', '--resume']);
  expect(filesIn(project.path('out'))).toEqual({ a: '1' });
  expect(project.takeRuns()).toEqual(['a', 'b', 'b']);
});

test('a stdout is the output as it is, unless the command has {out}', async () => {
  const project = new Project(maplejuice, { a: 'plain' });
  await project.ok('cat; echo + > /dev/stdout; (sleep 0.1; echo late) &', ['in', '-o', 'out/{name}.gz']);
  const { stderr } = await project.ok('echo chatter; cat > {out}', ['in', '-o', 'out/{name}.csv']);
  expect(filesIn(project.path('out'))).toEqual({ 'a.gz': 'plain+\nlate\n', 'a.csv': 'plain' });
  expect(stderr).toContain('chatter');
});

test('files that a command leaves in place of an output are warned of', async () => {
  const project = new Project(maplejuice, { a: '1' });
  expect((await project.ok('gzip {in}', ['in'])).stderr).toContain('left "a.gz" in a temporary folder');
  expect((await project.ok('cat > copy; cat copy', ['in'])).stderr).not.toContain('warning');
});

test('a process that keeps stdout open and only logs is timed out', async () => {
  const command = 'while :; do echo tick >&2; sleep 0.1; done &';
  const args = ['in', '--task-timeout', '0.5', '--attempts', '1'];
  expect((await new Project(maplejuice, { a: '' }).each(command, args)).stderr).toContain(
    'kept its stdout open',
  );
});

test('writing to /dev/stdin leaves the original as it is', async () => {
  const project = new Project(maplejuice, { a: '1' });
  await project.ok('echo changed > /dev/stdin', ['in']);
  expect(filesIn(project.path('in'))).toEqual({ a: '1' });
});

test('a command that redirects from {in} and also writes to it leaves the original as it is', async () => {
  const project = new Project(maplejuice, { a: '1' });
  for (const command of ['cat < {in}; echo 2 >> {in}', 'cat < {in}; echo 2 1<> {in}', 'cat < {in}'])
    expect((await project.ok(command, ['in'])).stdout).toBe('1');
});

test('a pipeline fails if one of its programs does, but not if head ends it', async () => {
  const project = new Project(maplejuice, { a: '' });
  expect((await project.ok('yes | head -1', ['in'])).stdout).toBe('y\n');
  expect((await project.each('false | cat', ['in', '--attempts', '1'])).status).toBe(1);
});

test('items that share a task share no state, and counters count each once', async () => {
  const project = new Project(maplejuice, { list: numbers(600) });
  const count = 'echo reporter:counter:items,run,1 >&2';
  const failOnce = 'if [ {line} = 2 ] && mkdir HERE/tried 2>/dev/null; then exit 1; fi';
  const command = `[ -z "$x" -a ! -e mine ] || exit; x=1; : > mine; cd /; ${count}; ${failOnce}; echo {line}`;
  const { stdout, stderr } = await project.ok(command, ['--lines', 'in', '--json']);
  expect(stdout).toBe(numbers(600));
  expect(JSON.parse(stderr)).toMatchObject({ retries: 1, counters: { 'items.run': 600 } });
});

test('writing {out} holds off the time-out', async () => {
  const project = new Project(maplejuice, { a: '' });
  const command = 'for n in $(seq 20); do echo $n >> {out}; sleep 0.1; done';
  await project.ok(command, ['in', '-o', 'out/{name}', '--task-timeout', '1', '--attempts', '1']);
  expect(filesIn(project.path('out'))).toEqual({ a: numbers(20) });
});

test('a command that kills itself or its group fails alone', async () => {
  const project = new Project(maplejuice, { list: 'kill -KILL $$\nkill 0\necho alive\n' });
  const args = ['--lines', 'in', '--skip-bad', '2', '--attempts', '1', '--threads', '1'];
  expect((await project.ok('eval {line}', args)).stdout).toBe('alive\n');
});

test('what a command leaves running is killed', async () => {
  const project = new Project(maplejuice, { list: 'sleep 600 &>/dev/null\nsetsid sleep 600 >/dev/null\n' });
  const { stdout } = await project.ok('eval "$(cat)" "&" echo \\$!', ['--lines', 'in']);
  const pids = stdout.trim().split('\n').map(Number);
  expect(pids).toHaveLength(2);
  await waitFor(() => !pids.some(isRunning));
});

test.each(['SIGINT', 'SIGKILL'] as const)(
  '%s ends the running command, and a resume keeps the rest',
  async (signal) => {
    const project = new Project(maplejuice, { a: '1', b: '2' });
    const hang =
      'if [ {name} = b ] && mkdir HERE/hung 2>/dev/null; then echo $BASHPID > HERE/pid; exec sleep 600; fi';
    const command = `echo {name} >> HERE/runs; ${hang}; cat`.replaceAll('HERE', '"$PROJECT"');
    const args = ['each', command, 'in', '--threads', '1', '--env', `PROJECT=${project.folder}`];
    const { child, outcome } = startMaplejuice(args, { cwd: project.folder });
    const pid = await waitFor(
      () => existsSync(project.path('pid')) && Number(readFileSync(project.path('pid'), 'utf8')),
    );
    child.kill(signal);
    await outcome;
    await waitFor(() => !isRunning(pid as number));
    expect((await maplejuice([...args, '--resume'], { cwd: project.folder })).stdout).toBe('12');
    expect(project.takeRuns()).toEqual(['a', 'b', 'b']);
  },
);
