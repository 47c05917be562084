// A damaged archive is unpacked inside its folder, or refused with a sentence. The cache compares digests,
// so damage that leaves a well-formed archive never gets this far.

import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { packBundle, unpackBundle } from '../../src/jobs/bundle-archive.ts';
import { temporaryFolder } from '../support/folders.ts';
import { damages, runs, spoil } from '../support/damage.ts';

async function unpack(bytes: Buffer | string): Promise<Error | undefined> {
  const work = temporaryFolder({ archive: bytes });
  const error = await unpackBundle(join(work, 'archive'), join(work, 'out')).catch((thrown) => thrown);
  expect(readdirSync(work).filter((name) => name !== 'out')).toEqual(['archive']);
  return error;
}

test('a damaged archive is unpacked or refused', async () => {
  const archive = join(temporaryFolder(), 'archive');
  await packBundle(temporaryFolder({ a: '1', b: '2', 'library/c': '3', 'library/d': '4' }), archive);
  const bytes = readFileSync(archive);
  const property = fc.asyncProperty(damages, async (damage) => {
    const spoiled = spoil(bytes, damage);
    const error = await unpack(spoiled);
    if (error || spoiled.length < bytes.length) expect(error?.message).toContain('Submit the job again');
  });
  await fc.assert(property, runs(200));
});

test.each([
  [
    'a name twice',
    [
      ['a', 0],
      ['a', 0],
    ],
  ],
  ['a file in no folder', [['a/b', 0]]],
  [
    'a file in a file',
    [
      ['a', 0],
      ['a/b', 0],
    ],
  ],
  ['a NUL in a name', [['a\0', 0]]],
  ['a file of a petabyte', [['a', 2 ** 50]]],
])('an archive with %s is refused', async (_, files) => {
  const entries = files.map(([name, sizeBytes]) => ({ name, sizeBytes, mode: 0o644 }));
  const error = await unpack(`${JSON.stringify({ format: 1, entries })}\n`);
  expect(error?.message).toContain('Submit the job again');
});
