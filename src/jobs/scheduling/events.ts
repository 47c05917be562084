// What goes into the scheduler, and what comes out.

import type { TaskFailure } from '../../workers/index.ts';

export interface RetryLimits {
  attempts: number;
  /** How long an attempt may go without reading, writing or logging, and run before another node joins in. */
  timeoutMs: number;
  /** Whether stragglers get a backup attempt. */
  speculates: boolean;
}

/** A task, with what has happened to it before this scheduler took over. */
export interface TaskEntry {
  sizeBytes: number;
  /** The nodes that have its input on their own disks. */
  holders?: readonly string[];
  /** It makes the input of the others, so none of those starts while it is open. The phase can end without it. */
  isPrerequisite?: boolean;
  isDone?: boolean;
  /** How long the attempt took that did it. */
  durationMs?: number;
  lastAttempt?: number;
  /** The node of each failed attempt. */
  failedOn?: readonly string[];
}

export interface AttemptKey {
  /** The task's index. */
  task: number;
  /** Counted from 1. */
  attempt: number;
}

export type SchedulerEvent =
  /** Every node, with its slots. One with none gets no new work, and one that is left out is lost. */
  | { type: 'nodes'; slots: ReadonlyMap<string, number> }
  /** An attempt that was started before this scheduler. It comes before the first `nodes`. */
  | ({ type: 'adopt'; node: string; startedMs: number } & AttemptKey)
  | ({ type: 'progress'; silentMs: number; bytesDone: number } & AttemptKey)
  | ({ type: 'succeeded' } & AttemptKey)
  | ({ type: 'failed'; failure: TaskFailure } & AttemptKey)
  /** It ended through no fault of its task or its node. */
  | ({ type: 'abandoned' } & AttemptKey)
  | { type: 'tick' }
  | { type: 'cancel' };

export type Verdict =
  | { state: 'succeeded' }
  | { state: 'cancelled' }
  | ({ state: 'failed'; node: string; failure: TaskFailure } & AttemptKey);

export type StartReason = 'new' | 'again' | 'overdue' | 'straggler';

export type SchedulerEffect =
  | ({ type: 'start'; node: string; reason: StartReason } & AttemptKey)
  /** The attempt keeps its slot until it is reported as ended. */
  | ({ type: 'kill'; reason: 'silent' | 'needless' } & AttemptKey)
  /** This attempt's output and counters are the task's. It comes once for each task. */
  | ({ type: 'commit' } & AttemptKey)
  /** The attempt failed, and the task is not given up. */
  | ({ type: 'retry'; failure: TaskFailure } & AttemptKey)
  /** Its node's disk was full, and the task may yet find room. That uses none of the task's attempts. */
  | ({ type: 'no-room'; failure: TaskFailure } & AttemptKey)
  /** Its node was lost. That uses none of the task's attempts. */
  | ({ type: 'lost' } & AttemptKey)
  /** The last effect. No attempt is running. */
  | { type: 'finish'; verdict: Verdict };
