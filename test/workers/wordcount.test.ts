// The SIMD word count gives what splitting at ASCII white space gives.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { runJob } from './in-process.ts';
import {
  RandomText,
  firstDifference,
  groupsOf,
  jobShape,
  joinLines,
  recordsOf,
  textShape,
} from './reference.ts';

const programs = {
  maple: { kind: 'module', source: { kind: 'builtin', name: 'wordcount' }, stage: 0, role: 'maple' },
  combine: { kind: 'fold', fold: 'sum' },
} as const;

function counts(files: string[]): string {
  const words = recordsOf(files).flatMap((line) => line.split(/[ \t\v\f\r]/).filter((word) => word !== ''));
  return joinLines(groupsOf(words, '').map(([word, all]) => `${word}\t${all.length}`));
}

test('any text is counted right, however the job is cut up', async () => {
  await fc.assert(
    fc.asyncProperty(textShape, jobShape, async (shape, { memoryBytes, ...options }) => {
      const random = new RandomText({ ...shape, sharedBytes: Math.min(shape.sharedBytes, 20) });
      const word = () => random.key() + random.pick([' ', ' ', '', '\t', '\v\f', '   ']);
      const files = random.files(() => Array.from({ length: random.below(4) }, word).join(''));
      const result = await runJob({ files, memoryBytes, stage: { ...programs, options } });
      expect(firstDifference(result, counts(files))).toBeUndefined();
    }),
    { seed: 4, numRuns: 60, endOnFailure: true },
  );
});

test.each([
  [
    'each of the 256 bytes',
    Array.from({ length: 256 }, (_, byte) => `a${String.fromCharCode(byte)}b `).join(''),
  ],
  ['words of one byte', 'a b '.repeat(50_000)],
  ['words about as long as the window', [-2, -1, 0, 1, 2].map((more) => 'w'.repeat(16_384 + more)).join(' ')],
])('%s are counted right', async (_, text) => {
  const result = await runJob({ files: [text], stage: { ...programs, options: {} } });
  expect(firstDifference(result, counts([text]))).toBeUndefined();
});
