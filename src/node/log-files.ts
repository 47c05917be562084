// The names and sizes of a node's log files.

export const LOG_FILE = 'vm.log';
export const ROTATED_FILE_COUNT = 4;
export const ROTATION_SIZE = '16M';

/** From the oldest to the current one. */
export const LOG_FILES: string[] = Array.from({ length: ROTATED_FILE_COUNT }, (_, index) => index)
  .map((index) => `${LOG_FILE}.${ROTATED_FILE_COUNT - index}`)
  .concat(LOG_FILE);
