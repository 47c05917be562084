// CONSENSUS_SEEDS=1000 runs more seeds; a failure replays with `-t 'seed 17$'`.

import { expect, test } from 'vitest';
import { runChaos } from './simulation/chaos.ts';

const seeds = Array.from({ length: Number(process.env.CONSENSUS_SEEDS ?? 8) }, (_, index) => index + 1);

test.each(seeds)('the log stays safe under faults, and heals: seed %i', (seed) => {
  expect(runChaos(seed).lines).not.toContainEqual(expect.stringContaining('could not be applied'));
});

test.each(seeds.slice(0, seeds.length / 2))('rival recoveries end in one log: seed %i', (seed) => {
  const { lines } = runChaos(seed, { withRecoveries: true });
  expect(lines).not.toContainEqual(expect.stringContaining('could not be applied'));
});

test('a run replays from its seed, and exercises what it claims to', () => {
  const run = runChaos(3);
  expect(runChaos(3)).toEqual(run);
  expect(Math.min(run.writeCount, run.readCount)).toBeGreaterThan(30);
  for (const event of [
    'no longer the master',
    'Saved a snapshot',
    'Installed a snapshot',
    'Taking the vote',
  ]) {
    expect(run.lines).toContainEqual(expect.stringContaining(event));
  }
});
