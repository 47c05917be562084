import { appendFileSync, existsSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { KIB, MIB } from '../../../src/base/index.ts';
import { copyBlocks } from '../../../src/sdfs/blocks/methods.ts';
import type { BlockRecord } from '../../../src/sdfs/blocks/record.ts';
import { flipByte, recordOf, startHolders, type TestHolder } from './holders.ts';

const SOUND = { missing: [], corrupt: [] };

function copy(target: TestHolder, records: BlockRecord[], from: TestHolder[]) {
  const sources = from.map(({ holder }) => holder);
  return target.call(copyBlocks, { copies: records.map(({ block }) => ({ block, sources })) });
}

test.each<[string, 'missing' | 'corrupt', (path: string) => void]>([
  ['has a wrong byte in its table', 'corrupt', (path) => flipByte(path, 5)],
  ['has a wrong last byte', 'corrupt', (path) => flipByte(path, -1)],
  ['is cut short', 'corrupt', (path) => truncateSync(path, MIB)],
  ['is empty', 'corrupt', (path) => truncateSync(path, 0)],
  ['has grown', 'corrupt', (path) => appendFileSync(path, 'x')],
  ['is gone', 'missing', (path) => rmSync(path)],
  ['is gone with its folder', 'missing', (path) => rmSync(dirname(path), { recursive: true })],
])('a file that %s is %s, is never read, and is replaced by a copy', async (_, fault, spoil) => {
  const [holder, source] = await startHolders(2);
  const record = recordOf('a-0', 2 * MIB);
  await Promise.all([holder.write(record), source.write(record)]);
  spoil(holder.pathOf('a-0'));
  expect(await holder.verify(record)).toEqual({ ...SOUND, [fault]: ['a-0'] });
  expect(await holder.ids()).toEqual(fault === 'missing' ? [] : ['a-0']);
  await expect(holder.read(record.block)).rejects.toThrow(`${holder.holder.address}: Block a-0 is ${fault}.`);
  expect(await copy(holder, [record], [source])).toEqual({ failed: [], damaged: [] });
  expect(await holder.verify(record)).toEqual(SOUND);
});

test("another block's sound record under this id is corrupt", async () => {
  const [holder] = await startHolders(1);
  const [a, b] = [recordOf('a-0', MIB), recordOf('b-0', MIB)];
  await holder.write(a, b);
  writeFileSync(holder.pathOf('a-0'), readFileSync(holder.pathOf('b-0')));
  expect(await holder.verify(a, b)).toEqual({ missing: [], corrupt: ['a-0'] });
});

test('a copy of small blocks passes over rotten, lacking and dead sources, and names the damage', async () => {
  const [target, dead, patchy, sound] = await startHolders(4);
  const records = [0, 1, 2, 3].map((index) => recordOf(`a-${index}`, 1000));
  await Promise.all([patchy.write(...records.slice(0, 3)), sound.write(...records), dead.stop()]);
  await patchy.rotRow(records[1].data);
  const { failed, damaged } = await copy(target, records, [dead, patchy]);
  expect(failed).toEqual([
    { id: 'a-1', reason: expect.stringContaining('Block a-1 is corrupt'), isDiskFull: false },
    { id: 'a-3', reason: expect.stringContaining('Block a-3 is missing'), isDiskFull: false },
  ]);
  expect(damaged).toEqual([
    { blockId: 'a-1', holderId: patchy.id, fault: 'corrupt' },
    { blockId: 'a-3', holderId: patchy.id, fault: 'missing' },
  ]);
  expect((await copy(target, records, [dead, patchy, sound])).failed).toEqual([]);
  expect(await target.verify(...records)).toEqual(SOUND);
});

test('replicas that are rotten in different places make one sound copy', async () => {
  const [target, ...sources] = await startHolders(3);
  const record = recordOf('a-0', 4 * MIB);
  await Promise.all(sources.map((source) => source.write(record)));
  for (const position of [100 * KIB, 3 * MIB + 500 * KIB]) flipByte(sources[0].pathOf('a-0'), position);
  flipByte(sources[1].pathOf('a-0'), 2 * MIB + 500 * KIB);
  expect((await copy(target, [record], sources)).failed).toEqual([]);
  expect((await target.read(record.block)).equals(record.data)).toBe(true);
});

test('a copy that fails leaves a corrupt replica in place, and says when the disk is full', async () => {
  const [target, source] = await startHolders(2);
  const record = recordOf('a-0', MIB);
  await Promise.all([target.write(record), source.write(record), target.write(recordOf('b-0', 1))]);
  flipByte(target.pathOf('a-0'), -1);
  await target.fillUp();
  const { failed } = await copy(target, [record, recordOf('b-0', 1)], [source]);
  expect(failed).toMatchObject([{ id: 'a-0', isDiskFull: true }]);
  expect((await target.read(record.block, 0, 100 * KIB)).equals(record.data.subarray(0, 100 * KIB))).toBe(
    true,
  );
});

test.each<[string, (file: Buffer) => Buffer, number]>([
  ['its header', (file) => file.fill(0xff, 0, 100), 0],
  ['pages in its middle', (file) => file.fill(0xff, 40 * 4096, 42 * 4096), 150],
  ['its end', (file) => file.subarray(0, 80 * 4096), 0],
])('a database that has lost %s is rebuilt, and takes blocks again', async (_, spoil, leastKept) => {
  const [holder, source] = await startHolders(2);
  const records = Array.from({ length: 200 }, (_, index) => recordOf(`a-${index}`, 1500));
  await Promise.all([holder.write(...records), source.write(...records)]);
  await holder.stop();
  const path = join(holder.folder, 'rows.sqlite');
  writeFileSync(path, spoil(readFileSync(path)));
  await holder.start();
  const { missing, corrupt } = await holder.verify(...records);
  expect(missing.length).toBeGreaterThan(0);
  expect(records.length - missing.length - corrupt.length).toBeGreaterThanOrEqual(leastKept);
  expect(holder.logged).toEqual([expect.stringContaining('rows.sqlite is damaged')]);
  expect(existsSync(`${path}.damaged`)).toBe(true);
  expect((await copy(holder, records, [source])).failed).toEqual([]);
  expect(await holder.verify(...records)).toEqual(SOUND);
});
