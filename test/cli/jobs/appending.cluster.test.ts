// `maple --append`, repeated as a retry from cron would repeat it.

import { expect, test } from 'vitest';
import { sharedCluster } from './shared-cluster.ts';

const { shell, ok } = sharedCluster(1, { fig: 'fig\n', figs: 'fig fig\n' });

const total = async (prefix: string) =>
  (await ok(`maplejuice juice sum 1 ${prefix} total 0 --force; maplejuice cat total`)).stdout;

test('a source counts once, though it is put again, renamed or named twice', async () => {
  await ok('maplejuice put fig logs/log; maplejuice maple wordcount 1 p logs');
  const again = await ok(
    'maplejuice put fig logs/log --force; maplejuice maple wordcount 2 p logs --append --attempts 2 --newline auto --call stdin',
  );
  expect(again.stderr).toContain('Skipped 1 (in the PREFIX already): logs/log');
  await ok(`maplejuice put fig logs/new; maplejuice maple wordcount 1 p logs logs/new --append
    maplejuice rename logs/new logs/new.1; maplejuice put figs logs/new
    maplejuice maple wordcount 1 p logs --append`);
  expect(await total('p')).toBe('fig\t4\n');
});

test('a source that has grown is refused by name, and other options add it again with a warning', async () => {
  await ok('maplejuice put fig grows; maplejuice maple wordcount 1 q grows --append');
  const other = await ok('maplejuice maple wordcount 1 q grows --append --env A=1');
  expect(other.stderr).toContain('already held 1 source from another program or other options');
  expect(
    await shell('maplejuice append fig grows; maplejuice maple wordcount 1 q grows --append'),
  ).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('"grows" changed after "q" took it in'),
  });
  expect(await total('q')).toBe('fig\t2\n');
});
