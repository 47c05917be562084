// What the code that keeps local files shares.

import { readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { errorCode } from './errors.ts';

/** A hidden name on the target's own disk, for what is renamed to the target once it is whole. */
export function draftBeside(target: string): string {
  return join(dirname(target), `.maplejuice-${Math.random().toString(36).slice(2)}.partial`);
}

/** A folder that does not exist has no names. */
export function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch((error: unknown) =>
    errorCode(error) === 'ENOENT' ? [] : Promise.reject(error),
  );
}

/** The sentence for an output, local or stored, that was not to be replaced. */
export function alreadyExists(name: string): string {
  return `${name} already exists. Choose another name, or pass --force to replace it.`;
}
