// Finds the kept work that a job on this machine starts with, and keeps the work that it finishes. Each output gets a
// second name in the job's scratch folder, so the job can consume and discard its own as it likes.

import { randomBytes } from 'node:crypto';
import {
  appendFileSync,
  constants,
  createReadStream,
  linkSync,
  mkdirSync,
  renameSync,
  rmSync,
} from 'node:fs';
import { copyFile, cp } from 'node:fs/promises';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { MIB, atOnce } from '../../base/index.ts';
import { checksumText, sizeInChecksum } from '../../workers/files.ts';
import { outputPathOf, withOutputPath } from '../../workers/results.ts';
import type { Checkpoint, InputFile, MapleTask, Piece } from '../../workers/task.ts';
import { CommitTable, type TaskCommit } from '../attempts.ts';
import type { Keeper } from '../local.ts';
import { planRunInSteps, type Division, type Job } from '../plan.ts';
import type { Scratch } from '../scratch.ts';
import { firstStageOf, wholeJobOptions, type JobSpec } from '../spec.ts';
import { costOf, cutPieces, maplesForCost, type Position } from '../splits.ts';
import { isIncremental } from '../stages.ts';
import { LocalStore, encodeLine, unlessFailing, type JournalLine, type LocalKeptJob } from './local-store.ts';
import { findReuse, type Offer, type Planning, type Reuse } from './reuse.ts';
import {
  RELEASE,
  isFirstMaple,
  jobToResume,
  keptTaskOf,
  recipeIdOf,
  type KeptJob,
  type ReuseReport,
  type WorkKeys,
} from './work.ts';

type Spec = Pick<JobSpec, 'stages' | 'keys'>;

function planningOf(job: Job): Planning {
  const { stages, inputs: files, slots } = job;
  const { maples, split = true } = firstStageOf(job).options;
  const countFor = (pieces: Piece[]): number =>
    maplesForCost(
      pieces.reduce((total, piece) => total + costOf(piece), 0),
      slots,
    );
  return {
    stages,
    files,
    inputs: files.map(({ name, sizeBytes, version }) => ({ name, sizeBytes, version })),
    slots,
    hasLocalRuns: false,
    cut: (pieces) => cutPieces(pieces, maples ?? countFor(pieces), split),
    plan: (division) => planRunInSteps(dividedAs(job, division)),
  };
}

/** The job's buffers are those of this machine's threads, whatever slots the plan is made for. */
function dividedAs(job: Job, division: Division): Job {
  const { slots } = division;
  return { ...job, slots, memoryBytes: (job.memoryBytes / job.slots) * slots, division, savesProgress: true };
}

async function linkOrCopy(source: string, target: string): Promise<void> {
  try {
    linkSync(source, target);
  } catch {
    await copyFile(source, target, constants.COPYFILE_FICLONE);
  }
}

async function hasChecksum(path: string, checksum: string, signal: AbortSignal): Promise<boolean> {
  let [crc, sizeBytes] = [0, 0];
  const options = { end: sizeInChecksum(checksum) - 1, highWaterMark: MIB, signal };
  for await (const bytes of createReadStream(path, options) as AsyncIterable<Buffer>) {
    crc = crc32(bytes, crc);
    sizeBytes += bytes.length;
  }
  return checksumText(sizeBytes, crc) === checksum;
}

export class LocalKeeper implements Keeper {
  readonly #spec: Spec;
  readonly #keys: WorkKeys;
  readonly #scratch: Scratch;
  readonly #store = new LocalStore();
  readonly #id = randomBytes(8).toString('hex');
  /** Has a link to each output, named for its attempt. */
  readonly #outputs: string;
  #header: Omit<KeptJob, 'commits' | 'checkpoints'> | undefined;
  #files: InputFile[] = [];
  /** The job's folder in the store, once it has something to keep. */
  #folder: string | undefined;
  /** The commits whose outputs are linked, by attempt id. */
  readonly #linked = new Map<string, TaskCommit>();
  /** By task id. */
  readonly #checkpoints = new Map<
    string,
    { commit: TaskCommit; to: Position; unused: Checkpoint | undefined }
  >();

  static open(spec: Spec, scratch: Scratch): LocalKeeper | undefined {
    return spec.keys && new LocalKeeper(spec, spec.keys, scratch);
  }

  private constructor(spec: Spec, keys: WorkKeys, scratch: Scratch) {
    this.#spec = spec;
    this.#keys = keys;
    this.#scratch = scratch;
    this.#outputs = join(scratch.folder, 'kept');
    mkdirSync(this.#outputs);
  }

  /** Returns the job as it is to be planned, and the commits that it starts with. */
  async start(
    job: Job,
    signal: AbortSignal,
  ): Promise<{ job: Job; commits?: CommitTable; report?: ReuseReport | undefined }> {
    const planning = planningOf(job);
    const offer = this.#offer();
    const { division, commits, report } = (await findReuse(planning, offer, {
      run: (steps) => Promise.resolve(atOnce(steps)),
      claim: (wanted) => this.#claim(wanted, signal),
    })) as Reuse;
    this.#files = job.inputs;
    this.#header = {
      id: this.#id,
      release: RELEASE,
      keys: this.#keys,
      inputs: planning.inputs,
      division,
      freedBelow: 0,
    };
    const table = new CommitTable();
    for (const commit of commits) table.add(await this.#adopt(commit));
    if (commits.length > 0) this.#write(...commits.map((commit) => ({ commit })));
    if (offer?.resumed) this.#store.removeJob(offer.resumed as LocalKeptJob);
    return { job: dividedAs(job, division), commits: table, report };
  }

  async keep(commit: TaskCommit): Promise<void> {
    this.#dropCheckpoint(commit.attempt.task);
    if (!this.#link(commit)) return;
    this.#write({ commit });
    await this.#share(commit);
  }

  keepCheckpoint(commit: TaskCommit, { pieces }: MapleTask, checkpoint: Checkpoint): void {
    const { id, task } = commit.attempt;
    const { file, end } = pieces[checkpoint.pieceCount - 1] as Piece;
    const input = this.#files.indexOf(file, this.#header?.division.cuts[commit.index]?.[0]);
    const to: Position = end === file.sizeBytes ? [input + 1, 0] : [input, end];
    this.#dropCheckpoint(task);
    if (!this.#link(commit)) return;
    const unused = { ...checkpoint, result: withOutputPath(checkpoint.result, join(this.#outputs, id)) };
    this.#checkpoints.set(task, { commit, to, unused });
    this.#write({ commit, to });
  }

  takeCheckpoint(taskId: string): Checkpoint | undefined {
    const entry = this.#checkpoints.get(taskId);
    if (entry) this.#checkpoints.set(taskId, { ...entry, unused: undefined });
    return entry?.unused;
  }

  /** No later task reads the outputs before this phase. The first maples' stay, for a resumed job with another juice. */
  dropBefore(phase: number): void {
    for (const commit of this.#linked.values())
      if (commit.phase < phase && !isFirstMaple(commit)) this.#unlink(commit);
  }

  /** It never throws. The job's programs must have ended. */
  async end(hasSucceeded: boolean): Promise<void> {
    const store = this.#store;
    const folder = this.#folder;
    if (hasSucceeded) {
      if (folder !== undefined) store.removeJob({ folder, outputs: folder });
      for (const job of store.jobsOf(this.#keys.job)) store.removeJob(job);
    } else if (folder !== undefined) {
      for (const { commit, to } of this.#checkpoints.values()) await this.#share(commit, to);
      const outputs = join(folder, 'outputs');
      if (unlessFailing(() => (renameSync(this.#outputs, outputs), true)) === undefined)
        await cp(this.#outputs, outputs, { recursive: true }).catch(() => undefined);
      this.#write({ outputs }, { hasEnded: true });
      const jobs = store.jobsOf(this.#keys.job);
      const best = jobToResume(jobs);
      for (const job of jobs) if (job !== best) store.removeJob(job);
    }
    store.removeExpired();
  }

  #offer(): Offer | undefined {
    const keys = this.#keys;
    const { resume } = wholeJobOptions(this.#spec);
    const sharesWork = isIncremental(this.#spec.stages);
    if (!resume && !sharesWork) return undefined;
    return {
      keys,
      resumed: resume ? (jobToResume(this.#store.jobsOf(keys.job)) ?? null) : undefined,
      tasks: sharesWork ? this.#store.tasksOf(recipeIdOf(keys.recipe)) : [],
      recipes: sharesWork ? this.#store.recipes() : [],
    };
  }

  async #claim(commits: TaskCommit[], signal: AbortSignal): Promise<string[]> {
    const recipe = recipeIdOf(this.#keys.recipe);
    const missing: string[] = [];
    for (const commit of commits) {
      const { id } = commit.attempt;
      const source = outputPathOf(commit.outcome.result);
      const path = join(this.#outputs, id);
      const isSound = async (): Promise<boolean> => {
        if (source !== undefined) await linkOrCopy(source, path);
        return source === undefined || hasChecksum(path, commit.outcome.checksum ?? '', signal);
      };
      const isThere = await isSound().catch(() => false);
      signal.throwIfAborted();
      if (isThere) {
        this.#linked.set(id, commit);
        this.#store.noteUse(recipe, id);
      } else {
        missing.push(id);
        this.#unlink(commit);
        this.#store.removeTask(recipe, id);
      }
    }
    return missing;
  }

  /** Gives a reused output a name among the job's attempts, where it is consumed or discarded as any other is. */
  async #adopt(commit: TaskCommit): Promise<TaskCommit> {
    const { attempt, outcome } = commit;
    if (outputPathOf(outcome.result) === undefined || !this.#linked.has(attempt.id)) return commit;
    const folder = this.#scratch.attemptFolder('reused');
    const path = join(folder, attempt.task);
    mkdirSync(folder, { recursive: true });
    await linkOrCopy(join(this.#outputs, attempt.id), path);
    return { ...commit, outcome: { ...outcome, result: withOutputPath(outcome.result, path) } };
  }

  /** Adds a finished task, or a checkpoint, to those that later incremental jobs can reuse. */
  async #share(commit: TaskCommit, to?: Position): Promise<void> {
    if (!isIncremental(this.#spec.stages) || !isFirstMaple(commit)) return;
    const recipe = recipeIdOf(this.#keys.recipe);
    const { id } = commit.attempt;
    try {
      if (outputPathOf(commit.outcome.result) !== undefined)
        await linkOrCopy(join(this.#outputs, id), this.#store.placeOfTask(recipe, id));
      this.#store.addTask(recipe, keptTaskOf(this.#header as KeptJob, commit, to));
    } catch {
      this.#store.removeTask(recipe, id);
    }
  }

  #link(commit: TaskCommit): boolean {
    const { attempt, outcome } = commit;
    const source = outputPathOf(outcome.result);
    const isLinked =
      source === undefined || unlessFailing(() => (linkSync(source, join(this.#outputs, attempt.id)), true));
    if (isLinked) this.#linked.set(attempt.id, commit);
    return isLinked === true;
  }

  #unlink({ attempt }: TaskCommit): void {
    this.#linked.delete(attempt.id);
    unlessFailing(() => rmSync(join(this.#outputs, attempt.id), { force: true }));
  }

  #dropCheckpoint(task: string): void {
    const earlier = this.#checkpoints.get(task);
    this.#checkpoints.delete(task);
    if (earlier) this.#unlink(earlier.commit);
  }

  #write(...lines: JournalLine[]): void {
    unlessFailing(() => {
      const start =
        this.#folder === undefined
          ? [{ header: this.#header, pid: process.pid }, { outputs: this.#outputs }]
          : [];
      this.#folder ??= this.#store.makeJobFolder(this.#keys.job, this.#id);
      appendFileSync(join(this.#folder, 'journal'), [...start, ...lines].map(encodeLine).join(''));
    });
  }
}
