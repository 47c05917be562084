// Stands in for `cli.cjs` inside the binary. It runs that bundle from V8's code cache, so the time to
// start does not grow with the code of commands that are not run.

const { existsSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { Script } = require('node:vm');

const sourceFile = join(__dirname, 'cli.source.js');
const cacheFile = join(__dirname, 'cli.cache');

const script = new Script(readFileSync(sourceFile, 'utf8'), {
  filename: sourceFile,
  cachedData: existsSync(cacheFile) ? readFileSync(cacheFile) : undefined,
});
script.runInThisContext()(module, require, __filename, __dirname);
module.exports = { runCommandLine: module.exports.runCommandLine, script, cacheFile };
