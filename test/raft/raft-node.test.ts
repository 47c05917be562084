import { expect, test } from 'vitest';
import { MIB } from '../../src/base/index.ts';
import { NotLeaderError } from '../../src/raft/errors.ts';
import { waitFor } from '../support/waiting.ts';
import { realGroup } from './real-group.ts';

test('three replicas share a log, and carry on when the leader goes', async () => {
  const group = realGroup();
  const [a, b, c] = await Promise.all(['a', 'b', 'c'].map(group.open));
  await a.replica.found(['first']);
  group.setPeers(['a', 'b', 'c']);
  expect(await a.replica.propose('second', { copies: 4, requestId: 'r' })).toBe(2);
  await expect(b.replica.propose('refused')).rejects.toBeInstanceOf(NotLeaderError);
  await waitFor(() => [b, c].every(({ replica }) => replica.status().voters.length === 3));
  expect(a.lines.join('\n')).toMatch(/Giving a vote to [bc]:7000\. The voters are a:7000, /);

  await a.replica.close();
  group.setPeers(['a', 'b', 'c'], ['a']);
  const leader = await waitFor(() => [b, c].find(({ replica }) => replica.status().role === 'leader'));
  await leader.replica.confirmLeadership();
  expect(await leader.replica.propose('second', { copies: 4, requestId: 'r' })).toBe(2);
  expect(await leader.replica.propose('third', { copies: 4 })).toBe(3);
  await waitFor(() => b.machine.items.length + c.machine.items.length === 6);
  expect(b.machine.items).toEqual(['first', 'second', 'third']);
});

test('leadership passes to the second of two nodes, which had no vote', async () => {
  const group = realGroup();
  const [a, b] = await Promise.all(['a', 'b'].map(group.open));
  await a.replica.found([]);
  group.setPeers(['a', 'b']);
  await a.replica.transferLeadership('b');
  expect(a.replica.status().leaderId).toBe('b');
  await waitFor(() => b.replica.status().voters.join() === 'b');
});

test('a large state reaches a new node in messages under 4 MiB, whatever its characters', async () => {
  const group = realGroup();
  const [a, b] = await Promise.all(['a', 'b'].map(group.open));
  await a.replica.found([]);
  const items = [
    '"'.repeat(MIB / 2 - 1),
    '\0'.repeat(170_000),
    '😀'.repeat(250_000),
    'x😀'.repeat(200_000),
    '',
  ];
  await Promise.all([...items, ...items].map((item) => a.replica.propose(item)));
  await waitFor(() => a.lines.some((line) => line.startsWith('Saved a snapshot')));
  group.setPeers(['a', 'b']);
  await Promise.all(items.map((item) => a.replica.propose(item, { copies: 2 })));
  await waitFor(() => b.machine.items.length === 3 * items.length);
  expect(b.machine.items.every((item, index) => item === items[index % items.length])).toBe(true);
  expect(group.traffic.largestMessageBytes).toBeLessThan(4 * MIB);
});

test('oversized requests are refused, and the log goes on', async () => {
  const { replica } = await realGroup().open('a');
  await replica.found([]);
  await expect(replica.propose('x'.repeat(MIB))).rejects.toThrow('up to 1.0 MiB');
  await expect(replica.propose('x', { requestId: 'r'.repeat(257) })).rejects.toThrow('up to 256 characters');
  await expect(replica.found([])).rejects.toThrow('already belongs to a cluster');
  expect(await replica.propose('x')).toBe(1);
});

test('a proposal that waits for an absent copy ends by its signal, or when the replica closes', async () => {
  const group = realGroup();
  const { replica, machine } = await group.open('a');
  await replica.found([]);
  group.setPeers(['a', 'absent']);
  const controller = new AbortController();
  const aborted = replica.propose('x', { copies: 2, signal: controller.signal });
  const closed = replica.propose('y', { copies: 2 }).catch((error) => error);
  await waitFor(() => machine.items.length === 2);
  controller.abort(new Error('enough'));
  await expect(aborted).rejects.toThrow('enough');
  await replica.close();
  expect(await closed).toBeInstanceOf(NotLeaderError);
});

test('a replica that is asked to compact saves a snapshot, however short its log is', async () => {
  const group = realGroup();
  const first = await group.open('a');
  await first.replica.found(['one']);
  await Promise.all([first.replica.compact(), first.replica.propose('two'), first.replica.compact()]);
  await first.replica.compact();
  await first.replica.compact();
  expect(first.lines.filter((line) => line.startsWith('Saved a snapshot'))).toHaveLength(2);
  await first.replica.close();
  expect((await group.open('a')).machine.items).toEqual(['one', 'two']);
});
