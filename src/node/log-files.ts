// The names and sizes of the node log's files. They are apart from the writer, so that the I/O thread need not load
// that.

export const LOG_FILE = 'vm.log';
export const ROTATED_FILE_COUNT = 4;
export const ROTATION_SIZE = '16M';

/** The names go from the oldest file to the current one. */
export const LOG_FILES: string[] = Array.from({ length: ROTATED_FILE_COUNT }, (_, index) => index)
  .map((index) => `${LOG_FILE}.${ROTATED_FILE_COUNT - index}`)
  .concat(LOG_FILE);
