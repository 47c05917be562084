// What the rest of the program may use of the workers. The task code itself is reached through the pool.

export { CounterTotals } from './counters.ts';
export { checkReserve } from './disk-reserve.ts';
export { readAt, readHead, removeFolder } from './files.ts';
export { hasNoLines } from './input/binary.ts';
export { delimiterOf, isCsvName, quotingAfter } from './input/csv-quotes.ts';
export { decode } from './input/decode.ts';
export { FileReader } from './input/file-reader.ts';
export { FORMAT_MARK_BYTES, formatOf, refusalOf } from './input/formats.ts';
export type { Extent, InputChannel, InputReply, InputRequest } from './input/supply.ts';
export { compareHeaders } from './input/warnings.ts';
export * from './limits.ts';
export { builtinNames, describeBuiltin } from './modules/builtins.ts';
export { FOLDS } from './modules/describe.ts';
export type { FieldRange, Pairing, Recut } from './pairs/pairing.ts';
export { Pool, type RunningAttempt } from './pool.ts';
export { TaskError, toFailure } from './task-error.ts';
export { StoredRuns, type KeySize } from './runs/stored.ts';
export { LOG_FILE, readTaskLog } from './task-log.ts';
export type * from './task.ts';
