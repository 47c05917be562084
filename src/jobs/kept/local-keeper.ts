// Finds the kept work that a job on this machine starts with, and keeps the work that it finishes. Each output gets a
// second name in the job's scratch folder, so the job can consume and discard its own as it likes.

import { randomBytes } from 'node:crypto';
import { mkdirSync, renameSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { MIB, atOnce, causeOf, errorCode, formatSize } from '../../base/index.ts';
import { sizeInChecksum } from '../../workers/files.ts';
import { outputPathOf, withOutputPath } from '../../workers/results.ts';
import { tagged, taggedId } from '../../storage/location.ts';
import type { Checkpoint, InputFile, MapleTask, Piece } from '../../workers/task.ts';
import { CommitTable, type TaskCommit } from '../attempts.ts';
import type { Keeper } from '../local.ts';
import { planRunInSteps, type Division, type Job, type Phase } from '../plan.ts';
import type { Scratch } from '../scratch.ts';
import { firstStageOf, wholeJobOptions, type JobSpec } from '../spec.ts';
import { costOf, cutItems, cutPieces, maplesForCost, type Position } from '../splits.ts';
import { eachOf, isIncremental } from '../stages.ts';
import { mayResume } from './changes.ts';
import {
  PRIVATE_FOLDER,
  copyPrivately,
  hasChecksum,
  isLowOnSpace,
  linkOrCopy,
  linkPrivately,
  locatedIn,
  namesIn,
  ownStatsOf,
  remove,
  sizeOfFilesIn,
  unlessFailing,
} from './local-files.ts';
import { Journal, linksNameOf, type JournalHeader, type StoredRun } from './local-journal.ts';
import type { LinkHolder } from './local-space.ts';
import type { LocalStore, StoredTask } from './local-store.ts';
import { findReuse, type Offer, type Planning, type Reuse } from './reuse.ts';
import {
  RELEASE,
  isFirstMaple,
  isSameInput,
  jobToResume,
  keptTaskOf,
  recipeIdOf,
  type KeptInput,
  type KeptJob,
  type ReuseReport,
  type WorkKeys,
} from './work.ts';

/** A job that is stopped copies no more than this to another file system, so that Ctrl-C stays prompt. */
const MAX_COPIED_BYTES = 32 * MIB;
const LIFE_SIGN_INTERVAL_MS = 60_000;
const OTHER_FOLDER_ADVICE = 'Name another folder in MAPLEJUICE_CACHE.';

/** Each costs a read of its journal, only to say how it differs. */
const MAX_JOBS_COMPARED = 8;

type Spec = Pick<JobSpec, 'stages' | 'submission'>;

export interface KeeperContext {
  /** The store, or why there is none. */
  store: LocalStore | string;
  scratch: Scratch;
  /** The local file or folder in which the job's result is drafted. */
  draftPath: string | undefined;
  signal: AbortSignal;
}

interface HeldCheckpoint {
  commit: TaskCommit;
  to: Position;
  /** It is undefined once an attempt has been given it. */
  unused: Checkpoint | undefined;
}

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
    inputs: files.map(({ name, sizeBytes, version, tag }) => tagged({ name, sizeBytes, version }, tag)),
    slots,
    hasLocalRuns: false,
    cut: (pieces) =>
      eachOf(stages)
        ? cutItems(pieces, slots, 'local')
        : cutPieces(pieces, maples ?? countFor(pieces), split),
    plan: (division) => planRunInSteps(dividedAs(job, division)),
  };
}

/** The job's buffers are those of this machine's threads, whatever slots the plan is made for. */
function dividedAs(job: Job, division: Division): Job {
  const { slots } = division;
  return { ...job, slots, memoryBytes: (job.memoryBytes / job.slots) * slots, division, savesProgress: true };
}

/** A task with units is of use while one of its inputs is unchanged, and any other while all are. */
function isSuperseded(task: StoredTask, current: ReadonlyMap<string, KeptInput>): boolean {
  const hasChanged = (input: KeptInput): boolean => {
    const isSameFile = isAbsolute(input.name) || task.workingFolder === workingFolder();
    const namesake = isSameFile ? current.get(taggedId(input.name, input.tag)) : undefined;
    return input.version === undefined || (namesake !== undefined && !isSameInput(input, namesake));
  };
  return task.outcome.result.units ? task.inputs.every(hasChanged) : task.inputs.some(hasChanged);
}

function workingFolder(): string {
  return unlessFailing(() => process.cwd()) ?? '';
}

function withJobs(runs: StoredRun[]): (KeptJob & { run: StoredRun })[] {
  return runs.flatMap((run) => {
    const job = run.readJob();
    return job === undefined ? [] : { ...job, run };
  });
}

export class LocalKeeper implements Keeper, LinkHolder {
  readonly #spec: Spec;
  readonly #keys: WorkKeys;
  readonly #recipe: string;
  readonly #context: KeeperContext;
  readonly #store: LocalStore | undefined;
  readonly #id = randomBytes(8).toString('hex');
  /** Has a link to each output, named for its attempt. */
  readonly #links: string;
  #header: JournalHeader | undefined;
  #files: InputFile[] = [];
  #journal: Journal | undefined;
  /** After a failed write, no more are tried, but what the journal has is still good. */
  #journalState: 'empty' | 'started' | 'failed' = 'empty';
  #lifeSigns: NodeJS.Timeout | undefined;
  /** Why some of the job's work cannot be kept. */
  #obstacle: string | undefined;
  #hasEnded = false;
  #hasReused = false;
  #hasFailedToLink = false;
  #hasHadCheckpoint = false;
  /** The commits whose outputs are linked, by attempt id. */
  readonly #linked = new Map<string, TaskCommit>();
  /** The ids of those that only a resume would need. */
  readonly #spare = new Set<string>();
  /** By task id. */
  readonly #checkpoints = new Map<string, HeldCheckpoint>();
  /** Whether the job's first maples go to the store's incremental tasks. */
  #shares = false;
  #sharedBytes = 0;
  /** Settles when the tasks given to `#share` so far are in the store. It never rejects. */
  #sharing: Promise<void> = Promise.resolve();

  constructor(spec: Spec, keys: WorkKeys, context: KeeperContext) {
    this.#spec = spec;
    this.#keys = keys;
    this.#recipe = recipeIdOf(keys.recipe);
    this.#context = context;
    this.#store = typeof context.store === 'string' ? undefined : context.store;
    this.#links = join(context.scratch.folder, linksNameOf(this.#id));
    unlessFailing(() => mkdirSync(this.#links, PRIVATE_FOLDER));
  }

  /** Only a user who has asked for --resume or --incremental is told why work cannot be kept. */
  get warning(): string | undefined {
    return this.#isResuming || isIncremental(this.#spec.stages) ? this.#obstacle : undefined;
  }

  get hasLostWork(): boolean {
    return this.#obstacle !== undefined || this.#hasFailedToLink || this.#journal === undefined;
  }

  /** Returns the job as it is to be planned, and the commits that it starts with. */
  async start(job: Job): Promise<{ job: Job; commits?: CommitTable; report?: ReuseReport | undefined }> {
    const planning = planningOf(job);
    const { inputs } = planning;
    // What comes from a pipe can never be known to be the same again.
    if (inputs.some(({ version }) => version !== undefined)) this.#startKeeping();
    const earlierRuns = this.#isResuming ? this.#otherRuns() : [];
    const offer = this.#offer(earlierRuns);
    const { division, commits, report } = (await findReuse(planning, offer, {
      run: (steps) => Promise.resolve(atOnce(steps)),
      claim: (wanted) => this.#claim(wanted),
    })) as Reuse;
    this.#files = job.inputs;
    this.#hasReused = commits.length > 0;
    const changedPrograms = this.#hasReused ? report?.changedPrograms : undefined;
    this.#header = {
      id: this.#id,
      release: RELEASE,
      keys: this.#keys,
      inputs,
      division,
      freedBelow: 0,
      changedPrograms,
    };
    const table = new CommitTable();
    for (const commit of commits) table.add(await this.#adopt(commit));
    if (commits.length > 0) this.#record((journal) => journal.add(commits));
    if (this.#journal && this.#journalState !== 'failed')
      for (const run of earlierRuns) if (!run.isRunning) run.remove();
    if (offer && this.#shares) this.#renewSharedTasks(offer, commits);
    return { job: dividedAs(job, division), commits: table, report };
  }

  async keep(commit: TaskCommit): Promise<void> {
    if (this.#hasEnded) return;
    const { task } = commit.attempt;
    this.#dropCheckpoint(task);
    const isLinked = this.#journal !== undefined && this.#link(commit);
    if (isLinked) this.#record((journal) => journal.add([commit]));
    this.#journal?.dropCheckpoint(task);
    this.#share(isLinked ? locatedIn(this.#links, commit) : commit);
    // Without a link, the output has to be copied before the job may consume it.
    if (!isLinked) await this.#sharing;
  }

  keepCheckpoint(commit: TaskCommit, { pieces }: MapleTask, checkpoint: Checkpoint): void {
    if (this.#hasEnded) return;
    const { id, task } = commit.attempt;
    this.#hasHadCheckpoint = true;
    const { file, end } = pieces[checkpoint.pieceCount - 1] as Piece;
    const input = this.#files.indexOf(file, this.#header?.division.cuts[commit.index]?.[0]);
    const to: Position = end === file.sizeBytes ? [input + 1, 0] : [input, end];
    this.#dropCheckpoint(task);
    if (!this.#link(commit)) return;
    const unused = { ...checkpoint, result: withOutputPath(checkpoint.result, join(this.#links, id)) };
    this.#checkpoints.set(task, { commit, to, unused });
    this.#record((journal) => journal.setCheckpoint({ commit, to }));
  }

  takeCheckpoint(taskId: string): Checkpoint | undefined {
    const entry = this.#checkpoints.get(taskId);
    if (entry) this.#checkpoints.set(taskId, { ...entry, unused: undefined });
    return entry?.unused;
  }

  /**
   * No later task reads the outputs before this phase. The first maples' stay while there is room, for a resumed job
   * with another juice. So do those that the last phase has read, and the lines of a result that is being shaped.
   */
  releaseBefore(phase: number, { isFinal, purpose }: Phase): void {
    for (const [id, commit] of this.#linked) {
      if (commit.phase >= phase) continue;
      if (isFinal || isFirstMaple(commit) || (purpose && commit.outcome.result.lines)) this.#spare.add(id);
      else this.#unlink(id);
    }
  }

  /** The attempt's output is part of the result, and has been written there. */
  release(id: string): void {
    if (this.#linked.has(id)) this.#spare.add(id);
  }

  /**
   * Whether this phase may be cut otherwise than in a plain run. A checkpoint ends a run whenever it is due, and the
   * ranges of keys are chosen from the runs.
   */
  mayHaveMoved({ kind, stage, tasks }: Phase): boolean {
    if (this.#hasReused || isIncremental(this.#spec.stages)) return true;
    return this.#hasHadCheckpoint && tasks.length > 1 && (kind !== 'maple' || stage > 0);
  }

  holds(id: string): boolean {
    return this.#linked.has(id);
  }

  dropSpareLinks(isFull: boolean): boolean {
    // An attempt copies the checkpoint that it goes on from, and there may be no room for both.
    const taken = isFull ? [...this.#checkpoints].filter(([, { unused }]) => unused === undefined) : [];
    for (const [task] of taken) this.#dropCheckpoint(task);
    const ids = [...this.#spare];
    if (this.#shares && ids.some((id) => isFirstMaple(this.#linked.get(id) as TaskCommit)))
      this.#warn(
        'Some finished tasks may not be kept, because space is low. Free some, or name another --tmp.',
      );
    for (const id of ids) this.#unlink(id);
    return ids.length + taken.length > 0;
  }

  /** It never throws. The job's programs must have ended. */
  async end(hasSucceeded: boolean): Promise<void> {
    this.#hasEnded = true;
    clearInterval(this.#lifeSigns);
    await this.#sharing;
    const journal = this.#journal;
    const hasWork = !hasSucceeded && this.#journalState !== 'empty';
    if (journal && hasWork) await this.#leaveWork(journal);
    else if (journal) remove(journal.folder);
    if (!hasSucceeded && !hasWork) return;
    const runs = this.#store?.runs(this.#keys.job).filter(({ isRunning }) => !isRunning) ?? [];
    if (!hasSucceeded && runs.length <= 1) return;
    const best = hasSucceeded ? undefined : jobToResume(withJobs(runs))?.run;
    for (const run of runs) if (run !== best) run.remove();
  }

  get #isResuming(): boolean {
    return Boolean(wholeJobOptions(this.#spec).resume);
  }

  get #command(): string {
    return this.#spec.submission?.commandLine ?? '';
  }

  #warn(message: string): void {
    this.#obstacle ??= message;
  }

  #warnOfStore(error: unknown): void {
    this.#warn(`No work can be kept in ${this.#store?.folder}: ${causeOf(error)}. ${OTHER_FOLDER_ADVICE}`);
  }

  // Finding kept work

  #otherRuns(): StoredRun[] {
    return this.#store?.runs(this.#keys.job).filter(({ folder }) => folder !== this.#journal?.folder) ?? [];
  }

  /** A run that is still going offers its finished tasks too, because taking links to them does it no harm. */
  #offer(runs: StoredRun[]): Offer | undefined {
    const sharesWork = isIncremental(this.#spec.stages);
    if (!this.#isResuming && !sharesWork) return undefined;
    const store = sharesWork ? this.#store : undefined;
    const resumable = withJobs(runs).filter(({ keys }) => mayResume(keys, this.#keys));
    return {
      keys: this.#keys,
      resumed: this.#isResuming ? (jobToResume(resumable) ?? null) : undefined,
      otherJobs: () =>
        withJobs(this.#store?.runs().slice(-MAX_JOBS_COMPARED) ?? [])
          .map(({ keys }) => keys)
          .reverse(),
      tasks: store?.tasksOf(this.#recipe) ?? [],
      recipes: store?.recipes() ?? [],
    };
  }

  async #claim(commits: TaskCommit[]): Promise<string[]> {
    const missing: string[] = [];
    for (const commit of commits) {
      const { id } = commit.attempt;
      const source = outputPathOf(commit.outcome.result);
      // An incremental job that is resumed has its maples' outputs in two places.
      const shared = this.#store?.placeOfTask(this.#recipe, id) as string;
      const isThere =
        source === undefined ||
        (await this.#takeOutput(commit, source)) ||
        (source !== shared && (await this.#takeOutput(commit, shared)));
      if (isThere) this.#linked.set(id, commit);
      else missing.push(id);
    }
    return missing;
  }

  async #takeOutput({ attempt: { id }, outcome }: TaskCommit, source: string): Promise<boolean> {
    const { signal } = this.#context;
    const path = join(this.#links, id);
    try {
      if (ownStatsOf(source)?.isFile()) {
        await linkOrCopy(source, path, signal);
        if (await hasChecksum(path, outcome.checksum ?? '', signal)) return true;
      }
      if (source === this.#store?.placeOfTask(this.#recipe, id)) this.#store.removeTask(this.#recipe, id);
    } catch {
      // The fault may be the scratch folder's, so the entry stays.
      signal.throwIfAborted();
    }
    remove(path);
    return false;
  }

  /** Gives a reused output a name among the job's attempts, where it is consumed or discarded as any other is. */
  async #adopt(commit: TaskCommit): Promise<TaskCommit> {
    const { attempt, outcome } = commit;
    if (outputPathOf(outcome.result) === undefined || !this.#linked.has(attempt.id)) return commit;
    const folder = this.#context.scratch.attemptFolder('reused');
    const path = join(folder, attempt.task);
    mkdirSync(folder, { recursive: true });
    await linkOrCopy(join(this.#links, attempt.id), path, this.#context.signal);
    return { ...commit, outcome: { ...outcome, result: withOutputPath(outcome.result, path) } };
  }

  // Keeping work for --resume

  #startKeeping(): void {
    const { store, scratch, draftPath } = this.#context;
    if (typeof store === 'string')
      return this.#warn(`No work can be kept, because ${store}. ${OTHER_FOLDER_ADVICE}`);
    if (store.keepsNothing) return this.#warn('No work can be kept, because MAPLEJUICE_CACHE_SIZE is 0.');
    let folder: string | undefined;
    try {
      folder = store.makeRunFolder(this.#keys.job, this.#id);
      const journal = new Journal(folder, this.#command, scratch.folder, draftPath);
      this.#journal = journal;
      this.#lifeSigns = setInterval(() => journal.showLife(), LIFE_SIGN_INTERVAL_MS);
      this.#shares = isIncremental(this.#spec.stages);
      if (isLowOnSpace(folder)) this.#warnOfStore(new Error('its disk is nearly full'));
    } catch (error) {
      if (folder !== undefined) remove(folder);
      this.#warnOfStore(error);
    }
  }

  /** The header lists every input, so it is written only once there is work to keep. */
  #record(write: (journal: Journal) => void): void {
    if (this.#journal === undefined || this.#journalState === 'failed') return;
    try {
      if (this.#journalState === 'empty') this.#journal.add([this.#header as JournalHeader]);
      this.#journalState = 'started';
      write(this.#journal);
    } catch (error) {
      this.#journalState = 'failed';
      this.#warnOfStore(error);
    }
  }

  #link(commit: TaskCommit): boolean {
    const { attempt, outcome } = commit;
    const source = outputPathOf(outcome.result);
    try {
      if (source !== undefined) linkPrivately(source, join(this.#links, attempt.id));
      this.#linked.set(attempt.id, commit);
      return true;
    } catch (error) {
      this.#hasFailedToLink = true;
      const cause = `a hard link among the temporary files has failed: ${causeOf(error)}`;
      if (this.#isResuming) this.#warn(`No work can be kept, because ${cause}. Name another --tmp.`);
      return false;
    }
  }

  #unlink(id: string): void {
    this.#linked.delete(id);
    this.#spare.delete(id);
    remove(join(this.#links, id));
  }

  #dropCheckpoint(task: string): void {
    const earlier = this.#checkpoints.get(task);
    this.#checkpoints.delete(task);
    if (earlier) this.#unlink(earlier.commit.attempt.id);
  }

  /** Moves the outputs to the store, or else leaves them in the scratch folder, where a killed job's are too. */
  async #leaveWork(journal: Journal): Promise<void> {
    const store = this.#store as LocalStore;
    const sizeBytes = sizeOfFilesIn(this.#links);
    const isSmall = sizeBytes <= MAX_COPIED_BYTES;
    const isOnOneDisk = ownStatsOf(this.#links)?.dev === ownStatsOf(journal.folder)?.dev;
    if (isSmall || isOnOneDisk)
      for (const { commit, to } of this.#checkpoints.values())
        this.#share(locatedIn(this.#links, commit), to);
    await this.#sharing;
    try {
      const leavesScratch = !this.#moveOutputs(journal) && !isSmall;
      if (isSmall) await this.#copyOutputs(journal);
      journal.end({ leavesScratch });
      if (leavesScratch) this.#context.scratch.spare(this.#links);
      store.noteAdded(sizeBytes + sizeOfFilesIn(journal.folder));
      if (sizeBytes > store.limitBytes) this.#warnOfLimit();
    } catch (error) {
      remove(journal.folder);
      this.#warnOfStore(error);
    }
  }

  #moveOutputs({ outputsFolder }: Journal): boolean {
    try {
      renameSync(this.#links, outputsFolder);
      return true;
    } catch (error) {
      if (errorCode(error) !== 'EXDEV') throw error;
      return false;
    }
  }

  /** Copies those that could not be moved. */
  async #copyOutputs({ outputsFolder }: Journal): Promise<void> {
    mkdirSync(outputsFolder, { mode: PRIVATE_FOLDER, recursive: true });
    for (const id of namesIn(this.#links))
      await copyPrivately(join(this.#links, id), join(outputsFolder, id));
  }

  #warnOfLimit(): void {
    const limit = formatSize((this.#store as LocalStore).limitBytes);
    this.#warn(
      `This job's work cannot all be kept, because it is over ${limit}. Raise MAPLEJUICE_CACHE_SIZE.`,
    );
  }

  // Keeping work for --incremental

  /** Marks the tasks that the job reuses as used, and removes those that no job can reuse any more. */
  #renewSharedTasks({ tasks, resumed }: Offer, commits: TaskCommit[]): void {
    const store = this.#store as LocalStore;
    const usedIds = new Set(commits.map(({ attempt }) => attempt.id));
    const unused: StoredTask[] = [];
    for (const task of tasks as StoredTask[]) {
      const { id } = task.attempt;
      if (usedIds.delete(id)) {
        store.noteUse(this.#recipe, id);
        this.#sharedBytes += store.sizeOfTask(this.#recipe, id);
      } else {
        unused.push(task);
      }
    }
    const inputs = unused.length === 0 ? [] : (this.#header as JournalHeader).inputs;
    const current = new Map(inputs.map((input) => [taggedId(input.name, input.tag), input]));
    for (const task of unused)
      if (isSuperseded(task, current)) store.removeTask(this.#recipe, task.attempt.id);
    store.setCommand(this.#recipe, this.#command);
    // A killed job had no time to share its checkpoints. Unlike its commits, they are all the work of its own programs.
    if (!resumed || recipeIdOf(resumed.keys.recipe) !== this.#recipe) return;
    for (const { commit, to } of resumed.checkpoints ?? [])
      if (usedIds.has(commit.attempt.id)) this.#share(locatedIn(this.#links, commit), to, resumed);
  }

  /** Adds a finished task of `job`, or a checkpoint, to those that later incremental jobs can reuse. */
  #share(commit: TaskCommit, to?: Position, job: JournalHeader = this.#header as JournalHeader): void {
    if (!this.#shares || !isFirstMaple(commit)) return;
    const task = { ...keptTaskOf(job, commit, to), workingFolder: workingFolder() };
    if (task.inputs.every(({ version }) => version === undefined)) return;
    // What is shared after the end is known to be quick, so a Ctrl-C does not stop it.
    const signal = this.#hasEnded ? undefined : this.#context.signal;
    this.#sharing = this.#sharing.then(() => this.#addSharedTask(task, signal));
  }

  async #addSharedTask(task: StoredTask, signal: AbortSignal | undefined): Promise<void> {
    const store = this.#store as LocalStore;
    const { id } = task.attempt;
    const source = outputPathOf(task.outcome.result);
    const sizeBytes = source === undefined ? 0 : sizeInChecksum(task.outcome.checksum ?? '0');
    if (this.#sharedBytes + sizeBytes > store.limitBytes) return this.#warnOfLimit();
    try {
      store.makeRecipeFolder(this.#recipe, this.#command);
      if (source !== undefined) await this.#storeOutput(source, id, sizeBytes, signal);
      store.addTask(this.#recipe, task);
      this.#sharedBytes += sizeBytes;
    } catch (error) {
      store.removeTask(this.#recipe, id);
      // Something is missing only if `cache --clear` has removed it, or if it has given way on a full disk.
      if (!signal?.aborted && errorCode(error) !== 'ENOENT') this.#warnOfStore(error);
    }
  }

  async #storeOutput(source: string, id: string, sizeBytes: number, signal?: AbortSignal): Promise<void> {
    const store = this.#store as LocalStore;
    const target = store.placeOfTask(this.#recipe, id);
    try {
      linkPrivately(source, target);
    } catch {
      if (isLowOnSpace(store.folder, sizeBytes))
        store.makeRoom(store.folder, (other) => this.holds(other), sizeBytes);
      if (isLowOnSpace(store.folder, sizeBytes)) throw new Error('its disk is nearly full');
      await copyPrivately(source, target, signal);
    }
  }
}
