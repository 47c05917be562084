// The part of the replicated table of jobs that lists kept work. Local runs stay on their nodes for as long as it lists
// them, and it holds a kept job's replicated outputs in SDFS.

import { atOnce } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import type { JobData } from '../../sdfs/state/job-data.ts';
import { isFirstMaple, keptTaskOf, recipeIdOf, type KeptJob, type KeptTask } from '../kept/work.ts';
import { objectIdsOf } from '../locators.ts';
import { isIncremental } from '../stages.ts';
import { keptInputsOf } from './inputs.ts';
import type { RunningJob } from './state.ts';

interface Ownership {
  user: string;
  usedMs: number;
}

export type KeptJobEntry = KeptJob & Ownership & { description: string };
export type KeptTaskEntry = KeptTask & Ownership & { recipe: string; description: string };

function ownerOf(job: string): string {
  return `kept-${job}`;
}

export class KeptTable {
  /** By job id, the oldest first. */
  readonly jobs = new Map<string, KeptJobEntry>();
  /** By attempt id, the oldest first. */
  readonly tasks = new Map<string, KeptTaskEntry>();
  /** It grows whenever work is dropped. It is not replicated. */
  version = 0;

  /** The attempts whose local runs are kept. */
  attemptIds(): string[] {
    const ofJobs = this.jobs
      .values()
      .flatMap(({ commits, freedBelow }) =>
        commits.filter((commit) => commit.phase >= freedBelow || isFirstMaple(commit)),
      );
    return [...this.tasks.keys(), ...ofJobs.map(({ attempt }) => attempt.id)];
  }

  /** Keeps the work of a job that is ending. It must still have its holds. */
  add(
    data: JobData,
    { id, spec, sources, layout, commits }: RunningJob,
    hasSucceeded: boolean,
    nowMs: number,
  ): void {
    const { keys, description, submission } = spec;
    if (keys === undefined || layout?.release === undefined) return;
    const earlier = [...this.jobs.values()].filter((job) => job.keys.job === keys.job).map((job) => job.id);
    if (hasSucceeded) this.drop(data, { jobs: earlier, tasks: [] });
    if (hasSucceeded && !isIncremental(spec.stages)) return;
    const { release, slots, cuts, quotings } = layout;
    const ownership = { user: submission?.user ?? '', usedMs: nowMs, description };
    const job: KeptJobEntry = {
      id,
      release,
      keys,
      inputs: atOnce(keptInputsOf(sources)),
      division: { slots, cuts, quotings },
      commits: commits.all(),
      freedBelow: commits.freedBelow,
      ...ownership,
    };
    for (const commit of isIncremental(spec.stages) ? job.commits.filter(isFirstMaple) : []) {
      const known = this.tasks.get(commit.attempt.id);
      if (known) this.tasks.set(commit.attempt.id, { ...known, usedMs: nowMs });
      if (commit.isReused) continue;
      this.tasks.set(commit.attempt.id, {
        ...keptTaskOf(job, commit),
        recipe: recipeIdOf(keys.recipe, release),
        ...ownership,
      });
    }
    if (hasSucceeded || job.commits.length === 0) return;
    data.moveHolds(id, ownerOf(id), objectIdsOf(job.commits, false));
    this.jobs.set(id, job);
  }

  /** Gives these objects of a kept job to the job that resumes it, and drops the rest. */
  handOver(data: JobData, from: string, to: string, objectIds: string[]): void {
    if (!this.jobs.has(from)) throw new RpcError('not-found', `The work of ${from} is no longer kept.`);
    data.moveHolds(ownerOf(from), to, objectIds);
    this.drop(data, { jobs: [from], tasks: [] });
  }

  drop(data: JobData, { jobs, tasks }: { jobs: string[]; tasks: string[] }): void {
    for (const id of jobs) {
      const job = this.jobs.get(id);
      if (job) data.dropAll(ownerOf(id), objectIdsOf(job.commits, false));
      this.jobs.delete(id);
    }
    for (const id of tasks) this.tasks.delete(id);
    this.version++;
  }
}
