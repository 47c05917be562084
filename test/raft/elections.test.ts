// Who is elected, and when, with the shipped timings on a simulated clock.

import { expect, test } from 'vitest';
import { settledWorld, type World } from './simulation/world.ts';

const SEEDS = [1, 2, 3, 4, 5];

/** Kills the nodes, and returns how long the survivors are without a leader that serves. */
function kill(world: World, ...ids: string[]) {
  for (const id of ids) world.node(id).crash();
  return world.runUntil(() => world.leader?.status.isCurrent);
}

test.each(SEEDS)('the highest-ranked voter follows a dead leader within 1.6 s (seed %i)', (seed) => {
  const world = settledWorld(7, seed);
  world.run(world.random.between(0, 200));
  expect(kill(world, 'n1')).toBeLessThan(1600);
  expect(world.leader).toMatchObject({ id: 'n7', status: { term: 2 } });
});

test('with the two next in line dead as well, it takes 2.2 s', () => {
  const world = settledWorld(7);
  expect(kill(world, 'n1', 'n7', 'n6')).toBeLessThan(2200);
  expect(world.leader).toMatchObject({ id: 'n5', status: { term: 2 } });
});

test('news of the death spares the wait', () => {
  const world = settledWorld(5);
  world.detectionMs = 1;
  expect(kill(world, 'n1')).toBeLessThan(400);
  expect(world.leader!.id).toBe('n5');
});

test.each(SEEDS)('rank still decides when messages and disks are slow (seed %i)', (seed) => {
  const world = settledWorld(5, seed);
  world.network.conditions.delayMs = [1, 120];
  world.fsyncMs = [20, 200];
  world.run(1000);
  kill(world, 'n1');
  expect(world.leader!.id).toBe('n5');
});

test('a higher rank whose log is behind is passed over', () => {
  const world = settledWorld(5);
  world.filter = (from, to) => !(from === 'n1' && to === 'n5');
  world.put('x');
  expect(kill(world, 'n1')).toBeLessThan(1600);
  expect(world.leader!.id).toBe('n4');
});

test('a higher rank that can reach too few voters blocks nobody', () => {
  const world = settledWorld(5);
  world.filter = (from, to) => from !== 'n5' || to === 'n4';
  kill(world, 'n1');
  expect(world.leader!.id).not.toBe('n5');
});

test('a node that returns from a crash, a partition or a stall deposes nobody', () => {
  const world = settledWorld(3);
  const n3 = world.node('n3');
  n3.crash();
  world.run(5000);
  n3.start();
  n3.side = 1;
  world.run(10_000);
  n3.side = 0;
  world.run(1000);
  n3.stall(10_000);
  world.run(15_000);
  expect(n3.status).toMatchObject({ term: 1, leaderId: 'n1' });
});

test('a machine that freezes as a whole, again and again, holds no election', () => {
  const world = settledWorld(5);
  for (let round = 0; round < 20; round++) {
    const frozenMs = world.random.between(500, 8000);
    for (const node of world.nodes) node.stall(frozenMs + world.random.between(0, 500));
    world.run(frozenMs + 600);
  }
  expect(world.leader).toMatchObject({ id: 'n1', status: { term: 1 } });
});

test('disks that take 4 s to sync cost no leader its place, and still allow an election', () => {
  const world = settledWorld(3);
  world.fsyncMs = [4000, 4000];
  world.put('x');
  expect(world.leader!.status.term).toBe(1);
  kill(world, 'n1');
  expect(world.put('y')).toBe(1);
});

test('a voter that may not lead yields to one that may', () => {
  const world = settledWorld(3);
  world.amend('n3', { mayLead: false });
  world.run(500);
  kill(world, 'n1');
  expect(world.leader).toMatchObject({ id: 'n2', status: { term: 2 } });
});

test('it leads if it has the only current log, and hands over as soon as it can', () => {
  const world = settledWorld(3);
  world.amend('n3', { mayLead: false });
  world.run(500);
  world.node('n2').crash();
  world.put('x');
  world.node('n2').start();
  kill(world, 'n1');
  expect(world.leader!.id).toBe('n3');
  world.runUntil(() => world.leader?.id === 'n2', 2000);
  expect(world.node('n2').ledger.items).toEqual(['x']);
});

test('if nobody may lead, somebody does, and stays', () => {
  const world = settledWorld(3);
  for (const { id } of world.nodes) world.amend(id, { mayLead: false });
  world.run(500);
  kill(world, 'n1');
  world.run(20_000);
  expect(world.leader).toMatchObject({ id: 'n3', status: { term: 2 } });
});
