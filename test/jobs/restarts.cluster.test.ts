// A node that is stopped during a job has its finished tasks' runs again when it is started.

import { readdirSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import type { TestNode } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';
import { scratchOf } from './executor/shared-cluster.ts';
import { Gate, JobCluster } from './gated-jobs.ts';

const NODES = 3;
const MAPLES = 6;
const cluster = new JobCluster();

beforeAll(() => cluster.open(NODES));
afterEach(() => waitFor(() => cluster.nodes.flatMap(scratchOf).length === 0));
afterAll(() => cluster.close());

/** Resolves when every slot has a juice task that waits at the gate. A maple task that starts later waits there too. */
async function reachJuice() {
  const gate = new Gate(cluster);
  const { folder } = gate;
  const maple = `[ ! -e ${folder}/first ] || until [ -e ${folder}/open ]; do sleep 0.1; done; cat`;
  const tasks = ['--maples', String(MAPLES), '--juices', '8', '--no-speculation', '--attempts', '1'];
  const programs = ['--maple', maple, '--juice', gate.program];
  const { stdout } = await cluster.ok(['run', ...programs, 'sdfs:in', ...tasks, '--detach']);
  await gate.holds(NODES);
  return { gate, id: stdout.trim() };
}

async function mapleSuccesses(id: string) {
  return (await cluster.attempts(id)).filter(
    ({ phase, state }) => phase === 'maple' && state === 'succeeded',
  );
}

async function makerOfRuns(id: string): Promise<TestNode> {
  const [{ node }] = await mapleSuccesses(id);
  return cluster.nodes.find(({ address }) => address === node)!;
}

test('no maple task has to finish again when each node is restarted in turn, one of them twice', async () => {
  const { gate, id } = await reachJuice();
  for (const node of [...cluster.nodes, await makerOfRuns(id)]) {
    await node.stop();
    await cluster.heal();
  }
  await waitFor(async () => {
    const running = (await cluster.attempts(id)).filter(({ state }) => state === 'running');
    return running.filter(({ phase }) => phase === 'juice').length === NODES;
  });
  gate.open();
  expect((await cluster.ok(['wait', id, '-o', '-'])).stdout).toBe(cluster.expected);
  expect(await mapleSuccesses(id)).toHaveLength(MAPLES);
});

test('runs that were cut short while their node was down are made again', async () => {
  const { gate, id } = await reachJuice();
  const node = await makerOfRuns(id);
  await node.stop();
  const saved = join(node.dataFolder, 'tmp', scratchOf(node)[0], id);
  truncateSync(join(saved, readdirSync(saved)[0]), 1);
  await cluster.heal();
  gate.open();
  expect((await cluster.ok(['wait', id, '-o', '-'])).stdout).toBe(cluster.expected);
  expect((await mapleSuccesses(id)).length).toBeGreaterThan(MAPLES);
});

test('a node deletes the runs of a job that ended while it was down', async () => {
  const { id } = await reachJuice();
  const node = await makerOfRuns(id);
  await node.stop();
  expect(scratchOf(node)).toHaveLength(1);
  await cluster.ok(['cancel', id]);
  await cluster.heal();
  await waitFor(() => scratchOf(node).length === 0);
});
