// Compaction on real nodes: under appenders and slow readers, and through faults.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test, vi } from 'vitest';
import { KIB } from '../../../src/base/index.ts';
import { readFile } from '../../../src/client/files/get-file.ts';
import { appendFile } from '../../../src/client/files/put-file.ts';
import { ReplicatedInput, StagingFile } from '../../../src/jobs/executor/input-staging.ts';
import { replicatedLocator } from '../../../src/jobs/locators.ts';
import { slicesOf } from '../../../src/sdfs/batches.ts';
import {
  MAX_BLOCKS_PER_REQUEST,
  blockSpace,
  deleteBlocks,
  joinBlocks,
} from '../../../src/sdfs/blocks/methods.ts';
import { makeRecord } from '../../../src/sdfs/blocks/record.ts';
import * as sdfs from '../../../src/sdfs/methods.ts';
import { clusterThrough } from '../../../src/sdfs/transfer/transfer.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { bytesOf } from '../blocks/holders.ts';
import { startLoopbackCluster } from '../loopback-cluster.ts';

const QUICK = { compactEveryMs: 20, graceMs: 50 };

const clientOf = (cluster, node = cluster.master) => clusterThrough(cluster.rpc, node);
const blocksOf = (cluster) => cluster.master.namespace.files.get('log').blocks;
const read = async (cluster) => buffer((await readFile(clientOf(cluster), 'log')).bytes);
const joinsIn = (cluster) => cluster.entries.filter(({ command }) => command.type === 'sdfs.join');

/** Compaction waits until `resume` is called, which starts a new master. */
async function startPaused(nodeCount, graceMs = QUICK.graceMs) {
  const cluster = await startLoopbackCluster(nodeCount, { graceMs });
  const resume = (master = cluster.master) => {
    cluster.timings.compactEveryMs = QUICK.compactEveryMs;
    cluster.elect(undefined);
    cluster.elect(master);
  };
  return { cluster, resume };
}

/** Leaves what `count` appends would, and gives their bytes. */
async function appendMany(cluster, count, sizeBytes = 20) {
  const { uploadId } = await cluster.master.call(sdfs.beginUpload, { names: [], sizesBytes: [] });
  const records = Array.from({ length: count }, (_, at) =>
    makeRecord(`${uploadId}-${at}`, bytesOf(`piece ${at}`, sizeBytes)),
  );
  for (const node of cluster.nodes)
    for (const slice of slicesOf(records, MAX_BLOCKS_PER_REQUEST)) await node.write(slice);
  const holderIds = cluster.nodes.map(({ id }) => id);
  const file = { name: 'log', digest: '', blocks: records.map(({ block }) => ({ ...block, holderIds })) };
  await cluster.master.call(sdfs.commitAppend, { uploadId, file, isLast: true });
  return Buffer.concat(records.map(({ data }) => data));
}

/** Resolves once the file is that short, and the nodes' disks hold its blocks and no others. */
async function compacted(cluster, mostBlocks, nodes = cluster.nodes) {
  await waitFor(async () => {
    const ids = blocksOf(cluster).map(({ id }) => id);
    const inventories = await Promise.all(nodes.map((node) => node.inventory()));
    return ids.length <= mostBlocks && inventories.every((held) => `${held}` === `${ids.toSorted()}`);
  });
}

test('appenders lose nothing meanwhile, and the master then comes to rest', async () => {
  const cluster = await startLoopbackCluster(3, QUICK);
  const linesOf = (writer) => Array.from({ length: 25 }, (_, at) => `${writer} ${at}\n`);
  const appendAll = async (node) => {
    for (const line of linesOf(node.id))
      await appendFile(clientOf(cluster, node), Readable.from([Buffer.from(line)]), 'log');
  };
  await Promise.all(cluster.nodes.map(appendAll));
  await waitFor(() => cluster.master.namespace.blocks.compactionCandidates.size === 0);
  await compacted(cluster, 20);
  const lines = String(await read(cluster)).split(/(?<=\n)/);
  for (const { id } of cluster.nodes)
    expect(lines.filter((line) => line.startsWith(id))).toEqual(linesOf(id));
  const lastAppend = cluster.entries.findLastIndex(({ command }) => command.type === 'sdfs.append');
  expect(cluster.entries.indexOf(joinsIn(cluster)[0])).toBeLessThan(lastAppend);
  expect(cluster.master.logged(/^Compaction joined: \d+ blocks .* of "log"/)).not.toEqual([]);
  expect(cluster.master.namespace.trash.total.fileCount).toBe(0);
});

test('readers and a task that began before get their bytes after the old blocks are deleted', async () => {
  const { cluster, resume } = await startPaused(2);
  const content = await appendMany(cluster, 1500);
  const client = clientOf(cluster);
  const { id } = await client.call(sdfs.lookupFile, { name: 'log' });
  const halfway = (await readFile(client, 'log')).bytes[Symbol.asyncIterator]();
  const { value: head } = await halfway.next();
  const unstarted = await readFile(client, 'log', { start: 33, end: 29_001 });
  const folder = temporaryFolder();
  const localNode = { cluster: client, blocksFolder: folder, nodeId: () => 'another' };
  const input = new ReplicatedInput(localNode, new AbortController().signal);
  const stage = async (start, end) => {
    await using stagingFile = new StagingFile(join(folder, `staged-${start}`), 0);
    const extents = await input.stage([{ path: replicatedLocator(id), start, end }], stagingFile);
    const pieces = extents.toSorted((a, b) => a.start - b.start);
    const bytes = readFileSync(stagingFile.path);
    return Buffer.concat(
      pieces.map(({ offset, ...at }) => bytes.subarray(offset, offset + at.end - at.start)),
    );
  };
  await stage(0, 10);

  await appendMany(cluster, 10);
  resume();
  await compacted(cluster, 2);
  const rest = await buffer({ [Symbol.asyncIterator]: () => halfway });
  expect(rest.length).toBeGreaterThan(0);
  expect(Buffer.concat([head, rest]).equals(content)).toBe(true);
  expect((await buffer(unstarted.bytes)).equals(content.subarray(33, 29_001))).toBe(true);
  // The first range lies in blocks that the task knows, and the second reaches beyond them.
  for (const [start, end] of [
    [15, 3000],
    [4000, content.length],
  ])
    expect((await stage(start, end)).equals(content.subarray(start, end))).toBe(true);
  await input.close();
});

test('a stale read through a node that lags needs no master to find the joined blocks', async () => {
  const { cluster, resume } = await startPaused(2);
  const content = await appendMany(cluster, 600);
  const holders = [...cluster.nodes];
  const laggard = await cluster.add();
  laggard.isLagging = laggard.isLeaving = true;
  resume();
  await compacted(cluster, 1, holders);
  cluster.elect(undefined);
  const { bytes } = await readFile(clientOf(cluster, laggard), 'log', { stale: true });
  expect(laggard.namespace.files.get('log').blocks).toHaveLength(600);
  expect((await buffer(bytes)).equals(content)).toBe(true);
});

test('a rotten replica is passed over and reported', async () => {
  const { cluster, resume } = await startPaused(2, 2000);
  const content = await appendMany(cluster, 8, 300 * KIB);
  cluster.nodes[1].rot(blocksOf(cluster)[3]);
  resume();
  await compacted(cluster, 1);
  expect((await read(cluster)).equals(content)).toBe(true);
  expect(cluster.nodes[1].logged(/^Found corrupt/)).toHaveLength(1);
});

test('a block that is lost stays in its place, and those on both sides of it are joined', async () => {
  const { cluster, resume } = await startPaused(2);
  await appendMany(cluster, 21);
  const { id } = blocksOf(cluster)[10];
  for (const node of cluster.nodes) await node.call(deleteBlocks, { ids: [id] });
  resume();
  await waitFor(() => blocksOf(cluster).length === 3);
  expect(blocksOf(cluster).map(({ sizeBytes }) => sizeBytes)).toEqual([200, 20, 200]);
  expect(cluster.master.logged(/^Could not compact a file: "log" stays as it is/)).toHaveLength(1);
});

test.each(['dead', 'full'])('it waits while a node that the replicas need is %s', async (fault) => {
  const { cluster, resume } = await startPaused(3);
  const content = await appendMany(cluster, 30);
  const { master } = cluster;
  const last = cluster.nodes[2];
  const call = master.rpc.call.bind(master.rpc);
  const spy = vi.spyOn(master.rpc, 'call').mockImplementation(async (peer, method, ...rest) => {
    const answer = await call(peer, method, ...rest);
    return peer.id === last.id && method === blockSpace ? { ...answer, freeBytes: 1000 } : answer;
  });
  if (fault === 'dead') await last.stop();
  // A file that two nodes can keep shows that the master has been at work.
  const { request } = await cluster.upload(Array(8).fill('other'), {
    replicas: 2,
    on: cluster.nodes.slice(0, 2),
    sizeBytes: 9,
  });
  const blocks = request.files.flatMap((file) => file.blocks);
  await master.call(sdfs.commitFiles, { ...request, files: [{ ...request.files[0], blocks }] });
  resume();
  await waitFor(() => master.namespace.files.get('other').blocks.length === 1);
  expect(blocksOf(cluster)).toHaveLength(30);

  spy.mockRestore();
  if (fault === 'dead') await last.start();
  resume();
  await waitFor(() => blocksOf(cluster).length === 1);
  expect(cluster.holdersOf(blocksOf(cluster)[0])).toHaveLength(3);
  expect((await read(cluster)).equals(content)).toBe(true);
});

test('what a deposed master had the nodes write is cleared away, and the next master starts over', async () => {
  const { cluster, resume } = await startPaused(2);
  const content = await appendMany(cluster, 30);
  const [first, second] = cluster.nodes;
  const call = first.rpc.call.bind(first.rpc);
  vi.spyOn(first.rpc, 'call').mockImplementation(async (peer, method, ...rest) => {
    const answer = await call(peer, method, ...rest);
    if (method === joinBlocks) cluster.elect(second);
    return answer;
  });
  cluster.timings.leaseMs = 1000;
  resume(first);
  await waitFor(() => second.logged(/^Ended 1 silent upload/).length > 0);
  await compacted(cluster, 1);
  expect(joinsIn(cluster)).toHaveLength(1);
  expect((await read(cluster)).equals(content)).toBe(true);
});
