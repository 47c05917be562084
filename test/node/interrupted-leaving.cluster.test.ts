import { expect, test } from 'vitest';
import { identify } from '../../src/client/cluster-methods.ts';
import { decommission } from '../../src/node/peer-methods.ts';
import { startCluster, type TestNode } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';

const hasLeft = async (node: TestNode) => (await node.call(identify, {})).cluster === null;
const entryOf = async (asked: TestNode, node: TestNode) =>
  (await asked.members()).find(({ address }) => address === node.address);

test('a leave goes on when the master has agreed to it and its answer was lost', async () => {
  const cluster = await startCluster(2);
  const [master, leaver] = cluster.nodes;
  await master.call(decommission, { id: (await leaver.call(identify, {})).nodeId });
  await waitFor(() => hasLeft(leaver));
  expect(await entryOf(master, leaver)).toMatchObject({ state: 'left' });
});

test('a leaver that dies, and is removed meanwhile, finishes leaving when it starts again', async () => {
  const cluster = await startCluster(2);
  const [master, leaver] = cluster.nodes;
  await leaver.ok(['put', '-', 'kept'], { input: 'text' });
  const { nodeId } = await leaver.call(identify, {});
  await master.call(decommission, { id: nodeId });
  await waitFor(async () => (await hasLeft(leaver)) || (await entryOf(leaver, leaver))?.leaving);
  await leaver.stop();
  await waitFor(() => master.call(decommission, { id: nodeId }));
  await leaver.start({ args: [] });
  await waitFor(() => hasLeft(leaver));
  expect((await master.ok(['cat', 'kept'])).stdout).toBe('text');
});

test('a leave outlasts the death of the master', async () => {
  const cluster = await startCluster(4);
  const master = await cluster.settled();
  const voteless = (await master.members()).find(({ voter }) => !voter);
  const leaver = cluster.nodes.find(({ address }) => address === voteless?.address)!;
  await leaver.ok(['put', '-', 'only', '--replicas', '1'], { input: 'text' });
  await master.call(decommission, { id: voteless!.nodeId });
  await master.kill();
  await waitFor(() => hasLeft(leaver));
  const stayer = cluster.running.find((node) => node !== leaver)!;
  expect((await stayer.ok(['cat', 'only'])).stdout).toBe('text');
});
