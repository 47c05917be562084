import { chmodSync, existsSync, mkdirSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packBundle, unpackBundle } from '../../src/jobs/bundle-archive.ts';
import { temporaryFolder } from '../support/folders.ts';

const FILES = { 'map.py': '#!/bin/sh\n', 'lib/żółw a\nb': 'x'.repeat(200_000), 'lib/.empty': '' };

test('a job bundle comes back with its bytes, modes and empty folders', async () => {
  const source = temporaryFolder(FILES);
  const work = temporaryFolder();
  chmodSync(join(source, 'map.py'), 0o750);
  mkdirSync(join(source, 'cache'));
  const packed = await packBundle(source, join(work, 'archive'));
  await unpackBundle(join(work, 'archive'), join(work, 'out'));
  for (const [name, text] of Object.entries(FILES))
    expect(readFileSync(join(work, 'out', name), 'utf8')).toBe(text);
  expect(statSync(join(work, 'out/map.py')).mode & 0o777).toBe(0o750);
  expect(statSync(join(work, 'out/cache')).isDirectory()).toBe(true);
  expect(packed).toMatchObject({ sizeBytes: statSync(join(work, 'archive')).size, isEmpty: false });
});

test('the digest follows the contents and the modes, not the times', async () => {
  const source = temporaryFolder(FILES);
  const digest = async () => (await packBundle(source, join(temporaryFolder(), 'archive'))).digest;
  const first = await digest();
  utimesSync(join(source, 'map.py'), 1, 1);
  expect(await digest()).toBe(first);
  chmodSync(join(source, 'map.py'), 0o700);
  expect(await digest()).not.toBe(first);
});

test.each([
  ['names a parent', { format: 1, entries: [{ name: '../outside', mode: 0o644, sizeBytes: 1 }] }],
  ['has an absolute name', { format: 1, entries: [{ name: '/outside', mode: 0o644, sizeBytes: 1 }] }],
  ['is cut short', { format: 1, entries: [{ name: 'a', mode: 0o644, sizeBytes: 2 }] }],
  ['has a later format', { format: 2, entries: [] }],
])('an archive that %s is refused', async (_, contents) => {
  const work = temporaryFolder();
  writeFileSync(join(work, 'archive'), `${JSON.stringify(contents)}\nx`);
  await expect(unpackBundle(join(work, 'archive'), join(work, 'out'))).rejects.toThrow(
    'Submit the job again',
  );
  expect(existsSync(join(work, 'outside'))).toBe(false);
});
