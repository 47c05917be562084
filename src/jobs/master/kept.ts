// What a job on a cluster starts with: the kept work that it is offered, and which of that the nodes still have.

import { filterInSteps, mapInSteps, type Steps } from '../../base/index.ts';
import { outputPathOf, withOutputPath } from '../../workers/results.ts';
import { slicesOfCommits, type TaskCommit } from '../attempts.ts';
import { mayResume } from '../kept/changes.ts';
import { findReuse, type Offer, type Planning, type ReuseIo } from '../kept/reuse.ts';
import { RELEASE, jobToResume, keptTasksOf, recipeIdOf } from '../kept/work.ts';
import { localLocator, parseLocator } from '../locators.ts';
import { wholeJobOptions, type JobSpec } from '../spec.ts';
import { isIncremental } from '../stages.ts';
import { isLocal, objectsOf, ownerOf, type KeptJobEntry, type KeptTable } from './kept-table.ts';
import type { Layout } from './layout.ts';
import type { CommandOf, JobCommand, JobTable, RunningJob } from './state.ts';

export interface HolderIo extends Pick<ReuseIo, 'run'> {
  /** Gives the attempts whose local runs are gone, and those whose nodes do not answer. */
  findRuns(commits: TaskCommit[]): Promise<{ missingIds: string[]; silentIds: string[] }>;
  /** Gives the objects that have a block of which no live node has a sound replica. */
  findUnreadable(objectIds: string[]): Promise<Set<string>>;
}

/** The keys cover the user's name too, but they come from the client. */
function triesToResume(kept: KeptTable, spec: JobSpec): KeptJobEntry[] {
  const { keys, submission: { user = '' } = {} } = spec;
  if (keys === undefined || !wholeJobOptions(spec).resume) return [];
  return kept
    .triesOf(spec)
    .filter((job) => job.release === RELEASE && job.user === user && mayResume(job.keys, keys));
}

function* offerFor(kept: KeptTable, spec: JobSpec, tries: KeptJobEntry[]): Steps<Offer | undefined> {
  const { keys, submission: { user = '' } = {}, stages } = spec;
  const { resume } = wholeJobOptions(spec);
  if (keys === undefined || (!resume && !isIncremental(stages))) return undefined;
  const resumed = jobToResume(tries);
  const own = isIncremental(stages) ? [...kept.recipes.values()].filter((each) => each.user === user) : [];
  const recipes = own.map(({ id }) => id);
  const recipe = recipeIdOf(keys.recipe);
  const candidates = recipes.includes(recipe) ? [...kept.tasks.values()] : [];
  const tasks = yield* filterInSteps(candidates, (task) => task.recipe === recipe);
  return {
    keys,
    resumed: resume ? (resumed ?? null) : undefined,
    otherJobs: () => [...kept.jobs.values()].flatMap((job) => (job.user === user ? job.keys : [])).reverse(),
    tasks: [...tasks, ...tries.flatMap((job) => (job === resumed ? [] : keptTasksOf(job)))].reverse(),
    recipes,
  };
}

function isOnNode(commit: TaskCommit): boolean {
  return isLocal(commit) && outputPathOf(commit.outcome.result) !== undefined;
}

/** A local run's locator names its task, which may have another id in the new job. */
function relocated(commit: TaskCommit): TaskCommit {
  const { attempt, outcome } = commit;
  const located = parseLocator(outputPathOf(outcome.result) ?? '');
  if (!isOnNode(commit) || located.kind !== 'local' || located.task === attempt.task) return commit;
  return {
    ...commit,
    outcome: { ...outcome, result: withOutputPath(outcome.result, localLocator(attempt.task, located.file)) },
  };
}

/** It gives undefined if the job has ended meanwhile. */
export async function entryToPlan(
  { kept, data }: JobTable,
  { id: job, spec }: RunningJob,
  { uncut, planning }: { uncut: Layout; planning: Planning },
  io: HolderIo,
): Promise<CommandOf<'jobs.plan'> | undefined> {
  const tries = triesToResume(kept, spec);
  const offer = await io.run(offerFor(kept, spec, tries));
  const owners = tries.map(ownerOf);
  let unreadableIds = new Set<string>();
  const isReadable = (id: string): boolean =>
    id === '' || (data.sizeOfHeld(owners, id) !== undefined && !unreadableIds.has(id));
  const isGone = (commit: TaskCommit): boolean =>
    isOnNode(commit) ? !kept.keepsRun(commit.attempt.id) : !objectsOf([commit]).every(isReadable);
  let hasMissed = false;
  const reuse = await findReuse(planning, offer, {
    run: (steps) => io.run(steps),
    claim: async (commits) => {
      const { missingIds, silentIds } = await io.findRuns(commits.filter(isOnNode));
      hasMissed ||= silentIds.length > 0;
      // Unlike a local run, an object is never made again, and may go into the result without being read.
      unreadableIds = await io.findUnreadable(objectsOf(commits));
      const gone = (await io.run(filterInSteps(commits, isGone))) ?? [];
      return [...missingIds, ...silentIds, ...gone.map(({ attempt }) => attempt.id)];
    },
  });
  if (reuse === undefined) return undefined;
  const { division, freedBelow, report } = reuse;
  const layout = { ...uncut, ...division, release: RELEASE, reuse: report };
  if (offer === undefined) return { type: 'jobs.plan', job, layout };
  const commits = await io.run(mapInSteps(reuse.commits, relocated));
  const jobs = tries.map(({ id, commits: { length } }): [string, number] => [id, length]);
  return commits && { type: 'jobs.plan', job, layout, commits, freedBelow, borrows: { jobs, hasMissed } };
}

/** Sends most of a plan's commits ahead of it, in entries that are each quick to apply. */
export function slicesOfPlan(plan: CommandOf<'jobs.plan'>): JobCommand[] {
  const slices = slicesOfCommits(plan.commits ?? []);
  if (slices.length <= 1) return [plan];
  return slices.map((commits, index): JobCommand => {
    const slice = { job: plan.job, commits, continues: index > 0 };
    return index < slices.length - 1 ? { type: 'jobs.reuse', ...slice } : { ...plan, ...slice };
  });
}
