// Nodes whose data folders are small file systems, each in a mount namespace of its own.

import { spawnSync } from 'node:child_process';
import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { isDiskFull } from '../../src/base/index.ts';
import { emptyCluster, type TestCluster, type TestNode } from './cluster.ts';

export const UNSHARE = ['--map-root-user', '--mount', 'sh', '-c'];

/** Some containers forbid it. */
export const canMount = spawnSync('unshare', [...UNSHARE, 'mount -t tmpfs none /mnt']).status === 0;

export async function startOnSmallDisks(nodeCount: number, sizeMib = 64): Promise<TestCluster> {
  const cluster = emptyCluster();
  const mount = `mkdir "$0" && mount -t tmpfs -o size=${sizeMib}m none "$0" && exec "$@"`;
  for (let index = 0; index < nodeCount; index++)
    await cluster.addNode({ prefix: ['unshare', ...UNSHARE, mount, `${cluster.folder}/node-${index}`] });
  await cluster.settled();
  return cluster;
}

/** A path in the node's data folder, as other processes reach it. */
export function pathOn({ process, dataFolder }: TestNode, name: string): string {
  return `/proc/${process.child.pid}/root${dataFolder}/${name}`;
}

/** Takes the disk's free space, as another program might. */
export function fillDisk(node: TestNode, leftBytes = 0): void {
  const { bavail, frsize } = statfsSync(pathOn(node, '.'));
  try {
    writeFileSync(pathOn(node, 'filler'), Buffer.alloc(bavail * frsize - leftBytes), { flag: 'a' });
  } catch (error) {
    if (!isDiskFull(error)) throw error;
  }
}

export function freeDisk(node: TestNode): void {
  rmSync(pathOn(node, 'filler'));
}
