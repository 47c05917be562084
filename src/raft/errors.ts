// The failures that are told apart, because each has its own remedy: the leader, a new log, an upgrade or a restart.

import { OperationError, errorCode } from '../base/index.ts';

/** A proposal that was already under way may still be applied, so repeat it with the same `requestId`. */
export class NotLeaderError extends OperationError {
  readonly leaderId: string | undefined;

  constructor(leaderId?: string) {
    super('This node is not the master. Try again in a moment.');
    this.leaderId = leaderId;
  }
}

/** The stored log is not what was written. Its replica must come back empty, under a new id. */
export class DamagedLogError extends OperationError {}

/** Whether it is a `NewerReleaseError`, which may have come from the log's thread. */
export function isFromNewerRelease(error: unknown): boolean {
  return errorCode(error) === 'newer-release';
}

/** Whether memory could not be had. V8 gives these errors no code. */
export function isOutOfMemory(error: unknown): boolean {
  if (errorCode(error) === 'ERR_MEMORY_ALLOCATION_FAILED') return true;
  return error instanceof RangeError && /allocation failed/i.test(error.message);
}

/** SQLite's ERROR (the tables are not ours), CORRUPT and NOTADB. */
const SQLITE_DAMAGE_CODES = [1, 11, 26];
/** The file ends too soon. Other I/O errors may pass. */
const SQLITE_IOERR_SHORT_READ = 522;

/** An error's code crosses between threads, and its class does not. */
export function damageError(cause: string): Error {
  return Object.assign(new Error(cause), { code: 'damaged' });
}

export function isDamage(error: unknown): boolean {
  const { errcode = 0 } = error as { errcode?: number };
  if (errcode === SQLITE_IOERR_SHORT_READ || SQLITE_DAMAGE_CODES.includes(errcode & 0xff)) return true;
  // No integer that was written is out of JavaScript's range.
  return ['damaged', 'ERR_OUT_OF_RANGE'].includes(errorCode(error) ?? '');
}
