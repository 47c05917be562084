// The master's rules for kept work: what a job starts with.

import { outputPathOf, withOutputPath } from '../../workers/results.ts';
import type { TaskCommit } from '../attempts.ts';
import { findReuse, type Offer, type Planning, type ReuseIo } from '../kept/reuse.ts';
import { RELEASE, jobToResume, recipeIdOf } from '../kept/work.ts';
import { localLocator, objectIdsOf, parseLocator } from '../locators.ts';
import { wholeJobOptions, type JobSpec } from '../spec.ts';
import { isIncremental } from '../stages.ts';
import type { Layout } from './layout.ts';
import type { CommandOf, JobTable, RunningJob } from './state.ts';

function offerFor({ kept }: JobTable, spec: JobSpec): Offer | undefined {
  const { keys, submission, stages } = spec;
  const { resume } = wholeJobOptions(spec);
  if (keys === undefined || (!resume && !isIncremental(stages))) return undefined;
  const jobs = [...kept.jobs.values()].filter((job) => job.keys.job === keys.job && job.release === RELEASE);
  const own = isIncremental(stages)
    ? [...kept.tasks.values()].filter(({ user }) => user === submission?.user)
    : [];
  const recipe = recipeIdOf(keys.recipe);
  return {
    keys,
    resumed: resume ? (jobToResume(jobs) ?? null) : undefined,
    tasks: own.filter((task) => task.recipe === recipe).reverse(),
    recipes: [...new Set(own.map((task) => task.recipe))],
  };
}

function isOnNode({ outcome }: TaskCommit): boolean {
  const path = outputPathOf(outcome.result);
  return path !== undefined && parseLocator(path).kind === 'local';
}

/** A local run's locator names its task, which may have another id in the new job. */
function relocated(commit: TaskCommit): TaskCommit {
  const { attempt, outcome } = commit;
  const located = parseLocator(outputPathOf(outcome.result) ?? '');
  if (!isOnNode(commit) || located.kind !== 'local') return commit;
  return {
    ...commit,
    outcome: { ...outcome, result: withOutputPath(outcome.result, localLocator(attempt.task, located.file)) },
  };
}

/** `io.claim` is asked only about local runs. It gives undefined if the job has ended meanwhile. */
export async function entryToPlan(
  table: JobTable,
  job: RunningJob,
  { uncut, planning }: { uncut: Layout; planning: Planning },
  io: ReuseIo,
): Promise<CommandOf<'jobs.plan'> | undefined> {
  const offer = offerFor(table, job.spec);
  const isLostObject = (id: string): boolean => {
    const places = table.data.placesOf(id);
    return id !== '' && (places.length === 0 || places.some(({ holderIds }) => holderIds.length === 0));
  };
  const reuse = await findReuse(planning, offer, {
    run: (steps) => io.run(steps),
    claim: async (commits) => [
      ...(await io.claim(commits.filter(isOnNode))),
      ...commits
        .filter((commit) => objectIdsOf([commit], false).some(isLostObject))
        .map(({ attempt }) => attempt.id),
    ],
  });
  if (reuse === undefined) return undefined;
  const { division, commits, freedBelow, report } = reuse;
  const layout = { ...uncut, ...division, release: RELEASE, reuse: report };
  return {
    type: 'jobs.plan',
    job: job.id,
    layout,
    ...(offer && { commits: commits.map(relocated), freedBelow, resumes: offer.resumed?.id }),
  };
}
