import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { emptyCluster } from '../support/cluster.ts';
import { temporaryFolder } from '../support/folders.ts';

const UNSHARE = ['--map-root-user', '--mount', 'sh', '-c'];
const canMount = spawnSync('unshare', [...UNSHARE, 'mount -t tmpfs none /mnt']).status === 0;

test.runIf(canMount)("a task that fills the disk of a node's log fails, and the node goes on", async () => {
  const cluster = emptyCluster();
  const data = `${cluster.folder}/node-0`;
  const mount = `mkdir "$0" && mount -t tmpfs -o size=64m none "$0" && exec "$@"`;
  await cluster.grow(1, { prefix: ['unshare', ...UNSHARE, mount, data] });
  const cwd = temporaryFolder({ in: 'fig\n' });
  const fillers = [
    ['--maple', 'yes', '--juices', '0'],
    ['--maple', 'while :; do head -c 200000 /dev/zero >> junk; sleep 0.005; done'],
  ];
  for (const args of fillers) {
    const { status, stderr } = await cluster.run(['run', ...args, 'in', '--attempts', '1'], { cwd });
    expect(stderr).toContain(`The disk for temporary files on ${cluster.nodes[0]?.address} is full`);
    expect(status).toBe(1);
  }
  expect((await cluster.ok(['run', 'wordcount', 'in'], { cwd })).stdout).toBe('fig\t1\n');
});
