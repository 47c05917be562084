// Gives a resumed job the plan of the old one, with its commits in every phase, as far as those still stand.

import { mapInSteps, type Steps } from '../../base/index.ts';
import type { TaskCommit } from '../attempts.ts';
import type { Phase, PlannedTask } from '../plan.ts';
import { doubtfulWorkOf, formIn, nextPhase, reusedAs, wouldReject } from './fitting.ts';
import type { Planning, Reuse } from './reuse.ts';
import { isSameInput, suits, type KeptJob, type WorkKeys } from './work.ts';

export function* hasSameInputs({ inputs }: Planning, old: KeptJob): Steps<boolean> {
  if (old.inputs.length !== inputs.length) return false;
  const areSame = yield* mapInSteps(inputs, (input, index) => isSameInput(input, old.inputs[index]));
  return !areSame.includes(false);
}

/**
 * `lost` has the ids of the attempts whose output is gone. The commits end with the last phase that is whole or that
 * can read all of its input, so no task is kept whose input would be made again.
 */
export function* takeOver(
  planning: Planning,
  old: KeptJob,
  keys: WorkKeys,
  lost: ReadonlySet<string>,
): Steps<Omit<Reuse, 'report'> & { runsFirstMaples: boolean }> {
  const { phases, commits } = yield* replay(planning, old, keys);
  const isWhole = (index: number): boolean =>
    commits[index]?.length === phases[index]?.tasks.length &&
    (commits[index] ?? []).every(({ attempt }) => !lost.has(attempt.id));
  // A scan and a cut into ranges only describe the output of the phase before them.
  const sourceOf = (index: number): number =>
    phases.findLastIndex(({ kind }, at) => at < index && kind !== 'scan' && kind !== 'ranges');
  let last = phases.length - 1;
  while (last > 0 && !isWhole(last) && sourceOf(last) >= 0 && !isWhole(sourceOf(last))) last = sourceOf(last);
  const maple = phases.findIndex(({ kind }) => kind === 'maple');
  return {
    division: old.division,
    commits: commits
      .slice(0, last + 1)
      .flat()
      .filter(({ phase, attempt }) => phase < last || !lost.has(attempt.id)),
    freedBelow: (phases[last]?.stage ?? 0) === 0 ? 0 : Math.min(old.freedBelow, sourceOf(last)),
    runsFirstMaples: maple < 0 || (last === maple && !isWhole(maple)),
  };
}

/** Follows the plan for as long as the old commits still fit it. `commits` are by phase. */
function* replay(
  planning: Planning,
  old: KeptJob,
  keys: WorkKeys,
): Steps<{ phases: Phase[]; commits: TaskCommit[][] }> {
  const { stages } = planning;
  const plan = planning.plan(old.division);
  const isDoubtful = doubtfulWorkOf(old, planning);
  const oldCommits = Map.groupBy(old.commits, ({ phase }) => phase);
  const phases: Phase[] = [];
  const commits: TaskCommit[][] = [];
  for (let phase = yield* nextPhase(plan, []); phase !== undefined;) {
    const { kind, stage, tasks } = phase;
    const form = formIn(phases.concat(phase), planning);
    const hasOtherJuice = old.keys.juices[stage] !== keys.juices[stage];
    // The juice is also the combiner of a `partition` that reads a PREFIX.
    const mayRunJuice = kind === 'juice' || (kind === 'partition' && stages[stage]?.maple === undefined);
    const isOutdated = hasOtherJuice && (mayRunJuice || phase.purpose !== undefined);
    const candidates = isOutdated ? [] : (oldCommits.get(phases.length) ?? []);
    const fitting = candidates
      .filter(
        ({ index, attempt, form: oldForm, outcome: { result } }) =>
          tasks[index]?.id === attempt.task &&
          suits(oldForm, form) &&
          !result.sideFiles &&
          !isDoubtful(result) &&
          wouldReject(result.rejects, stages[stage]?.options ?? {}),
      )
      .map((commit) =>
        reusedAs(commit, { phase: commit.phase, index: commit.index }, tasks[commit.index] as PlannedTask),
      )
      .sort((a, b) => a.index - b.index);
    yield tasks.length;
    phases.push(phase);
    commits.push(fitting);
    phase =
      fitting.length < tasks.length
        ? undefined
        : yield* nextPhase(
            plan,
            fitting.map(({ outcome }) => outcome.result),
          );
  }
  return { phases, commits };
}
