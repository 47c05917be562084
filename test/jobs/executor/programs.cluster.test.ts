import { readFileSync } from 'node:fs';
import { getPriority } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { lines } from '../../cli/jobs/shell.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { sharedCluster } from './shared-cluster.ts';

const { cluster, outputOf, errorOf } = sharedCluster(2, {
  // A small heap is quick to fill.
  env: { NODE_OPTIONS: '--max-old-space-size=200', MAPLEJUICE_HTTP_BIND: '127.0.0.1', INHERITED: 'yes' },
});
const INPUT = { in: 'fig\npear\n' };

test('a script runs with no execute bit, with CRLF line ends, and with a file beside it', async () => {
  const files = { ...INPUT, 'map.sh': '#!/bin/sh\r\n. ./lib/up.sh\r\n', 'lib/up.sh': 'tr a-z A-Z\n' };
  expect(await outputOf(['--maple', 'map.sh', '--file', 'lib', 'in'], files)).toBe('FIG\nPEAR\n');
});

test('what a program does to its shipped files does not reach the next job', async () => {
  const files = {
    ...INPUT,
    'map.sh': '#!/bin/sh\ntail -n 1 map.sh\necho "# changed" >> map.sh\n# as shipped\n',
  };
  for (let job = 0; job < 3; job++)
    expect(await outputOf(['--maple', 'map.sh', 'in'], files)).toBe('# as shipped\n');
});

test.each([
  ['a script with no #! line', 'map.sh', 'cat\n', /map\.sh has no #! line/],
  [
    'a missing interpreter',
    'map.sh',
    '#!/usr/bin/env python9\n',
    /python9, which is not installed on 127\.0\.0\.1:\d+\./,
  ],
  ['grep with no match', 'grep zebra', '', /status 1\..*\|\| \[ \$\? = 1 \]/],
  ['a crash inside a pipeline', '(echo broken >&2; exit 7) | cut -f1', '', /status 7[^]*broken/],
  ['a flood of counters', 'seq -f reporter:counter:g,%g,1 1000000 >&2', '', /limit of 10000 counters/],
  ['a line with no end', 'cat /dev/zero', '', /line longer than 64/],
])('%s fails the job with its cause', async (_, program, script, message) => {
  expect(await errorOf(['--maple', program, 'in'], { ...INPUT, 'map.sh': script })).toMatch(message);
});

test('a program may close its stdin early', async () => {
  expect(
    await outputOf(['--maple', 'head -n 1', '--maples', '1', 'in'], { in: lines(300_000, String) }),
  ).toBe('0\n');
});

test('a log of 50 MB is capped, and keeps its end', async () => {
  const maple = 'yes noise | head -c 50000000 >&2; echo last words >&2; cat';
  expect(await outputOf(['--maple', maple, 'in'], INPUT)).toBe(INPUT.in);
  const { id } = (await cluster.json<{ id: string }[]>(['jobs'])).at(-1)!;
  const { stdout } = await cluster.ok(['logs', id, 'maple-1']);
  expect(stdout).toMatch(/noise\n.*last words\n$/);
  expect(stdout.length).toBeLessThan(3_000_000);
  const logs = cluster.nodes.map((node) => node.log()).join('');
  expect(logs).toContain(`${id}: attempt 1 of maple-1 started on this node.`);
  expect(logs).toMatch(new RegExp(`${id}: attempt 1 of maple-1 ended on this node after .*: it succeeded.`));
});

test('what a program leaves running ends with it, also in another process group', async () => {
  const maple = 'for n in $(seq 50); do sleep 120 >&2 & echo $!; done; set -m; sleep 120 >&2 & echo $!';
  const pids = (await outputOf(['--maple', maple, 'in'], INPUT)).trim().split('\n').map(Number);
  expect(pids).toHaveLength(51);
  await waitFor(() => !pids.some(isRunning));
});

test('stdout is read until it closes, and the time-out names a process that holds it', async () => {
  expect(
    await outputOf(
      ['--maple', 'exec > >(sleep 0.2; tac); cat', '--juices', '0', '--maples', '1', 'in'],
      INPUT,
    ),
  ).toBe('pear\nfig\n');
  const args = ['--maple', 'sleep 120 & cat', 'in', '--task-timeout', '1', '--attempts', '1'];
  expect(await errorOf(args, INPUT)).toMatch(/"sleep 120" \(pid \d+\) kept its stdout open/);
});

test('the summary, also that of wait, gives exact counters, the last line of stderr and warnings', async () => {
  const maple = 'printf "reporter:counter:g,n,1e-1\\nreporter:oops\\n%s\\n" "$(cat)" >&2';
  const cwd = temporaryFolder({ in: 'a\nb\nc\n' });
  const { stderr } = await cluster.ok(['run', '--maple', maple, '--maples', '3', 'in', '-o', 'sdfs:noisy'], {
    cwd,
  });
  const { id } = (await cluster.json<{ id: string }[]>(['jobs'])).at(-1)!;
  const remarks = `  g.n: 0.3\n3 tasks wrote to stderr (maplejuice logs ${id} shows all of it). The last line, from maple-3: c\nwarning: The line "reporter:oops"`;
  expect(stderr).toContain(remarks);
  expect((await cluster.ok(['wait', id])).stderr).toContain(remarks);
  expect(await cluster.json(['wait', id])).toMatchObject({
    stderr: { tasks: 3, task: 'maple-3', lastLine: 'c' },
    warnings: [expect.stringContaining('reporter:oops')],
  });
});

test.each([
  ['a silent program', ['--maple', 'sleep 120']],
  ['a module that loops for ever', ['loop.mjs']],
  ['a pattern that never finishes', ['grep', '--env', 'PATTERN=^(a+)+$']],
])('%s is ended by --task-timeout', async (_, args) => {
  const files = { in: `${'a'.repeat(80)}b\n`, 'loop.mjs': 'export function maple() { for (;;); }' };
  expect(await errorOf([...args, 'in', '--task-timeout', '1'], files)).toContain('--task-timeout');
});

test.each([
  ['throws', 'throw new Error("no pears")', /no pears/],
  ['exits', 'process.exit(3)', /process\.exit\(3\)/],
  ['fills a Map', 'for (let n = 0; ; n++) seen.set(n, new Array(1000).fill(n))', /ran out of memory/],
])('a module that %s fails its job, and no node', async (_, body, message) => {
  const module = `const seen = new Map(); export function maple() { ${body}; }`;
  expect(await errorOf(['job.mjs', 'in'], { ...INPUT, 'job.mjs': module })).toMatch(message);
});

test('each attempt of a module has its own state, folder and variables', async () => {
  const module = `import { readFileSync } from 'node:fs';
    let calls = 0;
    export const maple = (line, emit, { dir }) =>
      emit(line, [++calls, process.env.TINT, readFileSync('note'), dir === process.cwd() && dir === process.env.PWD].join());`;
  const files = { in: 'a\nb\nc\nd\n', note: 'shipped', 'job.mjs': module };
  for (const tint of ['red', 'blue']) {
    const output = await outputOf(
      ['job.mjs', 'in', '--maples', '4', '--file', 'note', '--env', `TINT=${tint}`],
      files,
    );
    expect(output).toBe(lines(4, (index) => `${'abcd'[index]}\t1,${tint},shipped,true`));
  }
});

test("a task sees neither the secret nor the node's settings", async () => {
  const module =
    'export const maple = (_, emit) => Object.keys(process.env).forEach((name) => emit(name, 1));';
  for (const args of [['--maple', 'env'], ['env.mjs']]) {
    const output = await outputOf([...args, 'in'], { in: 'x\n', 'env.mjs': module });
    expect(output).toMatch(/^INHERITED/m);
    expect(output).not.toMatch(/^MAPLEJUICE_(?!INPUT)/m);
    expect(output).not.toContain(cluster.secret);
  }
});

test('programs rank below the node, for the processor and for memory', async () => {
  const output = await outputOf(
    ['--maple', 'cat >/dev/null; nice; cat /proc/self/oom_score_adj', '--juices', '0', 'in'],
    INPUT,
  );
  expect(output).toBe(`${Math.min(getPriority() + 5, 19)}\n1000\n`);
  for (const node of cluster.nodes) expect(getPriority(node.process.child.pid)).toBe(getPriority());
});

test('a cancelled job leaves no process', async () => {
  const cwd = temporaryFolder(INPUT);
  const job = cluster.begin(
    ['run', '--maple', `timeout 120 sh -c 'echo $$ > ${cwd}/pid; exec sleep 120' | cat`, 'in'],
    { cwd },
  );
  const pid = await waitFor(() => Number(readFileSync(join(cwd, 'pid'), 'utf8')));
  job.child.kill('SIGINT');
  await job.outcome;
  await waitFor(() => !isRunning(pid));
});
