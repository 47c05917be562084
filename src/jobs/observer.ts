// What a job tells whoever is waiting for it.

import type { Heartbeat, TaskFailure } from '../workers/index.ts';
import type { Phase, PlannedTask } from './plan.ts';

export interface JobObserver {
  phaseStarted?(phase: Phase): void;
  taskProgressed?(planned: PlannedTask, heartbeat: Heartbeat): void;
  /** The log can be read only during the call. */
  taskSucceeded?(planned: PlannedTask, readLog: () => string): void;
  /** The task will be tried again. */
  attemptFailed?(planned: PlannedTask, attempt: number, failure: TaskFailure): void;
  /** Every task has succeeded, and the result is about to be published. */
  tasksFinished?(): void;
}
