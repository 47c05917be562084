// Where this program's own files are, for starting a thread or another process of it.

import { join } from 'node:path';
import { isSea } from 'node:sea';

// Source that is imported directly, as tests do, starts the files of the latest bundle.
const BUNDLE_FOLDER = import.meta.filename.endsWith('.ts')
  ? join(import.meta.dirname, '../../build/out/dist')
  : import.meta.dirname;

/** The hidden command that starts the executable as the process in which a user's module runs. */
export const MODULE_PROCESS_COMMAND = '__module-process';

export interface SelfCommand {
  file: string;
  args: string[];
}

/** The path of a file that the build puts beside the bundles. */
export function bundledAsset(fileName: string): string {
  return join(BUNDLE_FOLDER, fileName);
}

/** The path of one of the bundle's entries, such as `main`. */
export function bundleFile(name: string): string {
  return bundledAsset(`${name}.cjs`);
}

/** What to give `new Worker()` to run `NAME.thread.ts`, from any folder under `src/`. */
export function threadFile(name: string): string {
  return bundleFile(`${name}.thread`);
}

/** How to start this program again. A command's own arguments go after `args`. */
export function selfCommand(): SelfCommand {
  return { file: process.execPath, args: isSea() ? [] : [bundleFile('main')] };
}
