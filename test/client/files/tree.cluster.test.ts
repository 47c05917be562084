// The names, seen one folder at a time.

import { expect, test } from 'vitest';
import { allFiles } from '../../../src/sdfs/batches.ts';
import { describeName, listChildren } from '../../../src/sdfs/methods.ts';
import { startFileStore } from '../file-store.ts';

test('a folder lists each of its own files and folders once, over any number of pages', async () => {
  const store = await startFileStore(1);
  const numbered = Array.from({ length: 1500 }, (_, at) => `many/${1000 + at}`);
  const names = [
    'a.txt',
    'a/b/c',
    'a/b/d',
    'a/e',
    'a0',
    ...numbered.map((name, at) => name + (at % 3 ? '' : '/x')),
  ];
  const { uploadId } = store.apply({ type: 'sdfs.begin', tag: 't', replicas: 1, names: [], nowMs: 0 });
  const files = names.map((name) => ({ name, digest: '', blocks: [] }));
  store.apply({ type: 'sdfs.commit', uploadId, files, quorum: { liveIds: [], stayingIds: [] }, nowMs: 0 });
  const list = (name) =>
    Array.fromAsync(allFiles((after) => store.cluster.call(listChildren, { name, after })));
  const shown = async (name) => (await list(name)).map((entry) => `${entry.kind} ${entry.name}`);
  expect(await shown('/')).toEqual(['file a.txt', 'folder a', 'file a0', 'folder many']);
  expect(await shown('a')).toEqual(['folder a/b', 'file a/e']);
  expect((await list('many')).map(({ name }) => name)).toEqual(numbered);
  const found = await Promise.all(
    ['', 'a/b', 'a0', 'a/x'].map((name) => store.cluster.call(describeName, { name })),
  );
  expect(found.map((entry) => entry?.kind)).toEqual(['folder', 'folder', 'file', undefined]);
});
