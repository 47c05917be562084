// A run that changes on disk between maple and juice fails the job. It never gives a wrong result.

import { readFileSync, writeFileSync } from 'node:fs';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import type { Run } from '../../../src/workers/task.ts';
import { runJob } from '../in-process.ts';
import { joinLines } from '../reference.ts';

const files = [joinLines(Array.from({ length: 40 }, (_, index) => `key ${index}\tvalue`))];

const DAMAGES = {
  'a flipped bit': (bytes: Buffer, at: number) => bytes.fill(bytes[at]! ^ (1 << (at % 8)), at, at + 1),
  'a lost end': (bytes: Buffer, at: number) => bytes.subarray(0, at),
  'a zeroed end': (bytes: Buffer, at: number) => bytes.fill(0, at),
};

test.each(Object.entries(DAMAGES))('%s is detected', async (_, damage) => {
  await fc.assert(
    fc.asyncProperty(
      fc.nat(),
      fc.constantFrom('range' as const, 'hash' as const),
      async (place, partitioner) => {
        const spoil = ({ path, end, indexEnd }: Run) => {
          // Only the range partitioner reads the index.
          const at = place % (partitioner === 'range' ? indexEnd : end);
          writeFileSync(path, damage(readFileSync(path), at));
        };
        const job = runJob({
          files,
          stage: { options: { partitioner, juices: 3 } },
          afterPhase: (phase, [result]) => phase.kind === 'maple' && spoil(result!.runs![0]!),
        });
        await expect(job).rejects.toThrow(/The temporary file .* is damaged near byte \d+/);
      },
    ),
    { seed: 10, numRuns: 60 },
  );
});
