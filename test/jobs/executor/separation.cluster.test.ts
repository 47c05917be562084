// What one job leaves to the others that share its node, while it runs and afterwards.

import { existsSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { describeJob } from '../../../src/jobs/methods.ts';
import { lines } from '../../cli/jobs/shell.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { isRunning, waitFor } from '../../support/waiting.ts';
import { sharedCluster } from './shared-cluster.ts';

const { cluster, outputOf } = sharedCluster(1, {
  env: { MAPLEJUICE_THREADS: '2', MAPLEJUICE_MEMORY: '400M' },
});
const INPUT = { in: 'x\n' };

test('two jobs with the same bundle share no file, folder or variable, and one outlasts the other', async () => {
  const meeting = temporaryFolder();
  // A program, like a large file, is linked into the working folder, so each job edits one.
  const script = `#!/bin/sh
    meet() { touch ${meeting}/$1; until [ -e ${meeting}/$2 ]; do sleep 0.05; done; }
    echo "$ME" | tee -a tool note ../beside "$TMPDIR/scratch" > /dev/null
    meet "$ME" "$OTHER"
    [ "$ME" = red ] || meet waiting red-ended
    echo "$TMPDIR"; cat tool note ../beside "$TMPDIR/scratch"; env | grep -o '^ONLY_[a-z]*'`;
  const files = { ...INPUT, 'map.sh': script, tool: '#!/bin/sh\n', note: '' };
  const run = async (me: string, other: string): Promise<string[]> => {
    const variables = [`ME=${me}`, `OTHER=${other}`, `ONLY_${me}=1`].flatMap((text) => ['--env', text]);
    const args = [
      '--maple',
      'map.sh',
      '--file',
      'tool',
      '--file',
      'note',
      '--juices',
      '0',
      'in',
      ...variables,
    ];
    const [tmp = '', ...rest] = (await outputOf(args, files)).trimEnd().split('\n');
    await waitFor(() => !existsSync(tmp));
    writeFileSync(join(meeting, `${me}-ended`), '');
    return rest;
  };
  const seenBy = (me: string): string[] => ['#!/bin/sh', me, me, me, me, `ONLY_${me}`];
  expect(await Promise.all([run('red', 'blue'), run('blue', 'red')])).toEqual([
    seenBy('red'),
    seenBy('blue'),
  ]);
});

test("a module has its own job's TMPDIR, also in a process that was started ahead, unless --env names one", async () => {
  const module = `import { existsSync } from 'node:fs'; import { tmpdir } from 'node:os';
    export const maple = (_, emit, { env }) => emit(tmpdir(), env.TMPDIR === tmpdir() && existsSync(tmpdir()) ? 'ok' : 'bad');`;
  const files = { ...INPUT, 'job.mjs': module };
  const outputs = new Set<string>();
  // One of the two threads gets a second job.
  for (let job = 0; job < 3; job++) outputs.add(await outputOf(['job.mjs', 'in'], files));
  expect([...outputs]).toEqual(Array(3).fill(expect.stringMatching(/job-\d+\.tmp\tok\n$/)));
  const own = temporaryFolder();
  expect(await outputOf(['job.mjs', 'in', '--env', `TMPDIR=${own}`], files)).toBe(`${own}\tok\n`);
});

test('a built-in application keeps no variable of the job before it', async () => {
  const files = { fields: 'a b\nc b\n', whole: 'a b\n' };
  expect(await outputOf(['url-share', 'fields', '--maples', '2', '--env', 'FIELD=2'], files)).toBe(
    'b\t100.00\n',
  );
  expect(await outputOf(['url-share', 'whole'], files)).toBe('a b\t100.00\n');
});

test("a task with several slots gives its memory back to the node's other jobs", async () => {
  const residentBytes = (): number => {
    const status = readFileSync(`/proc/${cluster.nodes[0].process.child.pid}/status`, 'utf8');
    return Number(/VmRSS:\s*(\d+)/.exec(status)?.[1]) * 1024;
  };
  const gate = temporaryFolder();
  const fill = "seq -f '%0200.0f' 1000000";
  const maple = `${fill}; touch ${gate}/full; until [ -e ${gate}/open ]; do sleep 0.05; done`;
  const job = outputOf(['--maple', maple, '--juice', 'wc -l', '--juices', '1', '--cpus', '2', 'in'], INPUT);
  await waitFor(() => existsSync(join(gate, 'full')));
  const fullBytes = residentBytes();
  writeFileSync(join(gate, 'open'), '');
  expect((await job).trim()).toBe('1000000');
  await waitFor(() => residentBytes() < fullBytes - 100 * MIB);
});

test('a program that ignores signals and a module that spins both make way for other jobs', async () => {
  const pids = temporaryFolder();
  const cwd = temporaryFolder({
    in: lines(2, String),
    'job.mjs': `import { writeFileSync } from 'node:fs';
      export function maple() {
        for (const name of ['SIGTERM', 'SIGINT', 'SIGHUP']) process.on(name, () => {});
        writeFileSync('${pids}/' + process.pid, '');
        for (;;);
      }`,
  });
  const deaf = `trap '' TERM INT HUP; touch ${pids}/$$; while :; do sleep 1; done`;
  for (const program of [['--maple', deaf], ['job.mjs']]) {
    const known = readdirSync(pids);
    const args = ['run', ...program, 'in', '--maples', '2', '--detach'];
    const id = (await cluster.ok(args, { cwd })).stdout.trim();
    const started = (): number[] =>
      readdirSync(pids)
        .filter((pid) => !known.includes(pid))
        .map(Number);
    await waitFor(() => started().length === 2);
    const holders = started();
    expect(await outputOf(['--maple', 'cat', 'in'], INPUT)).toBe(INPUT.in);
    expect(holders.filter(isRunning)).toHaveLength(1);
    const { state, tasks } = await cluster.nodes[0].call(describeJob, { id });
    expect(state).toBe('running');
    expect(tasks.flatMap(({ attempts }) => attempts).filter(({ hasMadeWay }) => hasMadeWay)).toHaveLength(1);
    await cluster.ok(['cancel', id]);
    await waitFor(() => !started().some(isRunning));
  }
}, 120_000);
