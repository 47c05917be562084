// The leader's care of the voters, and handovers.

import { expect, test } from 'vitest';
import { Probe } from './probe.ts';
import { settledWorld, type World } from './simulation/world.ts';

const votersOf = (world: World) => world.leader!.status.voters.toSorted();

/** The sizes that the set of voters goes through from now on. */
function watchSizes(world: World, durationMs: number) {
  const sizes = new Set<number>();
  for (let passedMs = 0; passedMs < durationMs; passedMs++, world.run(1)) {
    if (world.leader) sizes.add(votersOf(world).length);
  }
  return [...sizes].sort();
}

test('the voters are the largest odd number of nodes, up to seven', () => {
  const sizes = [1, 2, 3, 4, 5, 6, 7, 8, 12];
  expect(sizes.map((size) => votersOf(settledWorld(size)).length)).toEqual([1, 1, 3, 3, 5, 5, 7, 7, 7]);
});

test('ten nodes lose three voters, the leader among them, and 6 s later three more', () => {
  const world = settledWorld(10);
  for (const item of ['x', 'y']) {
    const others = votersOf(world).filter((id) => id !== world.leader!.id);
    for (const id of [world.leader!.id, ...others.slice(0, 2)]) world.node(id).crash();
    world.run(6000);
    world.put(item);
  }
  expect(votersOf(world).map((id) => world.node(id).isUp)).toEqual([true, true, true]);
});

test('of three voters a dead one is kept, until a replacement has come in', () => {
  const world = settledWorld(3);
  world.node('n2').crash();
  expect(watchSizes(world, 10_000)).toEqual([3]);
  world.addNode();
  expect(watchSizes(world, 3000)).toEqual([3, 4]);
  expect(votersOf(world)).toEqual(['n1', 'n3', 'n4']);
});

test('a leader that is asked not to vote hands over first, and the two that remain have one voter', () => {
  const world = settledWorld(3);
  world.amend('n1', { mayVote: false });
  world.run(3000);
  expect(votersOf(world)).toEqual(['n3']);
  expect(world.node('n1').status).toMatchObject({ leaderId: 'n3', voters: ['n3'] });
});

test('a voter can leave while another is dead', () => {
  const world = settledWorld(3);
  world.node('n2').crash();
  world.amend('n3', { mayVote: false });
  world.run(5000);
  world.node('n3').crash();
  expect(world.put('x')).toBe(0);
  expect(votersOf(world)).toEqual(['n1']);
});

test('a new leader takes no vote away on a list that is empty or that predates its own commit', () => {
  for (const [peers, storedIndex] of [[[], 2] as const, [['a', 'b'], 1] as const]) {
    const a = new Probe();
    a.setPeers([...peers]);
    a.elect();
    for (let round = 0; round < 20; round++) {
      a.pass(200);
      a.hearStored('b', storedIndex);
    }
    expect(a.status).toMatchObject({ role: 'leader', voters: ['a', 'b', 'c'] });
  }
});

test.each([2, 4, 9])('among %i nodes, one without a vote can be made the leader', (size) => {
  const world = settledWorld(size);
  const voterCount = votersOf(world).length;
  const to = world.nodes.find(({ id }) => !votersOf(world).includes(id))!.id;
  world.ask(world.leader!, { type: 'transfer', to });
  expect(world.leader!.id).toBe(to);
  world.run(2000);
  expect(votersOf(world)).toHaveLength(voterCount);
});

test('a handover to nobody, to a stranger or to a dead node fails, and the leader carries on', () => {
  const alone = settledWorld(1);
  expect(() => alone.ask(alone.leader!, { type: 'transfer' })).toThrow('No other node can be the master');
  const world = settledWorld(3);
  expect(() => world.ask(world.leader!, { type: 'transfer', to: 'n9' })).toThrow('n9 is not a member');
  world.node('n2').crash();
  expect(() => world.ask(world.leader!, { type: 'transfer', to: 'n2' })).toThrow('n2 did not take over');
  expect(world.put('x')).toBe(0);
});
