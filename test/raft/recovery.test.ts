// Epochs: carrying on after a majority is lost, and what becomes of the logs that were not chosen.

import { expect, test } from 'vitest';
import { append, LINEAGE, piece, Probe, put } from './probe.ts';
import { settledWorld, type World } from './simulation/world.ts';

function recover(world: World, id: string, nonce: string) {
  const commands = [JSON.stringify({ item: `recovered by ${id}` })];
  world.ask(world.node(id), { type: 'begin', epoch: 2, nonce, commands });
}

test("a survivor's whole log becomes the truth, and the old majority rejoins under it", () => {
  const world = settledWorld(5, 1, { compactionBytes: 1 });
  world.put('committed');
  world.filter = (_, to) => to === 'n5';
  world.leader!.request({ type: 'propose', json: '{"item":"tail"}' });
  world.run(100);
  world.node('n4').side = world.node('n5').side = 1;
  world.filter = () => true;
  world.put('lost', world.node('n1'));
  recover(world, 'n5', 'nonce');
  world.run(3000);
  for (const node of world.nodes) node.side = 0;
  world.run(5000);
  for (const node of world.nodes) {
    expect(node.ledger).toMatchObject({ items: ['committed', 'tail', 'recovered by n5'], epochs: [1, 2] });
    expect(node.status).toMatchObject({ epoch: 2, leaderId: 'n5', voters: { length: 5 } });
  }
});

test('two recoveries with one number, term and length are never taken for one log', () => {
  const world = settledWorld(3);
  world.node('n1').crash();
  world.node('n3').side = 1;
  recover(world, 'n2', 'losing nonce');
  recover(world, 'n3', 'winning nonce');
  expect(world.node('n2').status).toEqual({ ...world.node('n3').status, leaderId: 'n2', voters: ['n2'] });
  world.node('n3').side = 0;
  world.run(3000);
  expect(world.node('n2').ledger.items).toEqual(['recovered by n3']);
  expect(world.node('n2').lines).toContainEqual(expect.stringContaining('recovered twice'));
});

test('a replica that hears of a recovery loses its vote, but keeps its log until it has another', () => {
  const a = new Probe(undefined, [put(1, 'old')]);
  const lineage = { ...LINEAGE, epoch: 2 };
  a.hear('b', 1, append([2, 1], [], 2));
  expect(a.hear('c', 1, append([2, 1]), lineage)).toMatchObject([
    { type: 'mismatch', retryIndex: undefined },
  ]);
  a.restart();
  a.pass(5000);
  expect(a.status).toMatchObject({ role: 'follower', epoch: 2, logEpoch: 1, voters: [], isCurrent: false });
  expect(a.items).toEqual(['old']);
  expect(a.hear('b', 9, append([2, 1]))).toEqual([]);
  a.hear('c', 1, piece(1, 1, ['new'], ['c'], 2), lineage);
  a.restart();
  expect(a.items).toEqual(['new']);
  expect(a.status).toMatchObject({ logEpoch: 2, lastIndex: 1 });
});

test("a leader refills nobody from a snapshot that has the old epoch's voters", () => {
  const world = settledWorld(3);
  const epochs = new Set<number>();
  world.filter = (_, __, { body }) => body.type !== 'piece' || epochs.add(body.snapshot.epoch).size > 0;
  recover(world, 'n2', 'nonce');
  world.run(1000);
  expect([...epochs]).toEqual([2]);
});

test('another group is ignored, whatever its epoch', () => {
  const a = new Probe();
  expect(a.hear('b', 5, append([1, 1]), { group: 'other', epoch: 9, nonce: 'z' })).toEqual([]);
  expect(a.status).toMatchObject({ epoch: 1, term: 1 });
});

test('recovery is refused without a log, or into an epoch that has begun', () => {
  const reasons = [new Probe([]), new Probe()].map((a) => {
    a.step({ type: 'begin', callId: 1, epoch: 1, nonce: 'n', commands: [] });
    return a.outcomes[0];
  });
  expect(reasons).toMatchObject([
    { error: { message: expect.stringContaining('no log to recover from') } },
    { error: { message: expect.stringContaining('already in epoch 1') } },
  ]);
});
