// Gives a copy of the bundle a V8 code cache, so that it starts sooner. The binary and the tests both run such a copy.

import { execFileSync } from 'node:child_process';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const WARM_UP = `
  const { runCommandLine, script, cacheFile } = require('./dist/cli.cjs');
  const run = (...words) => runCommandLine(['run', ...words, 'module.d.ts', '--quiet']);
  run('wordcount')
    .then(() => run('--maple', 'cat', '--juice', 'cat', '-o', '/dev/null'))
    .then(() => require('node:fs').writeFileSync(cacheFile, script.createCachedData()));`;

/**
 * Makes V8's code cache for the commands. It is taken after two small jobs, one with a module and one with commands, so
 * that it holds the functions that jobs call, already compiled. `dist` is a copy of the bundle, and `node` is the binary
 * that will read the cache.
 */
export function addCodeCache(dist: string, node: string): void {
  const cli = join(dist, 'cli.cjs');
  const source = `(function (module, require, __filename, __dirname) {${readFileSync(cli, 'utf8')}\n})`;
  writeFileSync(join(dist, 'cli.source.js'), source);
  copyFileSync(join(import.meta.dirname, 'cached-cli.cjs'), cli);
  writeFileSync(join(dist, '../warm-up.cjs'), WARM_UP);
  // V8 refuses a cache that was made under other flags.
  const env = { ...process.env, NODE_OPTIONS: '', MAPLEJUICE_NODE: undefined };
  execFileSync(node, ['../warm-up.cjs'], { cwd: dist, env });
}
