import { readdirSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { prune } from '../../../src/jobs/executor/caches.ts';
import { temporaryFolder } from '../../support/folders.ts';

const HOUR_MS = 3600_000;

test.each([
  [{}, ['a', 'b', 'c']],
  [{ files: 2 }, ['a', 'b']],
  [{ sizeBytes: 7 }, ['a']],
  [{ ageMs: 1.5 * HOUR_MS }, ['a', 'b']],
])('with limits of %o, the newest files stay', async (limits, remaining) => {
  const folder = temporaryFolder({ a: '1234', b: '1234', c: '1' });
  for (const [hours, name] of ['a', 'b', 'c'].entries()) {
    const time = new Date(Date.now() - hours * HOUR_MS);
    utimesSync(join(folder, name), time, time);
  }
  await prune(folder, { files: Infinity, sizeBytes: Infinity, ageMs: Infinity, ...limits });
  expect(readdirSync(folder).sort()).toEqual(remaining);
});
