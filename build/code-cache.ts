// Gives a copy of the bundle a V8 code cache, so that it starts sooner. The binary and the tests both run such a copy.

import { execFileSync } from 'node:child_process';
import { appendFileSync, copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const STAND_IN = join(import.meta.dirname, 'cached-bundle.cjs');

const WARM_UP = `
  const { runCommandLine, script, cacheFile } = require('./dist/cli.cjs');
  const run = (...words) => runCommandLine(['run', ...words, 'module.d.ts', '--quiet', '--threads', '1']);
  run('wordcount')
    .then(() => run('--maple', 'cat', '--juice', 'cat', '-o', '/dev/null'))
    .then(() => require('node:fs').writeFileSync(cacheFile, script.createCachedData()));`;

/** Only the thread that runs the tasks has their functions compiled. The next job's thread goes on from its cache. */
const SAVE_AFTER_EACH_ATTEMPT = `
  exports.runAttempt = (request) =>
    bundle.exports.runAttempt(request).finally(() => require('node:fs').writeFileSync(cacheFile, script.createCachedData()));`;

/** Code that runs from a code cache has no `import()`, so the stand-in does that for it. */
function putStandIn(dist: string, name: string): void {
  const path = join(dist, `${name}.cjs`);
  const code = readFileSync(path, 'utf8').replaceAll('await import(', 'await importModule(');
  const source = `(function (module, require, __filename, __dirname, importModule) {${code}\n})`;
  writeFileSync(join(dist, `${name}.source.js`), source);
  copyFileSync(STAND_IN, path);
}

/**
 * Makes V8's code caches for the commands and for the tasks. They are taken after two small jobs, one with a module and
 * one with commands, so that they hold the functions that jobs call, already compiled. `dist` is a copy of the bundle,
 * and `node` is the binary that will read the caches.
 */
export function addCodeCache(dist: string, node: string): void {
  for (const name of ['cli', 'worker']) putStandIn(dist, name);
  const worker = join(dist, 'worker.cjs');
  appendFileSync(worker, SAVE_AFTER_EACH_ATTEMPT);
  writeFileSync(join(dist, '../warm-up.cjs'), WARM_UP);
  // V8 refuses a cache that was made under other flags.
  const env = { ...process.env, NODE_OPTIONS: '', MAPLEJUICE_NODE: undefined };
  execFileSync(node, ['../warm-up.cjs'], { cwd: dist, env });
  copyFileSync(STAND_IN, worker);
}
