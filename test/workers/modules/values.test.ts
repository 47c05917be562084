// A module's juice and its combiner get each key once, with all its values in input order.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { runJob } from '../in-process.ts';
import {
  RandomText,
  firstDifference,
  groupsOf,
  jobShape,
  joinLines,
  recordsOf,
  textShape,
} from '../reference.ts';

const source = { kind: 'file', name: 'concatenate.mjs' } as const;
const program = (role: 'maple' | 'combine' | 'juice') =>
  ({ kind: 'module', source, stage: 0, role }) as const;

test('joined values do not depend on the combiner, or on how the job is cut up', async () => {
  await fc.assert(
    fc.asyncProperty(
      textShape,
      jobShape,
      fc.boolean(),
      async (shape, { memoryBytes, ...options }, combines) => {
        const random = new RandomText({ ...shape, alphabet: 'ab\0^' });
        const texts = random.files(() => `${random.key()}=${random.below(3) > 0 ? '1' : random.word()}`);
        // The UTF-8 bytes of an é.
        const files = texts.map((text) => text.replaceAll('^', '\xc3\xa9'));
        const combine = combines ? program('combine') : undefined;
        const stage = {
          maple: program('maple'),
          combine,
          juice: program('juice'),
          options: { ...options, newline: 'any' as const },
        };
        const expected = groupsOf(recordsOf(files, 'any'), '=').map(
          ([key, tails]) => `${key}\t${tails.map((tail) => tail.slice(1)).join(',')}`,
        );
        expect(
          firstDifference(await runJob({ files, memoryBytes, stage }), joinLines(expected)),
        ).toBeUndefined();
      },
    ),
    { seed: 12, numRuns: 40, endOnFailure: true },
  );
});
