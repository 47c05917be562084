// The file commands on what a real maple leaves under its PREFIX.

import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startCluster } from '../../support/cluster.ts';

test('keys are read, listed, renamed and deleted like files', async () => {
  const cluster = await startCluster(2);
  const node = cluster.nodes[1];
  const out = async (...args) => (await node.ok(args)).stdout;
  await node.ok(['put', '-', 'in'], {
    input: Buffer.from('the\t2\n\t0\nx/../y\t1\n\xff\x1b\t3\nthe\t1\n', 'latin1'),
  });
  await node.ok(['maple', 'cat', '3', 'my_wc', 'in']);

  expect(await out('ls', '--keys', 'my_wc')).toBe('my_wc_\nmy_wc_the\nmy_wc_x/../y\nmy_wc_\\xff\\x1b\n');
  const { bytes } = await node.ok(['cat', 'my_wc_the', 'my_wc_', 'my_wc_x/../y', 'my_wc_\\xff\\x1b']);
  expect(bytes.toString('latin1')).toBe('the\t2\nthe\t1\n\t0\nx/../y\t1\n\xff\x1b\t3\n');
  await node.ok(['get', 'my_wc_the', 'the.txt']);
  expect(readFileSync(join(cluster.folder, 'the.txt'), 'utf8')).toBe('the\t2\nthe\t1\n');

  const [listed] = await node.json(['ls', 'my_wc_x/../y']);
  const replicas = cluster.nodes.map(({ address }) => address).sort();
  expect(listed).toEqual({ name: 'my_wc_x/../y', size: 9, modified: expect.any(String), replicas });
  expect((await node.json(['ls', '--keys', 'my_wc']))[2]).toEqual(listed);
  expect(await node.json(['ls'])).toMatchObject([{ name: 'in' }, { name: 'my_wc', keyed: true }]);

  const refusals = [
    [['ls', 'my_wc_absent'], 1, 'has no such key'],
    [['delete', 'my_wc_the'], 1, 'Name "my_wc" for all of them'],
    [['ls', '--keys', 'in'], 1, 'is not the PREFIX of a maple'],
    [['ls', '--keys'], 2, '--keys needs the PREFIX'],
  ];
  for (const [args, status, message] of refusals)
    expect(await node.run(args)).toMatchObject({
      status,
      stdout: '',
      stderr: expect.stringContaining(message),
    });

  await node.ok(['rename', 'my_wc', 'old/wc']);
  await cluster.nodes[0].kill();
  expect(await out('cat', '--stale', 'old/wc_the')).toBe('the\t2\nthe\t1\n');
  await cluster.nodes[0].start();
  await cluster.settled();
  await node.ok(['delete', 'old/wc']);
  expect((await node.run(['cat', 'old/wc_the'])).status).toBe(1);
  expect((await node.json(['status'])).storage).toMatchObject({
    fileCount: 1,
    scratch: { fileCount: 0 },
    pinnedCount: 0,
  });
  expect(readdirSync(cluster.folder).filter((name) => /^maplejuice-\w{6}$/.test(name))).toEqual([]);
});
