import { PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { readFile } from '../../../src/client/files/get-file.ts';
import { putFile } from '../../../src/client/files/put-file.ts';
import { RpcError } from '../../../src/net/method.ts';
import { BLOCK_BYTES } from '../../../src/sdfs/blocks/methods.ts';
import { bytesOf, never, type TestHolder } from '../../sdfs/blocks/holders.ts';
import { waitFor } from '../../support/waiting.ts';
import { startFileStore } from '../file-store.ts';

const data = bytesOf('a', 2 * MIB);

function breakOff(node: TestHolder): void {
  node.disturbance = (_name, body) => {
    body.once('data', () => body.destroy());
    return never();
  };
}

// The asked node is always among the first choices.
test.each<[string, (node: TestHolder) => unknown]>([
  ['breaks off', breakOff],
  ['falls silent', (node) => (node.disturbance = never)],
])('a holder that %s is replaced', async (_, disturb) => {
  const store = await startFileStore(3);
  disturb(store.nodes[0]);
  await store.put('a', data, { replicas: 2 });
  expect(store.nodes[0].streams).toContain('blocks.write');
  expect(await store.holderIds('a')).toEqual([['n1', 'n2']]);
  expect((await store.read('a')).equals(data)).toBe(true);
});

test('a full holder is replaced, and named where it cannot be', async () => {
  const store = await startFileStore(3);
  await store.nodes[1].fillUp();
  await store.put('a', data, { replicas: 2 });
  expect(await store.holderIds('a')).toEqual([['n0', 'n2']]);
  await store.nodes[2].fillUp();
  await expect(store.put('b', data)).rejects.toThrow(
    `Cannot write to 2 nodes. ${store.nodes[1].holder.address}: Its disk is full`,
  );
  expect(store.names()).toEqual(['a']);
  await waitFor(async () => (await store.replicaCount()) === 2);
});

test.each<[string, (node: TestHolder) => unknown]>([
  ['dead', breakOff],
  ['silent', (node) => (node.disturbance = never)],
])(
  'a %s holder that none can replace is waited out until the cluster calls it failed',
  async (_, disturb) => {
    const store = await startFileStore(2);
    disturb(store.nodes[1]);
    const putting = store.put('a', data);
    await waitFor(async () => (await store.nodes[0].ids()).length === 1);
    expect(store.names()).toEqual([]);
    store.setState(store.nodes[1], 'failed');
    await putting;
    expect(await store.holderIds('a')).toEqual([['n0']]);
  },
);

test('a holder that restarts, even at another address, gets its replica', async () => {
  const store = await startFileStore(2);
  await store.nodes[1].stop();
  const putting = store.put('a', data);
  await waitFor(async () => (await store.nodes[0].ids()).length === 1);
  await store.nodes[1].start();
  await putting;
  expect(await store.holderIds('a')).toEqual([['n0', 'n1']]);
});

test('a holder that counts as alive and never takes the block is named in the end', async () => {
  const store = await startFileStore(2);
  breakOff(store.nodes[1]);
  await expect(store.put('a', 'text')).rejects.toThrow(`No node answers at ${store.nodes[1].holder.address}`);
  expect(store.names()).toEqual([]);
});

test('a node that comes back during a put has every block before the commit', async () => {
  const store = await startFileStore(2);
  store.setState(store.nodes[1], 'failed');
  const input = new PassThrough();
  const putting = putFile(store.cluster, input, 'a');
  input.write(Buffer.alloc(BLOCK_BYTES));
  await waitFor(async () => (await store.replicaCount()) === 1);
  store.setState(store.nodes[1], 'alive');
  input.end('end');
  await putting;
  expect(await store.holderIds('a')).toEqual([
    ['n0', 'n1'],
    ['n0', 'n1'],
  ]);
  expect(await store.replicaCount()).toBe(4);
});

test('a patient read waits for a holder that is down, but only for so long', async () => {
  const store = await startFileStore(1);
  await store.put('a', data);
  const read = async (maxWaitMs: number) => buffer((await readFile(store.cluster, 'a', { maxWaitMs })).bytes);
  store.nodes[0].disturbance = () => Promise.reject(new RpcError('unreachable', 'It is down.'));
  const patient = read(60_000);
  await expect(read(100)).rejects.toThrow('Start the nodes that hold it');
  store.nodes[0].disturbance = undefined;
  expect((await patient).equals(data)).toBe(true);
});
