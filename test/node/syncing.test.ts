// The simulator replaces the code that writes to disks, and a killed process loses nothing that the kernel has.
// So only these tests notice when that code stops asking for an fsync.

import { existsSync, fstatSync, readlinkSync, realpathSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { DatabaseSync } from 'node:sqlite';
import { Readable } from 'node:stream';
import { afterEach, expect, test, vi } from 'vitest';
import { MIB } from '../../src/base/index.ts';
import { LogDatabase } from '../../src/raft/database.ts';
import { BlockFiles, blockPath } from '../../src/sdfs/blocks/block-files.ts';
import { RowTable } from '../../src/sdfs/blocks/row-table.ts';
import { recordOf } from '../sdfs/blocks/holders.ts';
import { temporaryFolder } from '../support/folders.ts';

const SYNCHRONOUS_FULL = 2;

afterEach(() => vi.restoreAllMocks());

test.each([
  ['through', true],
  ['around', false],
])('a block written %s the cache is fsynced whole, and then its name is', async (_, isSoonRead) => {
  const folder = realpathSync(temporaryFolder());
  const files = new BlockFiles(folder);
  await files.prepare();
  const { block, table, data } = recordOf('a', 2 * MIB + 5);
  const path = blockPath(folder, block.id);
  await using anyFile = await open(folder);
  const handles = Object.getPrototypeOf(anyFile);
  const synced = [];
  for (const method of ['sync', 'datasync']) {
    const original = handles[method];
    vi.spyOn(handles, method).mockImplementation(async function () {
      const place = relative(folder, readlinkSync(`/proc/self/fd/${this.fd}`));
      const [{ size }, isNamed] = [fstatSync(this.fd), existsSync(path)];
      await original.call(this);
      synced.push({ place, size, isNamed });
    });
  }
  await files.write(block, Readable.from([table, data]), isSoonRead);
  expect(synced).toMatchObject([
    { place: expect.stringMatching(/^drafts\//), size: table.length + data.length, isNamed: false },
    { place: 'files' },
    { place: relative(folder, dirname(path)), isNamed: true },
  ]);
});

test.each([
  ['the log', LogDatabase],
  ['small blocks', RowTable],
])('SQLite fsyncs every commit of %s', (_, Store) => {
  const exec = vi.spyOn(DatabaseSync.prototype, 'exec');
  const path = join(temporaryFolder(), 'store.sqlite');
  new Store(path).close();
  const store = new Store(path);
  expect(exec.mock.contexts.at(-1).prepare('PRAGMA synchronous').get().synchronous).toBe(SYNCHRONOUS_FULL);
  store.close();
});
