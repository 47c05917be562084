// Commands whose named node is down, on clusters of real processes.

import { randomUUID } from 'node:crypto';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { connect } from '../../src/client/connection.ts';
import { appendFile, putFile } from '../../src/client/files/put-file.ts';
import { cancelJob, submitJob } from '../../src/jobs/methods.ts';
import type { JobSpec } from '../../src/jobs/spec.ts';
import { NoAnswerError } from '../../src/net/method.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { deriveKeys } from '../../src/net/secret.ts';
import { deleteFiles, deleteFolder, rename } from '../../src/sdfs/methods.ts';
import { Server } from '../graph/servers.ts';
import { emptyCluster, startCluster } from '../support/cluster.ts';
import { writeFiles } from '../support/folders.ts';

const NOTE = /^note: \S+ is not available, so \S+ answers instead\.$/gm;

test('every kind of client goes on at a remembered member, and commands about one node do not', async () => {
  const cluster = await startCluster(3);
  const [, named, other] = cluster.nodes;
  const graph = await new Server(cluster, await cluster.freePort()).start();
  writeFiles(cluster.folder, { 'edges.txt': '1 2\n' });
  await named.ok(['status']);
  await named.kill();
  await cluster.settled();

  for (const words of [
    ['put', 'edges.txt', 'edges'],
    ['run', 'wordcount', 'sdfs:edges'],
    ['wait', '1'],
    ['streaming', '-mapper', 'cat', '-input', 'sdfs:edges', '-output', 'sdfs:parts'],
    ['search', 'index', 'sdfs:edges', '-o', 'sdfs:index'],
    ['graph', 'import', 'sdfs:edges', '--server', graph.address],
    ['graph', 'export', '-o', 'sdfs:exported', '--server', graph.address],
    ['grep', 'Started'],
    ['dashboard'],
  ])
    expect((await named.ok(words)).stderr.match(NOTE), words.join(' ')).toHaveLength(1);
  expect(await named.ok(['ls', '--json'])).toMatchObject({ stderr: '' });
  expect(await named.ok(['wait', '1', '-q'])).toMatchObject({ stderr: '' });
  expect((await named.ok(['console'], { input: 'cat exported\n' })).stdout).toBe('1 2\n');
  expect(await named.ok(['completion', 'bash', '--line', 'maplejuice cat expo'])).toMatchObject({
    stdout: expect.stringContaining('rted'),
    stderr: '',
  });
  const search = named.begin([
    'search',
    'dev',
    'sdfs:index',
    '--http-port',
    '0',
    '--replicas',
    '1',
    '--json',
  ]);
  await expect.poll(search.stdoutSoFar, { timeout: 30_000 }).toContain('"url"');
  search.child.kill('SIGINT');
  await search.outcome;

  const list = `${named.address}, ${other.address},`;
  const staying = [
    'status',
    'ml',
    'id',
    'store',
    'join',
    'introducer',
    'leave',
    'master',
    'worker',
    'recover',
  ];
  for (const words of [...staying, 'recover --release --force', 'cat --stale edges'])
    expect((await named.run([...words.split(' '), '--node', list])).status, words).toBe(3);

  rmSync(join(cluster.home, '.maplejuice'), { recursive: true });
  expect((await named.run(['cat', 'edges'])).status).toBe(3);
  expect((await named.ok(['cat', 'edges', '--node', list], { env: { HOME: '' } })).stdout).toBe('1 2\n');
  await other.ok(['ls']);
  await Promise.all(cluster.running.map((node) => node.kill()));
  expect(await named.run(['ls'])).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('2 other nodes'),
  });
}, 180_000);

test('a member stands in for a node that is frozen, has left, or was emptied', async () => {
  const cluster = await startCluster(2);
  const named = cluster.nodes[1];
  await named.ok(['put', '-', 'file'], { input: 'kept' });
  const read = async () => (await named.ok(['cat', 'file'])).stdout;
  named.pause();
  expect(await read()).toBe('kept');
  named.resume();
  await cluster.settled();
  await named.ok(['leave']);
  expect(await read()).toBe('kept');
  await named.kill();
  named.wipe();
  await named.start({ args: ['--join', `127.0.0.1:${await cluster.freePort()}`] });
  expect(await read()).toBe('kept');
  const { nodes } = await named.json<{ nodes: { address: string }[] }>(['grep', 'Started']);
  expect(nodes.map(({ address }) => address)).toEqual(cluster.nodes.map(({ address }) => address));
});

test('a write whose answer is lost is repeated at another member, and applies once', async () => {
  const cluster = await startCluster(2);
  const connection = connect({ address: cluster.nodes[0].address, keys: deriveKeys(cluster.secret) });
  onTestFinished(() => connection.close());
  const askedAt = new Map<object, string[]>();
  vi.spyOn(connection.rpc, 'call').mockImplementation(async (peer, method, request, options) => {
    const response = await RpcClient.prototype.call.call(connection.rpc, peer, method, request, options);
    if (method.name.startsWith('cluster.')) return response;
    askedAt.set(request, [...(askedAt.get(request) ?? []), peer.address]);
    if (askedAt.get(request).length === 1) throw new NoAnswerError(peer.address, 'its answer was lost');
    return response;
  });
  const bytes = (text: string) => Readable.from([Buffer.from(text)]);
  const one = { fileCount: 1, sizeBytes: 2 };

  await putFile(connection, bytes('a'), 'log');
  await appendFile(connection, bytes('b'), 'log');
  expect(
    await connection.call(rename, { requestId: randomUUID(), from: 'log', to: 'old/log' }),
  ).toMatchObject(one);
  expect((await cluster.ok(['cat', 'old/log'])).stdout).toBe('ab');
  expect(await connection.call(deleteFolder, { requestId: randomUUID(), folder: 'old' })).toMatchObject(one);
  await putFile(connection, bytes('cd'), 'log');
  expect(await connection.call(deleteFiles, { requestId: randomUUID(), names: ['log'] })).toMatchObject(one);
  await putFile(connection, bytes('line'), 'input');
  const stages = [{ maple: { kind: 'command', command: 'sleep 600' }, options: {} }];
  const spec = {
    stages,
    inputs: { kind: 'files', sources: [{ source: 'input' }] },
    description: '',
    uploadIds: [],
    output: { kind: 'result' },
  };
  const { id } = await connection.call(submitJob, { requestId: randomUUID(), spec: spec as JobSpec });
  expect(await connection.call(cancelJob, { id })).toMatchObject({ state: 'cancelled' });
  expect(await cluster.json(['jobs'])).toHaveLength(1);
  expect([...askedAt.values()].filter(([first, second]) => first === second)).toEqual([]);
});

test('--local ignores MAPLEJUICE_NODE, and refuses what needs a cluster', async () => {
  const cluster = emptyCluster();
  writeFiles(cluster.folder, { words: 'a a\n' });
  const options = { env: { MAPLEJUICE_NODE: `127.0.0.1:${await cluster.freePort()}` } };
  const run = (words: string) => cluster.run([...words.split(' '), '--local'], options);
  expect(await run('run wordcount words')).toMatchObject({ status: 0, stdout: 'a\t2\n' });
  for (const words of [
    'streaming -mapper cat -input words -output parts',
    'search index words -o index',
    'bench --size 1M',
  ])
    expect((await run(words)).status, words).toBe(0);
  expect((await run('run --maple false words --attempts 1')).stderr).toMatch(/--local.* --task /);
  for (const words of ['run wordcount sdfs:words', 'run wordcount words --node 127.0.0.1:1'])
    expect(await run(words)).toMatchObject({ status: 2, stderr: expect.stringContaining('--local') });
});
