// `--resume` on a cluster, for each kind of job. Jobs run one task at a time, so the finished tasks can be counted.

import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { waitFor } from '../support/waiting.ts';
import { Gate, JobCluster } from './gated-jobs.ts';
import { Program, expectClearingToFreeAll, keptOn, keptRunsOn } from './kept-cluster.ts';

const cluster = new JobCluster();
const IN_TURN = ['--max-tasks', '1', '--attempts', '1'];

beforeAll(() => cluster.open(3));
afterEach(() => expectClearingToFreeAll(cluster));
afterAll(() => cluster.close());

function run(maple: string, juice: string, ...more: string[]): string[] {
  return ['run', '--maple', maple, '--juice', juice, '--maples', '4', '--juices', '3', ...IN_TURN, ...more];
}

async function fails(args: string[]): Promise<void> {
  const { status, stderr } = await cluster.run(args);
  expect(status, stderr).toBe(1);
}

const read = async (name: string): Promise<string> => (await cluster.ok(['cat', name])).stdout;
const sorted = (text: string): string[] => text.split('\n').sort();

test('a job that fails again, or is refused, keeps the work of every try', async () => {
  const [maple, juice] = [new Program(cluster, 1), new Program(cluster, 1)];
  const args = run(maple.command, juice.command, 'sdfs:in', '-o', 'sdfs:again', '--resume');
  await fails(args);
  maple.allow(2);
  await fails(args);
  maple.mend();
  await fails(args);
  await cluster.ok(['cp', 'in', 'again']);
  expect((await cluster.run(args)).status).toBe(2);
  await cluster.ok(['delete', 'again']);
  expect((await keptOn(cluster)).entries).toMatchObject([{ kind: 'resume' }]);
  juice.mend();
  await cluster.ok(args);
  expect([maple.takeRunCount(), juice.takeRunCount()]).toEqual([4, 3]);
  expect(await read('again')).toBe(cluster.expected);
  expect((await keptOn(cluster)).entries).toEqual([]);
});

test('a job with local files and the hash partitioner', async () => {
  const [maple, juice] = [new Program(cluster), new Program(cluster, 2)];
  const args = run(maple.command, juice.command, 'in', '-o', 'hashed', '--partitioner', 'hash');
  await fails(args);
  juice.mend();
  await cluster.ok([...args, '--resume']);
  expect([maple.takeRunCount(), juice.takeRunCount()]).toEqual([4, 3]);
  expect(sorted(readFileSync(join(cluster.folder, 'hashed'), 'utf8'))).toEqual(sorted(cluster.expected));
});

test('a map-only job', async () => {
  const maple = new Program(cluster, 3);
  const args = ['run', '--maple', maple.command, '--maples', '4', '--juices', '0', 'sdfs:in', ...IN_TURN];
  await fails(args);
  maple.mend();
  expect((await cluster.ok([...args, '--resume'])).stdout).toBe(await read('in'));
  expect(maple.takeRunCount()).toBe(4);
});

test('a job of stages goes on in the stage that failed', async () => {
  const module = (last: string): string => `
    import { appendFileSync } from 'node:fs';
    const copy = { maple: (line, emit) => emit(...line.split('\\t')) };
    export const options = { maples: 2, juices: 1 };
    const setup = ({ env }) => appendFileSync(env.LOG, 'x');
    export const stages = [{ ...copy, setup }, copy, ${last}];`;
  const [path, log] = [join(cluster.folder, 'stages.mjs'), join(cluster.folder, 'setups')];
  const args = ['run', 'stages.mjs', 'sdfs:in', '--env', `LOG=${log}`, ...IN_TURN];
  writeFileSync(path, module('{ maple() { throw new Error("a typo"); } }'));
  await fails(args);
  const setups = readFileSync(log, 'utf8');
  writeFileSync(path, module('copy'));
  expect((await cluster.ok([...args, '--resume'])).stdout).toBe(cluster.expected);
  // The module has changed, so the first stage's juice runs again. Its two maples do not.
  expect(readFileSync(log, 'utf8').length).toBeLessThanOrEqual(2 * setups.length - 2);
});

test('maple and juice', async () => {
  const [maple, juice] = [new Program(cluster, 2), new Program(cluster, 2)];
  for (const [program, args] of [
    [maple, ['maple', maple.command, '4', 'keys', 'in', ...IN_TURN]],
    [juice, ['juice', juice.command, '3', 'keys', 'juiced', 'delete_input=1', ...IN_TURN]],
  ] as const) {
    await fails([...args]);
    program.mend();
    await cluster.ok([...args, '--resume']);
  }
  expect([maple.takeRunCount(), juice.takeRunCount()]).toEqual([4, 3]);
  expect(await read('juiced')).toBe(cluster.expected);
});

test('streaming', async () => {
  const [mapper, reducer] = [new Program(cluster), new Program(cluster, 1)];
  const args = [
    'streaming',
    '-D',
    'mapreduce.reduce.maxattempts=1',
    '-input',
    'sdfs:in',
    '-output',
    'sdfs:parts',
  ];
  args.push(
    '-mapper',
    mapper.command,
    '-reducer',
    reducer.command,
    '-numReduceTasks',
    '2',
    '--max-tasks',
    '1',
  );
  await fails(args);
  expect(mapper.takeRunCount()).toBeGreaterThan(0);
  reducer.mend();
  await cluster.ok([...args, '--resume']);
  expect([mapper.takeRunCount(), reducer.takeRunCount()]).toEqual([0, 2]);
  expect(sorted((await read('parts/part-00000')) + (await read('parts/part-00001')))).toEqual(
    sorted(cluster.expected),
  );
});

test('resumes wait for a try that still runs, and the first of them goes on after its Ctrl-C', async () => {
  const [maple, gate] = [new Program(cluster), new Gate(cluster)];
  const args = run(maple.command, gate.program, 'sdfs:in');
  const first = cluster.begin(args);
  await gate.holds(1);
  const { id } = await cluster.job();
  const resumes = [1, 2].map(() => cluster.ok([...args, '--resume']));
  await waitFor(async () => (await cluster.job()).jobsAhead === 2);
  first.child.kill('SIGINT');
  await waitFor(async () => (await cluster.job(id)).state === 'cancelled');
  gate.open();
  for (const { stdout } of await Promise.all(resumes)) expect(stdout).toBe(cluster.expected);
  // The second waited for the first, which has left it its maples.
  expect(maple.takeRunCount()).toBe(4);
});

test('a job that carries on after a restart of every node leaves its maples to a resume', async () => {
  const [maple, named, unnamed] = [new Program(cluster), new Gate(cluster), new Gate(cluster)];
  const toSdfs = run(maple.command, named.program, 'sdfs:in', '-o', 'sdfs:carried');
  const toStdout = run(maple.command, unnamed.program, 'sdfs:in');
  await cluster.ok([...toSdfs, '--detach']);
  const id = (await cluster.ok([...toStdout, '--detach'])).stdout.trim();
  await Promise.all([named.holds(1), unnamed.holds(1)]);
  await Promise.all(cluster.nodes.map((node) => node.kill('SIGKILL')));
  await cluster.heal();

  const resume = cluster.ok([...toSdfs, '--resume', '--json']);
  await waitFor(async () => (await cluster.job()).jobsAhead === 1);
  named.open();
  unnamed.open();
  expect(JSON.parse((await resume).stdout)).toMatchObject({ reusedTasks: 4 });
  expect(await read('carried')).toBe(cluster.expected);

  await waitFor(async () => (await cluster.job(id)).state === 'succeeded');
  maple.takeRunCount();
  expect((await cluster.ok([...toStdout, '--resume'])).stdout).toBe(cluster.expected);
  expect(maple.takeRunCount()).toBe(0);
  await cluster.ok(['wait', id, '-o', 'fetched']);
  expect((await keptOn(cluster)).entries).toEqual([]);
});

test('a missing run and a damaged one cost one task each', async () => {
  const [maple, juice] = [new Program(cluster), new Program(cluster, 0)];
  const args = run(maple.command, juice.command, 'sdfs:in');
  await fails(args);
  const [missing, damaged] = keptRunsOn(...cluster.nodes);
  rmSync(missing);
  writeFileSync(damaged, readFileSync(damaged).fill(0xff, 40, 60));
  maple.takeRunCount();
  juice.mend();
  expect((await cluster.ok([...args, '--resume'])).stdout).toBe(cluster.expected);
  expect(maple.takeRunCount()).toBe(2);
});

test('work outlasts a restart of every node, and a resume that misses a node destroys none of it', async () => {
  const [maple, juice] = [new Program(cluster), new Program(cluster, 0)];
  const args = run(maple.command, juice.command, 'sdfs:in', '--resume');
  await fails(args);
  expect(maple.takeRunCount()).toBe(4);
  const holder = cluster.nodes.find((node) => keptRunsOn(node).length > 0)!;
  await Promise.all(cluster.nodes.map((node, index) => node.kill(index === 1 ? 'SIGTERM' : 'SIGKILL')));
  await Promise.all(cluster.nodes.filter((node) => node !== holder).map((node) => node.start()));
  await waitFor(() => keptOn(cluster));
  maple.allow(1);
  await fails(args);

  await holder.start();
  maple.takeRunCount();
  maple.mend();
  juice.mend();
  await cluster.settled();
  expect((await cluster.ok(args)).stdout).toBe(cluster.expected);
  expect(maple.takeRunCount()).toBe(0);
});
