// Which servers a query touches, and what it does when they fail. They run in this process, which can count.

import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { blockOfWord } from '../../exe_src/index.ts';
import { RpcClient } from '../../src/net/rpc-client.ts';
import { Router, listen } from '../../src/net/rpc-server.ts';
import { Shard, readManifest } from '../../src/search/index-files.ts';
import { Coordinator } from '../../src/search/master.ts';
import { readPostings, register } from '../../src/search/protocol.ts';
import { ReplicaTable, askShard } from '../../src/search/replicas.ts';
import { waitFor } from '../support/waiting.ts';
import { expectedPage, numberedTexts } from './reference.ts';
import { Service, localIndex, searchPath } from './service.ts';

const SHARDS = 3;
const TEXTS = numberedTexts(60);
const FIRST_SHARD = { role: 'index', shard: 0 };
const SILENT = { info() {}, warn() {}, error() {} };
const maker = new Service();
let index, otherIndex, manifest;

beforeAll(async () => {
  [index, otherIndex] = await Promise.all([maker.index(TEXTS, SHARDS), maker.index({ a: 'other' }, 1)]);
  manifest = await readManifest(localIndex(index));
});
afterAll(() => maker.close());

function newService(): Service {
  const service = new Service();
  onTestFinished(() => service.close());
  return service;
}

const shardOf = (word: string) => blockOfWord(word, manifest).shard;
const wordIn = (shard: number) =>
  Array.from({ length: 60 }, (_, n) => `only${n}`).find((word) => shardOf(word) === shard);
const serversOf = ({ servers }: Service, role: string, shard?: number) =>
  servers
    .filter((each) => each.role === role && each.shard === (shard ?? each.shard))
    .map(({ server }) => server);
const sumOf = (servers, count: 'requests' | 'items') =>
  servers.reduce((sum, { served }) => sum + served[count], 0);

/** A replica of index shard 0 that registers, and holds every call for as long as its caller waits. */
async function addHungReplica(service: Service) {
  const calls: AbortSignal[] = [];
  const router = new Router();
  router.handleStream(readPostings, (_request, _body, { signal }) => new Promise(() => calls.push(signal)));
  const listener = await listen({ host: '127.0.0.1', port: 0, keys: service.keys, router });
  const rpc = new RpcClient(service.keys);
  onTestFinished(() => (rpc.close(), listener.close()));
  const registration = {
    index: manifest,
    role: 'index',
    shard: 0,
    port: listener.port,
    requests: 0,
    isLeaving: false,
  };
  await rpc.call({ address: `127.0.0.1:${service.master.port}` }, register, registration);
  return { calls, listener };
}

test('a query asks one replica of each index shard of its words, and only for the documents of its page', async () => {
  const service = await newService().serve(index, 2);
  const words = ['every', 'mod2', ...[0, 1, 2].map(wordIn)].filter(
    (word) => shardOf(word) !== (shardOf('every') + 1) % SHARDS,
  );
  expect(await service.search(words.join(' '), 3)).toEqual(expectedPage(TEXTS, words.join(' '), 3));
  for (let shard = 0; shard < SHARDS; shard++) {
    const own = words.filter((word) => shardOf(word) === shard).length;
    expect(sumOf(serversOf(service, 'index', shard), 'requests')).toBe(Math.min(own, 1));
    expect(sumOf(serversOf(service, 'index', shard), 'items')).toBe(own);
    expect(sumOf(serversOf(service, 'document', shard), 'requests')).toBeLessThanOrEqual(1);
  }
  expect(sumOf(serversOf(service, 'document'), 'items')).toBe(10);
  await Promise.all([service.search('every', 7), service.search('absent')]);
  expect(sumOf(serversOf(service, 'document'), 'items')).toBe(10);
});

test('load spreads evenly over the replicas, and the status shows it', async () => {
  const service = await newService().serve(index, 3);
  for (let count = 0; count < 12; count++) await service.search('every');
  const used = [...serversOf(service, 'index', shardOf('every')), ...serversOf(service, 'document')];
  expect(used.map(({ served }) => served.requests)).toEqual(Array(12).fill(4));
  await waitFor(
    async () =>
      (await service.get('/status')).body.servers.filter(({ requests }) => requests === 4).length === 12,
  );
});

test('a replica that hangs is overtaken within the query', async () => {
  const service = newService();
  await service.startMaster({ hedgeAfterMs: 150 });
  await service.serve(index);
  const { calls } = await addHungReplica(service);
  // Of two queries, one starts with each replica.
  for (let count = 0; count < 2; count++)
    expect(await service.search(wordIn(0))).toEqual(expectedPage(TEXTS, wordIn(0)));
  await waitFor(() => calls.length > 0);
  expect(calls[0].aborted).toBe(false);
});

test('a replica that was overtaken is avoided until it has caught up, and reported again', async () => {
  const replicaTable = new ReplicaTable(manifest, SILENT);
  const heartbeat = (address: string) =>
    replicaTable.recordHeartbeat(address, { ...FIRST_SHARD, requests: 0 });
  const thaw = Promise.withResolvers<void>();
  const ask = async () => {
    const asked: string[] = [];
    await askShard(replicaTable, FIRST_SHARD, 1, async ({ address }) => {
      asked.push(address);
      if (address === 'hung:1') await thaw.promise;
    });
    return asked;
  };
  ['hung:1', 'live:1'].forEach(heartbeat);
  expect([await ask(), await ask()]).toEqual([['hung:1', 'live:1'], ['live:1']]);
  thaw.resolve();
  await setImmediate();
  expect(await ask()).toEqual(['live:1']);
  heartbeat('hung:1');
  expect(await ask()).toEqual(['hung:1']);
});

test('a query that waits delays no other, and moves on when its replica dies', async () => {
  const service = await newService().serve(index);
  await service.search(wordIn(0));
  const { calls, listener } = await addHungReplica(service);
  const slow = service.search(wordIn(0));
  await waitFor(() => calls.length === 1);
  for (const word of [0, 0, 1].map(wordIn))
    expect(await service.search(word)).toEqual(expectedPage(TEXTS, word));
  expect(calls.map(({ aborted }) => aborted)).toEqual([false]);
  await listener.close();
  expect(await slow).toEqual(expectedPage(TEXTS, wordIn(0)));
});

test('an index server answers a short query in the middle of a long one', async () => {
  const service = await newService().serve(index);
  const words = Array.from({ length: 2000 }, (_, n) => `w${n}`).filter((word) => shardOf(word) === 0);
  const { block } = Shard.prototype;
  let readMs = 3;
  const slowDisk = vi.spyOn(Shard.prototype, 'block').mockImplementation(function (number) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, readMs);
    return block.call(this, number);
  });
  onTestFinished(() => slowDisk.mockRestore());
  const long = service.search(words.join(' '));
  await waitFor(() => slowDisk.mock.calls.length > 0);
  expect(await service.search(wordIn(0))).toEqual(expectedPage(TEXTS, wordIn(0)));
  expect(slowDisk.mock.calls.length).toBeLessThan(words.length);
  readMs = 0;
  expect(await long).toMatchObject({ total: 0 });
});

test('a shard with no replica fails the queries that need it, by name, until one is back', async () => {
  const service = await newService().serve(index);
  const failure = (name: string) => ({
    status: 503,
    body: { error: expect.stringContaining(`No replica of ${name} answers`) },
  });
  await serversOf(service, 'index', 1)[0].stop();
  expect(await service.get(searchPath(`${wordIn(0)} ${wordIn(1)}`))).toEqual(failure('index shard 1'));
  expect(await service.search(wordIn(0))).toEqual(expectedPage(TEXTS, wordIn(0)));
  expect((await service.get('/status')).body).toMatchObject({
    ready: false,
    missing: [{ role: 'index', shard: 1 }],
  });
  await service.startShard(index, 'index', 1);
  await waitFor(async () => (await service.get('/status')).body.ready);
  expect(await service.search(wordIn(1))).toEqual(expectedPage(TEXTS, wordIn(1)));
  await serversOf(service, 'document', 2)[0].stop();
  expect(await service.get(searchPath('every'))).toEqual(failure('document shard 2'));
});

test('a replica whose file is damaged while it serves gives no wrong answer', async () => {
  const service = await newService().serve(index);
  const copy = join(service.folder, 'copy');
  cpSync(index, copy, { recursive: true });
  await service.startShard(copy, 'index', 0);
  await waitFor(async () => (await service.get('/status')).body.servers.length === 2 * SHARDS + 1);
  const path = join(copy, 'index-0');
  writeFileSync(path, readFileSync(path).fill(0, 0, 8));
  for (let count = 0; count < 3; count++)
    expect(await service.search(wordIn(0))).toEqual(expectedPage(TEXTS, wordIn(0)));
  await serversOf(service, 'index', 0)[0].stop();
  expect((await service.search(wordIn(0))).error).toMatch(/index shard 0.*index-0 is damaged/);
  await expect(service.startShard(copy, 'index', 0)).rejects.toThrow('index-0 is damaged');
});

test('the master refuses another index while a server of the present one lives, and takes it afterwards', async () => {
  const service = await newService().serve(index);
  const stray = await service.startShard(otherIndex, 'index', 0);
  await expect(stray.ended).rejects.toThrow(
    /refuses this server: it has index \w+, of 1 shard, and the other servers have index \w+, of 3 shards/,
  );
  expect(await service.search('every')).toEqual(expectedPage(TEXTS, 'every'));
  // One that died without a word is still listed.
  await (await addHungReplica(service)).listener.close();
  await service.stopShards();
  await service.serve(otherIndex);
  expect(await service.search('other every')).toEqual(expectedPage({ a: 'other' }, 'other every'));
});

test('a stray server that a restarted master hears first gives way, but an index that has served does not', async () => {
  const coordinator = new Coordinator({ call: async () => null }, { log: SILENT });
  onTestFinished(() => coordinator.close());
  const admit = (id: string, role: string) =>
    coordinator.admit(`${id}-${role}:1`, {
      index: { ...manifest, id, shards: 1 },
      role,
      shard: 0,
      wasAccepted: true,
    });
  await admit('stray', 'index');
  await expect(admit('proper', 'index')).rejects.toThrow('refuses');
  await admit('proper', 'document');
  await admit('proper', 'index');
  expect(coordinator.status()).toMatchObject({ ready: true, index: { id: 'proper' } });
  for (const role of ['index', 'document']) await expect(admit('stray', role)).rejects.toThrow('refuses');
});

test('a master with GCAShards refuses even the first server that differs', async () => {
  const service = newService();
  await service.startMaster({ shards: 2 });
  await expect((await service.startShard(index, 'document', 0)).ended).rejects.toThrow(
    'has 3 shards, and the master has GCAShards=2',
  );
});

test('a server that stops sending heartbeats is asked last, and then dropped', () => {
  const replicaTable = new ReplicaTable(manifest, SILENT);
  const name = FIRST_SHARD;
  const pass = (ticks: number) => {
    for (; ticks > 0; ticks--) {
      replicaTable.tick();
      replicaTable.recordHeartbeat('live:1', { ...name, requests: 0 });
    }
  };
  replicaTable.recordHeartbeat('silent:1', { ...name, requests: 0 });
  pass(3);
  const choices = [replicaTable.choose(name, new Set()), replicaTable.choose(name, new Set())];
  expect([...choices, replicaTable.choose(name, new Set(choices))].map(({ address }) => address)).toEqual([
    'live:1',
    'live:1',
    'silent:1',
  ]);
  pass(7);
  expect(replicaTable.replicas.map(({ address }) => address)).toEqual(['live:1']);
});
