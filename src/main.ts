// The entry of the `maplejuice` executable. It loads one bundle: the commands, or the task code.

import { createRequire } from 'node:module';
import { MODULE_HOST_COMMAND, bundleFile } from './base/index.ts';
import type * as Cli from './cli/index.ts';

const load = createRequire(import.meta.filename);
const args = process.argv.slice(2);

if (args[0] === MODULE_HOST_COMMAND) {
  void (load(bundleFile('worker')) as { serveModuleHost(): Promise<void> }).serveModuleHost();
} else {
  void (load(bundleFile('cli')) as typeof Cli).runCommandLine(args);
}
