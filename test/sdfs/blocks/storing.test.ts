import { readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { crc32 } from 'node:zlib';
import { expect, test } from 'vitest';
import { KIB, MIB } from '../../../src/base/index.ts';
import * as blocks from '../../../src/sdfs/blocks/methods.ts';
import { SMALL_BLOCK_BYTES, makeRecord } from '../../../src/sdfs/blocks/record.ts';
import { waitFor } from '../../support/waiting.ts';
import { TestHolder, diskBytes, recordOf, startHolders } from './holders.ts';

const SMALL = SMALL_BLOCK_BYTES;
const many = (prefix: string, count: number, length: number) =>
  Array.from({ length: count }, (_, index) => recordOf(`${prefix}-${index}`, length));

test.each([false, true])('blocks of every size outlast a restart (cached: %s)', async (isSoonRead) => {
  const [holder] = await startHolders(1);
  holder.isSoonRead = isSoonRead;
  const sizes = [1, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1, SMALL, SMALL + 1, MIB, 2 * MIB + 5];
  // With their tables, these end just before, on and after the end of a direct write.
  sizes.push(2 * MIB - 129, 2 * MIB - 128, 2 * MIB - 127);
  const records = sizes.map((size) => recordOf(`b-${size}`, size));
  await holder.write(...records);
  await holder.restart();
  for (const { block, data } of records) expect((await holder.read(block)).equals(data)).toBe(true);
  expect(await holder.verify(...records)).toEqual({ missing: [], corrupt: [] });
});

test('more writes at once than can go around the cache keep their own bytes', async () => {
  const [holder] = await startHolders(1);
  const records = many('c', 20, 3 * MIB);
  await Promise.all(records.map((record) => holder.write(record)));
  expect(await holder.verify(...records)).toEqual({ missing: [], corrupt: [] });
});

test('a large block is stored in format 1', async () => {
  const [holder] = await startHolders(1);
  const record = makeRecord('up-0', Buffer.alloc(SMALL + 9, 'x').fill('123456789', SMALL));
  await holder.write(record);
  const file = readFileSync(
    join(holder.folder, 'files', (crc32('up-0') % 64).toString(16).padStart(2, '0'), 'up-0'),
  );
  // The last chunk is the CRC-32's check text, whose CRC is cbf43926.
  expect(file.subarray(16, 20).toString('hex')).toBe('2639f4cb');
  expect(crc32(file.subarray(0, 20))).toBe(record.block.checksum);
  expect(file.subarray(20).equals(record.data)).toBe(true);
  expect(readFileSync(join(holder.folder, 'format'), 'utf8')).toBe('1\n');
});

test('a folder of another format is refused and left as it is', async () => {
  const holder = new TestHolder('n');
  writeFileSync(join(holder.folder, 'format'), '2\n');
  await expect(holder.start()).rejects.toThrow(/have format "2", and this release reads format 1/);
  expect(readdirSync(holder.folder)).toEqual(['format']);
});

test.each([100, MIB])('a block of %i bytes that arrives with a wrong byte is refused', async (size) => {
  const [holder] = await startHolders(1);
  const good = recordOf('a-0', size);
  await holder.write(good);
  const bad = { ...good, data: Buffer.from(good.data) };
  bad.data[size - 1] ^= 1;
  await expect(holder.write(bad)).rejects.toMatchObject({ code: 'corrupt' });
  await expect(holder.write({ ...good, data: good.data.subarray(1) })).rejects.toThrow(/broke off/);
  expect(await holder.verify(good)).toEqual({ missing: [], corrupt: [] });
  expect(readdirSync(join(holder.folder, 'drafts'))).toEqual([]);
});

test('a writer that vanishes leaves nothing, and nor does a crash', async () => {
  const [holder] = await startHolders(1);
  const drafts = join(holder.folder, 'drafts');
  const { block, table, data } = recordOf('a-0', 3 * MIB);
  const [body, writer] = [new PassThrough(), new AbortController()];
  const writing = holder.rpc.open(
    holder.holder,
    blocks.writeBlocks,
    { blocks: [block] },
    { body, signal: writer.signal },
  );
  body.write(Buffer.concat([table, data.subarray(0, 2 * MIB)]));
  await waitFor(() => diskBytes(drafts) > MIB);
  expect(await holder.ids()).toEqual([]);
  writer.abort();
  await expect(writing).rejects.toThrow();
  await waitFor(() => readdirSync(drafts).length === 0);

  await holder.stop();
  writeFileSync(join(drafts, 'torn'), data);
  await holder.start();
  expect(readdirSync(drafts)).toEqual([]);
});

test('ids that are no plain names, and ranges outside their block, are refused', async () => {
  const [holder] = await startHolders(1);
  const refused = { code: 'bad-request' };
  await expect(holder.write(recordOf('../format', MIB))).rejects.toMatchObject(refused);
  await expect(holder.call(blocks.deleteBlocks, { ids: ['../../format'] })).rejects.toMatchObject(refused);
  await expect(holder.read(recordOf('a-0', 10).block, 5, 11)).rejects.toMatchObject(refused);
});

test('a disk that is down to its reserve refuses blocks, and still reads and deletes', async () => {
  const [holder] = await startHolders(1);
  const kept = recordOf('a-0', 100);
  await holder.write(kept);
  await holder.fillUp();
  for (const size of [1, 8 * MIB]) {
    await expect(holder.write(recordOf('b-0', size))).rejects.toMatchObject({ code: 'disk-full' });
  }
  await expect(holder.write(recordOf('b-0', MIB))).rejects.toThrow('1.0 MiB is to be written');
  expect(holder.logged).toEqual([expect.stringMatching(/refused a block\. Its disk is full/)]);
  expect(await holder.call(blocks.blockSpace, {})).toMatchObject({ freeBytes: 0 });
  expect(await holder.read(kept.block)).toEqual(kept.data);
  expect(await holder.call(blocks.deleteBlocks, { ids: ['a-0'] })).toMatchObject({ blockCount: 1 });
});

test('deleting small blocks gives their space back', async () => {
  const [holder] = await startHolders(1);
  const records = many('a', 200, 40 * KIB);
  await holder.write(...records);
  expect(diskBytes(holder.folder)).toBeGreaterThan(7 * MIB);
  await holder.call(blocks.deleteBlocks, { ids: records.slice(0, -1).map(({ block }) => block.id) });
  expect(diskBytes(holder.folder)).toBeLessThan(200 * KIB);
  expect(await holder.ids()).toEqual(['a-199']);
});

test('the totals stay exact through repeated and simultaneous writes and deletions', async () => {
  const [holder] = await startHolders(1);
  const stored = async () => (await holder.call(blocks.blockSpace, {})).stored;
  expect(await stored()).toEqual({ blockCount: 0, sizeBytes: 0 });
  const records = [...many('s', 3, 96), ...many('l', 3, MIB)];
  // More than the store takes at once.
  await Promise.all(Array.from({ length: 40 }, (_, index) => holder.write(records[index % 6])));
  const ids = ['s-0', 'l-0', 'unknown'];
  const deletions = await Promise.all([1, 2].map(() => holder.call(blocks.deleteBlocks, { ids })));
  expect(deletions[0].blockCount + deletions[1].blockCount).toBe(2);
  const expected = { blockCount: 4, sizeBytes: 2 * (96 + 4) + 2 * (MIB + 64) };
  expect(await stored()).toEqual(expected);
  await holder.restart();
  expect(await stored()).toEqual(expected);
});

test('the inventory lists every block once, over several pages', async () => {
  const [holder] = await startHolders(1);
  const batches = [
    ...Array.from({ length: 17 }, (_, index) => many(`s${index}`, 256, 1)),
    many('l', 5, SMALL + 1),
  ];
  await Promise.all(batches.map((batch) => holder.write(...batch)));
  expect((await holder.call(blocks.listBlocks, {})).next).toBeDefined();
  expect(await holder.ids()).toEqual(
    batches
      .flat()
      .map(({ block }) => block.id)
      .sort(),
  );
});

test('blocks that are set aside are hidden, and kept until they are released', async () => {
  const [holder] = await startHolders(1);
  const records = [recordOf('small', 96), recordOf('large', MIB), recordOf('stays', 96)];
  await holder.write(...records);
  const aside = { blockCount: 2, sizeBytes: 100 + MIB + 64 };
  expect(await holder.call(blocks.setBlocksAside, { ids: ['small', 'large', 'unknown'] })).toEqual(aside);
  await holder.call(blocks.deleteBlocks, { ids: ['small', 'large'] });
  await holder.restart();
  expect(await holder.ids()).toEqual(['stays']);
  expect((await holder.verify(...records)).missing).toEqual(['small', 'large']);
  expect(await holder.call(blocks.blockSpace, {})).toMatchObject({ aside, stored: { blockCount: 1 } });
  expect(await holder.call(blocks.releaseBlocks, {})).toEqual(aside);
  expect(diskBytes(holder.folder)).toBeLessThan(100 * KIB);
});
