import { execFileSync } from 'node:child_process';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { expect, test, vi } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { putFile } from '../../../src/client/files/put-file.ts';
import { BLOCK_BYTES } from '../../../src/sdfs/blocks/methods.ts';
import { renewUpload } from '../../../src/sdfs/methods.ts';
import type { TransferProgress } from '../../../src/sdfs/transfer/transfer.ts';
import { OverwritePolicy, UploadSession } from '../../../src/sdfs/transfer/upload.ts';
import { bytesOf, recordOf } from '../../sdfs/blocks/holders.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { startFileStore } from '../file-store.ts';

test.each([0, 1, BLOCK_BYTES, BLOCK_BYTES + 1])(
  '%i bytes are stored alike from a file and from a stream',
  async (size) => {
    const store = await startFileStore(1);
    const data = bytesOf('a', size);
    const reports: TransferProgress[] = [];
    const options = { onProgress: (progress: TransferProgress) => reports.push(progress) };
    const path = join(temporaryFolder({ a: data }), 'a');
    expect(await putFile(store.cluster, path, '/in//file', options)).toEqual({
      name: 'in/file',
      sizeBytes: size,
    });
    expect(reports.at(-1)).toEqual({ doneBytes: size, totalBytes: size, doneFiles: 1, totalFiles: 1 });
    await putFile(store.cluster, Readable.from([data.subarray(0, 7), data.subarray(7)]), 'stream', options);
    expect(reports.at(-1)).toMatchObject({ doneBytes: size, totalBytes: undefined });
    for (const name of ['in/file', 'stream']) expect((await store.read(name)).equals(data)).toBe(true);
    expect(store.namespace.files.get('stream')?.digest).toBe(store.namespace.files.get('in/file')?.digest);
    expect(store.namespace.uploads.open.size).toBe(0);
  },
);

test('a named pipe, and a file whose size is not what it says, are read to their end', async () => {
  const store = await startFileStore(1);
  const pipe = join(temporaryFolder(), 'pipe');
  execFileSync('mkfifo', [pipe]);
  const data = bytesOf('a', MIB);
  await Promise.all([putFile(store.cluster, pipe, 'piped'), writeFile(pipe, data)]);
  expect((await store.read('piped')).equals(data)).toBe(true);
  await putFile(store.cluster, '/proc/self/status', 'status');
  expect(String(await store.read('status'))).toMatch(/^Name:/);
});

test('a source or a name that will not do is named, and nothing begins', async () => {
  const store = await startFileStore(1);
  const folder = temporaryFolder({ a: 'x' });
  const put = (from: string, name = 'a') => putFile(store.cluster, join(folder, from), name);
  await expect(put('nothing')).rejects.toThrow(/Cannot read .*nothing: no such file/);
  await expect(put('.')).rejects.toThrow(/is a folder\. Store it with putdir/);
  await expect(put('a', '../a')).rejects.toMatchObject({ code: 'bad-name', exitStatus: 2 });
  expect(store.namespace.position.index).toBe(0);
});

test('a name that was just written is overwritten only with force or a yes', async () => {
  const store = await startFileStore(1);
  await store.put('a', 'first');
  await expect(store.put('a', 'no')).rejects.toMatchObject({ code: 'recently-written' });
  await expect(store.put('a', 'no', { confirmOverwrite: async () => false })).rejects.toThrow('--force');
  expect(String(await store.read('a'))).toBe('first');
  const confirmOverwrite = vi.fn(async () => true);
  await store.put('a', 'second', { confirmOverwrite });
  expect(confirmOverwrite.mock.calls).toEqual([[expect.objectContaining({ name: 'a', count: 1 })]]);
  await store.put('a', 'third', { force: true });
  expect(String(await store.read('a'))).toBe('third');
});

test.each([
  ['an interruption', 'Ctrl-C', (_: PassThrough, stop: AbortController) => stop.abort(new Error('Ctrl-C'))],
  [
    'input that fails',
    'Cannot read the input: broken',
    (input: PassThrough) => input.destroy(new Error('broken')),
  ],
])('%s keeps the old file, and the space comes back', async (_, message, disturb) => {
  const store = await startFileStore(2, { leaseMs: 3_600_000 });
  await store.put('a', 'old');
  const [input, stop] = [new PassThrough(), new AbortController()];
  const putting = putFile(store.cluster, input, 'a', { force: true, signal: stop.signal });
  input.write(Buffer.alloc(BLOCK_BYTES + 5));
  await waitFor(async () => (await store.replicaCount()) === 4);
  disturb(input, stop);
  await expect(putting).rejects.toThrow(message);
  expect(String(await store.read('a'))).toBe('old');
  await waitFor(async () => (await store.replicaCount()) === 2);
});

test('a put that waits for input renews its lease, and stops when it has lost it', async () => {
  const store = await startFileStore(1);
  const call = vi.spyOn(store.cluster, 'call');
  const putting = putFile(store.cluster, new PassThrough(), 'a');
  await waitFor(() => store.namespace.uploads.open.size === 1);
  store.apply({ type: 'sdfs.end', uploadIds: [...store.namespace.uploads.open.keys()] });
  await expect(putting).rejects.toMatchObject({ code: 'upload-expired' });
  expect(call.mock.calls.map(([method]) => method)).toContain(renewUpload);
});

test('a file of more blocks than one request takes is committed in parts, and read back', async () => {
  const store = await startFileStore(1);
  const stop = new AbortController();
  const request = {
    names: [],
    sizeBytes: 1,
    replicas: 1,
    overwritePolicy: new OverwritePolicy({}),
    stop,
    signal: stop.signal,
  };
  const lease = await UploadSession.begin(store.cluster, request);
  const records = Array.from({ length: 603 }, (_, index) => recordOf(`${lease.uploadId}-${index}`, 3));
  for (let index = 0; index < records.length; index += 201)
    await store.nodes[0].write(...records.slice(index, index + 201));
  const blocks = records.map(({ block }) => ({ ...block, holderIds: [store.nodes[0].id] }));
  const parts = { before: blocks.slice(0, 1), long: blocks.slice(1, -1), next: blocks.slice(-1) };
  await lease.commit(
    Object.entries(parts).map(([name, blocks]) => ({ name, digest: '', blocks })),
    true,
  );
  await lease.end();
  expect(await store.read('long')).toEqual(Buffer.concat(records.slice(1, -1).map(({ data }) => data)));
  expect(await store.read('next')).toEqual(records[602].data);
});
