// What a shell variable that is not set, an unmounted disk or a failed pipe must not do to stored files.

import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { putFile } from '../../../src/client/files/put-file.ts';
import { putFolder } from '../../../src/client/files/put-folder.ts';
import { restore } from '../../../src/sdfs/methods.ts';
import { temporaryFolder, type Files } from '../../support/folders.ts';
import { startFileStore } from '../file-store.ts';

test.each<[string, Files, string]>([
  ['/', { new: 'n' }, 'the root of SDFS'],
  ['//', { new: 'n' }, 'the root of SDFS'],
  ['./', { new: 'n' }, 'the root of SDFS'],
  ['www/', { new: 'n' }, 'has none of the files in "www/"'],
  ['www//a', { new: 'n' }, 'has none of the files'],
  ['www', {}, 'is empty'],
  ['www', { '.not-mounted': '' }, 'has only hidden files'],
  ['www', { 'bad\nname': '' }, 'no file that can be read'],
])('--delete on %j from %j needs --force', async (prefix, files, cause) => {
  const store = await startFileStore(1);
  await store.put('www/a/index', 'x');
  const tree = temporaryFolder(files);
  mkdirSync(join(tree, 'lost+found'));
  const options = { deleteMissing: true };
  await expect(putFolder(store.cluster, tree, prefix, options)).rejects.toThrow(cause);
  expect(store.names()).toEqual(['www/a/index']);
  await putFolder(store.cluster, tree, prefix, { ...options, force: true }).catch(() => undefined);
  expect(store.names()).not.toContain('www/a/index');
});

test('the root of this machine is refused in any spelling, before it is read', async () => {
  const store = await startFileStore(1);
  const link = join(temporaryFolder(), 'link');
  symlinkSync('/', link);
  // Should the refusal fail, the signal keeps the whole disk from being read.
  const options = { signal: AbortSignal.abort() };
  for (const path of ['/', '//', '/.', link])
    await expect(putFolder(store.cluster, path, 'www', options)).rejects.toThrow(
      'is the root of this machine',
    );
});

test('if no file can be read after all, none is deleted, and none is said to be stored', async () => {
  const store = await startFileStore(1);
  await store.put('t/old', 'x');
  const tree = temporaryFolder({ vanishes: 'x' });
  const onProgress = (): void => rmSync(join(tree, 'vanishes'), { force: true });
  await expect(putFolder(store.cluster, tree, 't', { deleteMissing: true, onProgress })).rejects.toThrow(
    /^No file was stored, and 1 could not be\. .*vanishes/,
  );
  expect(store.names()).toEqual(['t/old']);
});

test('one restore undoes what --delete removed before and after the upload', async () => {
  const store = await startFileStore(1);
  await putFolder(store.cluster, temporaryFolder({ 'a/b': '1', gone: '2', kept: '3' }), 't');
  await putFolder(store.cluster, temporaryFolder({ a: '1', kept: '3' }), 't', { deleteMissing: true });
  store.apply({ type: 'sdfs.rename', from: 't/a', to: 'aside', force: false });
  await store.cluster.call(restore, { requestId: 'undo', name: 't' });
  expect(store.names()).toEqual(['aside', 't/a/b', 't/gone', 't/kept']);
});

test('an empty pipe makes a file, and replaces one only with force', async () => {
  const store = await startFileStore(1);
  await store.put('new', '');
  await store.put('report', 'text');
  await expect(store.put('report', '')).rejects.toThrow('The input is empty');
  await expect(store.put('report', 'other')).rejects.toMatchObject({ code: 'recently-written' });
  // A yes to overwriting a recent file is no yes to emptying it.
  const confirmOverwrite = async (): Promise<boolean> => true;
  await expect(store.put('report', '', { confirmOverwrite })).rejects.toThrow('The input is empty');
  await expect(putFile(store.cluster, '/dev/null', 'report', { confirmOverwrite })).rejects.toThrow(
    'The input is empty',
  );
  expect(String(await store.read('report'))).toBe('text');
  await store.put('report', '', { force: true });
  expect([await store.read('new'), await store.read('report')].map(String)).toEqual(['', '']);
  expect(store.namespace.uploads.open.size).toBe(0);
});

test('an empty pipe spares a file that was made while it was open', async () => {
  const store = await startFileStore(1);
  const pipe: AsyncIterable<Buffer> = {
    async *[Symbol.asyncIterator]() {
      await store.put('report', 'text');
      yield* Readable.from([]);
    },
  };
  await expect(
    putFile(store.cluster, pipe, 'report', { confirmOverwrite: async () => true }),
  ).rejects.toThrow('The input is empty');
  expect(String(await store.read('report'))).toBe('text');
});
