// Work that is done in steps gives what it would give at once, and takes its turns fairly.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  ITEMS_PER_STEP,
  ITEMS_PER_TURN,
  Turns,
  atOnce,
  sortInSteps,
  type Steps,
} from '../../src/base/index.ts';

test('a sort in steps is stable, and no step has more than its share of the items', async () => {
  const lengths = fc.integer({ min: 0, max: 6 * ITEMS_PER_STEP });
  const property = fc.property(
    lengths,
    fc.nat(5000),
    fc.integer({ min: 1, max: 9000 }),
    (length, factor, modulus) => {
      const items = Array.from({ length }, (_, index) => ({ key: (index * factor) % modulus, index }));
      const compare = (a: { key: number }, b: { key: number }): number => a.key - b.key;
      expect(
        atOnce(sortInSteps(items, compare))
          .map(({ index }) => index)
          .join(),
      ).toBe(
        items
          .toSorted(compare)
          .map(({ index }) => index)
          .join(),
      );
      expect(Math.max(...sortInSteps(items, compare))).toBeLessThanOrEqual(ITEMS_PER_STEP);
    },
  );
  await fc.assert(property, { numRuns: 30 });
});

test('pieces of work take turns, and one that is no longer wanted is cleaned up', async () => {
  const events: string[] = [];
  function* work(name: string): Steps<string> {
    try {
      for (let turn = 0; turn < 3; turn++) {
        events.push(name);
        yield ITEMS_PER_TURN;
      }
      return name;
    } finally {
      events.push(name.toUpperCase());
    }
  }
  const turns = new Turns();
  const results = await Promise.all([turns.run(work('a')), turns.run(work('b'), () => events.length < 4)]);
  expect([results, events.join('')]).toEqual([['a', undefined], 'ababaBA']);
});
