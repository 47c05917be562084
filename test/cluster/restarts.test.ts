import { expect, test } from 'vitest';
import { emptyCluster, startCluster } from '../support/cluster.ts';
import { expectFiles, storeFiles, waitForReplicas } from './stored-files.ts';

test('a node that restarts on another address is listed once, with its replicas usable', async () => {
  const cluster = await startCluster(3);
  const [first, , mover] = cluster.nodes;
  await mover.ok(['put', '-', 'only', '--replicas', '1'], { input: 'text' });
  await mover.kill();
  await mover.start({ port: await cluster.freePort(), args: [] });
  await cluster.settled();
  expect(await first.members()).toHaveLength(3);
  expect(await first.json(['ls', 'only'])).toMatchObject([{ replicas: [mover.address] }]);
  expect((await first.ok(['cat', 'only'])).stdout).toBe('text');
});

test('a cluster whose every address has changed finds itself through its configuration', async () => {
  const cluster = await startCluster(3);
  await storeFiles(cluster);
  await Promise.all(cluster.nodes.map((node) => node.stop()));
  const ports = [await cluster.freePort(), await cluster.freePort(), await cluster.freePort()];
  const args = ['--join', `127.0.0.1:${ports[0]}`];
  await Promise.all(cluster.nodes.map((node, index) => node.start({ port: ports[index], args })));
  await cluster.settled();
  await expectFiles(cluster, cluster.nodes[1]);
});

test('all nodes die; the founder starts first with an emptied folder, is refilled, and costs no data', async () => {
  const cluster = emptyCluster();
  const ports = await Promise.all([0, 1, 2, 3].map(() => cluster.freePort()));
  const args = ['--introducer', ...ports.flatMap((port) => ['--join', `127.0.0.1:${port}`])];
  for (const port of ports) await cluster.addNode({ port, args });
  await cluster.settled();
  await storeFiles(cluster);
  await Promise.all(cluster.nodes.map((node) => node.kill()));
  const [founder, ...others] = cluster.nodes;
  founder.wipe();
  for (const node of [founder, ...others.reverse()]) await node.start();
  const master = await cluster.settled();
  await expectFiles(cluster, founder);
  await waitForReplicas(master, 4);
  expect(await master.members()).toHaveLength(4);
  expect(await founder.json(['fsck'])).toMatchObject({ missing: 0, corrupt: 0, underReplicated: 0 });
});
