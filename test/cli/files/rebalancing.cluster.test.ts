// A node that joins takes its share of the files, though none of them lacks a replica.

import { randomBytes } from 'node:crypto';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { startCluster } from '../../support/cluster.ts';
import { temporaryFolder } from '../../support/folders.ts';
import { blockFiles, type Listed } from './shared-cluster.ts';

test('half of the files move to a second node, and leave the disk of the first', async () => {
  const cluster = await startCluster(1);
  const files = Object.fromEntries([...'abcdefgh'].map((name) => [name, randomBytes(MIB)]));
  await cluster.ok(['putdir', temporaryFolder(files), 'in', '--replicas', '1']);
  const newcomer = await cluster.addNode();
  await expect.poll(() => cluster.nodes.map((node) => blockFiles(node).length)).toEqual([4, 4]);

  const listed = await cluster.json<Listed[]>(['ls']);
  expect(listed.filter(({ replicas }) => String(replicas) === newcomer.address)).toHaveLength(4);
  const { bytes } = await newcomer.ok(['cat', ...listed.map(({ name }) => name)]);
  expect(bytes.equals(Buffer.concat(Object.values(files)))).toBe(true);
  await cluster.ok(['fsck']);
});
