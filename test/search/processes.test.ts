// Servers as real processes, which are killed, stopped and started again under load.

import { afterAll, beforeAll, expect, test } from 'vitest';
import { emptyCluster } from '../support/cluster.ts';
import { writeFiles } from '../support/folders.ts';
import { isRunning, waitFor } from '../support/waiting.ts';
import { expectedPage, numberedTexts } from './reference.ts';
import { Service, askJson, searchPath } from './service.ts';

const TEXTS = numberedTexts(40);
const QUERY = 'every mod2 mod3 mod5 only7';
const maker = new Service();
let index: string;

beforeAll(async () => {
  index = await maker.index(TEXTS, 1);
});
afterAll(() => maker.close());

test('no query fails while the replicas of search dev are killed and stopped, and Ctrl-C ends them all', async () => {
  const dev = emptyCluster().begin(['search', 'dev', index, '--replicas', '3', '--http-port', '0', '--json']);
  const { url, servers } = await waitFor(() => JSON.parse(dev.stdoutSoFar()));
  const expected = [1, 2, 3].map((page) => ({ status: 200, body: expectedPage(TEXTS, QUERY, page) }));
  let [answered, isDone] = [0, false];
  const load = Promise.all(
    expected.map(async (answer, at) => {
      for (; !isDone; answered++)
        expect(await askJson(url.slice(0, -1), searchPath(QUERY, at + 1))).toEqual(answer);
    }),
  );
  const [, index1, index2, , document1, document2] = servers;
  const blows = [
    [index1, 'SIGKILL'],
    [document1, 'SIGSTOP'],
    [index2, 'SIGSTOP'],
    [document2, 'SIGKILL'],
    [document1, 'SIGCONT'],
  ];
  try {
    for (const [{ pid }, signal] of blows) {
      const goal = answered + 30;
      process.kill(pid, signal);
      await Promise.race([load, waitFor(() => answered >= goal)]);
    }
  } finally {
    isDone = true;
    await load.finally(() => dev.child.kill('SIGINT'));
  }
  expect(await dev.outcome).toMatchObject({
    status: 0,
    stderr: expect.stringContaining('index shard 0 has ended'),
  });
  expect(servers.filter(({ pid }) => isRunning(pid))).toEqual([]);
});

test('shard servers start before the master, and find it again when it restarts', async () => {
  const site = emptyCluster();
  const port = await site.freePort();
  const url = `http://127.0.0.1:${port + 1}`;
  const lines = [
    `GCAMaster=127.0.0.1:${port}`,
    'GCAShards=1',
    'GCAShardID=0',
    `GCAIndex=${index}`,
    'GCARole=index',
  ];
  writeFiles(site.folder, { 'search.conf': lines.join('\n') });
  const serve = (...args: string[]) => site.begin(['search', 'serve', '--config', 'search.conf', ...args]);
  const shards = [serve(), serve('-GCARole', 'document')];
  const [wrongCount, wrongShard] = await Promise.all([
    serve('-GCAShards', '2').outcome,
    serve('-GCAShardID', '1').outcome,
  ]);
  expect(wrongCount).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(/GCAShards is 2, but .* has 1 shard/),
  });
  expect(wrongShard).toMatchObject({ status: 2, stderr: expect.stringContaining('GCAShardID is 1') });
  await waitFor(() => shards.every((shard) => shard.stderrSoFar().includes('Waiting for the master')));
  for (const signal of ['SIGKILL', 'SIGTERM']) {
    const master = serve('-GCARole', 'master', '-HTTP_PORT', String(port + 1));
    await waitFor(async () => (await askJson(url, '/status')).body.ready);
    expect((await askJson(url, searchPath(QUERY))).body).toEqual(expectedPage(TEXTS, QUERY));
    master.child.kill(signal);
    expect((await master.outcome).status).toBe(signal === 'SIGTERM' ? 0 : null);
  }
  for (const { child } of shards) child.kill('SIGTERM');
  expect(await Promise.all(shards.map(({ outcome }) => outcome))).toMatchObject([
    { status: 0 },
    { status: 0 },
  ]);
});
