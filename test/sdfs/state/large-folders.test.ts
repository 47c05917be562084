import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { deleteFolder } from '../../../src/sdfs/methods.ts';
import { MAX_DELETED_PER_ENTRY } from '../../../src/sdfs/service/changes.ts';
import { FileTree } from '../../../src/sdfs/state/file-tree.ts';
import { NameIndex } from '../../../src/sdfs/state/name-index.ts';
import { startLoopbackCluster } from '../loopback-cluster.ts';
import { quorumOf } from './driven-namespace.ts';

const namesIn = (folder, count) => Array.from({ length: count }, (_, index) => `${folder}/${1e6 + index}`);
const namesOf = (items) => items.map(({ name }) => name).join();

test('folders that span many leaves move as they would one name at a time', async () => {
  const folder = fc.constantFrom('a', 'a-b', 'a0', 'b', 'm', 'z');
  const counts = fc.dictionary(folder, fc.integer({ min: 1, max: 1200 }));
  const property = fc.property(counts, fc.array(fc.tuple(folder, folder)), (sizes, moves) => {
    let names = Object.entries(sizes).flatMap(([each, count]) => namesIn(each, count));
    const index = new NameIndex();
    for (const name of names) index.add({ name });
    for (const [from, to] of moves.map((pair) => pair.map((each) => `${each}/`))) {
      if (names.some((name) => name.startsWith(to))) continue;
      index.replacePrefix(from, to);
      names = names.map((name) => (name.startsWith(from) ? name.replace(from, to) : name)).sort();
      const moved = names.filter((name) => name.startsWith(to));
      expect(namesOf(index.all())).toBe(names.join());
      expect(namesOf(index.allWithPrefix(to))).toBe(moved.join());
      expect(namesOf(index.allWithPrefix(to, 600))).toBe(moved.slice(0, 600).join());
    }
    expect(names.filter((name) => !index.get(name))).toEqual([]);
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test('a rename of more files than the limit is refused', () => {
  const tree = new FileTree();
  for (const name of namesIn('a', 1001)) tree.put({ name, sizeBytes: 0 });
  expect(() => tree.rename('a', 'b', false, 1000)).toThrow('Rename its folders one by one');
  tree.remove(tree.get('a/1000000'));
  expect(tree.rename('a', 'b', false, 1000).moved).toHaveLength(1000);
});

test.each([2 * MAX_DELETED_PER_ENTRY, MAX_DELETED_PER_ENTRY + 1])(
  'a folder of %i files is deleted in steps, and a repeated request tells the same',
  async (fileCount) => {
    const cluster = await startLoopbackCluster(1);
    const { master } = cluster;
    const { uploadId } = (await cluster.upload(['unused'])).request;
    const files = [...namesIn('a', fileCount), 'a-kept'].map((name) => ({ name, digest: '', blocks: [] }));
    cluster.append({ type: 'sdfs.commit', uploadId, files, quorum: quorumOf([master.id]), nowMs: 0 });
    const request = { requestId: 'once', folder: 'a' };
    expect(await master.call(deleteFolder, request)).toMatchObject({ fileCount });
    expect(await master.call(deleteFolder, request)).toMatchObject({ fileCount });
    expect(namesOf(master.namespace.files.all())).toBe('a-kept');
    const steps = master.results.filter((result) => result.fileCount > 0);
    expect(steps).toHaveLength(2);
  },
);
