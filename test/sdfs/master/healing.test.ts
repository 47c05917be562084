import { rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { BUFFER_BYTES } from '../../../src/sdfs/blocks/record.ts';
import * as sdfs from '../../../src/sdfs/methods.ts';
import { waitFor } from '../../support/waiting.ts';
import { settled, startLoopbackCluster } from '../loopback-cluster.ts';

const SOUND = { missing: 0, corrupt: 0, underReplicated: 0, damagedFiles: [] };
const someNames = (count) => Array.from({ length: count }, (_, n) => `f${n}`);

test('a dead node’s replicas are copied, and the surplus goes when it returns', async () => {
  const cluster = await startLoopbackCluster(3);
  const [master, victim, spare] = cluster.nodes;
  const { blocks } = await cluster.put(someNames(50), { replicas: 2, on: [master, victim], sizeBytes: 100 });
  await victim.stop();
  expect(master.sdfs.drained(victim.id)).toBe(false);
  await waitFor(() => master.logged(/^Repair/).length);
  expect(master.logged(/^Repair/)).toEqual([
    `Repair copied replicas to ${spare.address}: 50 blocks (4.9 KiB) of "f0", "f1", "f2" and more.`,
  ]);
  expect(await cluster.fsck()).toMatchObject(SOUND);
  expect(master.sdfs.drained(victim.id)).toBe(true);

  await victim.start();
  const replicaIds = async () =>
    (await Promise.all(cluster.nodes.map((node) => node.inventory()))).flat().sort();
  await expect.poll(replicaIds).toEqual(blocks.flatMap(({ id }) => [id, id]).sort());
  expect(await cluster.fsck()).toMatchObject(SOUND);
  expect(master.logged(/^Dropped surplus replicas/)).not.toEqual([]);
});

test("replicas are copied and dropped when a file's count changes", async () => {
  const cluster = await startLoopbackCluster(3);
  const { master } = cluster;
  await cluster.put(['f'], { replicas: 1, on: [master], sizeBytes: 100 });
  const onDisks = async () => (await Promise.all(cluster.nodes.map((node) => node.inventory()))).flat();
  for (const replicas of [3, 2]) {
    await master.call(sdfs.setReplicas, { requestId: `to ${replicas}`, name: 'f', replicas });
    await expect.poll(onDisks).toHaveLength(replicas);
  }
  expect(await cluster.fsck()).toMatchObject(SOUND);
});

test('a new node gets its share, and a leaving node hands everything over', async () => {
  const cluster = await startLoopbackCluster(1);
  const { master } = cluster;
  await cluster.put(someNames(20), { replicas: 1, sizeBytes: 100 });
  expect(await master.sdfs.leaveObstacle(master.id)).toContain('would lose data');
  await settled(cluster, master);
  const newcomer = await cluster.add();
  for (const node of cluster.nodes) await expect.poll(() => node.inventory()).toHaveLength(10);
  expect(master.logged(/^Rebalance moved replicas/)).not.toEqual([]);

  expect(await master.sdfs.leaveObstacle(newcomer.id)).toBeUndefined();
  newcomer.isLeaving = true;
  expect(master.sdfs.drained(newcomer.id)).toBe(false);
  await waitFor(() => master.sdfs.drained(newcomer.id));
  await newcomer.stop();
  expect(await cluster.fsck()).toMatchObject({ ...SOUND, checked: { blockCount: 20 } });
});

test("a leaving node hands over an upload's objects too", async () => {
  const cluster = await startLoopbackCluster(2);
  const [stayer, leaver] = cluster.nodes;
  const { request, block } = await cluster.upload(['label'], { on: [leaver], replicas: 1 });
  await stayer.call(sdfs.commitObjects, request);
  leaver.isLeaving = true;
  await waitFor(() => stayer.sdfs.drained(leaver.id));
  expect(await stayer.hasSound(block)).toBe(true);
});

test('fsck counts and names the damage, and what can be repaired is', async () => {
  const cluster = await startLoopbackCluster(2);
  const [a, b] = cluster.nodes;
  const { blocks } = await cluster.put(['fine', 'gone once', 'hopeless', 'patchy', 'rotten once'], {
    sizeBytes: 2 * BUFFER_BYTES,
  });
  for (const node of cluster.nodes) await settled(cluster, node);
  rmSync(a.pathOf(blocks[1]));
  a.rot(blocks[2]);
  b.rot(blocks[2]);
  a.rot(blocks[3], 1000);
  b.rot(blocks[3], 1.5 * BUFFER_BYTES);
  b.rot(blocks[4]);
  const hopeless = { name: 'hopeless', missing: 1, corrupt: 1, underReplicated: 0 };
  expect(await cluster.fsck()).toMatchObject({
    missing: 1,
    corrupt: 3,
    underReplicated: 3,
    damagedFiles: [{ name: 'gone once', corrupt: 0 }, hopeless, { name: 'patchy' }, { name: 'rotten once' }],
  });
  await expect.poll(async () => (await cluster.fsck()).damagedFiles).toEqual([hopeless]);
  for (const node of cluster.nodes) expect(await node.inventory()).toContain(blocks[2].id);
});

test('the scrubber finds rot', async () => {
  const cluster = await startLoopbackCluster(2, { scrubRestMs: 100 });
  const node = cluster.nodes[1];
  const { block } = await cluster.put('f');
  node.rot(block);
  await waitFor(() => node.hasSound(block));
  expect(node.lines).toContain('Found corrupt replicas on this node: 1 block (256 KiB) of "f".');
});

test('a reader’s report is checked, and only real damage is acted on', async () => {
  const cluster = await startLoopbackCluster(2);
  const node = cluster.nodes[1];
  const { blocks } = await cluster.put(['rotten', 'fine']);
  node.rot(blocks[0]);
  await node.call(sdfs.reportDamage, { blockIds: [...blocks.map(({ id }) => id), 'no-such-block'] });
  await waitFor(() => node.hasSound(blocks[0]));
  expect(JSON.stringify(cluster.entries.slice(2))).not.toContain(blocks[1].id);
});

test('a surplus replica stays while the one that would be kept is corrupt', async () => {
  const cluster = await startLoopbackCluster(2);
  const [stayer, leaver] = cluster.nodes;
  const { block } = await cluster.put('f');
  stayer.rot(block);
  leaver.isLeaving = true;
  await waitFor(() => cluster.master.sdfs.drained(leaver.id));
  expect(await stayer.hasSound(block)).toBe(true);
});

test('after a restart, lost replicas come back and garbage goes', async () => {
  const cluster = await startLoopbackCluster(2, { graceMs: 0 });
  const node = cluster.nodes[1];
  const { blocks } = await cluster.put(['lost', 'deleted']);
  const abandoned = await cluster.upload(['abandoned']);
  const open = await cluster.upload(['open']);
  await node.stop();
  rmSync(node.pathOf(blocks[0]));
  await cluster.master.call(sdfs.deleteFiles, { names: ['deleted'], purge: true });
  await cluster.master.call(sdfs.endUpload, abandoned.request);
  await waitFor(() => cluster.master.namespace.retired.size === 0);
  await node.start();
  await expect.poll(() => node.inventory()).toEqual([blocks[0].id, open.block.id]);
});
