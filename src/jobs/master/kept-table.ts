// The part of the replicated table of jobs that lists kept work. A local run stays on its node for as long as the table
// lists it, and the table holds a kept job's replicated outputs in SDFS. It holds no input.
//
// A job that reuses work only borrows it: the entries stay until that job has ended, and are then replaced by its own.

import { atOnce } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { KEPT_OWNER, type JobData } from '../../sdfs/state/job-data.ts';
import { locationIn } from '../../storage/location.ts';
import { itemsOfCommit, type TaskCommit } from '../attempts.ts';
import {
  isFirstMaple,
  jobToResume,
  keptTaskOf,
  recipeIdOf,
  type KeptInput,
  type KeptJob,
  type KeptTask,
} from '../kept/work.ts';
import { objectIdsOf } from '../locators.ts';
import { commandOf, type JobSpec } from '../spec.ts';
import { isIncremental } from '../stages.ts';
import { keptInputsOf } from './inputs.ts';
import type { RunningJob } from './state.ts';

/** Every node has the table in memory. An item is an input, a run or a counter, and takes about 150 bytes. */
export const MAX_KEPT_ITEMS = 2_000_000;
export const ITEMS_PER_TASK = 10;
/** Of one job, this many tries are kept while a node that has their runs does not answer. */
const MAX_TRIES = 3;

interface Origin {
  user: string;
  command: string;
  /** The programs and shipped files that were in SDFS. */
  shipped: string[];
}

interface Use {
  usedMs: number;
  /** Set if its inputs go by their names in SDFS, with no `sdfs:` before them. */
  hasPlainNames: boolean;
  /** That of its job's spec. */
  workingFolder?: string | undefined;
}

export type KeptJobEntry = KeptJob & Origin & Use;
export type KeptTaskEntry = KeptTask & Use & { recipe: string; madeMs: number };
/** `job` is the last one that used it. */
export type RecipeEntry = Origin & { id: string; job: string };

/** What a job that has not ended has to do with kept work. */
interface Loan {
  job: string;
  /** The runs that it reuses. They stay until it ends, even if their entries are dropped. */
  attemptIds: string[];
  /** It has passed over runs on a node that did not answer, so the work that it resumes is still of use after it. */
  hasMissed?: boolean | undefined;
  /** One of its programs or shipped files was purged, so none of its work is kept. */
  isPurged?: boolean | undefined;
}

export type KeptRow =
  | ['kept-job', KeptJobEntry]
  | ['kept-recipe', RecipeEntry]
  | ['kept-tasks', KeptTaskEntry[]]
  | ['kept-loan', Loan];

/** The ids of kept jobs, and those of kept tasks' attempts. */
export interface KeptIds {
  jobs: string[];
  tasks: string[];
}

/** What a job's plan rests on. */
export interface Borrowing {
  /** The kept jobs that it resumes, each with the number of commits that it had. */
  jobs: [id: string, commitCount: number][];
  hasMissed: boolean;
}

/** The files that a user has deleted for good. */
export interface Purge {
  fileIds: ReadonlySet<string>;
  /** Work from a file that once had such a name goes too, though that file may have left the trash long ago. */
  names: ReadonlySet<string>;
  folder?: string | undefined;
}

export function isLocal({ outcome }: Pick<TaskCommit, 'outcome'>): boolean {
  return outcome.checksum !== undefined;
}

/** The commits whose output the job has not freed. The nodes keep the first maples' runs to the end. */
export function commitsWithOutput({ commits, freedBelow }: KeptJob): TaskCommit[] {
  return commits.filter((commit) => commit.phase >= freedBelow || (isFirstMaple(commit) && isLocal(commit)));
}

/**
 * A reused unit's file may also have the units of other inputs. Only the kept task knows those, so the file goes with
 * that task.
 */
export function runsOwnedBy(job: KeptJob): TaskCommit[] {
  return commitsWithOutput(job).filter(
    (commit) => isLocal(commit) && !(commit.isReused && commit.outcome.result.units),
  );
}

export function objectsOf(commits: readonly TaskCommit[]): string[] {
  return objectIdsOf(
    commits.filter((commit) => !isLocal(commit)),
    false,
  );
}

export function itemsOfTask(task: KeptTask): number {
  return ITEMS_PER_TASK + task.inputs.length + itemsOfCommit(task);
}

/** All tries of a job have one owner, since a later try may have the objects of an earlier one. */
export function ownerOf({ keys }: Pick<KeptJob, 'keys'>): string {
  return KEPT_OWNER + keys.job;
}

function idsOf(commits: readonly Pick<TaskCommit, 'attempt'>[]): string[] {
  return commits.map(({ attempt }) => attempt.id);
}

function shippedBy({ shipped = [] }: JobSpec): string[] {
  return shipped.map(({ source }) => source);
}

/** Takes the place of a purged input, so that the other inputs keep their indexes. */
const PURGED_INPUT: KeptInput = { name: '', sizeBytes: 0 };

/** Whatever follows the first maples has read every input, and so has every task of a job that is not cut by position. */
function withoutInputs(
  job: KeptJobEntry,
  isPurged: (input: KeptInput, index: number) => boolean,
): KeptJobEntry {
  if (!job.inputs.some(isPurged)) return job;
  const inputs = job.inputs.map((input, index) => (isPurged(input, index) ? PURGED_INPUT : input));
  const isClean = (commit: TaskCommit): boolean =>
    job.division.cuts.length > 0 &&
    isFirstMaple(commit) &&
    !keptTaskOf({ inputs, division: job.division }, commit).inputs.includes(PURGED_INPUT);
  return { ...job, inputs, commits: job.commits.filter(isClean) };
}

/** Tells whether a purge has removed an input. */
export type PurgeTest = (input: Omit<KeptInput, 'sizeBytes'>) => boolean;

/** `hasPlainNames` is as in a kept entry. */
export function purgeTestOf({ fileIds, ...purge }: Purge, data: JobData, hasPlainNames: boolean): PurgeTest {
  const prefix = hasPlainNames ? '' : locationIn('sdfs', '').text;
  return ({ name, version = '' }) => {
    if (fileIds.has(version)) return true;
    const plainName = name.slice(prefix.length);
    // Emptying the trash leaves the file that has the name now.
    return name.startsWith(prefix) && isNamedBy(purge, plainName) && data.idOfFile(plainName) !== version;
  };
}

function isNamedBy({ names, folder }: Omit<Purge, 'fileIds'>, name: string): boolean {
  return names.has(name) || (folder !== undefined && name.startsWith(`${folder}/`));
}

export class KeptTable {
  readonly #data: JobData;
  readonly #jobs = new Map<string, KeptJobEntry>();
  readonly #recipes = new Map<string, RecipeEntry>();
  readonly #tasks = new Map<string, KeptTaskEntry>();
  readonly #loans = new Map<string, Loan>();
  /** These two follow from the others: how many entries and loans list each run, and how many tasks each recipe has. */
  readonly #runCounts = new Map<string, number>();
  readonly #taskCounts = new Map<string, number>();
  /** Each is replaced by another, at every change and whenever a run stops being kept. Neither is replicated. */
  changeMark = Symbol();
  dropMark = Symbol();

  constructor(data: JobData) {
    this.#data = data;
  }

  /** By job id, the oldest first. */
  get jobs(): ReadonlyMap<string, KeptJobEntry> {
    return this.#jobs;
  }

  /** By attempt id, in the order in which they were made. */
  get tasks(): ReadonlyMap<string, KeptTaskEntry> {
    return this.#tasks;
  }

  get recipes(): ReadonlyMap<string, RecipeEntry> {
    return this.#recipes;
  }

  get isEmpty(): boolean {
    return this.#jobs.size + this.#tasks.size === 0;
  }

  keepsRun(attemptId: string): boolean {
    return this.#runCounts.has(attemptId);
  }

  /** The kept tries of the job that has these keys, the oldest first. */
  triesOf({ keys }: Pick<JobSpec, 'keys'>): KeptJobEntry[] {
    return [...this.#jobs.values()].filter((job) => job.keys.job === keys?.job);
  }

  // A job's start and end

  /** The job gets the objects that it reuses for itself, because only their one owner can publish them. */
  lend({ id, spec: { keys }, commits }: RunningJob, { jobs, hasMissed }: Borrowing): void {
    if (jobs.some(([other, commitCount]) => this.#jobs.get(other)?.commits.length !== commitCount))
      throw new RpcError('not-found', 'The work to resume has been dropped meanwhile.');
    const reused = commits.all();
    if (keys) this.#data.moveHolds(ownerOf({ keys }), id, objectsOf(reused));
    const attemptIds = idsOf(reused).filter((attemptId) => this.keepsRun(attemptId));
    this.#setLoan(id, { job: id, attemptIds, hasMissed, isPurged: this.#loans.get(id)?.isPurged });
  }

  /**
   * Keeps the work of a job that is ending. It must still have its holds. If it has succeeded and `mayBeResumed` all the
   * same, only its first maples' runs are kept, as the rest has gone into its output.
   */
  add(running: RunningJob, hasSucceeded: boolean, nowMs: number, mayBeResumed = false): void {
    const { id, spec, layout } = running;
    const earlier = this.triesOf(spec);
    const keepsWork = !hasSucceeded || mayBeResumed || isIncremental(spec.stages);
    const job = keepsWork ? this.#entryOf(running, nowMs) : undefined;
    if (job) this.#addTasks(job, isIncremental(spec.stages));
    let kept = hasSucceeded ? [] : earlier;
    if (job && !hasSucceeded && job.commits.length > 0) {
      this.#data.moveHolds(id, ownerOf(job), objectsOf(job.commits));
      this.#setJob(id, job);
      if (!layout?.reuse?.resumed) kept = [jobToResume([...earlier, job]) as KeptJobEntry];
      else kept = this.#loans.get(id)?.hasMissed ? [...earlier, job].slice(-MAX_TRIES) : [job];
    }
    for (const other of this.triesOf(spec)) if (!kept.includes(other)) this.#replaceJob(other, undefined);
    if (job && hasSucceeded && mayBeResumed) {
      const commits = job.commits.filter((commit) => isFirstMaple(commit) && isLocal(commit));
      if (commits.length > 0) this.#setJob(id, { ...job, commits });
    }
  }

  /** Call it for every job that ends, after `add`. */
  endLoan(job: string): void {
    if (this.#loans.has(job)) this.#setLoan(job, undefined);
  }

  #entryOf({ id, spec, sources, layout, commits }: RunningJob, nowMs: number): KeptJobEntry | undefined {
    const { keys, description, submission } = spec;
    if (keys === undefined || layout?.release === undefined || this.#loans.get(id)?.isPurged)
      return undefined;
    const inputs = atOnce(keptInputsOf(sources));
    if (inputs.length > MAX_KEPT_ITEMS || inputs.every(({ version }) => version === undefined))
      return undefined;
    const { release, slots, cuts, quotings } = layout;
    const hasReused = commits.all().some(({ isReused }) => isReused);
    const job: KeptJobEntry = {
      id,
      release,
      keys,
      inputs,
      division: { slots, cuts, quotings },
      commits: commits.all(),
      freedBelow: commits.freedBelow,
      changedPrograms: hasReused ? layout.reuse?.changedPrograms : undefined,
      user: submission?.user ?? '',
      command: submission?.commandLine ?? description,
      shipped: shippedBy(spec),
      usedMs: nowMs,
      hasPlainNames: ['maple', 'juice'].includes(commandOf(spec)),
      workingFolder: spec.workingFolder,
    };
    // A file of SDFS that only the job's pin still keeps was purged while the job ran. An upload never had a name.
    return withoutInputs(job, (_input, index) => {
      const { fileId, version } = sources.inputs[index] ?? { fileId: sources.keyed?.version.id ?? '' };
      return version === undefined && this.#data.isObject(fileId);
    });
  }

  /** A reused task is not added, because another program may have made it. */
  #addTasks(job: KeptJobEntry, addsNew: boolean): void {
    const { user, command, usedMs, hasPlainNames, workingFolder } = job;
    const use = { usedMs, hasPlainNames, workingFolder };
    const recipe = recipeIdOf(job.keys.recipe, job.release);
    for (const commit of job.commits.filter(isFirstMaple)) {
      const known = this.#tasks.get(commit.attempt.id);
      if (known) this.#tasks.set(commit.attempt.id, { ...known, usedMs });
      if (!addsNew || commit.isReused || !isLocal(commit) || job.division.cuts.length === 0) continue;
      this.#addTask({ ...keptTaskOf(job, commit), recipe, madeMs: usedMs, ...use });
    }
    this.changeMark = Symbol();
    if (!addsNew || !this.#taskCounts.has(recipe)) return;
    const shipped = [...new Set(job.shipped.concat(this.#recipes.get(recipe)?.shipped ?? []))];
    this.#recipes.set(recipe, { id: recipe, job: job.id, user, command, shipped });
  }

  // Dropping

  drop({ jobs, tasks }: KeptIds): void {
    for (const id of jobs) {
      const job = this.#jobs.get(id);
      if (job) this.#replaceJob(job, undefined);
    }
    for (const id of tasks) this.#dropTask(id);
  }

  /** Drops all work that was made from the files. What the `unfinished` jobs make from them is left out at their end. */
  forget(purge: Purge, unfinished: Iterable<Pick<RunningJob, 'id' | 'spec'>>): void {
    const hasPurged = (shipped: string[]): boolean =>
      shipped.some((name) => isNamedBy(purge, name) && this.#data.idOfFile(name) === undefined);
    const testFor = ({ hasPlainNames }: Use): PurgeTest => purgeTestOf(purge, this.#data, hasPlainNames);
    for (const job of this.#jobs.values()) {
      const rest = hasPurged(job.shipped) ? undefined : withoutInputs(job, testFor(job));
      if (rest !== job) this.#replaceJob(job, rest?.commits.length ? rest : undefined);
    }
    const recipes = new Set(
      this.#recipes.values().flatMap(({ id, shipped }) => (hasPurged(shipped) ? [id] : [])),
    );
    for (const [id, task] of this.#tasks)
      if (recipes.has(task.recipe) || task.inputs.some(testFor(task))) this.#dropTask(id);
    for (const { id, spec } of unfinished) {
      if (hasPurged(shippedBy(spec)))
        this.#setLoan(id, { job: id, attemptIds: [], ...this.#loans.get(id), isPurged: true });
    }
  }

  #replaceJob(job: KeptJobEntry, rest: KeptJobEntry | undefined): void {
    this.#setJob(job.id, rest);
    const wanted = new Set(this.triesOf(job).flatMap(({ commits }) => objectsOf(commits)));
    const unwanted = objectsOf(job.commits).filter((id) => !wanted.has(id));
    this.#data.dropScratch(ownerOf(job), unwanted);
  }

  // The entries, and what follows from them

  #setJob(id: string, job: KeptJobEntry | undefined): void {
    const before = this.#jobs.get(id);
    if (job) this.#jobs.set(id, job);
    else this.#jobs.delete(id);
    this.#recount(before ? idsOf(runsOwnedBy(before)) : [], job ? idsOf(runsOwnedBy(job)) : []);
  }

  #setLoan(job: string, loan: Loan | undefined): void {
    const before = this.#loans.get(job);
    if (loan) this.#loans.set(job, loan);
    else this.#loans.delete(job);
    this.#recount(before?.attemptIds ?? [], loan?.attemptIds ?? []);
  }

  #addTask(task: KeptTaskEntry): void {
    this.#tasks.set(task.attempt.id, task);
    addTo(this.#taskCounts, task.recipe, 1);
    this.#recount([], [task.attempt.id]);
  }

  #dropTask(id: string): void {
    const task = this.#tasks.get(id);
    if (task === undefined) return;
    this.#tasks.delete(id);
    if (addTo(this.#taskCounts, task.recipe, -1) === 0) this.#recipes.delete(task.recipe);
    this.#recount([id], []);
  }

  #recount(removedIds: string[], addedIds: string[]): void {
    for (const id of addedIds) addTo(this.#runCounts, id, 1);
    for (const id of removedIds) if (addTo(this.#runCounts, id, -1) === 0) this.dropMark = Symbol();
    this.changeMark = Symbol();
  }

  // Snapshots

  /** The tasks come in one row, which the writer cuts up. */
  rows(): KeptRow[] {
    return [
      ...this.#jobs.values().map((job): KeptRow => ['kept-job', job]),
      ...this.#recipes.values().map((recipe): KeptRow => ['kept-recipe', recipe]),
      ...this.#loans.values().map((loan): KeptRow => ['kept-loan', loan]),
      ['kept-tasks', [...this.#tasks.values()]],
    ];
  }

  restore([kind, value]: KeptRow): void {
    if (kind === 'kept-job') this.#setJob(value.id, value);
    else if (kind === 'kept-recipe') this.#recipes.set(value.id, value);
    else if (kind === 'kept-loan') this.#setLoan(value.job, value);
    else for (const task of value) this.#addTask(task);
  }
}

/** Returns the new count. A key whose count is 0 leaves the map. */
export function addTo(counts: Map<string, number>, key: string, amount: number): number {
  const count = (counts.get(key) ?? 0) + amount;
  if (count === 0) counts.delete(key);
  else counts.set(key, count);
  return count;
}
