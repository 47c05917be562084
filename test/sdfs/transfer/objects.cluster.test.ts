// Objects on real block stores: written under a lease, read by id, and looked after like files.

import { once } from 'node:events';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { expect, test, vi } from 'vitest';
import { RpcError } from '../../../src/net/method.ts';
import { runFsck } from '../../../src/sdfs/batches.ts';
import { deleteBlocks, readBlocks } from '../../../src/sdfs/blocks/methods.ts';
import { SMALL_BLOCK_BYTES } from '../../../src/sdfs/blocks/record.ts';
import * as sdfs from '../../../src/sdfs/methods.ts';
import { readRanges } from '../../../src/sdfs/transfer/download.ts';
import { writeObjects } from '../../../src/sdfs/transfer/objects.ts';
import { clusterThrough } from '../../../src/sdfs/transfer/transfer.ts';
import { startFileStore } from '../../client/file-store.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { bytesOf } from '../blocks/holders.ts';

const LARGE = bytesOf('large', SMALL_BLOCK_BYTES + 10);

async function readAll(cluster, ranges) {
  const buffers = await Array.fromAsync(readRanges(cluster, ranges));
  return ranges.map((_, at) =>
    Buffer.concat(buffers.filter(({ index }) => index === at).map(({ bytes }) => bytes)),
  );
}

async function adopted(store, contents) {
  const written = await writeObjects(
    store.cluster,
    contents.map((from) => ({ from })),
  );
  written.forget();
  return store.namespace.jobData.adopt('job', written.uploadId).map(({ id }) => id);
}

test('a slow node gets a replica only where no other could', async () => {
  const store = await startFileStore(3);
  const holdersWith = async (replicas) => {
    const options = { replicas, slowNodeIds: ['n0'] };
    const { uploadId, forget } = await writeObjects(store.cluster, [{ from: LARGE }], options);
    forget();
    const [{ id }] = store.namespace.jobData.adopt('job', uploadId);
    return store.namespace.jobData.placesOf(id)[0].holderIds;
  };
  expect(await holdersWith(2)).toEqual(['n1', 'n2']);
  expect(await holdersWith(3)).toEqual(['n0', 'n1', 'n2']);
});

test('files, bytes and streams become objects in order, with no name in SDFS', async () => {
  const store = await startFileStore(2);
  const folder = temporaryFolder({ small: 'one', empty: '' });
  const cluster = clusterThrough(store.cluster.rpc, store.nodes[1].holder);
  const many = Array.from({ length: 1300 }, (_, n) => Buffer.from(`file ${n}`));
  const { uploadId, objects, forget } = await writeObjects(cluster, [
    { from: join(folder, 'small'), name: '../as typed', sizeBytes: 3 },
    { from: join(folder, 'empty'), sizeBytes: 0 },
    { from: LARGE },
    { from: Readable.from([Buffer.from('piped')]), name: '../as typed' },
    ...many.map((from) => ({ from })),
  ]);
  forget();

  expect(store.namespace.jobData.adopt('job', uploadId)).toEqual(objects.filter(({ id }) => id !== ''));
  const contents = [Buffer.from('one'), Buffer.alloc(0), LARGE, Buffer.from('piped'), ...many];
  expect(Buffer.concat(await readAll(cluster, objects)).equals(Buffer.concat(contents))).toBe(true);
  const ranges = [
    { id: objects[2].id, start: LARGE.length - 3, end: 2 ** 30 },
    { id: objects[0].id, start: 1, end: 2 },
  ];
  expect(await readAll(cluster, ranges)).toEqual([LARGE.subarray(-3), Buffer.from('n')]);
  expect(store.nodes[0].streams).not.toContain(readBlocks.name);
  expect(await store.cluster.call(sdfs.listFiles, { name: '' })).toEqual({ files: [] });
  expect(await store.cluster.call(sdfs.storeStatus, {})).toMatchObject({
    fileCount: 0,
    scratch: { fileCount: 1303 },
  });
  const { checked } = await runFsck((from) => store.cluster.call(sdfs.fsckPage, { from }));
  expect(checked.blockCount).toBe(1303);
});

test('objects are published as one file with no copy, and a pin outlasts its deletion', async () => {
  const store = await startFileStore(1, { graceMs: 0 });
  const { jobData } = store.namespace;
  const ids = await adopted(store, [Buffer.from('tail'), LARGE]);
  const { id } = jobData.publishFile('job', 'out', ids.toReversed(), { nowMs: 0 });
  const whole = Buffer.concat([LARGE, Buffer.from('tail')]);
  expect([(await store.read('out')).equals(whole), await store.replicaCount()]).toEqual([true, 2]);
  await expect(readAll(store.cluster, [{ id: ids[0] }])).rejects.toMatchObject({ code: 'not-found' });

  jobData.pin('reader', [id]);
  await store.put('unpinned', 'x');
  store.apply({ type: 'sdfs.delete', names: ['out', 'unpinned'], ignoreMissing: false });
  await waitFor(async () => (await store.replicaCount()) < 3);
  expect((await readAll(store.cluster, [{ id }]))[0].equals(whole)).toBe(true);

  jobData.release('reader');
  await waitFor(async () => (await store.replicaCount()) === 0);
  expect((await store.cluster.call(sdfs.storeStatus, {})).scratch).toEqual({ fileCount: 0, sizeBytes: 0 });
});

test.each(['forget', 'abandon'])(
  'after %s, objects that no job took are freed and cannot be adopted',
  async (ending) => {
    const store = await startFileStore(1, {
      leaseMs: ending === 'forget' ? 2 * sdfs.RENEW_EVERY_MS : 3_600_000,
    });
    const written = await writeObjects(store.cluster, [{ from: LARGE }]);
    await written[ending]();

    await waitFor(async () => (await store.replicaCount()) === 0);
    expect(() => store.namespace.jobData.adopt('job', written.uploadId)).toThrow(/is over/);
  },
);

test('fsck finds a damaged object, and it is repaired', async () => {
  const store = await startFileStore(2);
  const [id] = await adopted(store, [LARGE]);
  await store.cluster.rpc.call(store.nodes[1].holder, deleteBlocks, { ids: [id] });

  const { damagedFiles } = await runFsck((from) => store.cluster.call(sdfs.fsckPage, { from }));
  expect(damagedFiles).toMatchObject([{ name: `(job scratch ${id})`, underReplicated: 1 }]);
  await waitFor(async () => (await store.replicaCount()) === 2);
});

test('small files commit at the first try, on the nodes that they were written to', async () => {
  const store = await startFileStore(6);
  const apply = vi.spyOn(store, 'apply');
  const cluster = clusterThrough(store.cluster.rpc, store.nodes[5].holder);
  const written = await writeObjects(cluster, [{ from: Buffer.from('a') }, { from: Buffer.from('b') }]);
  written.forget();
  expect(apply.mock.calls.map(([{ type }]) => type)).toEqual(['sdfs.begin', 'sdfs.commit-objects']);
  for (const { id } of written.objects)
    expect(store.namespace.blocks.holds(store.nodes[5].id, id)).toBe(true);
  expect(await store.replicaCount()).toBe(2 * 4);
});

test('a copy to a silent node is given up once the master no longer lists that node', async () => {
  const { cluster } = await startFileStore(2);
  const silent = { id: 'silent', address: 'silent:7400' };
  let commitCount = 0;
  // The first commit is refused as by a new master, which has yet to hear that the node is dead.
  const call = async (method, request, options) => {
    if (method !== sdfs.commitObjects || ++commitCount > 1) return cluster.call(method, request, options);
    const data = { blockIds: [request.files[0].blocks[0].id], requiredCount: 3, nodes: [silent] };
    throw new RpcError('too-few-replicas', 'Too few.', { data });
  };
  const rpc = {
    open: cluster.rpc.open.bind(cluster.rpc),
    call: async (peer, method, request, options) => {
      if (peer !== silent) return cluster.rpc.call(peer, method, request, options);
      await once(options.signal, 'abort');
      throw options.signal.reason;
    },
  };
  const written = await writeObjects({ call, rpc }, [{ from: LARGE }]);
  written.forget();
  expect(commitCount).toBe(2);
  expect(await readAll(cluster, [{ id: written.objects[0].id }])).toEqual([LARGE]);
});
