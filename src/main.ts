// The entry of the `maplejuice` executable. It loads only what the command asks for.

import { createRequire } from 'node:module';
import { MODULE_HOST_COMMAND, bundleFile } from './base/index.ts';

async function main(args: string[]): Promise<void> {
  if (args[0] !== MODULE_HOST_COMMAND) return (await import('./cli/index.ts')).runCommandLine(args);
  const path = bundleFile('worker');
  return (createRequire(path)(path) as { serveModuleHost(): Promise<void> }).serveModuleHost();
}

void main(process.argv.slice(2));
