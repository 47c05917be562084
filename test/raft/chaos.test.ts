// CONSENSUS_SEEDS=1000 runs more seeds; a failure replays with `-t 'seed 17$'`.

import { expect, test } from 'vitest';
import { runChaos } from './simulation/chaos.ts';

const seeds = Array.from({ length: Number(process.env.CONSENSUS_SEEDS ?? 8) }, (_, index) => index + 1);

const REPLAYED_SEED = 3;
let firstRun: ReturnType<typeof runChaos> | undefined;

/** Two tests read the run of the seed that is replayed, and whichever comes first makes it. */
function runOf(seed: number) {
  if (seed !== REPLAYED_SEED) return runChaos(seed);
  firstRun ??= runChaos(seed);
  return firstRun;
}

test.each(seeds)('the log stays safe under faults, and heals: seed %i', (seed) => {
  expect(runOf(seed).lines).not.toContainEqual(expect.stringContaining('could not be applied'));
});

test.each(seeds.slice(0, seeds.length / 2))('rival recoveries end in one log: seed %i', (seed) => {
  const { lines } = runChaos(seed, { withRecoveries: true });
  expect(lines).not.toContainEqual(expect.stringContaining('could not be applied'));
});

test('a run replays from its seed, and exercises what it claims to', () => {
  const run = runOf(REPLAYED_SEED);
  expect(runChaos(REPLAYED_SEED)).toEqual(run);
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
