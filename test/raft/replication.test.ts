// Copies, batching, flow control and compaction.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { cutIntoPieces, PieceJoiner } from '../../src/raft/applier.ts';
import type { CallResult } from '../../src/raft/protocol.ts';
import { append, Probe, put } from './probe.ts';
import { settledWorld, type World } from './simulation/world.ts';

function propose(world: World, item: string, callResults: CallResult[] = []) {
  const json = JSON.stringify({ item });
  world.leader!.request({ type: 'propose', json, copies: 4 }, (callResult) => callResults.push(callResult));
  return callResults;
}

function countMessages(world: World, durationMs: number) {
  let count = 0;
  world.filter = () => ++count > 0;
  world.run(durationMs);
  return count;
}

test('a write waits for its fourth copy on a node without a vote, until that node is known to be dead', () => {
  const world = settledWorld(4);
  world.nodes.find(({ id }) => !world.leader!.status.voters.includes(id))!.crash();
  const callResults = propose(world, 'x');
  world.run(2000);
  expect(world.leader!.ledger.items).toEqual(['x']);
  expect(callResults).toEqual([]);
  world.run(1000);
  expect(callResults).toMatchObject([{ result: 0 }]);
});

test('a new leader counts copies only once its list of peers is current', () => {
  const a = new Probe(['a', 'b']);
  a.elect().step({ type: 'propose', callId: 1, json: '{"item":"x"}', copies: 4 });
  a.hearStored('b', 3);
  a.setPeers(['a', 'b', 'd']);
  expect(a.outcomes).toEqual([]);
  a.hearStored('d', 3);
  expect(a.outcomes).toHaveLength(1);
});

test('fifty nodes apply a write within milliseconds, and idle on 150 messages a second', () => {
  const world = settledWorld(50);
  propose(world, 'x');
  expect(world.runUntil(() => world.nodes.every(({ ledger }) => ledger.items.length === 1))).toBeLessThan(40);
  expect(countMessages(world, 10_000)).toBeLessThanOrEqual(1500);
});

test('a thousand proposals share a few messages', () => {
  const world = settledWorld(3);
  const callResults: CallResult[] = [];
  for (let count = 0; count < 1000; count++) propose(world, `item ${count}`, callResults);
  expect(countMessages(world, 100)).toBeLessThan(12);
  expect(callResults).toHaveLength(1000);
});

test('a follower that does not answer is sent one batch, and then only heartbeats', () => {
  const world = settledWorld(3);
  world.node('n2').crash();
  let batchCount = 0;
  world.filter = (_, to, { body }) => {
    if (to === 'n2' && body.type === 'append' && body.entries.length > 0) batchCount++;
    return true;
  };
  for (let count = 0; count < 20; count++, world.run(500)) world.put(`item ${count}`);
  expect(batchCount).toBe(1);
});

test('proposals are refused while too many are uncommitted', () => {
  const a = new Probe(undefined, [], { maxUncommittedBytes: 1000 }).elect();
  const json = JSON.stringify({ item: 'x'.repeat(1000) });
  a.step({ type: 'propose', callId: 1, json }, { type: 'propose', callId: 2, json });
  expect(a.outcomes).toMatchObject([{ callId: 2, error: { message: expect.stringContaining('Try again') } }]);
});

test('snapshots grow rarer as the state grows, and a newcomer catches up under load and loss', () => {
  const world = settledWorld(3, 1, { compactionBytes: 2000, retainedBytes: 500, pieceLength: 2000 });
  const write = () => {
    propose(world, `${world.clock.nowMs}`.padEnd(500));
    world.run(50);
    return world.leader!.ledger.items.length;
  };
  world.runUntil(() => write() === 100);
  // At a fixed 2,000 bytes of log there would be over 30.
  expect(world.leader!.lines.filter((line) => line.startsWith('Saved a snapshot')).length).toBeLessThan(12);
  expect(world.leader!.stored.entries.length).toBeLessThan(50);
  const newcomer = world.addNode();
  world.network.conditions.loss = 0.05;
  world.runUntil(() => write() === newcomer.ledger.items.length, 10_000);
  expect(newcomer.ledger).toEqual(world.leader!.ledger);
});

test('the memory of requests is bounded, and forgets the oldest', () => {
  const a = new Probe(undefined, [], { maxRememberedRequests: 10 });
  const ids = [...'abcdefghijklmnopqrst', 't', 'a'];
  const entries = ids.map((id) => put(1, id, id));
  a.hear('b', 1, append([1, 1], entries, 1 + ids.length));
  expect(a.items.join('')).toBe('abcdefghijklmnopqrsta');
});

test('a command that makes the machine throw fails alone', () => {
  const world = settledWorld(3);
  expect(() => world.ask(world.leader!, { type: 'propose', json: 'null' })).toThrow(TypeError);
  expect(world.put('x')).toBe(0);
});

test('any chunks survive being cut into pieces and stored as UTF-8', async () => {
  const chunks = fc.array(fc.string({ unit: fc.constantFrom('😀', ':', '1', '\0', 'é') }));
  const property = fc.property(chunks, fc.integer({ min: 1, max: 20 }), (original, pieceLength) => {
    const pieces = [...cutIntoPieces([original], pieceLength)];
    const joiner = new PieceJoiner();
    expect(pieces.flatMap((piece) => [...joiner.add(Buffer.from(piece).toString())])).toEqual(original);
    expect(Math.max(...pieces.map(({ length }) => length))).toBeLessThanOrEqual(pieceLength + 1);
  });
  await fc.assert(property, { seed: 1 });
});
