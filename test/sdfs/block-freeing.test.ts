// A node deletes a replica only when the Raft log frees it, however far behind it is.

import { expect, test } from 'vitest';
import { BackgroundTasks } from '../../src/base/index.ts';
import { GraceTimer } from '../../src/sdfs/block-freeing.ts';
import * as sdfs from '../../src/sdfs/methods.ts';
import { fetchReplicas } from '../../src/sdfs/peer-methods.ts';
import { waitFor } from '../support/waiting.ts';
import { settled, startLoopbackCluster } from './loopback-cluster.ts';

const dropOf = (block, node, stayer) => ({
  type: 'sdfs.drop',
  drops: [{ blockId: block.id, nodeId: node.id, keeperIds: [stayer.id] }],
});

/** The log drops a replica and frees a decoy on the node, and then repair puts the replica back there. */
async function dropAndCopyBack(cluster, node, { block, blocks }) {
  const { master } = cluster;
  cluster.append(dropOf(block, node, master));
  cluster.append({ type: 'sdfs.delete', names: ['decoy'], ignoreMissing: false });
  cluster.append({ type: 'sdfs.reclaim', fileIds: [blocks[1].id] });
  const countBeforeCopy = cluster.entries.length;
  await node.call(fetchReplicas, {
    copies: [{ block, sources: [{ id: master.id, address: master.address }] }],
  });
  expect(cluster.holdersOf(block)).toContain(node);
  return countBeforeCopy;
}

test('an old drop that is applied late spares the new copy', async () => {
  const cluster = await startLoopbackCluster(2);
  const node = cluster.nodes[1];
  const upload = await cluster.put(['f', 'decoy']);
  await settled(cluster, node);
  node.isLagging = true;
  node.applyUpTo(await dropAndCopyBack(cluster, node, upload));
  await waitFor(async () => !(await node.hasSound(upload.blocks[1])));
  expect(await node.hasSound(upload.block)).toBe(true);
});

test('a restarted node acts on no old drop while it replays the log', async () => {
  const cluster = await startLoopbackCluster(2);
  const node = cluster.nodes[1];
  const upload = await cluster.put(['f', 'decoy']);
  node.isLagging = true;
  const countBeforeCopy = await dropAndCopyBack(cluster, node, upload);
  await node.stop();
  await node.start();
  node.applyUpTo(countBeforeCopy);
  // The master is current, and sweeps as often as the node would.
  for (let round = 0; round < 2; round++) await settled(cluster, cluster.master);
  expect(await node.inventory()).toHaveLength(2);

  node.isLagging = false;
  node.follow();
  await expect.poll(() => node.inventory()).toEqual([upload.block.id]);
});

test('a node that is behind leaves alone the blocks of uploads that it has not heard of', async () => {
  const cluster = await startLoopbackCluster(2);
  const node = cluster.nodes[1];
  const abandoned = await cluster.upload(['abandoned']);
  await settled(cluster, node);
  node.isLagging = true;
  await cluster.master.call(sdfs.endUpload, abandoned.request);
  const countAtEnd = cluster.entries.length;
  const { block } = await cluster.put('new');
  const askedBefore = node.masterCalls.length;
  node.applyUpTo(countAtEnd);
  await waitFor(() => node.masterCalls.slice(askedBefore).includes('sdfs.read-position'));
  node.isLagging = false;
  node.follow();
  await expect.poll(() => node.inventory()).toEqual([block.id]);
});

test('after recover, unknown blocks are set aside until they are released, and unlisted ones are used', async () => {
  const cluster = await startLoopbackCluster(2);
  const [dead, survivor] = cluster.nodes;
  const known = await cluster.upload(['known'], { replicas: 1, on: [dead, survivor] });
  known.request.files[0].blocks[0].holderIds = [dead.id];
  await dead.call(sdfs.commitFiles, known.request);
  const doubtful = await cluster.upload(['doubtful']);
  const adoptedCount = cluster.entries.length;
  await dead.call(sdfs.commitFiles, doubtful.request);
  await cluster.put('unheard of', { sizeBytes: 10 });
  cluster.elect(undefined);
  for (const node of cluster.nodes) await node.stop();

  cluster.nodes = [survivor];
  cluster.entries.length = adoptedCount;
  cluster.epoch++;
  cluster.append({ type: 'sdfs.recovered' });
  cluster.append({ type: 'sdfs.forget-node', id: dead.id });
  await survivor.start();
  cluster.elect(survivor);
  await expect.poll(() => cluster.holdersOf(known.block).length).toBe(1);
  expect(await survivor.inventory()).toEqual([known.block.id]);
  expect(survivor.logged(/^Set aside 2 blocks.*recover --release/)).toHaveLength(1);
  const aside = async () => (await survivor.call(sdfs.storeStatus)).nodes[0].aside.blockCount;
  expect(await aside()).toBe(2);
  expect(await survivor.call(sdfs.releaseAside)).toMatchObject({ blockCount: 2, silentAddresses: [] });
  expect(await aside()).toBe(0);
});

test('the blocks of another cluster are set aside, though their uploads have the same numbers', async () => {
  const [first, second] = [await startLoopbackCluster(1), await startLoopbackCluster(1)];
  const { block } = await second.put('ours');
  await first.put('theirs');
  await first.master.stop();
  const mover = await second.add();
  await mover.stop();
  mover.folder = first.master.folder;
  await mover.start();
  await waitFor(() => mover.logged(/^Set aside 1 block/).length);
  await expect.poll(() => mover.inventory()).toEqual([block.id]);
});

test("a job's scratch is reclaimed only once an entry after its release is durable", async () => {
  const commands = [];
  const durable = Promise.withResolvers();
  const commit = (command, _requestId, isInterim) => {
    commands.push(command);
    return isInterim ? Promise.resolve() : durable.promise;
  };
  const context = { namespace: { retired: new Map() }, commit };
  const timer = new GraceTimer(context, new BackgroundTasks(console), () => 0, 15_000);
  timer.onEvent({ kind: 'retired', fileId: 'scratch', isScratch: true });
  timer.onEvent({ kind: 'retired', fileId: 'deleted', isScratch: false });
  await waitFor(() => commands.length > 0);
  expect(commands.flatMap(({ fileIds }) => fileIds)).toEqual([]);
  durable.resolve();
  await expect.poll(() => commands.flatMap(({ fileIds }) => fileIds)).toEqual(['scratch']);
});
