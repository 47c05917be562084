// Real replicas of the product's state machines meet what a newer release has written.

import { expect, onTestFinished, test, vi } from 'vitest';
import { NewerReleaseError } from '../../src/base/index.ts';
import { PartitionState } from '../../src/graph/partition-state.ts';
import { ClusterState } from '../../src/node/cluster-state.ts';
import { OnDiskLog } from '../../src/raft/database.ts';
import type { StateMachine } from '../../src/raft/types.ts';
import { waitFor } from '../support/waiting.ts';
import { listMachine, realGroup } from './real-group.ts';

const UPGRADE = 'which only a newer MapleJuice can read. Upgrade this node';

/** Each has a command that adds a member or a node, and a count of those. */
const CLUSTER = {
  create: () => new ClusterState(),
  add: (number: number) => ({ type: 'roster.admit', id: `n${number}`, address: 'vm:1', timeMs: 0 }),
  count: (state: ClusterState) => state.roster.entries.length,
};
const GRAPH = {
  create: () => new PartitionState({ partition: 1, partitionCount: 1 }),
  add: (number: number) => graphCommit(number, 'add-node'),
  count: (state: PartitionState) => [1n, 2n].filter((id) => state.graph.hasNode(id)).length,
};

function graphCommit(number: number, kind: string) {
  return { type: 'commit', ticket: { session: 's', number, floor: 0 }, change: { kind, a: `${number}` } };
}

/** It takes any command, and its snapshot is `chunks`. */
function newerMachine(chunks: string[] = []): StateMachine<unknown, unknown> {
  return { apply: () => null, snapshot: () => chunks, startRestore: () => ({ add() {}, finish() {} }) };
}

async function expectStop({ fatalErrors }: { fatalErrors: Error[] }, name: string) {
  const error = await waitFor(() => fatalErrors[0]);
  expect(error).toBeInstanceOf(NewerReleaseError);
  expect(error.message).toContain(`${name}, ${UPGRADE}`);
}

test.each([
  ['roster.rename', CLUSTER, { type: 'roster.rename', id: 'n1' }],
  ['jobs.pause', CLUSTER, { type: 'jobs.pause' }],
  ['jobs.hold', CLUSTER, { type: 'jobs.piece', index: 0, count: 1, text: '{"type":"jobs.hold"}' }],
  ['jobs.resume', CLUSTER, { type: 'jobs.resume', job: 'job-0007' }],
  ['undefined', CLUSTER, { batch: [] }],
  ['sdfs.teleport', CLUSTER, { type: 'sdfs.teleport' }],
  ['quotas.set', CLUSTER, { type: 'quotas.set' }],
  ['split', GRAPH, { type: 'split' }],
  ['add-label', GRAPH, graphCommit(9, 'add-label')],
])('a follower stops at the command %s, and again whenever it opens', async (name, kind, unknown) => {
  const group = realGroup();
  const [leader, follower] = await Promise.all([
    group.openWith('a', newerMachine([...kind.create().snapshot()])),
    group.openWith('b', kind.create()),
  ]);
  await leader.replica.found([]);
  group.setPeers(['a', 'b']);
  await waitFor(() => follower.replica.status().isCurrent);
  await Promise.all([kind.add(1), unknown, kind.add(2)].map((command) => leader.replica.propose(command)));
  await expectStop(follower, `"${name}"`);
  expect(kind.count(follower.machine)).toBe(1);
  await Promise.all([leader.replica.close(), follower.replica.close()]);

  for (let restart = 0; restart < 2; restart++) {
    const machine = kind.create();
    await expect(group.openWith('b', machine)).rejects.toMatchObject({
      exitStatus: 2,
      message: expect.stringContaining(`"${name}", ${UPGRADE}`),
    });
    expect(kind.count(machine)).toBe(1);
  }
  const upgraded = await group.openWith('b', listMachine());
  expect(upgraded.machine.items.slice(-3)).toEqual([kind.add(1), unknown, kind.add(2)]);
});

test.each([
  ['"quotas"', CLUSTER, ['quotas:{}']],
  ['"racks"', CLUSTER, ['roster:{"lastNumber":0,"entries":[],"racks":[]}']],
  ['"pool"', CLUSTER, ['jobs:["pool",[]]']],
  ['format 99', CLUSTER, ['jobs:["head",{"version":99}]']],
  ['"link"', CLUSTER, ['sdfs:[["link","a","b"]]']],
  ['format 98', CLUSTER, ['sdfs:[["sdfs",98]]']],
  ['"labels"', GRAPH, ['{"labels":[]}']],
])('a snapshot with %s stops the replica that receives or opens it', async (name, kind, chunks) => {
  const group = realGroup();
  const [leader, follower] = await Promise.all([
    group.openWith('a', newerMachine(chunks)),
    group.openWith('b', kind.create()),
  ]);
  await leader.replica.found([]);
  group.setPeers(['a', 'b']);
  await expectStop(follower, name);
  expect(follower.replica.status().appliedIndex).toBe(0);
  await leader.replica.close();
  await expect(group.openWith('a', kind.create())).rejects.toThrow(`${name}, ${UPGRADE}`);
});

test('an entry of an unknown kind stops the replica that opens or receives it', async () => {
  const group = realGroup();
  const { replica } = await group.open('a');
  await replica.found(['first']);
  await replica.close();
  const log = new OnDiskLog(group.pathOf('a'));
  const { state, entries } = log.load();
  const added = [
    { kind: 'joint-voters', term: state.term },
    { kind: 'command', term: state.term, json: '"later"' },
  ];
  log.write({
    state: { ...state, commitIndex: entries.length + added.length },
    changes: [{ type: 'entries', firstIndex: entries.length + 1, entries: added }],
  });
  log.close();
  const machine = listMachine();
  await expect(group.openWith('a', machine)).rejects.toThrow(`"joint-voters", ${UPGRADE}`);
  expect(machine.items).toEqual(['first']);

  const follower = await group.open('b');
  const { replica: leader } = await group.open('c');
  await leader.found([]);
  group.rewrite((json) => json.replace('"kind":"command"', '"kind":"joint-voters"'));
  group.setPeers(['b', 'c']);
  await waitFor(() => follower.replica.status().isCurrent);
  await leader.propose('rewritten');
  await expectStop(follower, '"joint-voters"');
  expect(follower.machine.items).toEqual([]);
});

test('a command that throws on every replica fails alone, also when the log is replayed', async () => {
  const group = realGroup();
  const first = await group.openWith('a', CLUSTER.create());
  await first.replica.found([]);
  await expect(first.replica.propose(null)).rejects.toThrow(TypeError);
  await first.replica.propose(CLUSTER.add(1));
  await first.replica.close();
  expect(CLUSTER.count((await group.openWith('a', CLUSTER.create())).machine)).toBe(1);
});

test("a fault in one node's listener leaves the entry whole, and is thrown after it", () => {
  const state = CLUSTER.create();
  state.namespace.observe(() => {
    throw new Error('a fault');
  });
  const later = vi.spyOn(globalThis, 'queueMicrotask').mockImplementation(() => undefined);
  onTestFinished(() => later.mockRestore());
  const begin = { type: 'sdfs.begin', tag: 't', replicas: 1, names: [], force: false, nowMs: 0 };
  expect(state.apply(begin, { epoch: 1, index: 1 })).toHaveProperty('uploadId');
  expect(later.mock.calls[0][0]).toThrow('a fault');
});

test('a replica that has no memory for a command stops, and applies it after a restart', async () => {
  const group = realGroup();
  const starved = { ...listMachine(), apply: () => new ArrayBuffer(2 ** 52) };
  const { replica, fatalErrors } = await group.openWith('a', starved);
  await expect(replica.found(['large'])).rejects.toThrow('allocation failed');
  expect(fatalErrors).toMatchObject([{ exitStatus: 1 }]);
  await replica.close();
  const { machine } = await group.open('a');
  await expect.poll(() => machine.items).toEqual(['large']);
});
