// The built-in `group` on a cluster, where a node's threads serve one job after another.

import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';
import { lines } from './shell.ts';

const ROWS = lines(20_000, (index) => `"k\n${index % 501}",${index % 97}.${index % 11}`);
const FILES = { 'a.csv': `k,x\n${ROWS}`, 'bad.csv': `k,x\n${ROWS}k,N/A\n` };
const VARIABLES = '--env BY=k --env AGG=count,sum:x,min:x,mean:x';
const { shell, ok } = sharedCluster(
  2,
  FILES,
  `maplejuice put a.csv a.csv; here run group a.csv ${VARIABLES} > expected; test $(wc -l < expected) = 501`,
);

test('gives the bytes of a local job, also after a job that failed', async () => {
  const { status, stderr } = await shell(`maplejuice run group bad.csv ${VARIABLES}`);
  expect({ status, stderr }).toEqual({ status: 1, stderr: expect.stringContaining('bad.csv, line 40002') });
  await ok(`maplejuice run group sdfs:a.csv ${VARIABLES} --maples 4 --juices 3 | cmp - expected`);
});

test('juice finishes what maple began, and needs no variables', async () => {
  await ok(
    `maplejuice maple group 3 p a.csv ${VARIABLES}
     maplejuice juice group 2 p out delete_input=1 partitioner=hash
     maplejuice cat out | cmp - expected`,
  );
});
