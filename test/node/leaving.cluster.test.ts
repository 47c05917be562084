import { expect, test } from 'vitest';
import { startCluster } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';

test('the master leaves with the only replica of a file, and joins again as a new member', async () => {
  const cluster = await startCluster(3);
  const master = await cluster.settled();
  const others = cluster.nodes.filter((node) => node !== master);
  await master.ok(['put', '-', 'only', '--replicas', '1'], { input: 'text' });
  expect(await master.json(['ls', 'only'])).toMatchObject([{ replicas: [master.address] }]);
  const before = await master.json(['id']);
  await master.ok(['leave']);
  await cluster.settled(others);
  expect((await others[0].members()).find(({ address }) => address === master.address)?.state).toBe('left');
  expect((await others[0].ok(['cat', 'only'])).stdout).toBe('text');
  expect(await master.run(['ls', '--stale'])).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('no cluster'),
  });

  await master.ok(['join']);
  await cluster.settled();
  expect(await others[0].members()).toHaveLength(3);
  expect((await master.json(['id'])).id).not.toBe(before.id);
});

test('the last node may not leave its files or its trash behind, and may leave without them', async () => {
  const cluster = await startCluster(2);
  const [first, last] = cluster.nodes;
  await first.ok(['put', '-', 'kept'], { input: 'text' });
  await first.ok(['leave']);
  expect(await last.run(['leave'])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('stays a member'),
  });
  expect((await last.ok(['cat', 'kept'])).stdout).toBe('text');
  await last.ok(['delete', 'kept']);
  expect(await last.run(['leave'])).toMatchObject({ status: 1, stderr: expect.stringContaining('trash') });
  await last.ok(['trash', '--empty', '--force']);
  await last.ok(['leave']);
  expect(await last.json(['id'])).toMatchObject({ cluster: null });
});

test('`master` moves the mastership, to a node with no vote too, and `worker` gives it up', async () => {
  const cluster = await startCluster(4);
  const voteless = (await cluster.nodes[0].members()).find(({ voter }) => !voter);
  const chosen = cluster.nodes.find(({ address }) => address === voteless?.address)!;
  await chosen.ok(['master']);
  expect(await cluster.settled()).toBe(chosen);
  await chosen.ok(['worker']);
  expect(await cluster.settled()).not.toBe(chosen);
  await waitFor(async () => (await chosen.json(['status'])).survivableFailures === 1);
});
