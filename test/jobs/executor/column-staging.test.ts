// Which bytes of a large Parquet file a node fetches for a task.

import { expect, test } from 'vitest';
import { MIB } from '../../../src/base/index.ts';
import { SplitStager, StagingFile } from '../../../src/jobs/executor/input-staging.ts';
import { temporaryFolder } from '../../support/folders.ts';

test.each([
  ['the planner has seen', { name: 'data', isParquet: true }],
  ['only its name tells', { name: 'a.parquet' }],
])('of a Parquet file that %s, only the ranges that the task reads are fetched', async (_how, known) => {
  const file = { path: 'object', sizeBytes: 100 * MIB, textStart: 0, isSplittable: true, ...known };
  const fetched = [];
  const replicated = {
    stage: (ranges) => {
      fetched.push(...ranges);
      return Promise.resolve([]);
    },
  };
  const path = `${temporaryFolder()}/staged`;
  const stager = new SplitStager(
    [{ file, start: 0, end: 50 * MIB }],
    replicated,
    () => new StagingFile(path, 0),
  );
  const reads = [
    { start: 99 * MIB, end: 100 * MIB },
    { start: 3 * MIB, end: 5 * MIB },
    { start: 23 * MIB, end: 24 * MIB },
  ];
  for (const { start, end } of reads) await stager.extentsFor({ locator: 'object', position: start, end });
  expect(fetched).toEqual(reads.map((range) => ({ path: 'object', ...range })));
});
