import { expect, test, vi } from 'vitest';
import { commitFiles } from '../../src/sdfs/methods.ts';
import { MANIFEST_FILE } from '../../src/search/index-files.ts';
import { INDEX_FORMAT } from '../../src/search/indexing.ts';
import { parseLocation } from '../../src/storage/location.ts';
import { clusterStorage } from '../../src/storage/sdfs.ts';
import { startFileStore } from '../client/file-store.ts';
import { temporaryFolder, writeFiles } from '../support/folders.ts';

test.each([`index/${MANIFEST_FILE}`, 'index/notes', 'index'])(
  'an index is refused, and leaves nothing, if %s is made after its last check',
  async (name) => {
    const store = await startFileStore(1);
    const target = await clusterStorage(store.cluster).createFolder(parseLocation('sdfs:index'), {
      format: INDEX_FORMAT,
      scratchFolder: temporaryFolder(),
    });
    writeFiles(target.draftFolder, { [MANIFEST_FILE]: 'ours' });
    const call = store.cluster.call.bind(store.cluster);
    const calls = vi.spyOn(store.cluster, 'call').mockImplementation(async (method, ...rest) => {
      if (method === commitFiles) {
        calls.mockRestore();
        await store.put(name, 'theirs');
      }
      return call(method, ...rest);
    });
    await expect(target.commit(new AbortController().signal)).rejects.toThrow('sdfs:index already exists');
    expect([store.names(), String(await store.read(name))]).toEqual([[name], 'theirs']);
  },
);
