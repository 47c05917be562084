// Which member a connection asks. The members are real listeners that say only who they are.

import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import * as z from 'zod';
import { contacts, type Contacts } from '../../src/client/cluster-methods.ts';
import { connect, type ConnectOptions } from '../../src/client/connection.ts';
import { KnownClusters } from '../../src/client/known-clusters.ts';
import { parseAddress } from '../../src/net/address.ts';
import { RpcError, defineMethod } from '../../src/net/method.ts';
import { Router, listen } from '../../src/net/rpc-server.ts';
import { deriveKeys } from '../../src/net/secret.ts';
import { temporaryFolder } from '../support/folders.ts';

const keys = deriveKeys('secret');
const whoAnswers = defineMethod<string>()('who-answers', z.object({}));

type Group = Omit<Contacts, 'nodeId'>;

function newGroup(clusterId: string): Group {
  return { clusterId, epoch: 1, members: [] };
}

async function startMember(nodeId: string, group: Group, at = '127.0.0.1:0', ownKeys = keys) {
  const router = new Router();
  const member = {
    address: '',
    askedCount: 0,
    refusal: undefined as string | undefined,
    stop: async () => {},
  };
  const unlessRefusing = <Answer>(answer: Answer) => {
    if (member.refusal) throw new RpcError(member.refusal, 'Not here.', { exitStatus: 3 });
    return answer;
  };
  router.handle(whoAnswers, () => unlessRefusing(nodeId));
  router.handle(contacts, () => (member.askedCount++, unlessRefusing({ ...group, nodeId })));
  const port = Number(at.split(':')[1]);
  const listener = await listen({ host: '127.0.0.1', port, keys: ownKeys, router, id: () => nodeId });
  member.address = `127.0.0.1:${listener.port}`;
  member.stop = () => listener.close();
  onTestFinished(member.stop);
  group.members.push({ address: member.address, isAlive: true, joinedMs: 0 });
  return member;
}

async function startGroup(clusterId: string, count: number) {
  const group = newGroup(clusterId);
  const members = [];
  for (let index = 0; index < count; index++) members.push(await startMember(`${clusterId}${index}`, group));
  return { group, members };
}

async function listenInSilence(address: string) {
  const sockets: Socket[] = [];
  const server = createServer((socket) => sockets.push(socket.on('error', () => undefined)));
  await once(server.listen(parseAddress(address)), 'listening');
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
}

/** Each `ask` is a command of its own, and all share one HOME. */
function newUser() {
  const folder = join(temporaryFolder(), '.maplejuice', 'clusters');
  const substitutes: string[] = [];
  const open = (address: string, options: Partial<ConnectOptions> = {}) => {
    const known = new KnownClusters(keys, () => folder);
    const connection = connect({
      address,
      keys,
      known,
      onSubstitute: (at) => substitutes.push(at),
      ...options,
    });
    onTestFinished(() => connection.close());
    return connection;
  };
  return { open, substitutes, ask: (...addresses: string[]) => open(addresses.join()).call(whoAnswers, {}) };
}

test('it goes on at a node that joined after it began', async () => {
  const group = newGroup('a');
  const first = await startMember('first', group);
  const connection = newUser().open(first.address, { known: undefined });
  const calls = vi.spyOn(connection.rpc, 'call');
  const ask = async () => {
    const answer = await connection.call(whoAnswers, {});
    await Promise.allSettled(calls.mock.results.map(({ value }) => value));
    return answer;
  };
  expect([await ask(), await ask()]).toEqual(['first', 'first']);
  expect(first.askedCount).toBe(1);

  await startMember('second', group);
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + 60_000);
  onTestFinished(() => clock.mockRestore());
  expect(await ask()).toBe('first');
  await first.stop();
  expect(await ask()).toBe('second');
});

test('a list may have spaces, repeats, a last comma and no port, but needs an address', () => {
  const { open } = newUser();
  expect(open(' VM1 , vm2:7402,,vm1:7400, [::1],').addresses).toEqual(['vm1:7400', 'vm2:7402', '[::1]:7400']);
  for (const text of ['', ' , ', 'vm1,7402', 'vm1 vm2']) expect(() => open(text)).toThrow('is no address');
});

test.each(['refuses', 'is silent', 'not-member', 'no-master'])(
  'when the named node is out (%s), a listed or a remembered member answers',
  async (fault) => {
    const {
      members: [first, second],
    } = await startGroup('a', 2);
    const [regular, newcomer] = [newUser(), newUser()];
    expect(await regular.ask(first.address)).toBe('a0');
    expect(regular.substitutes).toEqual([]);
    if (fault.includes('-')) first.refusal = fault;
    else await first.stop();
    if (fault === 'is silent') await listenInSilence(first.address);
    expect(await regular.ask(first.address)).toBe('a1');
    expect(await newcomer.ask(first.address, second.address)).toBe('a1');
    expect([regular.substitutes, newcomer.substitutes]).toEqual([[second.address], [second.address]]);
  },
);

test('the last of many members is found behind silent ones', async () => {
  const { members } = await startGroup('a', 20);
  const user = newUser();
  await user.ask(members[0].address);
  for (const member of members.slice(0, -1)) {
    await member.stop();
    await listenInSilence(member.address);
  }
  expect(await user.ask(members[0].address)).toBe('a19');
});

test('a node is remembered under the name that it was called by, and after the cluster has dropped it', async () => {
  const {
    group,
    members: [first, second],
  } = await startGroup('a', 2);
  const user = newUser();
  const alias = first.address.replace('127.0.0.1', 'localhost');
  await user.open(alias).callNode(whoAnswers, {});
  await first.stop();
  group.members.shift();
  await startMember('a2', group);
  await user.ask(second.address);
  await second.stop();
  expect([await user.ask(alias), await user.ask(first.address)]).toEqual(['a2', 'a2']);
});

test('callNode and staysWithNode ask only the first node', async () => {
  const {
    members: [first, second],
  } = await startGroup('a', 2);
  const user = newUser();
  await user.ask(first.address);
  await first.stop();
  const list = `${first.address},${second.address}`;
  await expect(user.open(list).callNode(whoAnswers, {})).rejects.toMatchObject({ exitStatus: 3 });
  await expect(user.open(list, { staysWithNode: true }).call(whoAnswers, {})).rejects.toMatchObject({
    exitStatus: 3,
  });
});

test('another cluster is refused at a remembered address and on the list, until it is named first', async () => {
  const {
    members: [first, second],
  } = await startGroup('a', 2);
  const user = newUser();
  await user.ask(first.address);
  await Promise.all([first.stop(), second.stop()]);
  const other = newGroup('b');
  await startMember('b0', other, second.address);
  const listed = await startMember('b1', other);
  const refusal = { exitStatus: 3, message: expect.stringContaining('belongs to another cluster') };
  await expect(user.ask(first.address)).rejects.toMatchObject(refusal);
  await expect(user.ask(first.address, listed.address)).rejects.toMatchObject(refusal);
  expect(await user.ask(listed.address)).toBe('b1');
  await expect(user.ask(first.address)).rejects.toMatchObject(refusal);
});

test('a command under way does not go on in another cluster that takes the named address', async () => {
  const {
    members: [first],
  } = await startGroup('a', 2);
  const connection = newUser().open(first.address);
  await connection.call(whoAnswers, {});
  await first.stop();
  await startMember('b0', newGroup('b'), first.address);
  expect(await connection.call(whoAnswers, {})).toBe('a1');
});

test('a cluster made anew at the named address is used, and is remembered in place of the old one', async () => {
  const {
    members: [first],
  } = await startGroup('a', 2);
  const user = newUser();
  await user.ask(first.address);
  await first.stop();
  const fresh = newGroup('b');
  const successor = await startMember('b0', fresh, first.address);
  await startMember('b1', fresh);
  expect(await user.ask(first.address)).toBe('b0');
  await successor.stop();
  expect(await user.ask(first.address)).toBe('b1');
});

test('a list whose nodes were all made anew works though its first is down', async () => {
  const {
    members: [first, second],
  } = await startGroup('a', 2);
  const user = newUser();
  await user.ask(first.address);
  await Promise.all([first.stop(), second.stop()]);
  const fresh = newGroup('b');
  fresh.members.push({ address: first.address, isAlive: false, joinedMs: Date.now() + 1 });
  await startMember('b1', fresh, second.address);
  await expect(user.ask(first.address)).rejects.toThrow('another cluster');
  expect(await user.ask(first.address, second.address)).toBe('b1');
});

test('a node that has missed a recovery does not stand in', async () => {
  const {
    group,
    members: [first, second],
  } = await startGroup('a', 2);
  const user = newUser();
  await user.ask(first.address);
  await second.stop();
  group.epoch = 2;
  await user.ask(first.address);
  await first.stop();
  await startMember('a1', newGroup('a'), second.address);
  await expect(user.ask(first.address)).rejects.toThrow("missed the cluster's recovery");
});

test('a wrong secret is an error at the first node, and is passed over at a later one', async () => {
  const stranger = await startMember('x', newGroup('x'), undefined, deriveKeys('another'));
  const {
    members: [first, second],
  } = await startGroup('a', 2);
  await first.stop();
  await expect(newUser().ask(stranger.address, second.address)).rejects.toMatchObject({
    code: 'wrong-secret',
  });
  expect(await newUser().ask(first.address, stranger.address, second.address)).toBe('a1');
});
