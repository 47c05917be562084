// What the code that keeps local files shares.

import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { OperationError, causeOf, errorCode, isDiskFull } from './errors.ts';
import { printable } from './quoting.ts';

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

/** The error for a local output that failed. One that is already written for the user passes through. */
export function cannotWrite(
  name: string,
  error: unknown,
  Failure: typeof OperationError = OperationError,
): OperationError {
  if (error instanceof OperationError) return error;
  const isFolderMissing = errorCode(error) === 'ENOENT' && !existsSync(dirname(name));
  const cause = isFolderMissing ? 'its folder does not exist' : causeOf(error);
  const advice = isDiskFull(error) ? ' Free some space, or write it elsewhere.' : '';
  return new Failure(`Cannot write ${printable(name)}: ${cause}.${advice}`);
}
