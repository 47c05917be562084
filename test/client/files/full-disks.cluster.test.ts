// Writes to nodes whose disks are full, and room from the trash. Each node is told that its disk has a size of
// the test's choice, and the blocks on it are real. The test of this name in test/cli uses real disks.

import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { expect, test, vi } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { appendFile, putFile } from '../../../src/client/files/put-file.ts';
import { BLOCK_BYTES, writeBlocks } from '../../../src/sdfs/blocks/methods.ts';
import { makeRecord } from '../../../src/sdfs/blocks/record.ts';
import * as sdfs from '../../../src/sdfs/methods.ts';
import { makeRoom } from '../../../src/sdfs/methods.ts';
import type { WriteOptions } from '../../../src/sdfs/transfer/transfer.ts';
import { bytesOf, diskBytes } from '../../sdfs/blocks/holders.ts';
import { waitFor } from '../../support/waiting.ts';
import { startFileStore, type FileStore } from '../file-store.ts';

const { capacities } = vi.hoisted(() => ({ capacities: new Map<string, () => number>() }));

// As on virtiofs, the size for transfers is 256 times the unit of the counts.
vi.mock('node:fs/promises', async (original) => {
  const real = await original<typeof import('node:fs/promises')>();
  const statfs = async (path: string) => {
    const freeBytes = capacities.get(path)?.();
    if (freeBytes === undefined) return real.statfs(path);
    return {
      bsize: 256 * 512,
      frsize: 512,
      blocks: 20_000,
      bavail: Math.floor(Math.max(freeBytes, 0) / 512),
    };
  };
  return { ...real, statfs };
});

const GRACE_MS = 1500;

function resize(store: FileStore, sizesMib: number[]): void {
  for (const [index, { folder }] of store.nodes.entries()) {
    const usedBytes = () => {
      for (;;) {
        try {
          return diskBytes(join(folder, 'files'));
        } catch (error) {
          if (error.code !== 'ENOENT') throw error;
        }
      }
    };
    capacities.set(folder, () => sizesMib[index] * MIB - usedBytes());
  }
}

async function storeWith(sizesMib: number[], graceMs = 300): Promise<FileStore> {
  const store = await startFileStore(sizesMib.length, { graceMs });
  resize(store, sizesMib);
  return store;
}

function put(store: FileStore, name: string, sizeMib: number, options: WriteOptions = {}) {
  const data = bytesOf(name, sizeMib * MIB);
  return putFile(store.cluster, Readable.from([data]), name, { sizeBytes: data.length, ...options });
}

function remove(store: FileStore, name: string, purge = false) {
  return store.cluster.call(sdfs.deleteFiles, { requestId: randomUUID(), names: [name], purge });
}

async function putInTrash(store: FileStore, names: string[], options: WriteOptions = {}): Promise<void> {
  for (const name of names) {
    await put(store, name, 1, options);
    await remove(store, name);
  }
}

function trashOf({ namespace }: FileStore): string[] {
  return [...namespace.trash.oldestFirst()].map(({ file }) => file.name);
}

test('a write goes on without one full node of four, is warned, and drops nothing', async () => {
  const store = await storeWith([9, 9, 1.5, 9]);
  const full = store.nodes[2].holder.address;
  await putInTrash(store, ['old']);
  const onWarning = vi.fn();
  await put(store, 'a', 1, { onWarning });
  await appendFile(store.cluster, Readable.from([bytesOf('b', MIB)]), 'a', { onWarning });
  expect(await store.holderIds('a')).toEqual(Array(2).fill(['n0', 'n1', 'n3']));
  expect(onWarning.mock.calls).toEqual(
    Array(2).fill([expect.stringContaining(`The disk of ${full} is full`)]),
  );
  expect(trashOf(store)).toEqual(['old']);
  const { nodes, underReplicated } = await store.cluster.call(sdfs.storeStatus, {});
  expect(underReplicated).toBe(2);
  expect(nodes.map(({ isFull }) => isFull)).toEqual([false, false, true, false]);
  expect(nodes[2].freeBytes! / MIB).toBeCloseTo(0.5, 1);
});

test('a node with room takes the place of a full one, and nobody is warned', async () => {
  const store = await storeWith([0, 9, 9, 9, 9]);
  const onWarning = vi.fn();
  await put(store, 'a', 1, { onWarning });
  expect(await store.holderIds('a')).toEqual([['n1', 'n2', 'n3', 'n4']]);
  expect(onWarning).not.toHaveBeenCalled();
});

test.each([[[9, 0, 0, 9]], [[9, 0]], [[0]]])(
  'with disks of %j MiB a write is refused by name',
  async (sizes) => {
    const store = await storeWith(sizes);
    const error = await put(store, 'a', 1).catch((failure) => failure);
    for (const [index, { holder }] of store.nodes.entries())
      expect(error.message.includes(`${holder.address}: Its disk is full`)).toBe(sizes[index] === 0);
    expect(store.names()).toEqual([]);
  },
);

test('a full node that returns before the commit does not hold it up', async () => {
  const store = await storeWith([20, 20, 20, 0]);
  store.setState(store.nodes[3], 'failed');
  const pipe = new PassThrough();
  const putting = putFile(store.cluster, pipe, 'a');
  pipe.write(bytesOf('a', BLOCK_BYTES));
  await waitFor(async () => (await store.replicaCount()) === 3);
  store.setState(store.nodes[3], 'alive');
  pipe.end();
  await putting;
  expect(await store.holderIds('a')).toEqual([['n0', 'n1', 'n2']]);
});

test('the log takes a short block only with most of its replicas, and full nodes for the rest', async () => {
  const store = await storeWith([9, 9, 9, 9]);
  const commit = async (holderIds: string[], fullIds?: string[]) => {
    const request = { requestId: randomUUID(), names: [], sizesBytes: [] };
    const { uploadId } = await store.cluster.call(sdfs.beginUpload, request);
    const blocks = [{ id: `${uploadId}-0`, sizeBytes: 1, checksum: 0, holderIds, fullIds }];
    const files = [{ name: uploadId, digest: '', blocks }];
    return store.cluster.call(sdfs.commitFiles, { requestId: randomUUID(), uploadId, files });
  };
  const refused = { code: 'too-few-replicas' };
  await expect(commit(['n0', 'n1', 'n2'])).rejects.toMatchObject(refused);
  await expect(commit(['n0', 'n1', 'n2'], ['n2', 'gone'])).rejects.toMatchObject(refused);
  await expect(commit(['n0', 'n1'], ['n2', 'n3'])).rejects.toMatchObject(refused);
  await commit(['n0', 'n1', 'n2'], ['n3']);
});

test('the oldest versions make way, no more than are needed, and the log says so', async () => {
  const store = await storeWith([4.5, 4.5, 4.5, 4.5]);
  await putInTrash(store, ['d', 'c', 'b', 'a']);
  await put(store, 'new', 2);
  expect(trashOf(store)).toEqual(['b', 'a']);
  expect((await store.read('new')).equals(bytesOf('new', 2 * MIB))).toBe(true);
  expect(store.nodes[0].logged).toContainEqual(
    expect.stringMatching(/^Dropped from the trash before their time, to make room .* 2 old versions/),
  );
});

test('a version stays if dropping it would free nothing on the full nodes', async () => {
  const store = await storeWith([0, 9]);
  await putInTrash(store, ['elsewhere'], { replicas: 1 });
  resize(store, [3.5, 9]);
  const copy = (from: string, to: string) =>
    store.cluster.call(sdfs.copyFiles, { requestId: randomUUID(), from, to });
  for (const name of ['copied', 'twin']) {
    await put(store, name, 1);
    await copy(name, `${name}-2`);
    await remove(store, name);
  }
  await remove(store, 'twin-2');
  await putInTrash(store, ['newest']);
  await put(store, 'new', 1);
  expect(trashOf(store)).toEqual(['elsewhere', 'copied', 'newest']);
});

test('a write that cannot fit drops nothing, even if its first block could', async () => {
  const store = await storeWith([18, 18, 18]);
  await putInTrash(store, ['a', 'b', 'c']);
  await expect(put(store, 'large', 19)).rejects.toThrow('Its disk is full');
  expect(trashOf(store)).toEqual(['a', 'b', 'c']);
  await put(store, 'fits', 16.5);
  expect(trashOf(store)).toEqual(['c']);
});

test('what a failed write has left makes way before any version does', async () => {
  const store = await storeWith([3.5]);
  await putInTrash(store, ['old']);
  const [{ holder }] = store.nodes;
  const { uploadId } = await store.cluster.call(sdfs.beginUpload, {
    requestId: randomUUID(),
    names: [],
    sizesBytes: [],
  });
  const { block, table, data } = makeRecord(`${uploadId}-0`, bytesOf('left', 2 * MIB));
  await (
    await store.cluster.rpc.open(holder, writeBlocks, { blocks: [block] }, { body: [table, data] })
  ).toArray();
  await store.cluster.call(sdfs.endUpload, { uploadId });
  const request = {
    nodeIds: [holder.id],
    neededCount: 1,
    sizeBytes: 2 * MIB,
    leastBytes: 2 * MIB,
    waitedMs: 0,
  };
  expect(await store.cluster.call(makeRoom, request)).toBe('made');
  expect(trashOf(store)).toEqual(['old']);
});

test('a purged file makes way before any version does, and before its grace is over', async () => {
  const store = await storeWith([2.5], GRACE_MS);
  await putInTrash(store, ['old']);
  await put(store, 'purged', 1);
  // A new master takes every file for being read, until it has led for as long as the grace.
  await put(store, 'probe', 0.25);
  await remove(store, 'probe', true);
  await waitFor(() => store.namespace.retired.size === 0);
  const freed = vi.spyOn(store, 'apply');
  const [{ id }] = store.namespace.files.require('purged').blocks;
  await remove(store, 'purged', true);
  await put(store, 'new', 1);
  expect(trashOf(store)).toEqual(['old']);
  // The end of the grace names the file again, and finds it gone.
  await waitFor(() => freed.mock.calls.filter(([command]) => command.fileIds?.includes(id)).length === 2);
});

test('a version that is being read is passed over', async () => {
  const store = await storeWith([2.5], GRACE_MS);
  await putInTrash(store, ['read', 'unread']);
  const { id } = await store.cluster.call(sdfs.lookupFile, { name: 'read', version: 1 });
  const reader = setInterval(() => void store.cluster.call(sdfs.keepReading, { fileIds: [id] }), 100);
  await put(store, 'new', 1).finally(() => clearInterval(reader));
  expect(trashOf(store)).toEqual(['read']);
});

test('a new master has a writer wait for room, however long it has waited for the last master', async () => {
  const store = await storeWith([1.5], 600_000);
  await putInTrash(store, ['old']);
  const request = { nodeIds: [store.nodes[0].holder.id], neededCount: 1, sizeBytes: MIB, leastBytes: MIB };
  expect(await store.cluster.call(sdfs.makeRoom, { ...request, waitedMs: 700_000 })).toBe('wait');
});

test('writers that need room at the same time all get it', async () => {
  const store = await storeWith([8.5, 8.5, 8.5]);
  await putInTrash(store, [...'abcdefgh']);
  await Promise.all([...'12345'].map((name) => put(store, name, 1)));
  expect(store.names()).toEqual([...'12345']);
  expect(trashOf(store)).toContain('h');
});
