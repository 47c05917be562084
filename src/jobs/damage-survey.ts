// When a damaged file fails a job, the tasks that have not finished get a short while to check their own files, with no
// program. One run then names all of the damaged files, and not only the first.

import type { MapleTask, Task, TaskFailure } from '../workers/task.ts';
import type { FailedAttempt } from './report.ts';
import type { ScheduledTask } from './task-set.ts';

const SURVEY_MS = 10_000;
/** Every node keeps the failures of the jobs in its history. */
const MAX_FILES_LISTED = 1000;

type DamagedFiles = NonNullable<TaskFailure['damagedFiles']>;

export class DamageSurvey {
  readonly deadlineMs: number;
  readonly #failed: FailedAttempt;
  /** The indexes of the tasks whose checks have ended. */
  readonly #checked = new Set<number>();
  /** By the index of the task. */
  readonly #found = new Map<number, DamagedFiles>();
  #hasGaps = false;

  constructor(failed: FailedAttempt, task: ScheduledTask, nowMs: number) {
    this.deadlineMs = nowMs + SURVEY_MS;
    this.#failed = failed;
    this.#found.set(task.index, failed.failure.damagedFiles ?? []);
    // The task that failed has looked at its later files too, but may have run out of time for that.
    if (failed.failure.piece === (task.task as MapleTask).pieces.length - 1) this.#checked.add(task.index);
  }

  /** Apart from Parquet, a file that can be split is plain text, which has no way to show damage. */
  needsCheck({ task, index }: ScheduledTask): boolean {
    if (task.kind !== 'maple' || this.#checked.has(index)) return false;
    return task.pieces.some(({ file }) => file.isParquet || !file.isSplittable);
  }

  /** A check always fails, so that a new master which adopts it cannot take it for the task's own work. */
  checkOf(task: Task): MapleTask {
    const { settings, pieces, sniff, rows, takesBinary } = task as MapleTask;
    const output = { kind: 'scan', failsWith: this.#failed.failure.message } as const;
    return { kind: 'maple', settings, pieces, hasHeaders: false, sniff, rows, takesBinary, output };
  }

  /** A check that has no list of files did not come to its end. */
  note({ index }: ScheduledTask, failure: TaskFailure | undefined): void {
    this.#checked.add(index);
    this.#found.set(index, [...(this.#found.get(index) ?? []), ...(failure?.damagedFiles ?? [])]);
    this.#hasGaps ||= failure?.damagedFiles === undefined;
  }

  /** The attempt that failed the job, with all of the damaged files in input order. */
  conclude(isFinished: boolean): FailedAttempt {
    const found = [...this.#found].sort(([a], [b]) => a - b).flatMap(([, files]) => files);
    const files = [...new Map(found.map((each) => [each.file, each])).values()];
    return {
      ...this.#failed,
      failure: { ...this.#failed.failure, damagedFiles: files.slice(0, MAX_FILES_LISTED) },
      survey: { damagedCount: files.length, isWhole: isFinished && !this.#hasGaps },
    };
  }
}
