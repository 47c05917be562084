import { symlinkSync } from 'node:fs';
import { join, relative } from 'node:path';
import { expect, test } from 'vitest';
import { expandLocalInput } from '../../../src/interop/streaming/patterns.ts';
import { Glob } from '../../../src/sdfs/glob.ts';
import { localFileSystem } from '../../../src/storage/local.ts';
import { parseLocations } from '../../../src/storage/location.ts';
import { listSources } from '../../../src/storage/storage.ts';
import { temporaryFolder } from '../../support/folders.ts';

const NAMES = [
  'a*',
  'a1',
  'ab',
  'logs/_x/1.txt',
  'logs/a.txt',
  'logs/a/b/c.txt',
  'logs/a/d.csv',
  'x(1).txt',
  '{a}1',
];

async function filesOf(folder: string, pattern: string) {
  const sources = await listSources(
    localFileSystem,
    parseLocations(expandLocalInput(`${folder}/${pattern}`)),
    {
      signal: new AbortController().signal,
      hasHadoopRule: true,
    },
  );
  return sources.map(({ location }) => relative(folder, location.path));
}

test.each([
  'logs/**',
  'logs/**/*',
  '**/*.txt',
  'logs/*/*',
  'logs/_*',
  '{logs,logs/a,logs/_x}',
  '*(1).txt',
  '{a}?',
  'a\\*',
  'a[!b]',
])('%s selects each local file once, as it does in SDFS', async (pattern) => {
  const expected = NAMES.filter((name) => new Glob(pattern).selects(name));
  expect(expected).not.toEqual([]);
  const found = await filesOf(temporaryFolder(Object.fromEntries(NAMES.map((name) => [name, 'x']))), pattern);
  expect(found.toSorted()).toEqual(expected);
});

test('links make a pattern read no file twice, and never go round', async () => {
  const folder = temporaryFolder({ 'logs/1.log': 'x', 'logs/old/2.log': 'y' });
  const links = { '0.log': '1.log', '3.log': 'old/2.log', 'old/up': '..', 'broken.log': 'absent' };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(folder, 'logs', name));
  for (const pattern of ['logs/*', 'logs/**/*.log'])
    expect(await filesOf(folder, pattern)).toEqual(['logs/1.log', 'logs/old/2.log']);
});
