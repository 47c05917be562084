import { expect, test } from 'vitest';
import { storeStatus } from '../../src/sdfs/methods.ts';
import { startCluster } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';
import { expectFiles, storeFiles, waitForReplicas } from './stored-files.ts';

test('of four nodes the three voters die: nothing is lost, and `recover` serves again', async () => {
  const cluster = await startCluster(4);
  const refused = await cluster.run(['recover', '--force']);
  expect(refused).toMatchObject({ status: 1, stderr: expect.stringContaining('nothing to recover') });
  const voteless = (await cluster.nodes[0].members()).find(({ voter }) => !voter);
  const survivor = cluster.nodes.find(({ address }) => address === voteless?.address)!;
  const lost = cluster.nodes.filter((node) => node !== survivor);
  await storeFiles(cluster);
  await waitFor(async () => (await survivor.call(storeStatus, {})).fileCount > 0);
  await Promise.all(lost.map((node) => node.kill()));
  await expectFiles(cluster, survivor, '--stale');
  expect(await survivor.run(['cat', 'files/file-1'])).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('--stale'),
  });
  await survivor.ok(['recover', '--force']);
  await expectFiles(cluster, survivor);
  await survivor.ok(['put', '-', 'later'], { input: 'text' });

  await Promise.all(lost.map((node) => node.start()));
  await waitForReplicas(await cluster.settled(), 4);
  for (const node of lost) expect((await node.ok(['cat', 'later'])).stdout).toBe('text');
}, 180_000);

test('blocks that the adopted log does not know are set aside, and a member it does not know is admitted again', async () => {
  const cluster = await startCluster(3);
  const [first, second, behind] = cluster.nodes;
  await storeFiles(cluster);
  await behind.kill();
  await cluster.addNode();
  await cluster.settled();
  await first.ok(['put', '-', 'unknown'], { input: 'text' });
  await Promise.all(cluster.running.map((node) => node.kill()));
  await behind.start();
  await behind.ok(['recover', '--force']);

  await Promise.all([first, second, cluster.nodes[3]].map((node) => node.start()));
  const master = await cluster.settled();
  expect(await first.run(['cat', 'unknown'])).toMatchObject({ status: 1 });
  const asideCount = async () =>
    (await master.call(storeStatus, {})).nodes.reduce((sum, { aside }) => sum + (aside?.blockCount ?? 0), 0);
  await waitFor(async () => (await asideCount()) === 3);
  await waitForReplicas(master, 4);
  await first.ok(['recover', '--release', '--force']);
  expect(await asideCount()).toBe(0);
  await expectFiles(cluster, first);
}, 180_000);

test('a master of the old epoch that returns after its removal gives way', async () => {
  const cluster = await startCluster(2);
  const [old, survivor] = cluster.nodes;
  await old.kill();
  await survivor.ok(['recover', '--force']);
  await survivor.ok(['put', '-', 'later'], { input: 'text' });
  await cluster.addNode({ port: old.port });
  await waitFor(() => survivor.log().includes('Removed the failed member'));
  await old.start({ port: await cluster.freePort() });
  await cluster.settled();
  expect((await old.ok(['cat', 'later'])).stdout).toBe('text');
});
