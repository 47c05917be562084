// One graph of three real servers. Each test keeps to its own ids.

import { once } from 'node:events';
import { readFileSync, readdirSync } from 'node:fs';
import { createServer, request as httpRequest } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { gunzipSync, gzipSync, zstdDecompressSync } from 'node:zlib';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { TestCluster } from '../support/cluster.ts';
import { writeFiles } from '../support/folders.ts';
import { waitFor } from '../support/waiting.ts';
import { History, LINEARIZABLE_NAMES, PlainGraph, randomRequest, seededRandom } from './plain-graph.ts';
import { atRest, startServers, type Server } from './servers.ts';

const cluster = new TestCluster();
let servers: Server[];
let first: Server, second: Server, third: Server;

beforeAll(async () => {
  servers = await startServers(cluster, [1, 1, 1]);
  [first, second, third] = servers;
});
afterAll(() => cluster.close());

/** The first of them is in the first partition. */
const idsFrom = (start: bigint, count: number) =>
  Array.from({ length: count }, (_, index) => start * 3n + BigInt(index));
const graph = (args: string[], input?: string) =>
  cluster.run(['graph', ...args, '--server', second.address], { input });

test('any server answers as a plain graph does, with ids above 2^53', async () => {
  const random = seededRandom(1);
  const ids = [0n, 1n, 2n, ...idsFrom(2n ** 53n, 9), 2n ** 64n - 2n, 2n ** 64n - 1n];
  const names = [
    ...LINEARIZABLE_NAMES,
    'add_node',
    'add_edge',
    'shortest_path',
    'shortest_path',
    'shortest_path',
  ];
  const plain = new PlainGraph();
  for (let count = 0; count < 300; count++) {
    const request = randomRequest(random, ids, names);
    expect(await servers[random(3)].send(request), `request ${count}: ${request.name}`).toBe(
      plain.answer(request),
    );
    if (count === 150) expect(await third.post('checkpoint')).toEqual({ status: 200, text: '{}' });
  }
  expect(await first.lines()).toBe(plain.lines(true));
  const ownCounts = [0n, 1n, 2n].map(
    (rest) => [...plain.nodes.keys()].filter((id) => id % 3n === rest).length,
  );
  expect(await Promise.all(servers.map(async (server) => (await server.status()).nodes))).toEqual(ownCounts);

  await Promise.all(servers.map((server) => server.kill()));
  await Promise.all(servers.map((server) => server.start()));
  expect(await third.lines()).toBe(plain.lines(true));
});

test('curl is a client, whatever content type it sends', async () => {
  const curl = async (name: string, ...args: string[]) => {
    const url = `http://${first.address}/api/v1/${name}`;
    return (
      await cluster.spawn(['curl', '-sS', '--noproxy', '*', '-w', ' %{http_code}', ...args, url]).outcome
    ).stdout;
  };
  expect(await curl('add_node', '-d', '{"node_id": 301}')).toBe('{"node_id":301} 200');
  expect(await curl('add_node', '-H', 'Content-Type:', '-d', '{"node_id": "302"}')).toBe(
    '{"node_id":302} 200',
  );
  expect(await curl('add_node', '-H', 'Content-Type: json', '-d', '{"node_id": 302}')).toBe(' 204');
  expect(await curl('add_edge', '--json', '{"node_a_id": 302, "node_b_id": 301}')).toBe(
    '{"node_a_id":302,"node_b_id":301} 200',
  );
  expect(await curl('get_neighbors', '-d', '{"node_id": 303}')).toBe('{"error":"There is no node 303."} 400');
  expect(await curl('checkpoint', '-X', 'POST')).toBe('{} 200');
});

test.each([
  ['', 'node_id is missing'],
  ['node_id=1', 'not JSON'],
  ['['.repeat(30_000) + '1' + ']'.repeat(30_000), 'JSON'],
  ['[1]', 'must be a JSON object'],
  ['7', 'must be a JSON object'],
  ...['-1', '1.5', '1e3', '18446744073709551616', '"0x10"', '""', '" 1"', 'null', 'true', '[1]'].map((id) => [
    `{"node_id": ${id}}`,
    'node_id must be a whole number from 0 to 18446744073709551615',
  ]),
])('malformed body %# gets 400 and a reason', async (body, reason) => {
  expect(await first.post('add_node', body)).toEqual({ status: 400, text: expect.stringContaining(reason) });
});

test('an export is refused, and not made without the lone nodes, if `isolated` is no boolean', async () => {
  expect(await first.post('export', '{"isolated":"true"}')).toEqual({
    status: 400,
    text: expect.stringContaining('isolated must be true or false'),
  });
});

test('a body past its limit, or a bulk body with one bad edge, changes nothing', async () => {
  const padded = `{"node_id":400,"padding":"${' '.repeat(65_536)}"}`;
  expect(await first.post('add_node', padded)).toEqual({
    status: 413,
    text: expect.stringContaining('64.0 KiB'),
  });
  for (const [name, limit] of [
    ['add_node', '64.0 KiB'],
    ['import', '4.0 MiB'],
  ]) {
    const headers = { 'content-length': 5_000_000 };
    const sent = httpRequest(`http://${first.address}/api/v1/${name}`, { method: 'POST', headers });
    sent.on('error', () => undefined).flushHeaders();
    const [response] = await once(sent, 'response');
    expect([response.statusCode, await text(response)]).toEqual([413, expect.stringContaining(limit)]);
    sent.destroy();
  }
  expect(await first.post('import', '{"edges":[[400,401],[1,"x"]]}')).toEqual({
    status: 400,
    text: expect.stringContaining('edges[1][1]'),
  });
  expect(await first.send({ name: 'get_node', a: 400n })).toContain('false');
});

test('a web page cannot change the graph', async () => {
  const statusWith = (headers: Record<string, string>) =>
    new Promise((resolve) => {
      const options = { method: 'POST', headers: { 'content-type': 'text/plain', ...headers } };
      httpRequest(`http://${first.address}/api/v1/add_node`, options, (response) =>
        resolve(response.resume().statusCode),
      ).end('{"node_id":500}');
    });
  expect(await statusWith({ origin: 'https://site.example' })).toBe(403);
  expect(await statusWith({ origin: 'null' })).toBe(403);
  expect(await statusWith({ host: 'site.example', origin: 'http://site.example' })).toBe(403);
  const fetched = await fetch(`http://${first.address}/api/v1/add_node?node_id=500`);
  expect(fetched.status).toBe(404);
  expect(await fetched.text()).toMatch(/Send POST \/api\/v1\/NAME .*add_node.*shortest_path.*status/);
  expect(await first.send({ name: 'get_node', a: 500n })).toContain('false');
});

test('concurrent clients on all partitions are linearizable, while each server is killed in turn', async () => {
  const random = seededRandom(2);
  const ids = idsFrom(2n ** 60n, 5);
  const history = new History();
  const client = async (server: Server, isOver: () => boolean) => {
    // It stops at its first unknown outcome, as each of those doubles the checker's work.
    while (!isOver() && (await history.record(randomRequest(random, ids), server.send)) !== '503');
  };
  for (const victim of servers) {
    const killAt = history.operations.length + 150;
    const isOver = () => history.operations.length >= killAt && victim.process.child.kill('SIGKILL');
    let isKilled = false;
    await Promise.all(
      [...servers, ...servers].map((server) => client(server, () => (isKilled ||= isOver()))),
    );
    await victim.kill();
    await victim.start();
  }
  await atRest(servers);
  for (const a of ids) expect(await history.record({ name: 'get_neighbors', a }, first.send)).not.toBe('503');
  expect(history.operations.length).toBeGreaterThan(450);
  expect(history.violation()).toBeUndefined();
});

test('a change that is prepared when its coordinator dies is locked until that is back, and then aborted', async () => {
  const [a, b, c, , e] = idsFrom(200n, 5);
  await first.post('import', `{"edges":[[${a},${b}],[${b},${c}],[${e},${e}]]}`);
  await atRest(servers);
  // The removal is prepared at the second partition, and then waits for the third.
  third.process.child.kill('SIGSTOP');
  const removal = first.send({ name: 'remove_node', a: b });
  await waitFor(async () => (await second.status()).prepared === 1);
  await Promise.all([first.kill(), second.kill()]);
  third.process.child.kill('SIGCONT');
  expect(await removal).toBe('503');
  await second.start();

  expect((await second.status()).prepared).toBe(1);
  expect(await second.post('add_node', `{"node_id":${a}}`)).toEqual({
    status: 503,
    text: expect.stringContaining('Partition 1 cannot be reached'),
  });
  expect(await third.send({ name: 'add_edge', a: e, b: 302n })).toMatch(/^200/);
  expect(await third.send({ name: 'shortest_path', a: e, b: 302n })).toContain('"distance":1');
  const read = second.send({ name: 'get_neighbors', a: b });
  await first.start();
  expect(['503', `200 {"node_id":${b},"neighbors":[${a},${c}]}`]).toContain(await read);
  await atRest(servers);
  expect(await first.send({ name: 'shortest_path', a, b: c })).toContain('"distance":2');
});

test('a published list is imported, counted, and exported in order', async () => {
  const random = seededRandom(3);
  const plain = new PlainGraph(await first.lines());
  const countBefore = plain.lines().split('\n').length;
  const pairs = Array.from({ length: 50_000 }, () => [
    10n ** 6n + BigInt(random(3000)),
    10n ** 6n + BigInt(random(3000)),
  ]);
  for (const [a, b] of pairs) plain.addPair(a, b);
  const text = `# A graph\r\nfrom,to\r\n${pairs.map((pair) => `${pair}\r\n`).join('')}`;
  writeFiles(cluster.folder, { 'edges.csv.gz': gzipSync(text) });
  const selfLoops = pairs.filter(([a, b]) => a === b).length;
  const expected = plain.lines();
  const added = expected.split('\n').length - countBefore;
  expect(JSON.parse((await graph(['import', 'edges.csv.gz', '--json'])).stdout)).toEqual({
    edges: pairs.length - selfLoops,
    added,
    repeated: pairs.length - selfLoops - added,
    self_loops: selfLoops,
  });

  const [printed, saved, refused] = await Promise.all([
    graph(['export']),
    graph(['export', '--isolated', '-o', 'all.txt']),
    graph(['export', '-o', 'edges.csv.gz']),
  ]);
  expect(printed.stdout === expected).toBe(true);
  expect(saved.stderr).toMatch(/^Wrote \d+ lines to all.txt/);
  expect(readFileSync(join(cluster.folder, 'all.txt'), 'utf8') === plain.lines(true)).toBe(true);
  expect(refused).toMatchObject({ status: 2, stderr: expect.stringContaining('--force') });

  const [, , unwritten] = await Promise.all(
    ['x.gz', 'x.zst', 'x.xz'].map((name) => graph(['export', '-o', name])),
  );
  expect(String(gunzipSync(readFileSync(join(cluster.folder, 'x.gz')))) === expected).toBe(true);
  expect(String(zstdDecompressSync(readFileSync(join(cluster.folder, 'x.zst')))) === expected).toBe(true);
  expect(unwritten).toMatchObject({ status: 2, stderr: expect.stringContaining('.gz or .zst') });
});

test('import says what is wrong with a list, or with the server', async () => {
  const [columns, badId, chosen, nobody] = await Promise.all([
    graph(['import', '-'], '700 701 0.5\n'),
    graph(['import', '-'], '700 701\n702 seven\n'),
    graph(['import', '-', '--columns', '1,3'], '703 0.5 704\n704 1 703\n705 1 705\n'),
    cluster.run(['graph', 'import', '-', '--server', `127.0.0.1:${await cluster.freePort()}`]),
  ]);
  expect(columns).toMatchObject({ status: 2, stderr: expect.stringContaining('--columns') });
  expect(badId).toMatchObject({ status: 1, stderr: expect.stringContaining('line 2: "seven" is no id') });
  expect(chosen).toMatchObject({
    status: 0,
    stderr: 'Added 1 edge. 1 more was there already. Skipped 1 self-loop.\n',
  });
  expect(nobody).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/No graph server answers.*Start one with graph serve/),
  });
  expect(await first.send({ name: 'get_node', a: 700n })).toContain('false');
});

test('edges come from SDFS, and go to it', async () => {
  await cluster.grow(1);
  await cluster.ok(['put', '-', 'lists/one'], { input: '800\t801\n801\t802\n' });
  expect(await graph(['import', 'sdfs:lists'])).toMatchObject({ status: 0, stderr: 'Added 2 edges.\n' });
  expect(await graph(['export', '-o', 'sdfs:lists/one'])).toMatchObject({ status: 2 });
  expect(await graph(['export', '--isolated', '-o', 'sdfs:out'])).toMatchObject({ status: 0 });
  expect((await cluster.ok(['cat', 'out'])).stdout === (await first.lines())).toBe(true);
});

test.each(['sdfs:late', 'late'])(
  'an export does not replace %s, which was made while it ran',
  async (output) => {
    const server = createServer().listen(0, '127.0.0.1');
    onTestFinished(() => void server.close());
    await once(server, 'listening');
    const exported = cluster.run([
      'graph',
      'export',
      '-o',
      output,
      '--server',
      `127.0.0.1:${server.address().port}`,
    ]);
    const [, response] = await once(server, 'request');
    await cluster.ok(['put', '-', 'late', '--force'], { input: 'theirs' });
    if (output === 'late') await cluster.ok(['get', 'late', 'late']);
    response.end('1 2\n');
    expect((await exported).stderr).toContain(`error: ${output} already exists`);
    const kept =
      output === 'late'
        ? readFileSync(join(cluster.folder, 'late'))
        : (await cluster.ok(['cat', 'late'])).bytes;
    expect(String(kept)).toBe('theirs');
  },
);

test('an export that lacks a partition leaves no file, and a server in the wrong place is refused', async () => {
  await third.kill();
  expect(await graph(['export', '-o', 'part.txt'])).toMatchObject({
    status: 3,
    stderr: expect.stringContaining('Partition 3'),
  });
  expect(readdirSync(cluster.folder).filter((name) => name.includes('part'))).toEqual([]);

  const { args } = third;
  third.args = args.with(1, '2');
  await expect(third.start()).rejects.toThrow(
    /with 2: .*holds partition 3 of 3, but this server was started as partition 2 of 3/,
  );
  third.args = [...args, `127.0.0.1:${await cluster.freePort()}`];
  await expect(third.start()).rejects.toThrow(
    /holds partition 3 of 3, but this server was started as partition 3 of 4/,
  );

  await cluster.spawn(['rm', '-r', third.dataFolder]).outcome;
  await third.start();
  expect(await first.post('get_node', '{"node_id":2}')).toEqual({
    status: 503,
    text: expect.stringContaining('partition 3 of 4, not partition 3 of 3'),
  });
});

test('an export fails while a partition has lost its data, unless it is to salvage the rest', async () => {
  await third.kill();
  third.args = third.args.slice(0, -1);
  await cluster.spawn(['rm', '-r', third.dataFolder]).outcome;
  await third.start();
  const [refused, salvaged] = await Promise.all([graph(['export']), graph(['export', '--salvage'])]);
  expect(refused).toMatchObject({ status: 3, stdout: '', stderr: expect.stringContaining('--salvage') });
  expect(salvaged).toMatchObject({ status: 0, stdout: expect.stringContaining('801 802\n') });
});
