// The JavaScript functions that the kernel calls. ../kernel.ts provides them. Any may throw, which ends the task.

/** Stores the finished block, whose first key is `key`. Its records would fill `weight` bytes as lines. */
export declare function writeBlock(length: u32, weight: f64, key: usize, keyLength: u32): void;

/** The blocks written from now on belong to this hash partition. */
export declare function beginPartition(partition: u32): void;

export declare function endRun(): void;

/** Loads a merge source's next block. Returns twice its length, plus 1 if it is the last. */
export declare function readBlock(source: u32): u32;

export declare function rejectBlock(source: u32): void;

/** Folds a merged value that the kernel cannot. Returns false if the value is not a number and must pass through. */
export declare function foldValue(
  key: usize,
  keyLength: u32,
  tail: usize,
  tailLength: u32,
  repeats: u32,
): bool;

/**
 * Writes the total of the numbers that `foldValue` took as a tail at `to`. Returns its end, or `to` if there were none.
 */
export declare function endFold(to: usize): usize;

/** Checks a value that the table cannot fold. Returns false for an empty row, which is dropped. */
export declare function checkValue(key: usize, keyLength: u32, tail: usize, tailLength: u32): bool;

export declare function rejectKey(key: usize, length: u32): void;

export declare function rejectBounds(start: u32, end: u32): void;
