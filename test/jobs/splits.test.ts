// Splits hold every byte of the input once and in order, and are even.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { atOnce } from '../../src/base/index.ts';
import { cutSplits } from '../../src/jobs/splits.ts';
import type { InputFile } from '../../src/workers/task.ts';

function fileOf(sizeBytes: number, isSplittable: boolean): InputFile {
  return { name: 'text', path: 'text', sizeBytes, textStart: 0, isSplittable };
}

test('splits cover the files in order, and cut only those that may be cut', async () => {
  const size = fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 2 ** 45 }));
  const inputs = fc.array(
    fc.tuple(size, fc.boolean()).map(([bytes, may]) => fileOf(bytes, may)),
    { minLength: 1 },
  );
  await fc.assert(
    fc.property(inputs, fc.integer({ min: 1, max: 200 }), fc.boolean(), (files, count, maySplit) => {
      const splits = atOnce(cutSplits(files, count, maySplit));
      expect(splits.length).toBeLessThanOrEqual(count);
      expect(splits.every((split) => split.length > 0)).toBe(true);
      const pieces = splits.flat();
      for (const file of files) {
        const own = pieces.splice(0, pieces.findLastIndex((piece) => piece.file === file) + 1);
        expect(own.every((piece) => piece.file === file && piece.start < piece.end)).toBe(true);
        expect([...own.map(({ start }) => start), file.sizeBytes]).toEqual([0, ...own.map(({ end }) => end)]);
        if (!maySplit || !file.isSplittable) expect(own).toHaveLength(1);
      }
    }),
    { seed: 7, numRuns: 300 },
  );
});

test('one file is cut into as many splits as were asked for, which differ by a byte at most', async () => {
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 200 }), fc.nat(2 ** 31 - 1), (count, moreBytes) => {
      const splits = atOnce(cutSplits([fileOf(count + moreBytes, true)], count, true));
      const sizes = splits.flat().map(({ start, end }) => end - start);
      expect(splits).toHaveLength(count);
      expect(Math.max(...sizes) - Math.min(...sizes)).toBeLessThanOrEqual(1);
    }),
    { seed: 8, numRuns: 300 },
  );
});
