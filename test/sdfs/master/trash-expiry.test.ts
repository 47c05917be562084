// The trash on nodes with real disks: it is repaired and checked like any file, and its blocks go when it does.

import { expect, test } from 'vitest';
import * as sdfs from '../../../src/sdfs/methods.ts';
import { waitFor } from '../../support/waiting.ts';
import { startLoopbackCluster } from '../loopback-cluster.ts';

test('an old version is checked by fsck, repaired, and copied to a new node', async () => {
  const cluster = await startLoopbackCluster(2, { graceMs: 0 });
  const { block } = await cluster.put('report');
  await cluster.put('report', { force: true });
  const [, rotten] = cluster.nodes;
  rotten.rot(block);
  expect((await cluster.fsck()).damagedFiles).toMatchObject([{ name: 'report (old version 1)', corrupt: 1 }]);
  await waitFor(() => rotten.hasSound(block));
  const added = await cluster.add();
  cluster.elect(cluster.master);
  await waitFor(() => added.hasSound(block));
});

test('fsck names every copy of a damaged block', async () => {
  const cluster = await startLoopbackCluster(1);
  const { block } = await cluster.put('original');
  await cluster.master.call(sdfs.copyFiles, { from: 'original', to: 'copy' });
  cluster.master.rot(block);
  expect((await cluster.fsck()).damagedFiles.map(({ name }) => name)).toEqual(['copy', 'original']);
});

test('under a new master versions expire, and only the blocks that no copy has are freed', async () => {
  const cluster = await startLoopbackCluster(2, { graceMs: 0 });
  const { blocks } = await cluster.put(['old/alone', 'old/copied']);
  await cluster.master.call(sdfs.copyFiles, { from: 'old/copied', to: 'copy' });
  await cluster.master.call(sdfs.deleteFolder, { folder: 'old' });
  cluster.elect(cluster.nodes[1]);
  await cluster.master.call(sdfs.setRetention, { retention: { keepMs: 20 } });
  await waitFor(() => cluster.master.logged(/as their time is over, 2 old versions/).length === 1);
  await waitFor(() => cluster.master.namespace.retired.size === 0);
  for (const node of cluster.nodes) await expect.poll(() => node.inventory()).toEqual([blocks[1].id]);
});

test('past the count that memory allows, the oldest versions go and the log says so', async () => {
  const cluster = await startLoopbackCluster(1, { maxTrashCount: 2 });
  await cluster.put(['a', 'b', 'c'], { sizeBytes: 1 });
  for (const name of 'bca') await cluster.master.call(sdfs.deleteFiles, { names: [name] });
  await waitFor(() => cluster.master.logged(/before their time.*: "b"\.$/).length === 1);
  const { files } = await cluster.master.call(sdfs.listTrash, { name: '' });
  expect(files.map(({ name }) => name)).toEqual(['a', 'c']);
});
