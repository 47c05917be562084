// The progress line of a job, redrawn on a terminal.

import { printable } from '../../base/index.ts';
import type { JobObserver, Phase, PlannedTask } from '../../jobs/index.ts';
import type { Heartbeat } from '../../workers/index.ts';
import { ProgressBar, type Progress } from '../progress-bar.ts';

const MAX_STATUS_CHARACTERS = 72;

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
    if (status) this.#status = `${id}: ${printable(status).slice(0, MAX_STATUS_CHARACTERS)}`;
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
    return {
      label: stage === 0 ? kind : `stage ${stage + 1} ${kind}`,
      doneBytes: [...this.#runningBytes.values()].reduce((total, bytes) => total + bytes, this.#doneBytes),
      totalBytes: this.#totalBytes,
      startedMs: this.#startedMs,
      count: `${this.#doneTasks}/${tasks.length} tasks`,
      status: this.#status,
    };
  }
}
