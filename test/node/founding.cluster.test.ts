// Nodes that share one configuration, as docs/deployment.md sets them up.

import { renameSync } from 'node:fs';
import { expect, test } from 'vitest';
import { identify, status } from '../../src/client/cluster-methods.ts';
import { DataFolder } from '../../src/node/data-folder.ts';
import { Joiner } from '../../src/node/joining.ts';
import { Lifecycle } from '../../src/node/lifecycle.ts';
import type { NodeContext } from '../../src/node/node.ts';
import { emptyCluster, startCluster, type TestCluster, type TestNode } from '../support/cluster.ts';

const WAITING = 'only when every node on its list has answered as new';

async function planThree() {
  const cluster = emptyCluster();
  const ports = [await cluster.freePort(), await cluster.freePort(), await cluster.freePort()];
  const args = ['--introducer', ...ports.flatMap((port) => ['--join', `127.0.0.1:${port}`])];
  return { cluster, ports, args };
}

/** Three nodes store a file and stop, and the first starts alone with an empty folder. */
async function emptyTheFirst(): Promise<TestCluster> {
  const { cluster, ports, args } = await planThree();
  await Promise.all(ports.map((port) => cluster.addNode({ port, args })));
  await cluster.settled();
  await cluster.ok(['put', '-', 'report'], { input: 'old' });
  await Promise.all(cluster.nodes.map((node) => node.stop()));
  cluster.nodes[0].wipe();
  await cluster.nodes[0].start();
  return cluster;
}

async function readiness({ httpUrl }: TestNode): Promise<string> {
  const response = await fetch(`${httpUrl}/readyz`);
  return `${response.status} ${await response.text()}`;
}

test('an emptied first node founds nothing, says why, and joins when the others return', async () => {
  const cluster = await emptyTheFirst();
  const [first, ...others] = cluster.nodes;
  await expect.poll(() => first.log()).toContain(`${WAITING}. No node answers at ${others[0].address}`);
  expect(await readiness(first)).toMatch(new RegExp(`^503 [^:]*${WAITING}.\n$`));
  const outcomes = await Promise.all([
    first.run(['status']),
    first.run(['put', '-', 'new'], { input: 'text' }),
  ]);
  for (const outcome of outcomes)
    expect(outcome).toMatchObject({ status: 3, stderr: expect.stringContaining(WAITING) });

  await Promise.all(others.map((node) => node.start()));
  await cluster.settled();
  expect((await first.ok(['cat', 'report'])).stdout).toBe('old');
  expect(first.log()).not.toContain('Founded');
});

test('the first node waits for the last of its list, and a founder outside the list waits for the first', async () => {
  const { cluster, ports, args } = await planThree();
  const outsider = await cluster.addNode({ args });
  const first = await cluster.addNode({ port: ports[0], args });
  await cluster.addNode({ port: ports[1], args });
  await expect.poll(() => first.log()).toContain(`${WAITING}. No node answers at 127.0.0.1:${ports[2]}`);
  expect(await first.call(identify, {})).toMatchObject({ standing: 'founder', cluster: null });
  first.pause();
  await cluster.addNode({ port: ports[2], args });
  first.resume();
  await cluster.settled();
  expect(cluster.nodes.filter((node) => node.log().includes('Founded'))).toEqual([first]);
  expect(await outsider.members()).toHaveLength(4);
});

test('a member that has yet to open its log does not answer as new, and enters no other cluster', async () => {
  const cluster = await startCluster(1);
  const [member] = cluster.nodes;
  await member.ok(['put', '-', 'report'], { input: 'old' });
  await member.stop();
  const folder = new DataFolder(member.dataFolder);
  try {
    const node = { folder, address: member.address, config: { introducer: false, join: [] } } as NodeContext;
    const lifecycle = new Lifecycle(node, () => undefined);
    expect(new Joiner(node, lifecycle).standing).toBe('starting');
    await expect(lifecycle.found()).rejects.toThrow('is still starting');
    await expect(lifecycle.join('127.0.0.1:1')).rejects.toThrow('is still starting');
  } finally {
    folder.close();
  }
  await member.start();
  expect((await member.ok(['cat', 'report'])).stdout).toBe('old');
});

test('`introducer` founds at once, and a cluster that is still empty gives way to the old one', async () => {
  const cluster = await emptyTheFirst();
  const [first, ...others] = cluster.nodes;
  expect(await first.json(['introducer'])).toMatchObject({ changed: true });
  expect(await first.json(['ls'])).toEqual([]);
  await Promise.all(others.map((node) => node.start()));
  await cluster.settled();
  expect((await first.ok(['cat', 'report'])).stdout).toBe('old');
});

test('two clusters on one list show on both sides, and the steps that they give lose no file', async () => {
  const cluster = await emptyTheFirst();
  const [first, second, third] = cluster.nodes;
  await first.ok(['introducer']);
  await first.ok(['put', '-', 'report'], { input: 'new' });
  await Promise.all([second.start(), third.start()]);
  for (const node of cluster.nodes) await expect.poll(() => readiness(node)).toMatch(/^503 Two clusters/);
  const { clusterId } = await first.call(status, {});
  expect(await second.json(['status'])).toMatchObject({
    otherClusters: [{ address: first.address, clusterId }],
  });
  const steps = /`getdir \/ saved\/`.*move their data folders away.*`putdir saved\/ saved\/`/s;
  const { stdout } = await first.ok(['status']);
  expect(stdout).toMatch(new RegExp(`Two clusters.*${second.address}`));
  expect(stdout).toMatch(steps);
  for (const words of [['join'], ['join', second.address], ['leave']]) {
    const { status: exitStatus, stderr } = await first.run(words);
    expect([exitStatus, stderr]).toEqual([1, expect.stringMatching(steps)]);
    expect(stderr).not.toContain('`leave`');
  }

  await first.ok(['getdir', '/', 'saved/']);
  await first.stop();
  renameSync(first.dataFolder, `${first.dataFolder}.old`);
  await first.start();
  await cluster.settled();
  await first.ok(['putdir', 'saved/', 'saved/']);
  expect((await third.ok(['cat', 'report'])).stdout).toBe('old');
  expect((await third.ok(['cat', 'saved/report'])).stdout).toBe('new');
  for (const node of cluster.nodes) await expect.poll(() => readiness(node)).toBe('200 ok\n');
});
