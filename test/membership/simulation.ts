// Shorthand for the tests that run a simulated cluster.

import { expect } from 'vitest';
import { SimulatedGossip } from '../../bench/cluster/simulated-gossip.ts';

export const SEEDS = [1, 2, 3];

export function runningCluster(size, seed, loss = 0) {
  const cluster = new SimulatedGossip(size, seed, loss);
  cluster.run(2000);
  cluster.changes.length = 0;
  return cluster;
}

export function stateOf(cluster, observer, member) {
  return cluster.membersSeenBy(observer).find(({ id }) => id === member.id)?.state;
}

/** The numbers of the members that one of `observers` ever saw in this state. */
export function everSeen(cluster, state, observers = cluster.identities) {
  const seen = cluster.changes.filter(
    ({ claim, observerId }) => claim.state === state && observers.some(({ id }) => id === observerId),
  );
  return [...new Set(seen.map(({ claim }) => claim.number))].sort((a, b) => a - b);
}

export function expectToSettle(cluster, limitMs) {
  expect(cluster.runUntil(() => cluster.isSettled(), limitMs)).toBeLessThanOrEqual(limitMs);
}
