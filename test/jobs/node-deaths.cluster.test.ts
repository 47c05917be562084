// A job gives the bytes that it gives on one machine, whichever real node is killed in whichever phase.

import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import type { TestNode } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';
import { Gate, JobCluster, ONE_THREAD } from './gated-jobs.ts';

const NODES = 4;
const TASKS = ['--maples', '8', '--juices', '8', '--no-speculation'];
const cluster = new JobCluster();

beforeAll(() => cluster.open(NODES));
beforeEach(() => cluster.heal());
afterAll(() => cluster.close());

/** The client asks a node that survives. */
async function cast(role: string): Promise<{ victim: TestNode; asked: TestNode }> {
  const master = await cluster.settled();
  const [worker, asked] = cluster.running.filter((node) => node !== master);
  return { victim: role === 'master' ? master : worker, asked };
}

test.each([
  ['worker', 'maple'],
  ['worker', 'juice'],
  ['master', 'maple'],
  ['master', 'juice'],
])('run survives its %s being killed during %s', async (role, phase) => {
  const { victim, asked } = await cast(role);
  const gate = new Gate(cluster);
  const programs = { maple: 'cat', juice: 'cat', [phase]: gate.program };
  const job = asked.ok([
    'run',
    '--maple',
    programs.maple,
    '--juice',
    programs.juice,
    'sdfs:in',
    ...TASKS,
    '--attempts',
    '1',
  ]);
  await gate.holds(NODES);
  await victim.kill();
  gate.open();
  expect((await job).stdout).toBe(cluster.expected);
  await waitFor(() => cluster.hasNoScratch());
});

test('maple and juice survive a worker and a master, and no finished maple task runs again', async () => {
  const [mapleGate, juiceGate] = [new Gate(cluster), new Gate(cluster)];
  const { stdout } = await cluster.ok([
    'maple',
    mapleGate.program,
    '8',
    'keys',
    'in',
    '--detach',
    '--no-speculation',
  ]);
  const mapleId = stdout.trim();
  const juice = [
    'juice',
    juiceGate.program,
    '8',
    'keys',
    'out',
    'delete_input=1',
    'partitioner=hash',
    '--detach',
  ];
  const juiceId = (await cluster.ok(juice)).stdout.trim();
  await mapleGate.holds(NODES);
  const done = await waitFor(async () => {
    const succeeded = (await cluster.attempts(mapleId)).filter(({ state }) => state === 'succeeded');
    return succeeded.length === 2 ? succeeded : undefined;
  });
  await cluster.nodes.find(({ address }) => address === done[0].node)!.kill();
  mapleGate.open();
  await juiceGate.holds(NODES - 1);
  await cluster.heal();
  const { victim, asked } = await cast('master');
  const waiting = asked.ok(['wait', juiceId]);
  await victim.kill();
  juiceGate.open();
  await waiting;

  expect((await asked.ok(['cat', 'out'])).stdout).toBe(cluster.expected);
  const doneTasks = done.map(({ task }) => task);
  expect((await cluster.attempts(mapleId)).filter(({ task }) => doneTasks.includes(task))).toEqual(done);
  expect((await asked.json<{ name: string }[]>(['ls'])).map(({ name }) => name)).toEqual(['in', 'out']);
});

test('a master that is stopped, and wakes later in the job with its old attempts, doubles nothing', async () => {
  const { victim, asked } = await cast('master');
  const [mapleGate, juiceGate] = [new Gate(cluster), new Gate(cluster)];
  const job = asked.ok([
    'run',
    '--maple',
    mapleGate.program,
    '--juice',
    juiceGate.program,
    'sdfs:in',
    ...TASKS,
  ]);
  await mapleGate.holds(NODES);
  victim.pause();
  mapleGate.open();
  await juiceGate.holds(NODES - 1);
  victim.resume();
  await juiceGate.holds(NODES);
  juiceGate.open();
  expect((await job).stdout).toBe(cluster.expected);
  await waitFor(() => cluster.hasNoScratch());
});

test('a whole cluster that is killed, and returns node by node, carries on with its jobs and their client', async () => {
  const members = await cluster.running[0].members();
  const late = cluster.nodes.find(({ address }) => address === members.find(({ voter }) => !voter)!.address)!;
  await late.ok(['put', 'in', 'lone', '--replicas', '1']);
  expect(await cluster.json(['ls', 'lone'])).toMatchObject([{ replicas: [late.address] }]);
  const gate = new Gate(cluster);
  const waiting = late.ok(['run', '--maple', 'cat', '--juice', gate.program, 'sdfs:in', ...TASKS]);
  await gate.holds(NODES);
  const queued = [
    'run',
    '--maple',
    'cat',
    'sdfs:lone',
    '-o',
    'sdfs:second',
    '--maples',
    '1',
    '--attempts',
    '1',
    '--after',
    (await cluster.job()).id,
  ];
  const { id, state } = await cluster.json<{ id: string; state: string }>([...queued, '--detach']);
  expect(state).toBe('queued');

  await Promise.all(cluster.nodes.map((node) => node.kill()));
  gate.open();
  await Promise.all(cluster.nodes.filter((node) => node !== late).map((node) => node.start()));
  expect((await waiting).stdout).toBe(cluster.expected);
  // The second job's only input is on the node that is still down.
  await waitFor(async () => (await cluster.attempts(id)).length > 0);
  await late.start();
  await cluster.ok(['wait', id]);
  expect((await cluster.ok(['cat', 'second'])).stdout).toBe(cluster.expected);
});

test('a node that joins during a job gets work, and one that leaves hands its own over', async () => {
  const gate = new Gate(cluster);
  const { victim: leaver, asked } = await cast('worker');
  const job = asked.ok([
    'run',
    '--maple',
    gate.program,
    '--juice',
    'cat',
    'sdfs:in',
    ...TASKS,
    '--attempts',
    '1',
  ]);
  await gate.holds(NODES);
  const { address } = await cluster.addNode(ONE_THREAD);
  await gate.holds(NODES + 1);
  await leaver.ok(['leave']);
  await leaver.stop();
  gate.open();
  expect((await job).stdout).toBe(cluster.expected);
  expect(await cluster.attempts()).toContainEqual(
    expect.objectContaining({ node: address, state: 'succeeded' }),
  );
});
