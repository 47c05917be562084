// The driver, over real sockets on loopback.

import { randomBytes } from 'node:crypto';
import { expect, onTestFinished, test } from 'vitest';
import { bindGossip } from '../../src/membership/gossip-driver.ts';
import { DatagramSocket } from '../../src/net/datagrams.ts';
import { waitFor } from '../support/waiting.ts';

const key = randomBytes(32);

async function bindNode(id, number, port = 0) {
  const lines = [];
  const write = (line) => lines.push(line);
  const log = { info: write, warn: write, error: write };
  const gossip = await bindGossip({ host: '127.0.0.1', port, key, log });
  onTestFinished(() => gossip.close());
  const self = { id, number, address: `127.0.0.1:${gossip.port}` };
  const changes = [];
  const epochs = [];
  const start = (known, options = {}) =>
    gossip.start({
      clusterId: 'ours',
      epoch: 1,
      self,
      known: known.map((node) => node.self),
      onChange: (member) => changes.push(member),
      onNewerEpoch: (epoch, address) => epochs.push({ epoch, address }),
      ...options,
    });
  const view = (other) => gossip.members().find((member) => member.id === other.self.id);
  return { gossip, self, lines, log, changes, epochs, start, view };
}

/** Each node learns of the next from that node itself, which shows that datagrams flow. */
async function startCluster(size) {
  const nodes = await Promise.all(Array.from({ length: size }, (_, i) => bindNode(`n${i}`, i)));
  nodes.forEach((node, i) => node.start(nodes.slice(0, i)));
  await waitFor(() => nodes.every((node) => nodes.every((other) => node.view(other)?.state === 'alive')));
  return nodes;
}

const allSee = (nodes, other, state) =>
  waitFor(() => nodes.every((node) => node.view(other)?.state === state));

test('members are listed in ring order, and each arrival is logged with its address', async () => {
  const [a, b, c] = await startCluster(3);
  expect(c.gossip.members().map(({ id }) => id)).toEqual(['n0', 'n1', 'n2']);
  expect(a.lines).toContain(`Member ${b.self.address} (id n1) has joined the cluster.`);
  expect(a.changes).toContainEqual(expect.objectContaining({ ...c.self, state: 'alive' }));
});

test('a silent member becomes suspect and then failed, and is listed once when it returns elsewhere', async () => {
  const [a, b, c] = await startCluster(3);
  const moved = await bindNode('n2', 2);
  const stoppedAtMs = Date.now();
  await c.gossip.close();
  await allSee([a, b], c, 'failed');
  const states = a.changes.filter(({ id }) => id === 'n2').map(({ state }) => state);
  expect(states.slice(-2)).toEqual(['suspect', 'failed']);
  expect(a.view(c).sinceMs).toBeGreaterThan(stoppedAtMs);
  expect(a.lines).toContain(`Member ${c.self.address} (id n2) has failed.`);

  moved.start([a, b]);
  await allSee([a, b], moved, 'alive');
  expect(a.gossip.members().map(({ address }) => address)).toEqual([a, b, moved].map((n) => n.self.address));
  expect(a.lines).toContain(
    `Member ${moved.self.address} (id n2) has moved from ${c.self.address} and is alive again.`,
  );
});

test('a stop that is announced just before closing needs no suspicion', async () => {
  const [a, b] = await startCluster(2);
  a.changes.length = 0;
  b.gossip.announceStop();
  await b.gossip.close();
  await allSee([a], b, 'failed');
  expect(a.changes.map(({ state }) => state)).toEqual(['failed']);
});

test('a member that has left can join again', async () => {
  const [a, b, c] = await startCluster(3);
  await c.gossip.leave();
  expect(c.gossip.members()).toEqual([]);
  await allSee([a, b], c, 'left');
  expect(a.lines).toContain(`Member ${c.self.address} (id n2) has left the cluster.`);

  c.start([a, b], { self: { ...c.self, number: 7 } });
  await allSee([a, b], c, 'alive');
  expect(a.view(c).number).toBe(7);
});

test('a forgotten member is ignored until it is introduced again', async () => {
  const [a, b] = await startCluster(2);
  a.gossip.forget('n1');
  await waitFor(() => a.lines.some((line) => line.includes('has to join again')));
  expect(a.view(b)).toBeUndefined();
  expect(a.lines).toContain(`Member ${b.self.address} (id n1) was removed from the member list.`);
  a.gossip.introduce(b.self);
  expect(a.view(b)).toMatchObject({ ...b.self, state: 'alive' });
});

test("a node of another cluster at a member's address stays apart, and both log why, once", async () => {
  const [a, b] = await startCluster(2);
  b.start([], { clusterId: 'theirs' });
  await allSee([a], b, 'failed');
  expect(b.gossip.members()).toHaveLength(1);
  const why = (node) => node.lines.filter((line) => line.includes('another cluster'));
  await waitFor(() => why(a).length > 0);
  expect(why(a)).toEqual([
    expect.stringContaining(`${b.self.address}: it belongs to another cluster (id theirs)`),
  ]);
  expect(why(b)).toEqual([expect.stringContaining(a.self.address)]);
});

test('a member hears of a newer epoch', async () => {
  const [a, b] = await startCluster(2);
  a.gossip.setEpoch(2);
  await waitFor(() => b.epochs.length > 0);
  expect(b.epochs[0]).toEqual({ epoch: 2, address: a.self.address });
  expect(a.epochs).toEqual([]);
});

test('a listener may stop the driver', async () => {
  const [a, b] = await Promise.all([bindNode('a', 0), bindNode('b', 1)]);
  a.start([], { onChange: () => a.gossip.stop() });
  b.start([a]);
  await allSee([b], a, 'failed');
  expect(a.gossip.members()).toEqual([]);
});

test('sealed nonsense changes nothing and is logged once', async () => {
  const [a] = await startCluster(1);
  const socket = await DatagramSocket.bind({ host: '127.0.0.1', port: 0, key, log: a.log });
  onTestFinished(() => socket.close());
  for (const text of ['', 'null', '{"cluster":"ours"}', '['.repeat(1000)]) {
    socket.send(a.self.address, Buffer.from(text));
  }
  await waitFor(() => a.lines.length > 0);
  expect(a.lines).toEqual([expect.stringContaining('holds no membership message')]);
  expect(a.gossip.members()).toHaveLength(1);
});
