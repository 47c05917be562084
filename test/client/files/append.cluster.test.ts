// Appending through real holders, and reading what many appends leave.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import * as fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { KIB } from '../../../src/base/index.ts';
import { readFile } from '../../../src/client/files/get-file.ts';
import { appendFile } from '../../../src/client/files/put-file.ts';
import { ReplicatedInput, StagingFile } from '../../../src/jobs/executor/input-staging.ts';
import { replicatedLocator } from '../../../src/jobs/locators.ts';
import { BLOCK_BYTES, deleteBlocks } from '../../../src/sdfs/blocks/methods.ts';
import { inGroups } from '../../../src/sdfs/blocks/record.ts';
import * as sdfs from '../../../src/sdfs/methods.ts';
import { ProgressMeter } from '../../../src/sdfs/transfer/transfer.ts';
import { OverwritePolicy, Upload } from '../../../src/sdfs/transfer/upload.ts';
import { bytesOf } from '../../sdfs/blocks/holders.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { startFileStore } from '../file-store.ts';

const append = (store, name, content, options?) =>
  appendFile(store.cluster, Readable.from([Buffer.from(content)]), name, options);

/** Leaves what an append of each piece would, with one commit. */
async function appendEach(store, name, pieces) {
  const overwritePolicy = new OverwritePolicy({ force: true });
  const plan = {
    names: [],
    sizeBytes: 1,
    overwritePolicy,
    meter: new ProgressMeter({}, 0, 1),
    appends: {},
  };
  await Upload.run(store.cluster, plan, {}, async (upload) => {
    const blocks = [];
    for (const group of inGroups(pieces, ({ length }) => length)) {
      const files = await upload.sendSmallFiles(group.map((data) => ({ name, data })));
      blocks.push(...files.flatMap((file) => file.blocks));
    }
    await upload.finish([{ name, digest: '', blocks }]);
  });
}

test('appends at once each count once and stay whole, with the replicas of the file', async () => {
  const store = await startFileStore(3);
  await store.put('log', '', { replicas: 2 });
  const lines = Array.from({ length: 30 }, (_, at) => `${at} ${'x'.repeat(at % 7 ? at : 300 * KIB)}`);
  await Promise.all(lines.map((line) => append(store, 'log', `${line}\n`)));
  expect(
    String(await store.read('log'))
      .trimEnd()
      .split('\n')
      .sort(),
  ).toEqual(lines.sort());
  expect(await store.replicaCount()).toBe(60);
});

test('an append whose input fails adds nothing', async () => {
  const store = await startFileStore(1);
  await append(store, 'log', 'kept');
  async function* broken() {
    yield Buffer.alloc(BLOCK_BYTES + 1);
    throw new Error('the pipe broke');
  }
  await expect(appendFile(store.cluster, broken(), 'log')).rejects.toThrow('the pipe broke');
  expect(String(await store.read('log'))).toBe('kept');
  await expect.poll(() => store.replicaCount()).toBe(1);
});

test('thousands of small blocks read in few requests, by any range, as they were when opened', async () => {
  const store = await startFileStore(2);
  const pieces = Array.from({ length: 3000 }, (_, at) => bytesOf(`p${at}`, 1 + (at % 40)));
  await appendEach(store, 'log', pieces.slice(0, 1000));
  await append(store, 'log', bytesOf('large', 300 * KIB));
  await appendEach(store, 'log', pieces.slice(1000));
  const whole = Buffer.concat(pieces.toSpliced(1000, 0, bytesOf('large', 300 * KIB)));
  const opened = await readFile(store.cluster, 'log');
  await append(store, 'log', 'later');
  const requests = vi.spyOn(store.cluster.rpc, 'open');
  expect((await buffer(opened.bytes)).equals(whole)).toBe(true);
  expect(requests.mock.calls.length).toBeLessThan(20);

  const ids = store.namespace.files.get('log').blocks.map(({ id }) => id);
  await store.cluster.rpc.call(store.nodes[0].holder, deleteBlocks, { ids: ids.slice(500, 520) });
  const edge = fc.oneof(
    fc.nat(21_000),
    fc.nat(50_000).map((back) => whole.length - back),
  );
  await fc.assert(
    fc.asyncProperty(edge, edge, async (one, other) => {
      const [start, end] = [Math.min(one, other), Math.max(one, other)];
      const { bytes } = await readFile(store.cluster, 'log', { start, end });
      expect((await buffer(bytes)).equals(whole.subarray(start, end))).toBe(true);
    }),
    { seed: 1, numRuns: 15 },
  );
});

test('a task reads an append that its own node has not heard of yet', async () => {
  const store = await startFileStore(1);
  await append(store, 'log', 'one ');
  const old = await store.cluster.call(sdfs.lookupFile, { name: 'log' });
  await appendEach(store, 'log', [Buffer.from('two '), Buffer.from('three')]);
  const lagging = {
    rpc: store.cluster.rpc,
    call: (method, request) =>
      method === sdfs.lookupIds ? Promise.resolve([old]) : store.cluster.call(method, request),
  };
  const folder = temporaryFolder();
  const localNode = { cluster: lagging, blocksFolder: folder, nodeId: () => 'another' };
  const input = new ReplicatedInput(localNode, new AbortController().signal);
  await using stagingFile = new StagingFile(join(folder, 'staged'), 0);
  const extents = await input.stage([{ path: replicatedLocator(old.id), start: 1, end: 11 }], stagingFile);
  await input.close();
  expect(extents).toMatchObject([{ start: 1, end: 11, offset: 0 }]);
  expect(readFileSync(stagingFile.path, 'utf8')).toBe('ne two thr');
});
