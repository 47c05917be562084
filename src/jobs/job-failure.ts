// A job that failed in one of its tasks, with all that a user needs to find out why.

import { OperationError } from '../base/index.ts';
import type { TaskFailure } from '../workers/index.ts';
import type { PhaseKind, PlannedTask } from './plan.ts';

export interface FailedAttempt {
  phase: PhaseKind;
  planned: PlannedTask;
  attempt: number;
  node: string;
  failure: TaskFailure;
  /** The end of the attempt's log. */
  log: string;
}

export class JobFailure extends OperationError {
  readonly failed: FailedAttempt;

  constructor(failed: FailedAttempt) {
    super(failed.failure.message);
    this.failed = failed;
  }
}
