// Patterns, levels and counts, over more files than one page holds.

import { expect, test, vi } from 'vitest';
import { filesMatching } from '../../../src/client/files/matching.ts';
import { allFiles, allPages } from '../../../src/sdfs/batches.ts';
import { countFolders, listLevels } from '../../../src/sdfs/methods.ts';
import { startFileStore, type FileStore } from '../file-store.ts';

async function storeWith(names: string[]): Promise<FileStore> {
  const store = await startFileStore(1);
  const { uploadId } = store.apply({
    type: 'sdfs.begin',
    tag: 'abc',
    replicas: 1,
    names: [],
    force: true,
    nowMs: 0,
  }) as { uploadId: string };
  const files = names.map((name) => ({ name, digest: '', blocks: [] }));
  const quorum = { liveIds: [], stayingIds: [] };
  store.apply({ type: 'sdfs.commit', uploadId, files, quorum, force: true, isLast: true, nowMs: 0 });
  return store;
}

async function matches(
  { cluster }: FileStore,
  pattern: string,
  onFolder?: (folder: string) => void,
): Promise<string[]> {
  return (await Array.fromAsync(filesMatching(cluster, pattern, { onFolder })))
    .flat()
    .map(({ name }) => name);
}

function many(folder: string, length: number): string[] {
  return Array.from({ length }, (_, index) => `${folder}/${index}`);
}

test.each([
  ['d/*', ['d/_SUCCESS', 'd/a.log', 'd/sub/b.log'], ['d/_SUCCESS', 'd/a.log'], ['d/sub']],
  ['/d//*.log', ['d/a.log'], ['d/a.log'], []],
  ['d/.*', ['d/.env', 'd/.git/c.log'], ['d/.env'], ['d/.git']],
  ['**/*.log', ['d/a.log', 'd/sub/b.log'], ['d/a.log', 'd/sub/b.log'], []],
  ['d/*/', ['d/sub/b.log'], ['d/sub/b.log'], []],
  ['{d/sub,r1}/**', ['d/sub/b.log'], ['d/sub/b.log'], []],
  ['r[1]', ['r1'], ['r1'], []],
  ['r\\[1]', ['r[1]'], ['r[1]'], []],
])('%s matches with and without the folders', async (pattern, withFolders, filesAlone, folders) => {
  const store = await storeWith([
    'd/.env',
    'd/.git/c.log',
    'd/_SUCCESS',
    'd/a.log',
    'd/sub/b.log',
    'd2/x',
    'r1',
    'r[1]',
  ]);
  expect(await matches(store, pattern)).toEqual(withFolders);
  const told: string[] = [];
  expect(await matches(store, pattern, (folder) => told.push(folder))).toEqual(filesAlone);
  expect(told).toEqual(folders);
});

test('a folder in which nothing can match is passed over after one page', async () => {
  const store = await storeWith(['a.txt', ...many('big', 20_000), 'big0.txt']);
  const call = vi.spyOn(store.cluster, 'call');
  expect(await matches(store, '*.txt')).toEqual(['a.txt', 'big0.txt']);
  expect(call).toHaveBeenCalledTimes(2);
  expect(await matches(store, 'b*/1999?')).toHaveLength(10);
  await expect(matches(store, '*.log')).rejects.toThrow('No file in SDFS matches "*.log"');
});

test('levels and counts lose and repeat nothing between pages', async () => {
  const { cluster } = await storeWith([...many('t/big/deep', 21_000), ...many('t/flat', 1500), 't/z', 'u']);
  const levels = await Array.fromAsync(
    allFiles((after) => cluster.call(listLevels, { name: 't', depth: 2, after })),
  );
  expect(levels.map(({ name }) => name)).toEqual(['t/big/deep', ...many('t/flat', 1500).sort(), 't/z']);
  const pages = await Array.fromAsync(
    allPages((after) => cluster.call(countFolders, { name: 't', depth: 1, after })),
  );
  expect(pages.map((counts) => counts.map(({ name, fileCount }) => `${name} ${fileCount}`))).toEqual([
    ['t/big 20000'],
    ['t/big 1000', 't/flat 1500', 't 1'],
  ]);
});
