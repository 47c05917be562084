// The progress line of a job, redrawn on a terminal.

import { createLogUpdate } from 'log-update';
import { formatDuration, formatSize, printable } from '../../base/index.ts';
import type { JobObserver, Phase, PlannedTask } from '../../jobs/index.ts';
import type { Heartbeat } from '../../workers/index.ts';
import { colour } from '../terminal.ts';

const REDRAW_INTERVAL_MS = 200;
const BAR_CELLS = 16;
const MAX_STATUS_CHARACTERS = 72;

export class ProgressLine implements JobObserver {
  // The cursor stays visible, so that no way of dying can leave it hidden.
  readonly #draw = createLogUpdate(process.stderr, { showCursor: true });
  readonly #timer = setInterval(() => this.#redraw(), REDRAW_INTERVAL_MS);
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
    this.#draw.clear();
  }

  tasksFinished(): void {
    clearInterval(this.#timer);
    this.#draw.clear();
  }

  #redraw(): void {
    if (this.#phase === undefined) return;
    const { kind, stage, tasks } = this.#phase;
    const bytes = [...this.#runningBytes.values()].reduce(
      (total, running) => total + running,
      this.#doneBytes,
    );
    const fraction = bytes / this.#totalBytes;
    const elapsedMs = performance.now() - this.#startedMs;
    const filled = Math.floor(fraction * BAR_CELLS);
    const parts = [
      colour.bold(stage === 0 ? kind : `stage ${stage + 1} ${kind}`),
      colour.green('█'.repeat(filled)) + colour.dim('░'.repeat(BAR_CELLS - filled)),
      `${Math.floor(fraction * 100)}%`,
      `${this.#doneTasks}/${tasks.length} tasks`,
    ];
    if (bytes > 0) parts.push(`${formatSize((bytes * 1000) / elapsedMs)}/s`);
    if (bytes > 0 && fraction < 1) parts.push(`${formatDuration(elapsedMs / fraction - elapsedMs)} left`);
    this.#draw(parts.join('  ') + (this.#status && `\n${colour.dim(this.#status)}`));
  }
}
