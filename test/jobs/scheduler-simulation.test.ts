// What the scheduler's choices cost, in simulated time, which depends on the seeds alone.

import { expect, test } from 'vitest';
import { simulatePhase } from '../../bench/cluster/simulated-scheduler.ts';

const SEEDS = [1, 2, 3, 4, 5, 6, 7, 8];

test.each([4, 12, 40])(
  'a node 20 times slower than the rest costs at most half as much again (%i tasks)',
  (tasks) => {
    for (const seed of SEEDS) {
      const without = simulatePhase({ nodes: 3, tasks, seed }).durationMs;
      const scenario = { nodes: 4, tasks, seed, slowdown: 20 };
      expect(simulatePhase(scenario).durationMs / without).toBeLessThanOrEqual(1.5);
      expect(simulatePhase({ ...scenario, speculates: false }).durationMs).toBeGreaterThan(15_000);
    }
  },
);

test.each([
  [4, 5],
  [4, 12],
  [10, 32],
])('%i healthy nodes that share two cores make no backups for %i tasks', (nodes, tasks) => {
  for (const seed of SEEDS) expect(simulatePhase({ nodes, tasks, cores: 2, seed }).attempts).toBe(tasks);
});

test('a large phase runs where its input is, with every node busy', () => {
  const { localShare, durationMs } = simulatePhase({ nodes: 200, tasks: 10_000 });
  expect(localShare).toBeGreaterThan(0.97);
  expect(durationMs).toBeLessThan(1.1 * (10_000 / 200) * 1000);
});
