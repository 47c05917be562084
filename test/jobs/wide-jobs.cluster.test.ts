// Jobs whose slices are so many and so small that their runs are merged first give the bytes that they give on one
// machine, even if a node dies with some of those runs.

import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { waitFor } from '../support/waiting.ts';
import { Gate, JobCluster } from './gated-jobs.ts';

const NODES = 4;
/** This many maples and juices make more slices than a cluster takes for few. */
const TASKS = '48';
const cluster = new JobCluster();

beforeAll(() => cluster.open(NODES));
beforeEach(() => cluster.heal());
afterAll(() => cluster.close());

async function phases(): Promise<string[]> {
  return [...new Set((await cluster.attempts()).map(({ phase }) => phase))].sort();
}

test('run merges its runs, and cuts them by hash as it does so', async () => {
  const counts = ['--maples', TASKS, '--juices', TASKS, '--partitioner', 'hash'];
  const { stdout } = await cluster.ok(['run', '--maple', 'cat', '--juice', 'cat', 'sdfs:in', ...counts]);
  expect(stdout).toBe(cluster.expected);
  expect(await phases()).toEqual(['juice', 'maple', 'merge', 'partition']);
  await waitFor(() => cluster.hasNoScratch());
});

test('juice makes merged runs again when their node dies', async () => {
  await cluster.ok(['maple', 'cat', TASKS, 'keys', 'in']);
  const gate = new Gate(cluster);
  const juice = ['juice', gate.program, TASKS, 'keys', 'out', 'delete_input=1', '--no-speculation'];
  const id = (await cluster.ok([...juice, '--detach'])).stdout.trim();
  await gate.holds(NODES);
  const merges = async () =>
    (await cluster.attempts(id)).filter(({ phase, state }) => phase === 'partition' && state === 'succeeded');
  const [merge] = await merges();
  await cluster.nodes.find(({ address }) => address === merge.node)!.kill();
  gate.open();
  const [asked] = cluster.running;
  await asked.ok(['wait', id]);
  expect((await asked.ok(['cat', 'out'])).stdout).toBe(cluster.expected);
  expect((await merges()).filter(({ task }) => task === merge.task)).toHaveLength(2);
  expect((await cluster.job(id)).totals?.juices).toBe(Number(TASKS));
});
