import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { TestNode, emptyCluster, startCluster } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';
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

test('of two nodes with copies of one data folder, the one that starts second is refused', async () => {
  const cluster = await startCluster(2);
  const [master, original] = cluster.nodes;
  await original.stop();
  const copy = new TestNode(cluster, await cluster.freePort(), { args: [] });
  cluster.nodes.push(copy);
  cpSync(original.dataFolder, copy.dataFolder, { recursive: true });
  await original.start();
  await expect(copy.start()).rejects.toThrow(`The node at ${original.address} has the same identity`);

  await original.stop();
  await copy.start();
  await waitFor(() => readFileSync(join(copy.dataFolder, 'node.json'), 'utf8').includes(copy.address));
  await original.start().catch(() => undefined);
  expect((await original.process.outcome).stderr).toContain(`${copy.address} has the same identity`);
  await cluster.settled([master, copy]);
});
