// Decides how a job's first stage is cut, and which commits of earlier jobs it starts with. From there on it runs as any
// job does whose master has changed. There are two ways to reuse work:
//
//   take-over.ts   A resumed job whose input is unchanged gets the old job's plan, with its commits in every phase.
//   gaps.ts        Otherwise kept maple tasks are laid over the input, and the gaps between them are cut into new tasks.

import type { Steps } from '../../base/index.ts';
import type { InputFile, Piece, TaskResult } from '../../workers/task.ts';
import type { TaskCommit } from '../attempts.ts';
import type { Division, SteppedPlan } from '../plan.ts';
import { firstStageOf } from '../spec.ts';
import { shapesResult, type StageSpec } from '../stages.ts';
import { changedPrograms, differenceFrom } from './changes.ts';
import { divideAnew } from './fitting.ts';
import { GapPlanner } from './gaps.ts';
import { hasSameInputs, takeOver } from './take-over.ts';
import {
  isFirstMaple,
  type KeptInput,
  type KeptJob,
  type KeptTask,
  type ReuseReport,
  type WorkKeys,
} from './work.ts';

/** A job that is about to start, on this machine or on a cluster. */
export interface Planning {
  stages: StageSpec[];
  files: InputFile[];
  /** One for each of the files. A job that reads a PREFIX has no files, and one of these. */
  inputs: KeptInput[];
  slots: number;
  hasLocalRuns: boolean;
  /** Cuts pieces into splits, as for a job that had no other input. */
  cut(pieces: Piece[]): Steps<Piece[][]>;
  plan(division: Division): SteppedPlan<TaskResult[]>;
}

/** The kept work that a job may use, given its options. */
export interface Offer {
  keys: WorkKeys;
  /** It is null if the job is to be resumed, and none is kept. */
  resumed?: KeptJob | null | undefined;
  /** Gives the keys of the user's latest kept jobs, newest first. It is called only if there is none to resume. */
  otherJobs?: () => WorkKeys[];
  /** The tasks with the job's recipe, the newest first. */
  tasks: KeptTask[];
  /** The ids of the recipes that the user has tasks for. */
  recipes: string[];
}

export interface Reuse {
  division: Division;
  /** Their outputs are still where the earlier jobs left them. */
  commits: TaskCommit[];
  freedBelow: number;
  report?: ReuseReport | undefined;
}

export interface ReuseIo {
  /** It gives undefined if the job has ended meanwhile. */
  run<Result>(steps: Steps<Result>): Promise<Result | undefined>;
  /** Secures the commits' outputs for the job. Returns the ids of the attempts whose output is missing or damaged. */
  claim(commits: TaskCommit[]): Promise<string[]>;
}

/** Cutting may throw, as `planning.cut` does. */
export async function findReuse(
  planning: Planning,
  offer: Offer | undefined,
  io: ReuseIo,
): Promise<Reuse | undefined> {
  if (offer === undefined) {
    const division = await io.run(divideAnew(planning));
    return division && { division, commits: [], freedBelow: 0 };
  }
  const { commits = [], freedBelow = 0 } = offer.resumed ?? {};
  const freed = commits.filter((commit) => commit.phase < freedBelow && !isFirstMaple(commit));
  const lost = new Set(freed.map(({ attempt }) => attempt.id));
  const asked = new Set(lost);
  for (;;) {
    const reuse = await io.run(choose(planning, offer, lost));
    const open = new Map(
      reuse?.commits.flatMap((commit) => (asked.has(commit.attempt.id) ? [] : [[commit.attempt.id, commit]])),
    );
    const missing = open.size === 0 ? [] : await io.claim([...open.values()]);
    if (missing.length === 0) return reuse;
    for (const id of open.keys()) asked.add(id);
    for (const id of missing) lost.add(id);
  }
}

function countJuices(commits: TaskCommit[] = []): number {
  return commits.filter(({ attempt }) => attempt.phase === 'juice' && !shapesResult(attempt.task)).length;
}

/** Why finished juices run again, though the maples do not. */
function causeForJuices({ stages }: Planning, old: WorkKeys, now: WorkKeys): ReuseReport['juicesRerunFor'] {
  if (stages.some(({ purpose }, index) => !purpose && old.juices[index] !== now.juices[index]))
    return 'juice';
  return old.juices.join() === now.juices.join() ? 'lost' : 'result';
}

/** `lost` has the ids of the attempts whose output is gone. */
function* choose(planning: Planning, offer: Offer, lost: ReadonlySet<string>): Steps<Reuse> {
  const { resumed, keys } = offer;
  const report: ReuseReport = { causes: {} };
  if (resumed === null) report.keptJobDiffersIn = differenceFrom(offer.otherJobs?.() ?? [], keys);
  if (resumed !== undefined) {
    report.resumed = resumed?.id ?? null;
    const changed = resumed ? changedPrograms(resumed.keys, keys) : [];
    report.changedPrograms = [...new Set(changed.concat(resumed?.changedPrograms ?? []))].sort();
  }
  const canOverlay = planning.files.length > 0 && firstStageOf(planning).splitRule === undefined;
  if (resumed && (yield* hasSameInputs(planning, resumed))) {
    const { runsFirstMaples, ...taken } = yield* takeOver(planning, resumed, keys, lost);
    // Only an overlay can use checkpoints, and cut what is left to suit the slots that there are now.
    if (!runsFirstMaples || !canOverlay) {
      if (countJuices(taken.commits) < countJuices(resumed.commits))
        report.juicesRerunFor = causeForJuices(planning, resumed.keys, keys);
      return { ...taken, report };
    }
  }
  if (countJuices(resumed?.commits) > 0) report.juicesRerunFor = 'maple';
  if (!canOverlay) return { division: yield* divideAnew(planning), commits: [], freedBelow: 0, report };
  const reuse = yield* new GapPlanner(planning, offer, lost).choose();
  return { ...reuse, report: { ...report, ...reuse.report } };
}
