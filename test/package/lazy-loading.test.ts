// A local job starts fast only while it loads none of the cluster's libraries.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Metafile } from 'esbuild';
import { expect, test } from 'vitest';
import { OUT } from '../../build/paths.ts';

const files: Metafile['inputs'] = JSON.parse(readFileSync(join(OUT, 'imports.json'), 'utf8'));

/** For each bundled package that loads along with `entry`, the chain of imports that leads to it. */
function packagesLoadedBy(entry: string) {
  const chains = new Map([[entry, entry]]);
  const packages: Record<string, string> = {};
  for (const [file, chain] of chains) {
    for (const { path, kind, external } of files[file].imports) {
      if (external || kind === 'dynamic-import' || chains.has(path)) continue;
      const name = /^node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1];
      if (name) packages[name] = chain;
      else chains.set(path, `${chain} > ${path}`);
    }
  }
  return packages;
}

test.each([
  ['src/main.ts', []],
  ['src/cli/index.ts', ['chalk', 'commander']],
  ['src/cli/jobs/run.ts', ['chalk', 'commander']],
  ['src/cli/jobs/cache.ts', ['chalk', 'commander']],
  ['src/workers/worker.ts', []],
])('%s loads no package beyond %j; others need an import()', (entry, allowed: string[]) => {
  const loaded = Object.entries(packagesLoadedBy(entry));
  expect(loaded.filter(([name]) => !allowed.includes(name))).toEqual([]);
});

test('the search does find a package that is loaded', () => {
  expect(packagesLoadedBy('src/cli/index.ts')).toHaveProperty('commander');
});
