// The replicated table of jobs: its entries in the Raft log, and its snapshots. It decides nothing. The master
// applies the rules in `queue.ts` and proposes what they say, and every node's `apply` only records that.
//
// Entries and snapshots are a stored format: a released entry keeps its meaning, and a new meaning gets a new type.
// No record is changed in place, because a snapshot may be reading it.

import { KIB, NewerReleaseError, OperationError, quote } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { slicesOf } from '../../sdfs/batches.ts';
import type { JobData } from '../../sdfs/state/job-data.ts';
import type { FileRange, TaskResult } from '../../workers/task.ts';
import { CommitTable, type AttemptBatch, type AttemptRecord, type TaskCommit } from '../attempts.ts';
import type { CompletedBundle } from '../executor/methods.ts';
import { parseLocator } from '../locators.ts';
import { hasEnded, jobIdOf, type JobTotals, type JobView } from '../methods.ts';
import type { FailedAttempt } from '../report.ts';
import { commandOf, makesFolder, wholeJobOptions, type JobSpec } from '../spec.ts';
import type { PinnedInput, Sources } from './inputs.ts';
import type { Layout } from './layout.ts';
import { publish, type Output } from './outputs.ts';
import {
  isVersion1,
  replayVersion1,
  specFromVersion1,
  type Version1Command,
  type Version1Spec,
} from './version-1.ts';

const SNAPSHOT_VERSION = 2;
const ITEMS_PER_CHUNK = 1000;
/** A UTF-16 unit of JSON takes at most three bytes when it is quoted again, and an entry may have 1 MiB. */
const PIECE_LENGTH = 256 * KIB;
export const MAX_ENDED_JOBS = 200;
/** The history keeps this many attempts of one job, and twice as many of all jobs together. */
export const MAX_ATTEMPTS_PER_JOB = 10_000;

export type JobEnding =
  | { state: 'succeeded'; output: Output; totals: JobTotals }
  | { state: 'failed'; error: string; failed?: FailedAttempt | undefined; exitStatus?: number }
  | { state: 'cancelled' };

export type JobCommand =
  | { type: 'jobs.queue'; spec: JobSpec; requestId?: string; nowMs: number }
  /** It gives a queued job the bundle that has its late files, and a `maple` the recipe that follows from that. */
  | ({ type: 'jobs.bundle'; job: string; recipe?: string | undefined } & CompletedBundle)
  /** It pins some of a queued job's inputs, from the one at `offset` on. The job's start has the rest. */
  | { type: 'jobs.inputs'; job: string; offset: number; inputs: PinnedInput[] }
  | ({ type: 'jobs.start'; job: string; offset: number; sources: Sources; nowMs: number } & Pick<
      JobView,
      'matches' | 'skips'
    >)
  | { type: 'jobs.plan'; job: string; layout: Layout }
  | ({ type: 'jobs.progress'; job: string } & AttemptBatch)
  /** It also publishes the job's output and frees its scratch. Unless the job succeeds, its `dependents` fail. */
  | {
      type: 'jobs.end';
      job: string;
      nowMs: number;
      ending: JobEnding;
      attempts: AttemptRecord[];
      dependents?: { job: string; error: string }[];
    }
  | { type: 'jobs.release-result'; job: string }
  /** A piece of the JSON of a command that is too large for one entry. The last piece applies the command. */
  | { type: 'jobs.piece'; index: number; count: number; text: string };

export type CommandOf<Type> = Extract<JobCommand, { type: Type }>;

export interface JobResult {
  job?: string;
  refusal?: string;
  message?: string;
}

export type JobRecord = Readonly<
  Omit<JobView, 'waitsFor' | 'jobsAhead' | 'progress' | 'keptResult'> & {
    /** It stays in the history while it has a result, even an empty one. Version 1 did not always set this. */
    keepsEmptyResult?: true;
  }
>;

export interface JobEntry {
  record: JobRecord;
  /** Those that have ended, in that order. */
  attempts: AttemptRecord[];
  /** How many tasks the history had no room for. */
  omittedTasks: number;
  /** That of its submission, by which a client's repeat of the call is recognised. */
  requestId?: string | undefined;
}

export interface QueuedJob {
  readonly id: string;
  readonly spec: JobSpec;
  /** Of the spec's JSON. */
  readonly sizeBytes: number;
  /** Those that have been pinned for its start so far. */
  readonly inputs: PinnedInput[];
}

export interface RunningJob {
  readonly id: string;
  readonly spec: JobSpec;
  readonly sources: Sources;
  readonly commits: CommitTable;
  /** The attempts whose start is recorded, and whose end is not. By id. */
  readonly started: Map<string, AttemptRecord>;
  layout?: Layout | undefined;
}

/** Each map is by job id, in the order of submission. */
interface Tables {
  lastNumber: number;
  jobs: Map<string, JobEntry>;
  queued: Map<string, QueuedJob>;
  running: Map<string, RunningJob>;
  /** Of the large command that is arriving. */
  pieces: string[];
}

function emptyTables(): Tables {
  return { lastNumber: 0, jobs: new Map(), queued: new Map(), running: new Map(), pieces: [] };
}

/** Cuts a command into entries. They must be committed in order, with no other command's pieces among them. */
export function inPieces(command: JobCommand, pieceLength = PIECE_LENGTH): JobCommand[] {
  const json = JSON.stringify(command);
  const count = Math.ceil(json.length / pieceLength);
  if (count === 1) return [command];
  return Array.from({ length: count }, (_, index) => ({
    type: 'jobs.piece',
    index,
    count,
    text: json.slice(index * pieceLength, (index + 1) * pieceLength),
  }));
}

/** Returns the refusal that the action throws, if it throws one. */
function refusalOf(action: () => unknown): OperationError | undefined {
  try {
    action();
    return undefined;
  } catch (error) {
    if (error instanceof OperationError && !(error instanceof NewerReleaseError)) return error;
    throw error;
  }
}

export class JobTable {
  /** It is called in the middle of `apply`, whenever a job's state changes. */
  onChange: (record: JobRecord) => void = () => undefined;
  readonly data: JobData;
  #tables = emptyTables();

  constructor(data: JobData) {
    this.data = data;
  }

  /** The history, and the jobs that have not ended. */
  get jobs(): ReadonlyMap<string, Readonly<JobEntry>> {
    return this.#tables.jobs;
  }

  get queued(): ReadonlyMap<string, QueuedJob> {
    return this.#tables.queued;
  }

  get running(): ReadonlyMap<string, RunningJob> {
    return this.#tables.running;
  }

  get isIdle(): boolean {
    return this.queued.size + this.running.size === 0;
  }

  /** It is false for a job that this node's copy of the Raft log has not reached yet. */
  isOver(id: string): boolean {
    const entry = this.jobs.get(id);
    return entry ? hasEnded(entry.record) : Number(id.slice('job-'.length)) <= this.#tables.lastNumber;
  }

  jobOfRequest(requestId: string): string | undefined {
    return this.jobs.values().find((entry) => entry.requestId === requestId)?.record.id;
  }

  apply(command: JobCommand | Version1Command): JobResult {
    let result: JobResult = {};
    const refusal = refusalOf(() => {
      result = this.#apply(command) ?? {};
    });
    return refusal ? { refusal: (refusal as RpcError).code ?? 'failed', message: refusal.message } : result;
  }

  snapshot(): Iterable<string> {
    return writeSnapshot(this.#tables);
  }

  startRestore(): { add(chunk: string): void; finish(): void } {
    const reader = new SnapshotReader();
    return {
      add: (chunk) => reader.add(chunk),
      finish: (): void => {
        this.#tables = reader.tables;
      },
    };
  }

  #apply(command: JobCommand | Version1Command): JobResult | void {
    if (isVersion1(command)) return replayVersion1(this, command);
    const { type } = command;
    switch (type) {
      case 'jobs.queue':
        return { job: this.queue(command) };
      case 'jobs.bundle':
        return this.#replaceBundle(command);
      case 'jobs.inputs':
        return this.#addInputs(command);
      case 'jobs.start':
        return this.#start(command);
      case 'jobs.plan':
        return this.#layOut(command);
      case 'jobs.progress':
        return this.#progress(command);
      case 'jobs.end':
        return this.end(command);
      case 'jobs.release-result':
        return this.#releaseResult(command.job);
      case 'jobs.piece':
        return this.#addPiece(command);
      default:
        throw new NewerReleaseError(`The log has an entry of type ${quote(type satisfies never)}`);
    }
  }

  /** Only `apply` may call it, directly or through the replay of version 1. */
  queue(
    { spec, requestId, nowMs }: CommandOf<'jobs.queue'>,
    { keepsEmptyResult = true, sizeBytes = JSON.stringify(spec).length } = {},
  ): string {
    const known = requestId === undefined ? undefined : this.jobOfRequest(requestId);
    if (known !== undefined) return known;
    const uploadIds = new Set(spec.uploadIds);
    for (const uploadId of uploadIds) this.data.checkAdopt(uploadId);
    const id = jobIdOf(String(++this.#tables.lastNumber));
    for (const uploadId of uploadIds) this.data.adopt(id, uploadId);
    const command = commandOf(spec);
    const compression = command === 'run' ? spec.stages.at(-1)?.compression : undefined;
    const searchIndex = spec.output.kind === 'result' ? spec.output.searchIndex : undefined;
    const { name, priority = 'normal' } = wholeJobOptions(spec);
    const record: JobRecord = {
      id,
      command,
      description: spec.description,
      ...spec.submission,
      ...(name && { name }),
      ...(priority !== 'normal' && { priority }),
      state: 'queued',
      submittedMs: nowMs,
      ...(makesFolder(spec) && { isFolder: true }),
      ...(compression && { compression }),
      ...(searchIndex && { searchIndex }),
      ...(keepsEmptyResult && { keepsEmptyResult }),
    };
    this.#tables.jobs.set(id, { record, attempts: [], omittedTasks: 0, requestId });
    this.#tables.queued.set(id, { id, spec, sizeBytes, inputs: [] });
    this.onChange(record);
    return id;
  }

  #replaceBundle({ job, bundle, uploadId, recipe }: CommandOf<'jobs.bundle'>): void {
    const queued = this.queued.get(job);
    if (queued === undefined) return;
    this.data.adopt(job, uploadId);
    const { spec } = queued;
    if (spec.bundle) this.data.release(job, [spec.bundle.fileId]);
    const shipped = spec.shipped?.map(({ source }) => ({ source }));
    const output = spec.output.kind === 'prefix' ? { ...spec.output, recipe } : spec.output;
    this.#tables.queued.set(job, { ...queued, spec: { ...spec, bundle, shipped, output } });
  }

  /** A master that lists the inputs again starts from offset 0. What was pinned before stays so until the job ends. */
  #addInputs({ job, offset, inputs }: Omit<CommandOf<'jobs.inputs'>, 'type'>): void {
    const queued = this.queued.get(job);
    if (queued === undefined) return;
    if (offset > queued.inputs.length)
      throw new RpcError('no-master', 'The master changed during the request.');
    const fileIds = inputs.map(({ fileId }) => fileId);
    this.data.pin(job, fileIds);
    queued.inputs.length = offset;
    for (const input of inputs) queued.inputs.push(input);
  }

  #start({ job: id, offset, sources, matches, skips, nowMs }: CommandOf<'jobs.start'>): void {
    const queued = this.queued.get(id);
    if (queued === undefined) return;
    if (sources.keyed) this.data.pin(id, [sources.keyed.version.id]);
    this.#addInputs({ job: id, offset, inputs: sources.inputs });
    const { spec, inputs } = queued;
    this.#tables.queued.delete(id);
    this.#tables.running.set(id, {
      id,
      spec,
      sources: { ...sources, inputs },
      commits: new CommitTable(),
      started: new Map(),
    });
    this.#change(id, { state: 'running', startedMs: nowMs, matches, skips });
  }

  /** The first layout counts, unless another release made it. Its commits then fit none of the new tasks. */
  #layOut({ job, layout }: CommandOf<'jobs.plan'>): void {
    const running = this.running.get(job);
    if (running === undefined || running.layout?.planVersion === layout.planVersion) return;
    if (running.layout !== undefined) running.commits.discardFrom(0);
    running.layout = layout;
  }

  #progress({ job, commits, attempts, started = [], freesBelow }: CommandOf<'jobs.progress'>): void {
    const running = this.running.get(job);
    if (running === undefined) return;
    const recorded = this.#entryOf(job).attempts;
    for (const attempt of started) running.started.set(attempt.id, attempt);
    for (const attempt of [...attempts, ...commits.map((commit) => this.#commit(running, commit))]) {
      running.started.delete(attempt.id);
      recorded.push(attempt);
    }
    if (freesBelow !== undefined) this.#freeOutputs(running, freesBelow);
  }

  /** Side files stay, because they are part of the job's result. */
  #freeOutputs({ id, commits }: RunningJob, belowPhase: number): void {
    const ranges = commits.keptBelow(belowPhase).flatMap(({ outcome }) => outputsOf(outcome.result));
    this.data.releaseScratch(id, objectIdsOf(ranges));
    commits.freedBelow = Math.max(commits.freedBelow, belowPhase);
  }

  #commit({ id, commits }: RunningJob, commit: TaskCommit): AttemptRecord {
    const { attempt, outcome } = commit;
    if (!commits.accepts(commit)) return { ...attempt, state: 'killed' };
    const refusal = refusalOf(() => outcome.uploadId && this.data.adopt(id, outcome.uploadId));
    if (refusal) return { ...attempt, state: 'lost', error: refusal.message };
    commits.add(commit);
    return attempt;
  }

  /** Only `apply` may call it. Without `keepsReplaced`, a file that the output replaces does not go to the trash. */
  end({ job, nowMs, ending, attempts, dependents }: CommandOf<'jobs.end'>, keepsReplaced = true): void {
    if (!this.running.has(job) && !this.queued.has(job)) return;
    const entry = this.#entryOf(job);
    for (const attempt of attempts) entry.attempts.push(attempt);
    this.#close(
      job,
      ending.state === 'succeeded' ? this.#publish(job, ending, nowMs, keepsReplaced) : ending,
      nowMs,
    );
    if (dependents && entry.record.state !== 'succeeded') {
      for (const { job: id, error } of dependents)
        if (this.queued.has(id)) this.#close(id, { state: 'failed', error }, nowMs);
    }
    trimHistory(this.#tables.jobs);
  }

  /** A job fails after all if its output's name was taken while it ran. */
  #publish(
    id: string,
    { output, totals }: Extract<JobEnding, { state: 'succeeded' }>,
    nowMs: number,
    keepsReplaced: boolean,
  ): Partial<JobRecord> {
    const job = this.running.get(id) as RunningJob;
    const origin = keepsReplaced ? { by: id, atMs: nowMs } : undefined;
    let result: JobRecord['result'];
    const refusal = refusalOf(() => {
      result = publish(this.data, job, output, { nowMs, origin });
    });
    if (refusal) return { state: 'failed', error: refusal.message };
    const { warning } = job.sources;
    const warnings = warning ? [warning, ...(totals.warnings ?? [])] : totals.warnings;
    return { state: 'succeeded', totals: { ...totals, warnings }, result };
  }

  #close(id: string, ending: Partial<JobRecord>, nowMs: number): void {
    const job = this.running.get(id) ?? this.queued.get(id);
    const countersSoFar = ending.totals ? undefined : this.running.get(id)?.commits.counters();
    this.#tables.running.delete(id);
    this.#tables.queued.delete(id);
    const resultIds = new Set(ending.result?.map(({ fileId }) => fileId));
    const scratchIds = scratchIdsOf(job as RunningJob | QueuedJob).filter((each) => !resultIds.has(each));
    this.data.releaseScratch(id, scratchIds);
    const pinnedIds = this.data.heldBy(id).flatMap((object) => (resultIds.has(object.id) ? [] : object.id));
    this.data.release(id, pinnedIds);
    this.#change(id, { ...ending, countersSoFar, endedMs: nowMs });
  }

  #releaseResult(id: string): void {
    const entry = this.#tables.jobs.get(id);
    if (entry?.record.result === undefined) return;
    this.data.release(id);
    entry.record = { ...entry.record, result: undefined };
  }

  #addPiece({ index, count, text }: CommandOf<'jobs.piece'>): JobResult | void {
    if (index === 0) this.#tables.pieces = [];
    const { pieces } = this.#tables;
    if (index !== pieces.length) throw new RpcError('no-master', 'The master changed during the request.');
    if (pieces.push(text) < count) return;
    this.#tables.pieces = [];
    return this.#apply(JSON.parse(pieces.join('')) as JobCommand | Version1Command);
  }

  #entryOf(id: string): JobEntry {
    return this.#tables.jobs.get(id) as JobEntry;
  }

  #change(id: string, changes: Partial<JobRecord>): void {
    const entry = this.#entryOf(id);
    entry.record = { ...entry.record, ...changes };
    this.onChange(entry.record);
  }
}

function outputsOf({ lines, runs = [] }: TaskResult): FileRange[] {
  return lines ? [lines, ...runs] : runs;
}

/** Local runs have no object. */
function objectIdsOf(ranges: FileRange[]): string[] {
  return ranges.flatMap(({ path }) => {
    const located = parseLocator(path);
    return located.kind === 'replicated' ? located.fileId : [];
  });
}

/** The objects that the job's client uploaded for it and that its tasks wrote, but not the files that it has pinned. */
function scratchIdsOf(job: RunningJob | QueuedJob): string[] {
  const { inputs, bundle } = job.spec;
  const sources = inputs.kind === 'files' ? inputs.sources : [];
  const uploadedIds = sources.flatMap((source) => ('fileId' in source ? source.fileId : []));
  const results =
    'commits' in job ? job.commits.keptBelow(Infinity).map(({ outcome }) => outcome.result) : [];
  const ranges = results.flatMap((result) => [...outputsOf(result), ...(result.sideFiles ?? [])]);
  return [...uploadedIds, ...(bundle ? [bundle.fileId] : []), ...objectIdsOf(ranges)];
}

/** A job whose result has not been fetched yet stays, however old it is. */
function trimHistory(jobs: Map<string, JobEntry>): void {
  const ended = [...jobs.values()].filter(({ record }) => hasEnded(record));
  let room = 2 * MAX_ATTEMPTS_PER_JOB;
  for (const [age, entry] of ended.reverse().entries()) {
    trimAttempts(entry, Math.min(room, MAX_ATTEMPTS_PER_JOB));
    room -= entry.attempts.length;
    const { id, result, keepsEmptyResult } = entry.record;
    const isAwaited = result !== undefined && (result.length > 0 || keepsEmptyResult);
    if (age >= MAX_ENDED_JOBS && !isAwaited) jobs.delete(id);
  }
}

/** It drops whole tasks, and keeps first those that had a failure. */
function trimAttempts(entry: JobEntry, room: number): void {
  if (entry.attempts.length <= room) return;
  const tasks = [...Map.groupBy(entry.attempts, ({ task }) => task).values()];
  const hadFailure = (attempts: AttemptRecord[]): number =>
    Number(attempts.some(({ state }) => state === 'failed'));
  const kept: AttemptRecord[][] = [];
  let count = 0;
  for (const attempts of tasks.sort((a, b) => hadFailure(b) - hadFailure(a))) {
    count += attempts.length;
    if (count <= room) kept.push(attempts);
  }
  entry.omittedTasks += tasks.length - kept.length;
  entry.attempts = kept.flat();
}

type RunningRow<Spec> = {
  id: string;
  spec: Spec;
  layout?: Layout;
  revision: number;
  freedBelow?: number;
  started?: AttemptRecord[];
} & Omit<Sources, 'inputs'>;

/** A chunk of `attempts`, `inputs` or `commits` belongs to the job before it. */
type Chunk =
  | ['head', { version: number; lastNumber: number }]
  | ['piece', string]
  | ['job', Omit<JobEntry, 'attempts'>]
  | ['attempts', AttemptRecord[]]
  | ['queued', Omit<QueuedJob, 'inputs'>]
  | ['running', RunningRow<JobSpec>]
  | ['inputs', PinnedInput[]]
  | ['commits', TaskCommit[]]
  /** Version 1 has these two in place of `queued` and `running`. */
  | ['waiting', [string, { spec: Version1Spec; sizeBytes: number }]]
  | ['active', RunningRow<Version1Spec>];

/** It copies only the lists at once, and turns each chunk into text when that is asked for. */
function writeSnapshot({ lastNumber, jobs, queued, running, pieces }: Tables): Iterable<string> {
  const chunks: Chunk[] = [['head', { version: SNAPSHOT_VERSION, lastNumber }]];
  for (const piece of pieces) chunks.push(['piece', piece]);
  for (const { attempts, ...entry } of jobs.values()) {
    chunks.push(['job', entry]);
    for (const slice of slicesOf(attempts, ITEMS_PER_CHUNK)) chunks.push(['attempts', slice]);
  }
  for (const { inputs, ...job } of queued.values()) {
    chunks.push(['queued', job]);
    for (const slice of slicesOf(inputs, ITEMS_PER_CHUNK)) chunks.push(['inputs', slice]);
  }
  for (const { id, spec, sources, layout, commits, started } of running.values()) {
    const { inputs, ...rest } = sources;
    const { revision, freedBelow } = commits;
    chunks.push([
      'running',
      { id, spec, ...rest, layout, revision, freedBelow, started: [...started.values()] },
    ]);
    for (const slice of slicesOf(inputs, ITEMS_PER_CHUNK)) chunks.push(['inputs', slice]);
    for (const slice of slicesOf(commits.all(), ITEMS_PER_CHUNK / 10)) chunks.push(['commits', slice]);
  }
  return chunks.values().map((chunk) => JSON.stringify(chunk));
}

class SnapshotReader {
  readonly tables = emptyTables();
  #attempts: AttemptRecord[] = [];
  #inputs: PinnedInput[] = [];
  #commits = new CommitTable();

  add(chunk: string): void {
    const [kind, value] = JSON.parse(chunk) as Chunk;
    switch (kind) {
      case 'head':
        if (![1, SNAPSHOT_VERSION].includes(value.version))
          throw new NewerReleaseError(`The snapshot of the jobs has format ${value.version}`);
        this.tables.lastNumber = value.lastNumber;
        break;
      case 'piece':
        this.tables.pieces.push(value);
        break;
      case 'job':
        this.#attempts = [];
        this.tables.jobs.set(value.record.id, { ...value, attempts: this.#attempts });
        break;
      case 'attempts':
        this.#attempts.push(...value);
        break;
      case 'queued':
        return this.#addQueued(value);
      case 'waiting':
        return this.#addQueued({ id: value[0], ...value[1], spec: specFromVersion1(value[1].spec) });
      case 'running':
        return this.#addRunning(value);
      case 'active':
        return this.#addRunning({ ...value, spec: specFromVersion1(value.spec) });
      case 'inputs':
        this.#inputs.push(...value);
        break;
      case 'commits':
        for (const commit of value) this.#commits.add(commit);
        break;
      default:
        throw new NewerReleaseError(
          `The snapshot of the jobs has a row of kind ${quote(kind satisfies never)}`,
        );
    }
  }

  #addQueued(job: Omit<QueuedJob, 'inputs'>): void {
    this.#inputs = [];
    this.tables.queued.set(job.id, { ...job, inputs: this.#inputs });
  }

  #addRunning(row: RunningRow<JobSpec>): void {
    const { id, spec, layout, revision, freedBelow = 0, started: records = [], ...rest } = row;
    this.#inputs = [];
    this.#commits = new CommitTable();
    this.#commits.revision = revision;
    this.#commits.freedBelow = freedBelow;
    const started = new Map(records.map((record) => [record.id, record]));
    const sources = { ...rest, inputs: this.#inputs };
    this.tables.running.set(id, { id, spec, sources, layout, commits: this.#commits, started });
  }
}
