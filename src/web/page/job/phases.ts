// Sets each attempt of a job against the others of its phase.

import type { AttemptView, TaskView } from '../../views.ts';

/** An attempt straggles when it takes this many times its phase's median, and noticeably longer. */
export const OUTLIER_RATIO = 2;
const NOTICEABLE_MS = 1000;

export interface Attempt extends AttemptView {
  task: string;
  kind: TaskView['phase'];
  /** So far, if it runs. */
  durationMs: number;
  isStraggler: boolean;
}

export interface Phase {
  /** Such as `maple` or `stage2-juice`. */
  name: string;
  attempts: Attempt[];
  taskCount: number;
  spanMs: number;
  /** Of the attempts that succeeded, if any has. */
  medianMs: number | undefined;
  medianBytes: number;
  slowest: Attempt;
  largest: Attempt;
}

/** Of two middle values it takes the lower, so that one of two can stand out. */
export function median(values: number[]): number | undefined {
  return Float64Array.from(values).sort()[(values.length - 1) >> 1];
}

/** There must be an item. */
export function greatest<Item>(items: Item[], amountOf: (item: Item) => number): Item {
  return items.reduce((best, item) => (amountOf(item) > amountOf(best) ? item : best));
}

export function spanOf(attempts: Attempt[]): [startMs: number, endMs: number] {
  const endOf = ({ startedMs, durationMs }: Attempt): number => startedMs + durationMs;
  return [greatest(attempts, ({ startedMs }) => -startedMs).startedMs, endOf(greatest(attempts, endOf))];
}

function phaseOf(name: string, tasks: TaskView[], nowMs: number): Phase {
  const attempts = tasks.flatMap(({ id, phase, attempts: views }) =>
    views.map((view): Attempt => {
      const durationMs = Math.max(0, (view.endedMs ?? nowMs) - view.startedMs);
      return { ...view, task: id, kind: phase, durationMs, isStraggler: false };
    }),
  );
  const medianMs = median(
    attempts.flatMap(({ state, durationMs }) => (state === 'succeeded' ? durationMs : [])),
  );
  const limitMs =
    medianMs === undefined ? Infinity : Math.max(OUTLIER_RATIO * medianMs, medianMs + NOTICEABLE_MS);
  for (const attempt of attempts)
    attempt.isStraggler =
      attempt.durationMs > limitMs && attempt.state !== 'failed' && attempt.state !== 'lost';
  const [startMs, endMs] = spanOf(attempts);
  return {
    name,
    attempts,
    taskCount: tasks.length,
    spanMs: endMs - startMs,
    medianMs,
    medianBytes: median(tasks.flatMap((task) => task.attempts[0]?.inputBytes ?? [])) ?? 0,
    slowest: greatest(attempts, ({ durationMs }) => durationMs),
    largest: greatest(attempts, ({ inputBytes = 0 }) => inputBytes),
  };
}

export function phasesOf(tasks: TaskView[], nowMs: number): Phase[] {
  const started = tasks.filter(({ attempts }) => attempts.length > 0);
  const byPhase = Map.groupBy(started, ({ id }) => id.slice(0, id.lastIndexOf('-')));
  return [...byPhase].map(([name, ofPhase]) => phaseOf(name, ofPhase, nowMs));
}
