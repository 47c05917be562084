// The index's work on many names at once, against a sorted list. The counts are large enough to span its leaves.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { NameIndex } from '../../../src/sdfs/state/name-index.ts';

const NAME_COUNT = 4000;
const nameOf = (number: number) => String(number).padStart(4, '0');

/** Every `stride`th name of a stretch. */
const stretch = fc
  .tuple(fc.nat(NAME_COUNT - 1), fc.oneof(fc.nat(5), fc.nat(NAME_COUNT)), fc.constantFrom(1, 1, 2, 7, 600))
  .map(([first, length, stride]) => ({ first, end: Math.min(NAME_COUNT, first + length + 1), stride }));

function namesIn({ first, end, stride }) {
  return Array.from({ length: Math.ceil((end - first) / stride) }, (_, index) =>
    nameOf(first + index * stride),
  );
}

test('adding, removing and seeking many names matches a sorted list', async () => {
  const change = fc.record({
    kind: fc.constantFrom('add', 'add', 'remove', 'remove backwards'),
    at: stretch,
    sought: stretch,
  });
  const property = fc.property(fc.array(change, { minLength: 8, maxLength: 16 }), (changes) => {
    const index = new NameIndex<{ name: string }>();
    const names = new Set<string>();
    for (const { kind, at, sought } of changes) {
      const chosen = namesIn(at).filter((name) => names.has(name) !== (kind === 'add'));
      if (kind === 'remove backwards') chosen.reverse();
      if (kind === 'add') index.addAll(chosen.map((name) => ({ name })));
      else index.removeAll(chosen.map((name) => index.get(name)!));
      for (const name of chosen) if (!names.delete(name)) names.add(name);
      const sorted = [...names].sort();
      expect(
        index
          .all()
          .map(({ name }) => name)
          .join(),
      ).toBe(sorted.join());
      const [seek, find] = [index.seeker(), index.finder()];
      let place = 0;
      const wrong = namesIn(sought).filter((name) => {
        while (sorted[place] < name) place++;
        return seek(name)?.name !== sorted[place] || (find(name) !== undefined) !== names.has(name);
      });
      expect(wrong).toEqual([]);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 30, unbiased: true });
});
