// The replicated state of jobs: the queue, the running job and the history. It has no clock, and runs no plan.
// The entry that ends a job also publishes its output, frees its scratch and starts the next job.

import {
  MIB,
  NewerReleaseError,
  OperationError,
  USAGE_STATUS,
  formatSize,
  quote,
} from '../../../base/index.ts';
import { RpcError } from '../../../net/index.ts';
import type { JobData } from '../../../sdfs/index.ts';
import { hasEnded } from '../../cluster/methods.ts';
import type { JobSpec } from '../../cluster/spec.ts';
import { ActiveJob } from './active-job.ts';
import { checkOutput, findSources, makesFolder, outputNameOf, publish } from './job-files.ts';
import type { AttemptRecord, JobCommand, JobRecord, JobResult, TaskCommit } from './records.ts';
import { emptyTables, snapshotReader, trimHistory, writeSnapshot, type JobEntry } from './tables.ts';

export const MAX_QUEUED_JOBS = 1000;
const MAX_QUEUED_BYTES = 64 * MIB;

type CommandOf<Type> = Extract<JobCommand, { type: Type }>;

/** The id of the job that a user means by `7` or `job-7`. The zeros keep `grep job-0007` from finding job 70. */
export function jobIdOf(text: string): string {
  const digits = /^(?:job-)?0*(\d+)$/i.exec(text)?.[1];
  return digits === undefined ? text : `job-${digits.padStart(4, '0')}`;
}

/** Returns the refusal, if that is what the action throws. */
function refusalOf(action: () => void): OperationError | undefined {
  try {
    return void action();
  } catch (error) {
    if (error instanceof OperationError && !(error instanceof NewerReleaseError)) return error;
    throw error;
  }
}

export class JobQueue {
  /** Told in the middle of `apply`, whenever a job's state changes. */
  onChange: (record: JobRecord) => void = () => undefined;
  readonly #data: JobData;
  #tables = emptyTables();

  constructor(data: JobData) {
    this.#data = data;
  }

  get active(): ActiveJob | undefined {
    return this.#tables.active;
  }

  /** In order of submission. */
  get jobs(): ReadonlyMap<string, Readonly<JobEntry>> {
    return this.#tables.jobs;
  }

  /** False for a job that this copy of the log has not heard of yet. */
  isOver(id: string): boolean {
    const entry = this.jobs.get(id);
    return entry ? hasEnded(entry.record) : Number(id.slice('job-'.length)) <= this.#tables.lastNumber;
  }

  apply(command: JobCommand): JobResult {
    let result: JobResult = {};
    const refusal = refusalOf(() => (result = this.#run(command) ?? {}));
    return refusal ? { refusal: (refusal as RpcError).code ?? 'failed', message: refusal.message } : result;
  }

  snapshot(): Iterable<string> {
    return writeSnapshot(this.#tables);
  }

  startRestore(): { add(chunk: string): void; finish(): void } {
    const tables = emptyTables();
    return { add: snapshotReader(tables), finish: () => void (this.#tables = tables) };
  }

  #run(command: JobCommand): JobResult | void {
    const { type } = command;
    switch (type) {
      case 'jobs.submit':
        return { job: this.#submit(command) };
      case 'jobs.piece':
        return this.#addPiece(command);
      case 'jobs.release-result':
        return this.#releaseResult(command.job);
      case 'jobs.plan':
      case 'jobs.progress':
      case 'jobs.succeed':
      case 'jobs.fail':
      case 'jobs.cancel':
        return this.#advance(command);
      default:
        throw new NewerReleaseError(`The log has an entry of type ${quote(type satisfies never)}`);
    }
  }

  #releaseResult(id: string): void {
    const entry = this.#tables.jobs.get(id);
    if (entry?.record.result === undefined) return;
    this.#data.release(id);
    entry.record = { ...entry.record, result: undefined };
  }

  #advance(command: Exclude<Extract<JobCommand, { job: string }>, CommandOf<'jobs.release-result'>>): void {
    const entry = this.#tables.jobs.get(command.job);
    if (entry === undefined || hasEnded(entry.record)) return;
    const active = this.active?.id === command.job ? this.active : undefined;
    if (command.type === 'jobs.plan') return active?.layOut(command.layout);
    for (const attempt of command.attempts) entry.attempts.push(attempt);
    switch (command.type) {
      case 'jobs.progress':
        for (const commit of command.commits) if (active) entry.attempts.push(this.#commit(active, commit));
        return;
      case 'jobs.succeed':
        if (active?.revision === command.revision) this.#succeed(entry, active, command);
        break;
      case 'jobs.fail':
        this.#end(entry, { state: 'failed', error: command.error, failed: command.failed }, command.nowMs);
        break;
      case 'jobs.cancel':
        this.#end(entry, { state: 'cancelled' }, command.nowMs);
    }
    this.#startNext(command.nowMs);
    trimHistory(this.#tables);
  }

  #addPiece({ index, count, text }: CommandOf<'jobs.piece'>): JobResult | void {
    if (index === 0) this.#tables.pieces = [];
    const { pieces } = this.#tables;
    if (index !== pieces.length) throw new RpcError('no-master', 'The master changed during the request.');
    if (pieces.push(text) < count) return;
    this.#tables.pieces = [];
    return this.#run(JSON.parse(pieces.join('')) as JobCommand);
  }

  #submit({ spec, nowMs, keepsEmptyResult }: CommandOf<'jobs.submit'>): string {
    const sizeBytes = JSON.stringify(spec).length;
    this.#checkRoom(sizeBytes);
    const uploadIds = [...new Set(spec.uploadIds)];
    for (const uploadId of uploadIds) this.#data.checkAdopt(uploadId);
    const found = this.#checkAgainstQueue(spec, uploadIds);
    const id = jobIdOf(String(++this.#tables.lastNumber));
    for (const uploadId of uploadIds) this.#data.adopt(id, uploadId);
    const { command, description } = spec;
    const compression = spec.command === 'run' ? spec.stages.at(-1)?.compression : undefined;
    const record: JobRecord = {
      id,
      command,
      description,
      state: 'queued',
      submittedMs: nowMs,
      ...(makesFolder(spec) && { isFolder: true }),
      ...(compression && { compression }),
      ...(spec.command === 'run' && spec.searchIndex && { searchIndex: spec.searchIndex }),
      ...(keepsEmptyResult && { keepsEmptyResult }),
    };
    const entry = { record, attempts: [], omittedTasks: 0 };
    this.#tables.jobs.set(id, entry);
    this.onChange(record);
    if (found && !this.active) this.#start(entry, spec, found, nowMs);
    else this.#tables.waiting.set(id, { spec, sizeBytes });
    return id;
  }

  #checkRoom(sizeBytes: number): void {
    const waiting = [...this.#tables.waiting.values()];
    const queuedBytes = waiting.reduce((total, job) => total + job.sizeBytes, sizeBytes);
    if (waiting.length < MAX_QUEUED_JOBS && queuedBytes <= MAX_QUEUED_BYTES) return;
    throw new RpcError(
      'queue-full',
      `The queue is full: it takes ${MAX_QUEUED_JOBS} jobs, with ${formatSize(MAX_QUEUED_BYTES)} of names and ` +
        'options in all. Wait for some to finish, or cancel some.',
    );
  }

  /** Refuses what no job ahead can put right. Returns the sources, unless one of those jobs may change them. */
  #checkAgainstQueue(spec: JobSpec, uploadIds: string[]): ReturnType<typeof findSources> | undefined {
    const ahead = [...(this.active ? [this.active] : []), ...this.#tables.waiting.values()].map(
      (job) => job.spec,
    );
    const output = outputNameOf(spec);
    const mayFreeOutput = (other: JobSpec): boolean =>
      other.command === 'juice'
        ? other.deleteInput && other.prefix === output
        : other.command === 'maple' && spec.command === 'maple' && spec.append && other.prefix === output;
    const mayMakeInput = (other: JobSpec): boolean =>
      spec.command === 'juice'
        ? other.command === 'maple' && other.prefix === spec.prefix
        : other.command !== 'maple' && other.output !== undefined;
    if (!ahead.some(mayFreeOutput)) checkOutput(this.#data, spec);
    // Which sources an append skips depends on what the PREFIX holds when it starts.
    const isUnsettled =
      spec.command === 'maple' && spec.recipe !== undefined && spec.append && ahead.some(mayFreeOutput);
    return isUnsettled || ahead.some(mayMakeInput) ? undefined : findSources(this.#data, spec, uploadIds);
  }

  #startNext(nowMs: number): void {
    for (const [id, { spec }] of this.#tables.waiting) {
      if (this.active) return;
      const entry = this.#tables.jobs.get(id) as JobEntry;
      const refusal = refusalOf(() => {
        checkOutput(this.#data, spec);
        this.#start(entry, spec, findSources(this.#data, spec, [id]), nowMs);
      });
      if (refusal)
        this.#end(entry, { state: 'failed', error: refusal.message, exitStatus: USAGE_STATUS }, nowMs);
    }
  }

  #start(
    entry: JobEntry,
    spec: JobSpec,
    { matches, skips, ...sources }: ReturnType<typeof findSources>,
    nowMs: number,
  ): void {
    const { id } = entry.record;
    this.#data.pin(
      id,
      sources.keyed ? [sources.keyed.version.id] : sources.inputs.map(({ fileId }) => fileId),
    );
    this.#tables.waiting.delete(id);
    this.#tables.active = new ActiveJob(id, spec, sources);
    entry.record = { ...entry.record, state: 'running', startedMs: nowMs, matches, skips };
    this.onChange(entry.record);
  }

  #commit(active: ActiveJob, commit: TaskCommit): AttemptRecord {
    const { attempt, outcome } = commit;
    if (!active.accepts(commit)) return { ...attempt, state: 'killed' };
    const refusal = refusalOf(() => outcome.uploadId && this.#data.adopt(active.id, outcome.uploadId));
    if (refusal) return { ...attempt, state: 'lost', error: refusal.message };
    active.add(commit);
    return attempt;
  }

  #succeed(entry: JobEntry, active: ActiveJob, command: CommandOf<'jobs.succeed'>): void {
    const { totals, nowMs } = command;
    const { warning } = active.sources;
    const warned = warning ? { ...totals, warnings: [warning, ...(totals.warnings ?? [])] } : totals;
    let result: JobRecord['result'];
    const refusal = refusalOf(() => (result = publish(this.#data, active, command)));
    this.#end(
      entry,
      refusal ? { state: 'failed', error: refusal.message } : { state: 'succeeded', totals: warned, result },
      nowMs,
    );
  }

  #end(entry: JobEntry, ending: Partial<JobRecord>, nowMs: number): void {
    const { id } = entry.record;
    const { active, waiting } = this.#tables;
    const spec = active?.id === id ? active.spec : waiting.get(id)?.spec;
    const behind = [...waiting.keys()];
    if (active?.id === id) this.#tables.active = undefined;
    waiting.delete(id);
    const resultIds = new Set(ending.result?.map(({ fileId }) => fileId));
    const isScratch = (fileId: string): boolean => !resultIds.has(fileId);
    this.#data.release(
      id,
      this.#data
        .heldBy(id)
        .map((object) => object.id)
        .filter(isScratch),
    );
    const countersSoFar = active?.id === id && !ending.totals ? active.counters() : undefined;
    entry.record = { ...entry.record, ...ending, countersSoFar, endedMs: nowMs };
    this.onChange(entry.record);
    if (spec?.command === 'maple' && ending.state !== 'succeeded')
      this.#failJuicesOf(entry.record, spec.prefix, behind.slice(behind.indexOf(id) + 1));
  }

  /** They would read no keys, or older ones. A later maple that replaces the keys shields those behind it. */
  #failJuicesOf({ id, state, endedMs = 0 }: JobRecord, prefix: string, behind: string[]): void {
    const error = `Its maple, ${id}, ${state === 'failed' ? 'failed' : 'was cancelled'}. Run both again.`;
    for (const laterId of behind) {
      const spec = this.#tables.waiting.get(laterId)?.spec;
      if (spec === undefined || spec.command === 'run' || spec.prefix !== prefix) continue;
      if (spec.command === 'juice')
        this.#end(this.#tables.jobs.get(laterId) as JobEntry, { state: 'failed', error }, endedMs);
      else if (!spec.append) return;
    }
  }
}
