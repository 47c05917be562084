// The failures of Raft that callers tell apart. Each has its own remedy: ask the leader, start a new log, upgrade, or
// restart.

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
/** This code means that the file ends too soon. Other I/O errors may be temporary, so they do not count as damage. */
const SQLITE_IOERR_SHORT_READ = 522;

/** Damage is marked by a code, because an error keeps its code between threads but loses its class. */
export function damageError(cause: string): Error {
  return Object.assign(new Error(cause), { code: 'damaged' });
}

export function isDamage(error: unknown): boolean {
  const { errcode = 0 } = error as { errcode?: number };
  if (errcode === SQLITE_IOERR_SHORT_READ || SQLITE_DAMAGE_CODES.includes(errcode & 0xff)) return true;
  // Every integer that is written fits in a JavaScript number, so one that is out of range is damage.
  return ['damaged', 'ERR_OUT_OF_RANGE'].includes(errorCode(error) ?? '');
}
