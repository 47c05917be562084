// Ordered results and values on a cluster.

import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';
import { lines } from './shell.ts';

const FILES = { in: lines(20_000, (index) => `k${(index * 7) % 13},${((index * 31) % 101) - 50},${index}`) };
const { shell, ok } = sharedCluster(2, FILES, 'maplejuice put in in');

test.each(['--order-by 2nr,1', '--order-by 2n --limit 500', '--limit 7', '--sort-values-by 1nr'])(
  '%s gives the bytes of a local job',
  async (flags) => {
    const job = `run --maple cat --juice cat --separator , --maples 4 --juices 3 ${flags}`;
    await ok(`maplejuice ${job} sdfs:in > theirs; here ${job} in > ours; test -s ours; cmp ours theirs`);
  },
);

test('--resume keeps the maples and juices when a slip in --order-by is mended', async () => {
  const job = 'run --maple cat --juice cat --separator , --maples 2 --juices 2';
  await ok(
    `! maplejuice ${job} sdfs:in --order-by 9 -o mended
     maplejuice ${job} sdfs:in --order-by 3nr -o mended --resume --json | grep '"reusedTasks": *4'
     here ${job} in --order-by 3nr | cmp - mended`,
  );
});

test('juice takes the separator and the order of values from its PREFIX', async () => {
  await ok(
    `maplejuice maple cat 3 p in --separator , --sort-values-by 2nr
     maplejuice juice cat 2 p top delete_input=1 --order-by 2nr --limit 400
     cmp <(maplejuice cat top) <(LC_ALL=C sort -t, -k2,2nr -k1,1 -k3,3nr in | sed -n 1,400p)`,
  );
});

test('a field that no value has fails the job with its own message', async () => {
  const { status, stderr } = await shell(
    'maplejuice run --maple cat sdfs:in --separator , --sort-values-by 9',
  );
  expect(status).toBe(1);
  expect(stderr).toMatch(/error: (job-\d+ failed: )?--sort-values-by names field 9/);
});
