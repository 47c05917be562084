// What the replicated log holds of jobs: its entries, and the records that they build. These are a stored format:
// a released entry keeps its meaning, and a new meaning gets a new type. No record is ever changed in place,
// since a snapshot may be reading it.

import type { FileVersion } from '../../../sdfs/index.ts';
import type { InputFormat, Succeeded } from '../../executor/methods.ts';
import type { KeyedRuns } from '../../cluster/keyed.ts';
import type { AttemptView, JobTotals, JobView } from '../../cluster/methods.ts';
import type { JobSpec } from '../../cluster/spec.ts';
import type { FailedAttempt } from '../../job-failure.ts';
import type { PhaseKind } from '../../plan.ts';

export type JobRecord = Readonly<
  Omit<JobView, 'jobsAhead' | 'progress' | 'keptResult'> & {
    /** It stays in the history while it has a result, even an empty one. */
    keepsEmptyResult?: true;
  }
>;

export interface AttemptRecord extends Readonly<AttemptView> {
  readonly id: string;
  readonly task: string;
  readonly phase: PhaseKind;
  readonly nodeId: string;
  /** It failed, and its task went on. */
  readonly isRetried?: boolean;
}

export interface PinnedInput {
  name: string;
  fileId: string;
  sizeBytes: number;
}

/** What a job reads, as it was when the job started. */
export interface Sources {
  /** None is empty. */
  inputs: PinnedInput[];
  keyed?: KeyedRuns & { version: FileVersion };
  /** The PREFIX to append to, if sources were skipped because it holds them. */
  base?: FileVersion | undefined;
  /** For the summary of an append. */
  warning?: string | undefined;
}

/** All that a plan depends on besides the spec, the sources and the tasks' results. */
export interface Layout {
  planVersion: number;
  nodeCount: number;
  slots: number;
  taskMemoryBytes: number;
  /** Of the inputs whose first bytes were read, by index. */
  formats: [input: number, format: InputFormat][];
  /** Where each split of the first stage starts. */
  cuts: [input: number, start: number][];
}

/** The attempt that counts for a task. */
export interface TaskCommit {
  /** The index of its phase in the plan, and its own in the phase. */
  phase: number;
  index: number;
  revision: number;
  attempt: AttemptRecord;
  outcome: Succeeded;
}

interface FolderFile {
  name: string;
  fileId: string;
  sizeBytes: number;
}

/** What SDFS is given at the end: lines to join, the files of a folder, or runs to keep under a prefix. */
export type Output = { fileIds: string[] } | { parts: FolderFile[]; sideFiles?: FolderFile[] } | KeyedRuns;

interface Ending {
  job: string;
  nowMs: number;
  attempts: AttemptRecord[];
}

export type JobCommand =
  | { type: 'jobs.submit'; spec: JobSpec; nowMs: number; keepsEmptyResult?: true }
  | { type: 'jobs.plan'; job: string; layout: Layout }
  /** `attempts` are those that have ended with nothing to commit. */
  | { type: 'jobs.progress'; job: string; commits: TaskCommit[]; attempts: AttemptRecord[] }
  /** With `keepsReplaced`, which 0.1.0 never set, a file that the output replaces goes to the trash. */
  | ({
      type: 'jobs.succeed';
      revision: number;
      output: Output;
      totals: JobTotals;
      keepsReplaced?: true;
    } & Ending)
  | ({ type: 'jobs.fail'; error: string; failed?: FailedAttempt } & Ending)
  | ({ type: 'jobs.cancel' } & Ending)
  | { type: 'jobs.release-result'; job: string }
  /** A piece of the JSON of a command that is too large for one entry. The last piece applies it. */
  | { type: 'jobs.piece'; index: number; count: number; text: string };

export interface JobResult {
  job?: string;
  refusal?: string;
  message?: string;
}
