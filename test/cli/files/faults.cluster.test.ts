// Files on real nodes while things go wrong: a restart, Ctrl-C, rot and a full disk.

import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { BLOCK_BYTES } from '../../../src/sdfs/blocks/methods.ts';
import type { TestNode } from '../../support/cluster.ts';
import { waitFor } from '../../support/waiting.ts';
import { blockFiles, sharedCluster } from './shared-cluster.ts';

const SOUND = { missing: 0, corrupt: 0, underReplicated: 0 };
const TWO_BLOCKS = randomBytes(BLOCK_BYTES + MIB);

const cluster = sharedCluster(3);

async function expectContent(node: TestNode, name: string, bytes: Buffer) {
  expect((await node.ok(['cat', name])).bytes.equals(bytes)).toBe(true);
}

/** Resolves once every node has the first block, while the put waits for the rest of its input. */
async function putHalfway(args: string[]) {
  const before = cluster.nodes.map(blockFiles);
  const put = cluster.begin(['put', '-', ...args], { input: null });
  put.child.stdin.write(TWO_BLOCKS.subarray(0, -1));
  await waitFor(() => cluster.nodes.every((node, index) => blockFiles(node).length > before[index]!.length));
  return { ...put, before, finish: () => put.child.stdin.end(TWO_BLOCKS.subarray(-1)) };
}

test('a put outlives the restart of the holder that it talks to', async () => {
  const holder = cluster.nodes[0]!;
  const put = await putHalfway(['restarted']);
  await holder.kill();
  put.finish();
  await holder.start();
  expect(await put.outcome).toMatchObject({ status: 0, stderr: 'Stored restarted (17.0 MiB).\n' });
  await cluster.settled();
  await expectContent(holder, 'restarted', TWO_BLOCKS);
  await waitFor(() => blockFiles(holder).length === put.before[0]!.length + 2);
});

test('Ctrl-C during a put keeps the old file, and the space comes back', async () => {
  await cluster.ok(['put', '-', 'interrupted'], { input: 'old' });
  const put = await putHalfway(['interrupted', '--force']);
  put.child.kill('SIGINT');
  const { status, signal } = await put.outcome;
  expect(signal ?? status).toBe('SIGINT');
  expect((await cluster.ok(['cat', 'interrupted'])).stdout).toBe('old');
  await expect.poll(() => cluster.nodes.map(blockFiles)).toEqual(put.before);
});

test('a read moves on from a rotten replica, fsck reports one, and both get it repaired', async () => {
  const holder = cluster.nodes[1]!;
  const before = blockFiles(holder);
  const bytes = randomBytes(MIB);
  await cluster.ok(['put', '-', 'rotten'], { input: bytes });
  const path = blockFiles(holder).find((each) => !before.includes(each))!;
  const sound = readFileSync(path);
  const rot = () => writeFileSync(path, Buffer.from(sound).fill(0, 500_000, 500_016));
  const repaired = () => waitFor(() => readFileSync(path).equals(sound));

  rot();
  const found = await cluster.run(['fsck', '--json']);
  expect(found.status).toBe(1);
  expect(JSON.parse(found.stdout)).toMatchObject({
    missing: 0,
    corrupt: 1,
    damagedFiles: [{ name: 'rotten' }],
  });
  await repaired();
  expect(await cluster.json(['fsck'])).toMatchObject(SOUND);

  rot();
  await expectContent(holder, 'rotten', bytes);
  await repaired();
});

test('a disk that takes no more is named, and passed over', async () => {
  const full = cluster.nodes[2]!;
  // The kernel then refuses its writes past this offset, as a full disk would.
  const limitFiles = (size: number | string) =>
    execFileSync('prlimit', [`--pid=${full.process.child.pid}`, `--fsize=${size}:`]);
  limitFiles(8 * MIB);
  const warned = await full.ok(['put', '-', 'short'], { input: TWO_BLOCKS });
  expect(warned.stderr).toContain(`The disk of ${full.address} is full`);
  expect((await cluster.ok(['status'])).stdout).toContain(`The disk of ${full.address} is full`);
  await expectContent(full, 'short', TWO_BLOCKS);

  const quiet = await full.ok(['put', '-', 'crowded', '--replicas', '2'], { input: TWO_BLOCKS });
  expect(quiet.stderr).not.toContain('full');
  await expectContent(full, 'crowded', TWO_BLOCKS);
  limitFiles('unlimited');
});
