// The JavaScript functions that the join calls. Any of them may throw, which ends the task.

/** Takes finished lines. */
export declare function writeLines(start: usize, end: usize): void;

/** Writes the key for the number at `start`, at `to`, and returns its end. */
export declare function spellNumber(start: usize, end: usize, to: usize): usize;

/** Fills a side's list of columns for the layout at `start`, and returns how many cells its rows have. */
export declare function chooseColumns(side: u32, start: usize, end: usize): u32;

/** Saves held rows to disk, after any that the key has saved before. */
export declare function spill(start: usize, end: usize): void;

/** Reads back the saved rows, and calls `writeHeld` for each stretch of them. */
export declare function replay(): void;

export declare function dropSpill(): void;

/** Fails on a line that the join's maple did not write, or that is out of order. */
export declare function refuse(side: u32): void;
