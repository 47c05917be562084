// What the kernel asks of the thread that runs it. Any of these may throw, which ends the task.

/** Stores the finished block, whose first key is `key`. Its records would fill `weight` bytes as lines. */
export declare function writeBlock(length: u32, weight: f64, key: usize, keyLength: u32): void;

/** The blocks written from now on belong to this hash partition. */
export declare function beginPartition(partition: u32): void;

/** Ends the run. `magnitude` is its largest folded integer, or Infinity if it holds any other value. */
export declare function endRun(magnitude: f64): void;

/** Loads a merge source's next block. Returns twice its length, plus 1 if it is the last. */
export declare function readBlock(source: u32): u32;

export declare function rejectBlock(source: u32): void;

export declare function rejectKey(key: usize, length: u32): void;

export declare function rejectBounds(start: u32, end: u32): void;
