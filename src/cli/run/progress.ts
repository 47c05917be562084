// The progress line of a job, redrawn on a terminal.

import { printable } from '../../base/index.ts';
import type { PhaseProgress } from '../../jobs/index.ts';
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

export class ProgressLine {
  #current: Progress | undefined;
  readonly #bar = new ProgressBar(() => this.#current);

  show(progress: PhaseProgress): void {
    const next = progress.totalBytes > 0 ? progressOf(progress, performance.now()) : undefined;
    const isSamePhase = next !== undefined && next.label === this.#current?.label;
    this.#current = isSamePhase ? { ...next, startedMs: this.#current?.startedMs ?? 0 } : next;
  }

  clear(): void {
    this.#bar.clear();
  }

  close(): void {
    this.#bar.close();
  }
}
