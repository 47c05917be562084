import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { emptyCluster, startCluster } from '../support/cluster.ts';

test.each(['TCP', 'UDP'])(
  'a %s port in use ends the node at once, naming it and the option',
  async (protocol) => {
    const cluster = emptyCluster();
    const port = await cluster.freePort();
    const squatter =
      protocol === 'TCP'
        ? createServer().listen(port, '127.0.0.1')
        : createSocket('udp4').bind(port, '127.0.0.1');
    onTestFinished(() => void squatter.close());
    await once(squatter, 'listening');
    const { status, stderr } = await cluster.run(['node', '--port', String(port)]);
    expect(stderr).toMatch(new RegExp(`${protocol} 127.0.0.1:${port}: address already in use.*--port`));
    expect(status).toBe(2);
  },
);

test('a data folder in use ends the node at once, naming it and the option', async () => {
  const cluster = await startCluster(1);
  const { dataFolder } = cluster.nodes[0];
  const { status, stderr } = await cluster.run([
    'node',
    '--port',
    String(await cluster.freePort()),
    '--data',
    dataFolder,
  ]);
  expect(stderr).toContain(`${dataFolder}: another node is using it. Choose another with --data.`);
  expect(status).toBe(2);
});

test('a data folder that is damaged, or from a newer release, is refused and left as it is', async () => {
  const cluster = await startCluster(1);
  const [node] = cluster.nodes;
  await node.ok(['put', '-', 'kept'], { input: 'text' });
  await node.stop();
  const record = join(node.dataFolder, 'node.json');
  const original = readFileSync(record, 'utf8');
  writeFileSync(record, original.replace('"format": 2', '"format": 99'));
  await expect(node.start()).rejects.toThrow('written by a newer MapleJuice');
  writeFileSync(record, original.slice(0, 20));
  await expect(node.start()).rejects.toThrow('node.json cannot be read');
  rmSync(record);
  await expect(node.start()).rejects.toThrow('node.json is missing');
  writeFileSync(record, original);
  await node.start();
  expect((await node.ok(['cat', 'kept'])).stdout).toBe('text');
  await node.stop();
  rmSync(join(node.dataFolder, 'consensus'), { recursive: true });
  await expect(node.start()).rejects.toThrow('log.sqlite is missing');
});
