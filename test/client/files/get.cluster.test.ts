import { execFileSync } from 'node:child_process';
import { chmodSync, lstatSync, readFileSync, readdirSync, statSync, symlinkSync } from 'node:fs';
import { readFile as readLocal } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { getFile, readFile } from '../../../src/client/files/get-file.ts';
import { BLOCK_BYTES, copyBlocks, deleteBlocks, verifyBlocks } from '../../../src/sdfs/blocks/methods.ts';
import { bytesOf, cutReply, flipByte, never } from '../../sdfs/blocks/holders.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { waitFor } from '../../support/waiting.ts';
import { startFileStore } from '../file-store.ts';

const data = bytesOf('a', 3 * MIB);

test('the target may be new, a folder, an old file with its mode, or a link to one', async () => {
  const store = await startFileStore(1);
  await Promise.all([store.put('in/a b', 'new'), store.put('empty', '')]);
  const folder = temporaryFolder({ old: 'old', linked: 'old' });
  const at = (name: string) => join(folder, name);
  chmodSync(at('old'), 0o760);
  symlinkSync('linked', at('link'));
  expect(await getFile(store.cluster, 'in/a b', folder)).toEqual({
    name: 'in/a b',
    path: at('a b'),
    sizeBytes: 3,
  });
  for (const name of ['fresh', 'old', 'link']) await getFile(store.cluster, 'in/a b', at(name));
  await getFile(store.cluster, 'empty', at('empty'));
  const contents = readdirSync(folder).map((name) => `${name}=${readFileSync(at(name), 'utf8')}`);
  expect(contents.sort()).toEqual(['a b=new', 'empty=', 'fresh=new', 'link=new', 'linked=new', 'old=new']);
  expect(statSync(at('old')).mode & 0o777).toBe(0o760);
  expect(lstatSync(at('link')).isSymbolicLink()).toBe(true);
});

test('a pipe is written to, not replaced', async () => {
  const store = await startFileStore(1);
  await store.put('a', data);
  const pipe = join(temporaryFolder(), 'pipe');
  execFileSync('mkfifo', [pipe]);
  const [received] = await Promise.all([readLocal(pipe), getFile(store.cluster, 'a', pipe)]);
  expect(received.equals(data)).toBe(true);
  expect(statSync(pipe).isFIFO()).toBe(true);
});

test('a target or a name that will not do is named, and nothing is left', async () => {
  const store = await startFileStore(1);
  await store.put('a', 'text');
  const folder = temporaryFolder({ 'a/inside': '' });
  const get = (target: string, name = 'a') => getFile(store.cluster, name, `${folder}/${target}`);
  await expect(get('b', 'nothing')).rejects.toMatchObject({ code: 'not-found' });
  await expect(get('no/b')).rejects.toThrow('its folder does not exist');
  await expect(get('no/')).rejects.toThrow('There is no folder');
  await expect(get('')).rejects.toThrow('a: it is a folder');
  await expect(get('x'.repeat(300))).rejects.toThrow('name too long');
  expect(readdirSync(folder)).toEqual(['a']);
});

test('a get that is interrupted, or finds no sound replica, leaves the old file and nothing else', async () => {
  const store = await startFileStore(1);
  const [node] = store.nodes;
  await store.put('a', data);
  const folder = temporaryFolder({ a: 'old' });
  const stop = new AbortController();
  node.disturbance = cutReply(2 * MIB, never);
  const onProgress = ({ doneBytes }: { doneBytes: number }) =>
    doneBytes > 0 && stop.abort(new Error('Ctrl-C'));
  await expect(getFile(store.cluster, 'a', folder, { signal: stop.signal, onProgress })).rejects.toThrow(
    'Ctrl-C',
  );
  node.disturbance = undefined;
  const [{ id }] = await store.blocksOf('a');
  flipByte(node.pathOf(id), -1);
  await expect(getFile(store.cluster, 'a', folder)).rejects.toThrow(
    `Cannot read "a". ${node.holder.address}: Block ${id} is corrupt.`,
  );
  expect(readdirSync(folder)).toEqual(['a']);
  expect(readFileSync(join(folder, 'a'), 'utf8')).toBe('old');
});

test("the asked node's replica is read; when it is corrupt another is, and the report gets it repaired", async () => {
  const store = await startFileStore(3, { scrubRestMs: 3_600_000 });
  await store.put('a', data);
  await store.read('a');
  expect(store.nodes[0].streams).toContain('blocks.read');
  const [block] = await store.blocksOf('a');
  flipByte(store.nodes[0].pathOf(block.id), -1);
  expect((await store.read('a')).equals(data)).toBe(true);
  await waitFor(async () => {
    // A report that a busy machine lets time out is made again by the next read.
    await store.read('a');
    const { missing, corrupt } = await store.nodes[0].call(verifyBlocks, { blocks: [block] });
    return missing.length + corrupt.length === 0;
  });
});

test('a file whose replicas have moved since the lookup is looked up again', async () => {
  const store = await startFileStore(2);
  const [from, to] = store.nodes;
  await store.put('a', data, { replicas: 1 });
  const { file, bytes } = await readFile(store.cluster, 'a');
  const [block] = file.blocks;
  await to.call(copyBlocks, { copies: [{ block, sources: [from.holder] }] });
  store.apply({ type: 'sdfs.replicas', nodeId: to.id, soundIds: [block.id], missingIds: [], corruptIds: [] });
  store.apply({
    type: 'sdfs.replicas',
    nodeId: from.id,
    soundIds: [],
    missingIds: [block.id],
    corruptIds: [],
  });
  await from.call(deleteBlocks, { ids: [block.id] });
  expect((await buffer(bytes)).equals(data)).toBe(true);
});

test('a range may cross blocks or pass the end, and a replaced file is read as it was', async () => {
  const store = await startFileStore(1, { graceMs: 3_600_000 });
  const long = bytesOf('long', BLOCK_BYTES + 100);
  await store.put('a', long);
  const ranges = [
    [0, 0],
    [5, 9],
    [BLOCK_BYTES - 3, BLOCK_BYTES + 3],
    [BLOCK_BYTES, 2 * BLOCK_BYTES],
    [2 * BLOCK_BYTES, Infinity],
  ];
  const streams = await Promise.all(
    ranges.map(([start, end]) => readFile(store.cluster, 'a', { start, end })),
  );
  await store.put('a', 'new', { force: true });
  const read = await Promise.all(streams.map(({ bytes }) => buffer(bytes)));
  expect(read).toEqual(ranges.map(([start, end]) => long.subarray(start, end)));
});
