// What `cache` shows of a user's kept work, on this machine or on a cluster.

/** A job that can be resumed, or the maple tasks of the incremental jobs that share a recipe. */
export interface KeptEntry {
  kind: 'resume' | 'incremental';
  /** The id of a cluster's job. For a recipe, it is that of the last job which used it. */
  job?: string | undefined;
  /** The command of that job, as `Submission.commandLine` has it: with no secrets. */
  command: string;
  /** The finished tasks. One that is kept up to a checkpoint counts too. */
  tasks: number;
  sizeBytes: number;
  usedMs: number;
  expiresMs: number;
  /** Its job still runs, so it is not cleared. */
  isRunning?: boolean | undefined;
}

export interface KeptTotals {
  tasks: number;
  /** An output that two entries share counts once. */
  sizeBytes: number;
}

export interface KeptListing extends KeptTotals {
  /** The most recently used come first. */
  entries: KeptEntry[];
  /** `sizeBytes` is left out if only the free space bounds the size. */
  limits: { sizeBytes?: number | undefined; ageMs: number };
  /** Where this machine keeps the work. */
  folder?: string | undefined;
}
