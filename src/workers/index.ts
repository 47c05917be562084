// What the rest of the program may use of the workers. The task code itself is reached through the pool.

export { CounterTotals } from './counters.ts';
export { checkReserve, readAt, readHead, removeFolder } from './files.ts';
export { FORMAT_HEAD_BYTES, formatOf, hasNoLines, refusalOf } from './formats/detect.ts';
export { delimiterOf, isCsvName, quotingAfter } from './formats/csv.ts';
export { decode } from './formats/decode.ts';
export { FileReader } from './io/file-reader.ts';
export type { Extent, InputChannel, InputReply, InputRequest } from './io/input-channel.ts';
export { compareHeaders } from './formats/warnings.ts';
export * from './limits.ts';
export { FOLDS, builtinNames, describeBuiltin } from './modules/describe.ts';
export { Pool, type RunningAttempt } from './pool.ts';
export { StoredRuns, type KeySize } from './shuffle/stored-runs.ts';
export { LOG_FILE, readTaskLog } from './task-log.ts';
export * from './task.ts';
