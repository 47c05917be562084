// Members come, go, restart and move in a simulated cluster.

import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { simulatedIdentity } from '../../bench/cluster/simulated-gossip.ts';
import { SEEDS, everSeen, expectToSettle, runningCluster, stateOf } from './simulation.ts';

describe.each(SEEDS)('seed %i', (seed) => {
  test('a newcomer that knows one member comes to know, and be known by, all', () => {
    const cluster = runningCluster(40, seed);
    cluster.start(simulatedIdentity(40), { known: [cluster.identities[7]] });
    expectToSettle(cluster, 1500);
    cluster.run(3000);
    expect(everSeen(cluster, 'suspect')).toEqual([]);
  });

  test.each([0, 1500, 10_000])('a node back after %i ms at a new address is listed once, there', (downMs) => {
    const cluster = runningCluster(10, seed);
    const node = cluster.identities[3];
    // A refutation raises the incarnation, which the restart then forgets.
    cluster.pause(node, 2000);
    cluster.run(4000);
    cluster.kill(node);
    cluster.run(downMs);
    cluster.start({ ...node, address: 'elsewhere:7400' });
    expectToSettle(cluster, 1500);
    expect(cluster.membersSeenBy(cluster.identities[0])).toHaveLength(10);
  });

  test('two nodes that swap addresses are both found', () => {
    const cluster = runningCluster(5, seed);
    const [a, b] = cluster.identities;
    cluster.start({ ...a, address: b.address });
    cluster.start({ ...b, address: a.address });
    expectToSettle(cluster, 4000);
  });

  test('a stopped cluster finds itself when its nodes start far apart', () => {
    const cluster = runningCluster(6, seed);
    for (const node of cluster.identities) cluster.kill(node);
    for (const number of [4, 0, 5, 2, 1, 3]) {
      cluster.start(cluster.identities[number]);
      cluster.run(6000);
      expect(cluster.isSettled()).toBe(true);
    }
  });

  test('a wiped node at the same address does not keep the old member alive', () => {
    const cluster = runningCluster(5, seed);
    const [old, observer] = cluster.identities;
    cluster.start({ ...simulatedIdentity(5), address: old.address });
    expectToSettle(cluster, 4000);
    expect(stateOf(cluster, observer, old)).toBe('failed');
  });

  test('a farewell that one member hears reaches all', () => {
    const cluster = runningCluster(10, seed);
    const [leaver, ...others] = cluster.identities;
    cluster.network.setCut((from, to) => from.id === leaver.id && to.number !== 1);
    cluster.tell(leaver, { kind: 'depart', state: 'left' });
    cluster.run(10_000);
    expect(others.map((node) => stateOf(cluster, node, leaver))).toEqual(others.map(() => 'left'));
    expect(everSeen(cluster, 'failed')).toEqual([]);
  });

  test('two nodes with one id are reported, and do not race for it', () => {
    const cluster = runningCluster(5, seed);
    const reasons = new Set();
    cluster.onEffect = (effect) => effect.kind === 'refused' && reasons.add(effect.reason);
    cluster.start({ ...cluster.identities[0], address: 'copy:7400' });
    cluster.run(60_000);
    expect([...reasons]).toEqual(['same-id']);
    expect(cluster.membersSeenBy(cluster.identities[1])[0].incarnation).toBeLessThan(30);
    expect(everSeen(cluster, 'failed', cluster.identities.slice(1)).filter(Boolean)).toEqual([]);
  });
});

test('after any mix of faults, the views come to agree with the truth', async () => {
  const fault = fc.record({
    kind: fc.constantFrom('kill', 'restart', 'move', 'pause', 'cut', 'leave', 'loss'),
    number: fc.integer({ min: 1, max: 6 }),
    durationMs: fc.integer({ min: 0, max: 4000 }),
  });
  const property = fc.property(fc.nat(), fc.array(fault, { maxLength: 12 }), (seed, faults) => {
    const cluster = runningCluster(7, seed);
    const nodes = [...cluster.identities];
    for (const [turn, { kind, number, durationMs }] of faults.entries()) {
      if (kind === 'cut') cluster.network.setCut((from, to) => from.number < number && to.number >= number);
      else if (kind === 'loss') cluster.network.conditions.loss = number / 10;
      else {
        cluster.kill(nodes[number]);
        if (kind === 'move') nodes[number] = { ...nodes[number], address: `moved-${turn}:7400` };
        if (kind !== 'kill') cluster.start(nodes[number]);
        if (kind === 'pause') cluster.pause(nodes[number], durationMs);
        if (kind === 'leave') {
          cluster.tell(nodes[number], { kind: 'depart', state: 'left' });
          cluster.kill(nodes[number]);
        }
      }
      cluster.run(durationMs);
    }
    cluster.network.cuts.clear();
    cluster.network.conditions.loss = 0;
    expectToSettle(cluster, 30_000);
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});
