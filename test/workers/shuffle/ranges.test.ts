// Range boundaries ascend, and give juice tasks even shares of the real keys.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { kernelFor } from '../../../src/workers/kernel/kernel.ts';
import { chooseBoundaries, cutRanges } from '../../../src/workers/shuffle/ranges.ts';
import { TableSink } from '../../../src/workers/shuffle/run-file.ts';
import { attemptIn, inFolder, runJob, runJobInParts } from '../in-process.ts';
import { joinLines } from '../reference.ts';

test('no range is empty, or heavier than its share by more than twice the heaviest key', async () => {
  const sample = fc.record({ key: fc.string({ maxLength: 3 }), weight: fc.integer({ min: 1, max: 1000 }) });
  const samples = fc.uniqueArray(sample, { selector: ({ key }) => key, minLength: 1, size: 'medium' });
  await fc.assert(
    fc.property(samples, fc.integer({ min: 1, max: 20 }), (all, count) => {
      const boundaries = chooseBoundaries(all, count);
      expect(boundaries).toHaveLength(Math.min(count, all.length) - 1);
      expect(boundaries).toEqual([...new Set(boundaries)].sort());
      const weights = new Array<number>(boundaries.length + 1).fill(0);
      for (const { key, weight } of all)
        weights[boundaries.filter((bound) => bound <= key).length]! += weight;
      const share = weights.reduce((a, b) => a + b) / count;
      expect(Math.min(...weights)).toBeGreaterThan(0);
      expect(Math.max(...weights)).toBeLessThanOrEqual(
        share + 2 * Math.max(...all.map(({ weight }) => weight)),
      );
    }),
    { seed: 9, numRuns: 300 },
  );
});

test.each([
  ['sorted', (index: number) => String(index).padStart(6, '0')],
  ['skewed', (index: number) => String(Math.floor(1e12 / (index + 1)))],
  ['URL-like', (index: number) => `https://example.com/${'path/'.repeat(20)}${(index * 7919) % 20_000}`],
])('%s keys are shared evenly', async (_, keyOf) => {
  let sizes: number[] = [];
  await runJob({
    files: [joinLines(Array.from({ length: 20_000 }, (_, index) => keyOf(index)))],
    stage: { options: { maples: 3, juices: 8 } },
    afterPhase: (_phase, results) => (sizes = results.map(({ lines }) => lines?.end ?? 0)),
  });
  expect(sizes).toHaveLength(8);
  expect(Math.max(...sizes) / Math.min(...sizes)).toBeLessThan(1.2);
});

test.each([
  { maples: 1, keys: 5000, expected: 400 },
  { maples: 30, keys: 400, expected: 400 },
  { maples: 2, keys: 150, expected: 150 },
])(
  '400 juices that are asked for get a range each while the keys last, with %o',
  async ({ maples, keys, expected }) => {
    const lines = Array.from({ length: 12_000 }, (_, index) => String((index * 7919) % keys));
    const parts = await runJobInParts({
      files: [joinLines(lines)],
      stage: { options: { maples, juices: 400 } },
    });
    expect(parts.filter((part) => part !== '')).toHaveLength(expected);
    expect(parts.join('')).toBe(joinLines(lines.sort()));
  },
);

test('the keys of an incremental job on hundreds of small files are shared evenly', async () => {
  const fileOf = (file: number): string =>
    joinLines(Array.from({ length: 64 }, (_, index) => `${100 + index}-${(file * 7919) % 1000}`));
  let sizes: number[] = [];
  await runJob({
    files: Array.from({ length: 520 }, (_, file) => fileOf(file)),
    stage: { maple: { kind: 'command', command: 'exec cat' }, options: { incremental: true, juices: 8 } },
    afterPhase: (_phase, results) => (sizes = results.map(({ lines }) => lines?.end ?? 0)),
  });
  expect(sizes).toHaveLength(8);
  expect(Math.max(...sizes) / Math.min(...sizes)).toBeLessThan(1.2);
});

test('ranges are even when the runs outnumber the samples', async () => {
  await inFolder((folder) => {
    const attempt = attemptIn(folder);
    const kernel = kernelFor({ separator: '\t', newline: 'lf', sortValues: false }, 16 * MIB);
    const runs = Array.from({ length: 40_000 }, (_, run) => {
      const table = new TableSink(kernel, attempt, 'runs', 0);
      table.addLines(Buffer.from(`a${run}\nb${run}\n`));
      return table.close().runs![0]!;
    });
    const { boundaries } = cutRanges(runs, 2, attempt);
    const keys = runs.flatMap((_, run) => [`a${run}`, `b${run}`]);
    expect(keys.filter((key) => key < boundaries[0]!).length / keys.length).toBeCloseTo(0.5, 1);
    return Promise.resolve();
  });
});

test('a boundary is no longer than it must be to part two long keys', () => {
  const keys = ['a'.repeat(900), 'b'.repeat(900), `${'b'.repeat(100)}${'c'.repeat(800)}`];
  const samples = keys.map((key) => ({ key, weight: 1 }));
  expect(chooseBoundaries(samples, 3)).toEqual(['b'.repeat(64), `${'b'.repeat(100)}c`]);
});
