// Local files and folders: drafts, a server's data folder, and the errors for outputs.

import { accessSync, constants, existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { makeDurableFolder } from './durable.ts';
import { OperationError, UsageError, causeOf, errorCode, isDiskFull } from './errors.ts';
import { printable } from './format.ts';

/** A hidden name on the target's own disk, for a draft that is renamed to the target once it is complete. */
export function draftBeside(target: string): string {
  return join(dirname(target), `.maplejuice-${Math.random().toString(36).slice(2)}.partial`);
}

/** The name of the folder that a draft has replaced, while that is being deleted. */
export function replacedNameOf(draft: string): string {
  return `${draft}.old`;
}

export function isDraftName(name: string): boolean {
  return /^\.maplejuice-\w+\.partial$/.test(name);
}

/** Whether a local job's folder for temporary files could have this name. */
export function isScratchName(name: string): boolean {
  return /^maplejuice-[A-Za-z\d]{6}$/.test(name);
}

/** Whether a folder of kept work could have this name, which starts with two digests. */
export function isKeptFolderName(name: string): boolean {
  return /^[\da-f]{16,}\+[\da-f]{16,}(\+[\w.+-]+)?$/.test(name);
}

/** A folder that does not exist has no names. */
export function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch((error: unknown) =>
    errorCode(error) === 'ENOENT' ? [] : Promise.reject(error),
  );
}

function explainUnusable(place: string, error: unknown): string {
  switch (errorCode(error)) {
    case 'EROFS':
      return `${place} is on a read-only file system. Mount that writable, or choose`;
    case 'EACCES':
    case 'EPERM':
      return `${place} is not writable by this user (${causeOf(error)}). Change its owner or permissions, or choose`;
    default:
      return `${causeOf(error)}. Choose`;
  }
}

/** This is not a usage error, so that a service manager keeps starting the server until there is room. */
export function dataFolderFull(folder: string): OperationError {
  return new OperationError(
    `Cannot use the data folder ${printable(folder)}: its disk is full. Free some space, and start again.`,
  );
}

/**
 * Makes a server's data folder, and refuses it if it or one of its `parts` cannot be written. SQLite would open such a
 * file to read only, and fail later with words that miss the cause.
 */
export function prepareDataFolder(folder: string, parts: string[] = []): void {
  let part = '';
  try {
    makeDurableFolder(folder, 0o700);
    accessSync(folder, constants.R_OK | constants.W_OK | constants.X_OK);
    for (part of parts) {
      if (existsSync(join(folder, part))) accessSync(join(folder, part), constants.R_OK | constants.W_OK);
    }
  } catch (error) {
    if (isDiskFull(error)) throw dataFolderFull(folder);
    const explanation = explainUnusable(existsSync(folder) ? part || 'it' : 'the folder above it', error);
    throw new UsageError(
      `Cannot use the data folder ${printable(folder)}: ${explanation} another with --data.`,
    );
  }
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
