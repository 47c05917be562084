import { expect, test } from 'vitest';
import { allFiles } from '../../../src/sdfs/batches.ts';
import * as sdfs from '../../../src/sdfs/methods.ts';
import { waitFor } from '../../support/waiting.ts';
import { startLoopbackCluster } from '../loopback-cluster.ts';

const namesOf = async (node, method, request = {}) =>
  (await Array.fromAsync(allFiles((after) => node.call(method, { ...request, after })))).map(
    ({ name }) => name,
  );

test('any node takes a put, holds it, and lists itself first for readers', async () => {
  const cluster = await startLoopbackCluster(5);
  const via = cluster.nodes[4];
  const { block } = await cluster.put('/books//a.txt', { via });
  const holders = cluster.holdersOf(block);
  expect(holders).toHaveLength(4);
  expect(holders).toContain(via);
  for (const node of cluster.nodes) {
    const { blocks } = await node.call(sdfs.lookupFile, { name: 'books/a.txt' });
    expect(blocks[0].holders[0].id === node.id).toBe(holders.includes(node));
    expect(await namesOf(node, sdfs.listStored)).toEqual(holders.includes(node) ? ['books/a.txt'] : []);
  }

  await via.stop();
  const addresses = holders.filter((node) => node !== via).map(({ address }) => address);
  expect((await cluster.master.call(sdfs.listFiles, { name: 'books' })).files).toMatchObject([
    { name: 'books/a.txt', sizeBytes: block.sizeBytes, addresses: addresses.sort(), fewestReplicas: 3 },
  ]);
  const status = await cluster.master.call(sdfs.storeStatus);
  expect(status).toMatchObject({ fileCount: 1, underReplicated: 1, fewestReplicas: 3 });
  expect(status.nodes.map(({ freeBytes }) => freeBytes > 0)).toEqual([true, true, true, true, false]);
});

test('listings, long files and fsck come in pages', async () => {
  const cluster = await startLoopbackCluster(1);
  const node = cluster.master;
  const names = Array.from({ length: 4500 }, (_, n) => `logs/${n}`);
  const { uploadId } = await node.call(sdfs.beginUpload, { names: [], sizesBytes: [] });
  const blocks = names.map((_, n) => ({
    id: `${uploadId}-${n}`,
    sizeBytes: 1,
    checksum: 0,
    holderIds: [node.id],
  }));
  await node.call(sdfs.addBlocks, { uploadId, blocks: blocks.slice(0, 4000) });
  const empty = names.map((name) => ({ name, digest: '', blocks: [] }));
  const files = [{ name: 'logs-old', digest: '', blocks: blocks.slice(4000) }, ...empty];
  await node.call(sdfs.commitFiles, { uploadId, files, isLast: true });

  names.sort();
  expect(await namesOf(node, sdfs.listFiles, { name: 'logs/' })).toEqual(names);
  expect(await namesOf(node, sdfs.lookupFolder, { folder: '' })).toEqual(['logs-old', ...names]);
  expect(await namesOf(node, sdfs.listFiles, { name: 'logs/1' })).toEqual(['logs/1']);
  expect(await namesOf(node, sdfs.listFiles, { name: 'log' })).toEqual([]);
  expect(await namesOf(node, sdfs.listFiles, { name: '/logs/449', isPrefix: true })).toHaveLength(11);

  const file = await node.call(sdfs.lookupFile, { name: 'logs-old' });
  while (file.blocks.length < file.blockCount) {
    const position = file.blocks.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
    file.blocks.push(...(await node.call(sdfs.locatePosition, { fileId: file.id, position })).blocks);
  }
  expect(file.blocks.map(({ id }) => id)).toEqual(blocks.map(({ id }) => id));
  // None of these blocks was ever written.
  expect(await cluster.fsck()).toMatchObject({
    missing: 4500,
    damagedFiles: [{ name: 'logs-old', missing: 4500 }],
  });
});

test('a repeated commit succeeds, and a second writer is asked to confirm', async () => {
  const cluster = await startLoopbackCluster(2);
  const node = cluster.nodes[1];
  const [first, second] = [await cluster.upload(['f']), await cluster.upload(['f'])];
  await node.call(sdfs.commitFiles, { ...first.request, requestId: 'once' });
  await node.call(sdfs.commitFiles, { ...first.request, requestId: 'once' });
  const refused = { code: 'recently-written', data: { name: 'f', count: 1 } };
  await expect(node.call(sdfs.checkNames, { names: ['./f'] })).rejects.toMatchObject(refused);
  await expect(node.call(sdfs.commitFiles, second.request)).rejects.toMatchObject(refused);
  await node.call(sdfs.commitFiles, { ...second.request, force: true });
  expect((await node.call(sdfs.lookupFile, { name: 'f' })).id).toBe(second.block.id);
});

test('a commit with too few replicas names the blocks and the nodes that could take them', async () => {
  const cluster = await startLoopbackCluster(2);
  const { request, block } = await cluster.upload(['f'], { on: [cluster.master] });
  await expect(cluster.master.call(sdfs.commitFiles, request)).rejects.toMatchObject({
    code: 'too-few-replicas',
    data: { blockIds: [block.id], requiredCount: 2, nodes: cluster.nodes.map(({ id }) => ({ id })) },
  });
});

test('with no master, reads need --stale and say so', async () => {
  const cluster = await startLoopbackCluster(2);
  const { block } = await cluster.put('f');
  cluster.elect(undefined);
  const node = cluster.nodes[1];
  const error = await node.call(sdfs.lookupFile, { name: 'f' }).catch((caught) => caught);
  expect(error).toMatchObject({
    code: 'no-master',
    exitStatus: 3,
    message: expect.stringContaining('--stale'),
  });
  expect((await node.call(sdfs.lookupFile, { name: 'f', stale: true })).id).toBe(block.id);
});

test('a silent upload gives its space back and cannot commit, also under a new master', async () => {
  const cluster = await startLoopbackCluster(2);
  const { request } = await cluster.upload(['f']);
  cluster.timings.leaseMs = 100;
  cluster.elect(cluster.nodes[1]);
  for (const node of cluster.nodes) await expect.poll(() => node.inventory()).toEqual([]);
  await expect(cluster.master.call(sdfs.commitFiles, request)).rejects.toMatchObject({
    code: 'upload-expired',
  });
});

test('renewed uploads and files that are being read outlive the others', async () => {
  const cluster = await startLoopbackCluster(1, { leaseMs: 4000, graceMs: 4000 });
  const node = cluster.master;
  const { blocks } = await cluster.put(['old/read', 'old/unread'], { sizeBytes: 10 });
  const begin = () => node.call(sdfs.beginUpload, { names: [], sizesBytes: [] });
  const [renewed, silent] = [await begin(), await begin()];
  expect(await node.call(sdfs.deleteFolder, { folder: 'old', purge: true })).toMatchObject({
    fileCount: 2,
    sizeBytes: 20,
  });
  await waitFor(async () => {
    await node.call(sdfs.renewUpload, renewed);
    await node.call(sdfs.keepReading, { fileIds: [blocks[0].id] });
    return (await node.inventory()).length === 1 && !node.namespace.uploads.open.has(silent.uploadId);
  });
  expect(await node.call(sdfs.locatePosition, { fileId: blocks[0].id, position: 0 })).toMatchObject({
    blocks: [blocks[0]],
  });
  await expect.poll(() => node.inventory()).toEqual([]);
});
