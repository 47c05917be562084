// How a task ends badly: with a message for the user, and whether another attempt could do better.

import { causeOf, isDiskFull } from '../base/index.ts';
import type { TaskFailure } from './task.ts';

export class TaskError extends Error {
  readonly failure: TaskFailure;

  constructor(remedy: TaskFailure['remedy'], message: string, details: Partial<TaskFailure> = {}) {
    super(message);
    this.failure = { ...details, remedy, message };
  }
}

export function toFailure(error: unknown): TaskFailure {
  if (error instanceof TaskError) return error.failure;
  if (isDiskFull(error)) {
    const message = `The disk for temporary files is full (${causeOf(error)}). Free some space, or name another folder with --tmp.`;
    return { remedy: 'stop', message, isDiskFull: true };
  }
  return {
    remedy: 'retry',
    message: `The task could not go on: ${error instanceof Error ? error.message : String(error)}.`,
  };
}
