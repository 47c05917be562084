// Counts what a node's attempts have done since it joined or started, for metrics.

import type { AttemptOutcome } from './methods.ts';
import type { AttemptState } from '../methods.ts';
import { phaseOfTask, type PhaseKind } from '../plan.ts';

type EndState = Exclude<AttemptState, 'running'>;

export interface AttemptTotals {
  ended: { phase: PhaseKind; state: EndState; count: number; totalMs: number }[];
  /** These count the input of the maple attempts that succeeded. */
  localInputBytes: number;
  remoteInputBytes: number;
}

export interface Workload extends AttemptTotals {
  runningAttempts: number;
  /** Among the running attempts: the longest that one has run, and has not read, written or logged. */
  longestRunMs: number;
  longestSilenceMs: number;
}

/** The usual rows start at 0, as Prometheus sees no increase in a series' first value. */
export function emptyTotals(): AttemptTotals {
  const ended = (['maple', 'juice'] as const).flatMap((phase) =>
    (['succeeded', 'failed', 'killed', 'lost'] as const).map((state) => ({
      phase,
      state,
      count: 0,
      totalMs: 0,
    })),
  );
  return { ended, localInputBytes: 0, remoteInputBytes: 0 };
}

export function addToTotals(
  totals: AttemptTotals,
  {
    task,
    outcome,
    isKilled,
    durationMs,
  }: { task: string; outcome: AttemptOutcome; isKilled: boolean; durationMs: number },
): void {
  const phase = phaseOfTask(task);
  const failure = isKilled ? 'killed' : outcome.state === 'failed' ? 'failed' : 'lost';
  const state = outcome.state === 'succeeded' ? 'succeeded' : failure;
  let row = totals.ended.find((each) => each.phase === phase && each.state === state);
  if (!row) {
    row = { phase, state, count: 0, totalMs: 0 };
    totals.ended.push(row);
  }
  row.count++;
  row.totalMs += durationMs;
  if (outcome.state !== 'succeeded') return;
  totals.localInputBytes += outcome.localBytes;
  totals.remoteInputBytes += outcome.remoteBytes;
}
