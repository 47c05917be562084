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

/** The bytes of the input on which a maple task failed, if that is known. */
export function failedInputOf({
  planned: { task },
  failure,
}: FailedAttempt): { file: string; start: number; end: number } | undefined {
  const pieces = task.kind === 'maple' ? task.pieces : [];
  const piece = pieces[failure.piece ?? (pieces.length === 1 ? 0 : -1)];
  return piece && { file: piece.file.name, start: piece.start, end: piece.end };
}

export class JobFailure extends OperationError {
  readonly failed: FailedAttempt;

  constructor(failed: FailedAttempt) {
    super(failed.failure.message);
    this.failed = failed;
  }
}
