import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readLayout } from '../../src/graph/layout.ts';
import { emptyCluster } from '../support/cluster.ts';
import { waitFor } from '../support/waiting.ts';
import { Server, atRest, planServers } from './servers.ts';

const UNSHARE = ['--map-root-user', '--mount', 'sh', '-c'];
const canMount = spawnSync('unshare', [...UNSHARE, 'mount -t tmpfs none /mnt']).status === 0;

async function planAlone() {
  const cluster = emptyCluster();
  return { cluster, server: new Server(cluster, await cluster.freePort()) };
}

function starOf(hub: number, count: number): string {
  return JSON.stringify({
    edges: Array.from({ length: count }, (_, index) => [`${hub}`, `${2 ** 52 + index}`]),
  });
}

test('the log is compacted by itself, and at once by checkpoint', async () => {
  const { cluster, server } = await planAlone();
  await server.start();
  const sizeOnDisk = () =>
    readdirSync(server.dataFolder).reduce(
      (sum, name) => sum + statSync(join(server.dataFolder, name)).size,
      0,
    );
  const star = starOf(1, 60_000);
  for (let round = 0; round < 8; round++) await server.post('import', star);
  await waitFor(() => server.process.stderrSoFar().includes('Saved a snapshot'));
  await server.send({ name: 'remove_node', a: 1n });
  await server.post('import', '{"edges":[[2,3]]}');
  expect(sizeOnDisk()).toBeGreaterThan(4_000_000);
  expect((await server.post('checkpoint')).status).toBe(200);
  expect(sizeOnDisk()).toBeLessThan(2_000_000);

  const rival = new Server(cluster, await cluster.freePort(), ['--data', server.dataFolder]);
  await expect(rival.start()).rejects.toThrow(/with 2: .*another server is using it/);
  await server.kill();
  await server.start();
  expect(await server.send({ name: 'get_neighbors', a: 3n })).toContain('[2]');
  expect(await server.status()).toMatchObject({ nodes: 60_002, edges: 1 });
  expect(await server.kill('SIGTERM')).toMatchObject({ status: 0 });

  const recordPath = join(server.dataFolder, 'graph.json');
  writeFileSync(recordPath, readFileSync(recordPath, 'utf8').replace('"format": 1', '"format": 2'));
  await expect(server.start()).rejects.toThrow(/written by a newer MapleJuice/);
  rmSync(recordPath);
  await expect(server.start()).rejects.toThrow(/damaged: graph.json is missing/);
});

async function outlastFullDisk(server: Server, fill: () => void, free: () => void) {
  expect(await server.send({ name: 'add_node', a: 1n })).toMatch(/^200/);
  fill();
  let id = 1n;
  const refusal = await waitFor(async () => {
    const answer = await server.post('add_node', `{"node_id":${++id}}`);
    return answer.status !== 200 && answer;
  });
  expect(refusal).toEqual({ status: 507, text: expect.stringContaining('The disk of partition 1 is full') });
  expect(await server.send({ name: 'get_node', a: id - 1n })).toContain('true');
  expect((await server.post('checkpoint')).status).toBe(507);
  free();
  await waitFor(async () => (await server.send({ name: 'add_node', a: 0n })).startsWith('200'));
  expect(await server.send({ name: 'get_node', a: id - 1n })).toContain('true');
}

test('a write that the disk refuses gets 507, reads go on, and writes resume when there is room', async () => {
  const { server } = await planAlone();
  await server.start();
  const limit = (size: string) =>
    execFileSync('prlimit', [`--pid=${server.process.child.pid}`, `--fsize=${size}:`]);
  await outlastFullDisk(
    server,
    () => limit('1000'),
    () => limit('unlimited'),
  );
});

test.runIf(canMount)('a disk that is nearly full refuses changes before a write fails', async () => {
  const { server } = await planAlone();
  await server.start([
    'unshare',
    ...UNSHARE,
    'mkdir "$0" && mount -t tmpfs -o size=16m none "$0" && exec "$@"',
    server.dataFolder,
  ]);
  const filler = `/proc/${server.process.child.pid}/root${server.dataFolder}/filler`;
  await outlastFullDisk(
    server,
    () => writeFileSync(filler, Buffer.alloc(14.5 * 2 ** 20)),
    () => rmSync(filler),
  );
  expect(server.process.stderrSoFar()).not.toContain('ERROR');
});

test('folders of format 1 are opened, and their unfinished transactions are finished', async () => {
  const servers = await planServers(emptyCluster(), [1, 1]);
  servers.forEach(({ dataFolder }, index) =>
    cpSync(join(import.meta.dirname, 'format-1', `partition-${index + 1}`), dataFolder, { recursive: true }),
  );
  await servers[1].start();
  expect(await servers[1].status()).toMatchObject({ prepared: 2 });
  await servers[0].start();
  expect(await servers[0].lines()).toBe(
    readFileSync(join(import.meta.dirname, 'format-1', 'edges.txt'), 'utf8'),
  );
  await atRest(servers);
  expect(await servers[0].send({ name: 'get_neighbors', a: 7n })).toContain('[6]');
});

test.each([
  [{ partition: '1' }, /Add -l/],
  [{ list: ['a:1', 'b:1'] }, /With 2 partitions in -l, -p must say which this server is, from 1 to 2/],
  [{ list: ['a:1', 'b:1'], partition: '0' }, /from 1 to 2, not "0"/],
  [{ list: ['a:1,b:1,c:1'] }, /With 3 replicas in -l, -r must say/],
  [{ list: ['a:1,', 'b:1'], partition: '1' }, /joined by commas with no space/],
  [{ list: ['a', 'b'], partition: '1' }, /not HOST:RPC_PORT/],
  [{ list: ['a:1', 'A:1'], partition: '1' }, /lists a:1 twice/],
])('the layout %j is refused', (flags, message) => {
  expect(() => readLayout(flags)).toThrow(message);
});
