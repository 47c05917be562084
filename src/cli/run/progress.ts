// The progress line of a job, redrawn on a terminal.

import { printable } from '../../base/index.ts';
import type { JobObserver, Phase, PhaseProgress, PlannedTask } from '../../jobs/index.ts';
import type { Heartbeat } from '../../workers/index.ts';
import { ProgressBar, type Progress } from '../progress-bar.ts';
import { phaseLabel } from './messages.ts';

const MAX_STATUS_CHARACTERS = 80;

export function progressOf(phase: Omit<PhaseProgress, 'runningAttempts'>, startedMs: number): Progress {
  return {
    label: phaseLabel(phase),
    doneBytes: phase.doneBytes,
    totalBytes: phase.totalBytes,
    startedMs,
    count: `${phase.doneTasks}/${phase.taskCount} tasks`,
    status: printable(phase.status ?? '').slice(0, MAX_STATUS_CHARACTERS),
  };
}

export class ProgressLine implements JobObserver {
  readonly #bar = new ProgressBar(() => this.#current());
  readonly #runningBytes = new Map<string, number>();
  #phase: Phase | undefined;
  #startedMs = 0;
  #totalBytes = 0;
  #doneBytes = 0;
  #doneTasks = 0;
  #status = '';

  phaseStarted(phase: Phase): void {
    this.#totalBytes = phase.tasks.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
    this.#phase = this.#totalBytes > 0 ? phase : undefined;
    this.#startedMs = performance.now();
    this.#doneBytes = this.#doneTasks = 0;
    this.#status = '';
  }

  taskProgressed({ id, sizeBytes }: PlannedTask, { bytesDone, status }: Heartbeat): void {
    this.#runningBytes.set(id, Math.min(bytesDone, sizeBytes));
    if (status) this.#status = `${id}: ${status}`;
  }

  taskSucceeded({ id, sizeBytes }: PlannedTask): void {
    this.#runningBytes.delete(id);
    this.#doneBytes += sizeBytes;
    this.#doneTasks++;
  }

  attemptFailed({ id }: PlannedTask): void {
    this.#runningBytes.delete(id);
    this.#bar.clear();
  }

  tasksFinished(): void {
    this.#bar.close();
  }

  #current(): Progress | undefined {
    if (this.#phase === undefined) return undefined;
    const { kind, stage, tasks } = this.#phase;
    const doneBytes = [...this.#runningBytes.values()].reduce(
      (total, bytes) => total + bytes,
      this.#doneBytes,
    );
    const counts = { taskCount: tasks.length, doneTasks: this.#doneTasks, totalBytes: this.#totalBytes };
    return progressOf({ kind, stage, ...counts, doneBytes, status: this.#status }, this.#startedMs);
  }
}
