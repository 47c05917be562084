// Deaths are noticed, and nothing else is taken for one. Every time here is simulated.

import { describe, expect, test } from 'vitest';
import { measureFalseFailures, measureGossipScale } from '../../bench/cluster/simulated-membership.ts';
import { SEEDS, everSeen, expectToSettle, runningCluster, stateOf } from './simulation.ts';

const range = (from, to) => Array.from({ length: to - from }, (_, i) => from + i);

describe.each(SEEDS)('deaths and stalls, seed %i', (seed) => {
  test.each([
    { size: 2, dead: [1], limitMs: 2600 },
    { size: 4, dead: [0, 1, 3], limitMs: 2600 },
    { size: 10, dead: [3, 4, 5], limitMs: 3000 },
    { size: 10, dead: [0, 8, 9], limitMs: 3000 },
    { size: 10, dead: [1, 4, 7], limitMs: 3000 },
    { size: 10, dead: [3, 4, 5], limitMs: 4000, loss: 0.3 },
    { size: 10, dead: range(1, 10), limitMs: 4000 },
    { size: 50, dead: range(1, 50), limitMs: 6000 },
    { size: 50, dead: range(10, 35), limitMs: 6000 },
  ])('$dead.length of $size die, and all know in $limitMs ms', ({ size, dead, limitMs, loss }) => {
    const cluster = runningCluster(size, seed, loss);
    for (const number of dead) cluster.kill(cluster.identities[number]);
    // Under loss, the last heartbeat that was heard may lie further back.
    const tooEarlyMs = loss ? 1200 : 1900;
    cluster.run(tooEarlyMs);
    expect(everSeen(cluster, 'failed')).toEqual([]);
    expectToSettle(cluster, limitMs - tooEarlyMs);
    cluster.run(3000);
    expect(everSeen(cluster, 'failed')).toEqual(dead);
    expect(everSeen(cluster, 'alive').filter((number) => dead.includes(number))).toEqual([]);
  });

  test.each([5000, 60_000])('a node stopped for %i ms accuses nobody and returns by itself', (pauseMs) => {
    const cluster = runningCluster(10, seed);
    cluster.pause(cluster.identities[4], pauseMs);
    cluster.run(pauseMs);
    expectToSettle(cluster, 1500);
    cluster.run(5000);
    expect(everSeen(cluster, 'suspect')).toEqual([4]);
    expect(everSeen(cluster, 'failed')).toEqual([4]);
  });

  test('a node stopped for 1.5 s refutes in time', () => {
    const cluster = runningCluster(10, seed);
    cluster.pause(cluster.identities[4], 1500);
    cluster.run(6000);
    expect(everSeen(cluster, 'suspect')).toEqual([4]);
    expect(everSeen(cluster, 'failed')).toEqual([]);
  });

  test('a stall of the whole machine makes nobody suspect', () => {
    const cluster = runningCluster(10, seed);
    for (const node of cluster.identities) cluster.pause(node, 20_000 + 20 * node.number);
    cluster.run(25_000);
    expect(cluster.changes).toEqual([]);
  });

  test('nodes that run for moments between stalls of up to a second fail only the dead', () => {
    const cluster = runningCluster(10, seed);
    cluster.kill(cluster.identities[0]);
    for (const node of cluster.identities.slice(1)) {
      for (let atMs = 3000, turn = seed; atMs < 60_000; turn++) {
        const stallMs = 100 + ((turn * 337 + node.number * 211) % 900);
        cluster.clock.at(atMs, () => cluster.pause(node, stallMs));
        atMs += stallMs + 10;
      }
    }
    cluster.run(55_000);
    expect(everSeen(cluster, 'failed')).toEqual([0]);
  });
});

describe.each(SEEDS)('broken links, seed %i', (seed) => {
  test('one broken link alarms nobody, since others vouch', () => {
    const cluster = runningCluster(10, seed);
    cluster.network.setCut((from, to) => from.number + to.number === 1);
    cluster.run(30_000);
    expect(cluster.changes).toEqual([]);
  });

  test('a node that hears nothing gets no other node failed', () => {
    const cluster = runningCluster(10, seed);
    const [deaf, ...others] = cluster.identities;
    cluster.network.setCut((_, to) => to.id === deaf.id);
    cluster.run(20_000);
    expect(stateOf(cluster, others[0], deaf)).toBe('failed');
    cluster.network.cuts.clear();
    expectToSettle(cluster, 5000);
    expect(everSeen(cluster, 'failed', others)).toEqual([0]);
  });

  test.each([
    { size: 2, split: 1, cutMs: 10_000 },
    { size: 10, split: 5, cutMs: 2700 },
    { size: 10, split: 5, cutMs: 30_000 },
    { size: 10, split: 1, cutMs: 30_000 },
    { size: 30, split: 12, cutMs: 8000 },
  ])('$split of $size cut off for $cutMs ms return, and no side fails its own', ({ size, split, cutMs }) => {
    const cluster = runningCluster(size, seed);
    cluster.network.setCut((from, to) => from.number < split !== to.number < split);
    cluster.run(cutMs);
    cluster.network.cuts.clear();
    expectToSettle(cluster, 6000);
    cluster.run(3000);
    const sides = [cluster.identities.slice(0, split), cluster.identities.slice(split)];
    for (const [side, other] of [sides, sides.toReversed()]) {
      const failed = everSeen(cluster, 'failed', side);
      expect(failed).not.toEqual([]);
      expect(other.map(({ number }) => number)).toEqual(expect.arrayContaining(failed));
    }
  });
});

test('packet loss fails nobody', () => {
  const clean = { falseFailures: 0, hasHealed: true };
  expect(measureFalseFailures({ seeds: 2, minutes: 1 })).toMatchObject([clean, clean, clean]);
});

test('loss heavy enough to fail members heals when it ends', () => {
  const cluster = runningCluster(10, 1, 0.85);
  cluster.run(30_000);
  expect(everSeen(cluster, 'failed')).not.toEqual([]);
  cluster.network.conditions.loss = 0;
  expectToSettle(cluster, 6000);
});

test('ten times the nodes adds a few rounds of gossip, and no traffic', () => {
  const [small, large] = measureGossipScale({ sizes: [10, 100], seeds: 2 });
  expect(large.spreadMs - small.spreadMs).toBeLessThan(300);
  expect(large.heartbeatsPerSecond).toBe(small.heartbeatsPerSecond);
  expect(large.datagramsPerSecond).toBeLessThanOrEqual(small.datagramsPerSecond);
});

test('a seed fixes the run', () => {
  const history = (seed) => {
    const cluster = runningCluster(5, seed, 0.6);
    cluster.run(20_000);
    return cluster.changes;
  };
  expect(history(1)).toEqual(history(1));
  expect(history(1)).not.toEqual(history(2));
});
