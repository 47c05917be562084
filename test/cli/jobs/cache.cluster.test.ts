// `cache` for a cluster, from a shell and from the console.

import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';

const { ok } = sharedCluster(1, { 'in/a': 'one\n', 'in/b': 'two\n' }, 'maplejuice putdir in in');

test("cache shows and clears the cluster's work, and with --local this machine's", async () => {
  const own = 'export MAPLEJUICE_CACHE=$PWD/kept';
  await ok(`${own}; maplejuice run --maple cat sdfs:in --incremental; here run --maple tac in --incremental`);
  const { stdout } = await ok(`${own}; printf 'cache\\ncache --local\\n' | maplejuice console`);
  expect(stdout).toMatch(/^JOB .*\n.* --incremental .*--maple cat sdfs:in[^]*Kept on the cluster: /);
  expect(stdout).toMatch(/\nFOR .*\n--incremental .*--maple tac in[^]*Kept in .*\/kept: /);

  const json = async (flags: string) =>
    JSON.parse((await ok(`${own}; maplejuice cache --json ${flags}`)).stdout);
  expect((await json('--clear')).tasks).toBeGreaterThan(0);
  expect(await json('')).toMatchObject({ entries: [], tasks: 0, sizeBytes: 0 });
  expect((await json('--local')).entries).toHaveLength(1);
});
