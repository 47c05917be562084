import { expect, test } from 'vitest';
import { temporaryFolder } from '../../support/folders.ts';
import { canMount, startOnSmallDisks } from '../../support/small-disks.ts';

test.runIf(canMount)("a task that fills the disk of a node's log fails, and the node goes on", async () => {
  const cluster = await startOnSmallDisks(1);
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
