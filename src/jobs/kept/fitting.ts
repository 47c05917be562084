// Fits the commits of earlier jobs to the tasks of a new plan, however that plan was come to.

import { mapInSteps, type Steps } from '../../base/index.ts';
import type { Findings, Reject, TaskResult } from '../../workers/task.ts';
import type { TaskCommit } from '../attempts.ts';
import type { JobOptions } from '../options.ts';
import { mayKeepRunsLocal } from '../plan-cursor.ts';
import { retryLimitsOf, type Division, type Phase, type PlannedTask, type SteppedPlan } from '../plan.ts';
import { firstStageOf } from '../spec.ts';
import { cutsOf, wholeFile } from '../splits.ts';
import type { Planning } from './reuse.ts';
import { formOf, type KeptJob } from './work.ts';

/** Cuts the input as for a job that reuses nothing. */
export function* divideAnew(planning: Planning): Steps<Division> {
  const { files, slots, stages } = planning;
  if (files.length === 0 || firstStageOf({ stages }).splitRule) return { slots, cuts: [] };
  return { slots, cuts: yield* cutsOf(yield* planning.cut(yield* mapInSteps(files, wholeFile)), files) };
}

export function* nextPhase(plan: SteppedPlan<TaskResult[]>, results: TaskResult[]): Steps<Phase | undefined> {
  let next = plan.next(results);
  for (; typeof next.value === 'number'; next = plan.next([])) yield next.value;
  return next.done ? undefined : (next.value as Phase);
}

/** The commit as the new job has it. Its log and the bytes that it read belong to the old one. */
export function reusedAs(
  { attempt, outcome, form }: Pick<TaskCommit, 'attempt' | 'outcome' | 'form'>,
  place: Pick<TaskCommit, 'phase' | 'index'>,
  { id: task, sizeBytes: inputBytes }: PlannedTask,
): TaskCommit {
  const { result, counters, checksum } = outcome;
  return {
    ...place,
    revision: 0,
    attempt: { ...attempt, task, inputBytes, instanceId: undefined },
    outcome: {
      state: 'succeeded',
      result: { ...result, lastLogLine: undefined, spills: undefined },
      counters,
      checksum,
      localBytes: 0,
      remoteBytes: 0,
    },
    form,
    isReused: true,
  };
}

/** Whether a job with these options would set the same records aside. */
export function wouldReject(rejects: Reject[] | undefined, options: JobOptions): boolean {
  if (!rejects?.length) return true;
  const { timeoutMs } = retryLimitsOf(options);
  return Boolean(options.skipBad) && rejects.every((reject) => (reject.timeoutMs ?? timeoutMs) === timeoutMs);
}

/**
 * Returns a test for work that a resumed job does again, because a program that has since been mended may have caused
 * its rejects. That is work that set all of a piece aside, and any with rejects if the job could not succeed with them.
 */
export function doubtfulWorkOf(old: KeptJob, { stages }: Planning): (findings: Findings) => boolean {
  const count = old.commits.reduce((total, { outcome }) => total + (outcome.result.rejects?.length ?? 0), 0);
  const areTooMany = count > Math.max(...stages.map(({ options }) => options.skipBad ?? 0));
  return ({ emptyPieces, rejects = [] }) =>
    (areTooMany || emptyPieces !== undefined) && rejects.some(({ isDamaged }) => !isDamaged);
}

/** The `formOf` the tasks of the last of these phases. */
export function formIn(phases: Phase[], { hasLocalRuns }: Planning): string | undefined {
  const task = phases.at(-1)?.tasks[0]?.task;
  return task && formOf(task, hasLocalRuns && mayKeepRunsLocal(phases, phases.length - 1));
}
