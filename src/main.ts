// The entry of the `maplejuice` executable. It loads one bundle: the commands, or the task code.

import { createRequire } from 'node:module';
import { MODULE_PROCESS_COMMAND, bundleFile } from './base/index.ts';
import type * as Cli from './cli/index.ts';

const load = createRequire(import.meta.filename);
const args = process.argv.slice(2);

if (args[0] === MODULE_PROCESS_COMMAND) {
  void (load(bundleFile('worker')) as { runModuleProcess(): Promise<void> }).runModuleProcess();
} else {
  void (load(bundleFile('cli')) as typeof Cli).runCommandLine(args);
}
