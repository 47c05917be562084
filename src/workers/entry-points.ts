// The build makes two bundles side by side: `main`, the command, and `worker`, the task code.

import { join } from 'node:path';

/** The hidden command that makes the executable a module's host. */
export const MODULE_HOST_COMMAND = '__module-host';

export function entryPath(bundle: 'main' | 'worker'): string {
  return join(import.meta.dirname, `${bundle}.cjs`);
}
