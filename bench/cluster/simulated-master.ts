// Runs one very large job through the real replicated state, job manager and scheduler, over a namespace that is filled
// directly. It measures the longest turn of the event loop and the largest Raft entry. Executors finish tasks at once.

import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { GIB, MIB } from '../../src/base/index.ts';
import type { AttemptStatus, TaskAssignment } from '../../src/jobs/executor/methods.ts';
import { replicatedLocator } from '../../src/jobs/locators.ts';
import { JobManager, type JobMasterContext } from '../../src/jobs/master/manager.ts';
import type { JobCommand } from '../../src/jobs/master/state.ts';
import { jobSpecSchema } from '../../src/jobs/spec-schema.ts';
import type { JobInput, JobSpec } from '../../src/jobs/spec.ts';
import type { StageSpec } from '../../src/jobs/stages.ts';
import { ClusterState, type ClusterCommand } from '../../src/node/cluster-state.ts';
import type { LeaderTerm } from '../../src/raft/leader-term.ts';
import { slicesOf } from '../../src/sdfs/batches.ts';
import type { Counters, MapleTask, TaskResult } from '../../src/workers/task.ts';

const NODES = ['n0', 'n1', 'n2', 'n3'];
const THREADS = 16;
const QUORUM = { liveIds: NODES, stayingIds: NODES };
const FILE_BYTES = 1000;
const OUTPUT_BYTES = 100;
const FILES_PER_FOLDER = 1000;
const IDLE_WATCH_MS = 5;

export interface HoldFigures {
  /** In processor time of the main thread, by what the master was doing. */
  longestTurnMs: Record<string, number>;
  largestEntryBytes: number;
  entryCount: number;
}

interface Request {
  id: string;
  since?: string;
  files: unknown[];
  assignment: TaskAssignment;
}

function threadMs(): number {
  const { user, system } = process.threadCpuUsage();
  return (user + system) / 1000;
}

/** The schema drops a recipe, which the master adds afterwards. */
function withRecipe(spec: JobSpec): JobSpec {
  return spec.output.kind === 'prefix' ? { ...spec, output: { ...spec.output, recipe: 'recipe' } } : spec;
}

export class SimulatedMaster {
  readonly state = new ClusterState();
  readonly figures: HoldFigures = { longestTurnMs: {}, largestEntryBytes: 0, entryCount: 0 };
  /** It is told of each task that is assigned, and of each entry that the master has committed. */
  observer: { task?(task: MapleTask): void; entry?(entry: JobCommand): void } = {};
  countersOf = (_task: string): Counters => [['lines', 10]];
  readonly #attempts = new Map(NODES.map((node) => [node, new Map<string, AttemptStatus>()]));
  #manager: JobManager | undefined;
  #termEnding = new AbortController();
  #term = 0;
  #index = 0;
  #activity = '';

  get manager(): JobManager {
    return this.#manager ?? this.elect();
  }

  /** Stores files with these names, or objects if the names are empty. It returns their upload and their ids. */
  store(names: string[], sizeBytes = FILE_BYTES): { uploadId: string; ids: string[] } {
    const begin = { type: 'sdfs.begin', tag: '5f3a9c1e', replicas: 3, force: true, nowMs: 0 } as const;
    const { uploadId } = this.apply({ ...begin, names: [] }) as { uploadId: string };
    const ids = names.map((_name, index) => `${uploadId}-${index}`);
    const files = names.map((name, index) => {
      const holderIds = NODES.toSpliced(index % NODES.length, 1);
      return { name, digest: '', blocks: [{ id: ids[index]!, sizeBytes, checksum: 0, holderIds }] };
    });
    const written = { uploadId, files, quorum: QUORUM, isLast: true };
    this.apply(
      names[0] === ''
        ? { type: 'sdfs.commit-objects', ...written }
        : { type: 'sdfs.commit', ...written, force: true, nowMs: 0 },
    );
    return { uploadId, ids };
  }

  apply(command: ClusterCommand): object {
    return this.state.apply(command, { epoch: 1, index: ++this.#index });
  }

  elect(): JobManager {
    this.stop();
    this.#termEnding = new AbortController();
    const { signal } = this.#termEnding;
    const members = NODES.map((id) => ({ id, address: id, state: 'alive', isLeaving: false }));
    const node = {
      table: this.state.jobs,
      members: () => members,
      rpc: {
        call: ({ id }: { id: string }, { name }: { name: string }, request: Request) =>
          this.#answer(id, name, request),
      },
      confirmMaster: () => Promise.resolve(),
      commit: (command: JobCommand) => this.#commit(command, signal),
      log: { info: () => undefined, warn: () => undefined, error: console.error },
    };
    const term = { number: ++this.#term, signal } as LeaderTerm;
    this.#manager = new JobManager(node as unknown as JobMasterContext, term);
    return this.#manager;
  }

  stop(): void {
    this.#termEnding.abort();
    this.#manager?.end();
  }

  /** The master changes once after the job's first commit, and a snapshot is written then. */
  async measure(spec: JobSpec): Promise<HoldFigures> {
    const { jobs } = this.state;
    const done = new AbortController();
    const timing = this.#timeTurns(done.signal);
    const json = JSON.stringify(spec);
    await this.#begin('');
    await this.#begin('submitting and listing');
    const { job = '' } = await this.manager.submit(
      withRecipe(jobSpecSchema.parse(JSON.parse(json))),
      `${this.#index}`,
    );
    await this.#begin('planning');
    await this.until(() => jobs.isOver(job) || jobs.jobs.get(job)!.attempts.length > 0);
    this.stop();
    await this.#begin('writing a snapshot');
    const chunks = Iterator.from(this.state.snapshot());
    while (!chunks.next().done) await nextTurn();
    await this.#begin('taking over and running');
    this.elect();
    await this.until(() => jobs.isOver(job) && !jobs.data.hasDropped);
    done.abort();
    await timing;
    this.stop();
    const { state, error } = jobs.jobs.get(job)!.record;
    if (state !== 'succeeded') throw new Error(`The job did not succeed. ${error}`);
    return this.figures;
  }

  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await sleep(IDLE_WATCH_MS);
  }

  async #begin(activity: string): Promise<void> {
    await nextTurn();
    await nextTurn();
    this.#activity = activity;
  }

  async #timeTurns(signal: AbortSignal): Promise<void> {
    const longest = this.figures.longestTurnMs;
    while (!signal.aborted) {
      const startMs = threadMs();
      await nextTurn();
      const activity = this.#activity;
      if (activity !== '') longest[activity] = Math.max(longest[activity] ?? 0, threadMs() - startMs);
    }
  }

  async #commit(command: JobCommand, signal: AbortSignal): Promise<object> {
    const json = JSON.stringify(command);
    this.figures.largestEntryBytes = Math.max(this.figures.largestEntryBytes, Buffer.byteLength(json));
    this.figures.entryCount++;
    await nextTurn();
    signal.throwIfAborted();
    const result = this.apply(JSON.parse(json) as JobCommand);
    if (this.#activity !== '' && this.state.jobs.isIdle) this.#activity = 'ending';
    this.observer.entry?.(command);
    this.manager.follow();
    return result;
  }

  async #answer(node: string, method: string, request: Request): Promise<unknown> {
    // A real call turns its request into text on this thread.
    JSON.stringify(request);
    const attempts = this.#attempts.get(node)!;
    await nextTurn();
    if (method === 'executor.probe') return request.files.map(() => ({ textStart: 0, isSplittable: true }));
    if (method === 'executor.start')
      attempts.set(request.assignment.attempt.id, this.#run(request.assignment));
    if (method === 'executor.release') attempts.delete(request.id);
    if (method !== 'executor.watch') return null;
    if (attempts.size === 0 && request.since !== undefined) await sleep(IDLE_WATCH_MS);
    return { cursor: '', threads: THREADS, memoryBytes: GIB, attempts: [...attempts.values()] };
  }

  #run({ attempt, task }: TaskAssignment): AttemptStatus {
    this.observer.task?.(task as MapleTask);
    const counters = this.countersOf(attempt.task);
    const made = this.#outputOf(task as MapleTask);
    const outcome = { state: 'succeeded' as const, counters, localBytes: 0, remoteBytes: 0, ...made };
    return { attempt, silentMs: 0, hasEnded: true, outcome };
  }

  #outputOf({ output, pieces, settings }: MapleTask): { result: TaskResult; uploadId?: string } {
    if (output.kind === 'scan' && output.count) return { result: { lineCuts: pieces.map(() => []) } };
    if (output.kind === 'scan') return { result: { quotingChanges: pieces.map(() => 'same') } };
    const { uploadId, ids } = this.store([''], OUTPUT_BYTES);
    const range = { path: replicatedLocator(ids[0]!), start: 0, end: OUTPUT_BYTES };
    const part =
      output.kind === 'lines' && output.part && `part-${String(settings.taskNumber).padStart(5, '0')}`;
    if (output.kind === 'lines') return { uploadId, result: { lines: range, part: part || undefined } };
    const run = {
      ...range,
      indexEnd: OUTPUT_BYTES,
      largestBlockBytes: OUTPUT_BYTES,
      weight: 1,
      partitions: [],
    };
    return { uploadId, result: { runs: [run] } };
  }
}

function nameOf(index: number): string {
  return `logs/day-${Math.floor(index / FILES_PER_FOLDER)}/host-${index % FILES_PER_FOLDER}.csv`;
}

export function fillNamespace(master: SimulatedMaster, fileCount: number): void {
  const names = Array.from({ length: fileCount }, (_, index) => nameOf(index));
  for (const slice of slicesOf(names, FILES_PER_FOLDER)) master.store(slice);
}

/** A job that has only maple tasks, and writes the file `out`. */
export function specOf(source: string | JobInput[], stage: Partial<StageSpec> = {}): JobSpec {
  return {
    description: 'a large job',
    inputs: { kind: 'files', sources: typeof source === 'string' ? [{ source }] : source },
    stages: [{ ...stage, options: { juices: 0, ...stage.options } }],
    output: { kind: 'file', name: 'out', force: false },
    uploadIds: [],
  };
}

const SPLIT_RULE = { count: 2, minBytes: 1, maxBytes: 128 * MIB };
const PARTS = { skipsEmpty: false };
/** An append takes a PREFIX up to a quarter of a million sources. This pattern matches fewer. */
const SOME_FOLDERS = 'logs/day-[12]*';

function mapleOf(source: string, append: boolean, options: StageSpec['options'] = {}): JobSpec {
  return { ...specOf(source, { options }), output: { kind: 'prefix', name: 'out', force: false, append } };
}

/** Each gives the job to measure, in a namespace of `fileCount` files. A tenth as many is the most tasks. */
export const LARGE_JOBS = {
  'a folder': () => specOf('logs'),
  'a glob': () => specOf('logs/*/host-*.csv'),
  'maple of a prefix': () => mapleOf('logs/day-', false),
  'maple --append': async (master) => {
    await master.manager.submit(withRecipe(mapleOf('logs/day-1*', true)), 'earlier');
    await master.until(() => master.state.jobs.isIdle && !master.state.jobs.data.hasDropped);
    return mapleOf(SOME_FOLDERS, true);
  },
  'CSV in the most tasks': (_master, fileCount) =>
    specOf('logs', { options: { maples: fileCount / 10, header: true } }),
  'maple in the most tasks': (_master, fileCount) => mapleOf('logs', false, { maples: fileCount / 10 }),
  streaming: () => specOf('logs', { splitRule: SPLIT_RULE, parts: PARTS }),
  'streaming by lines': () => specOf('logs', { splitRule: { ...SPLIT_RULE, lines: 1000 }, parts: PARTS }),
  'uploaded files': (master, fileCount) => {
    const { uploadId, ids } = master.store(Array<string>(fileCount / 10).fill(''));
    return {
      ...specOf(ids.map((fileId, index) => ({ name: nameOf(index), fileId }))),
      uploadIds: [uploadId],
    };
  },
} satisfies Record<string, (master: SimulatedMaster, fileCount: number) => JobSpec | Promise<JobSpec>>;

export type LargeJobName = keyof typeof LARGE_JOBS;

export async function measureLargeJob(name: LargeJobName, fileCount = 1_000_000): Promise<HoldFigures> {
  const master = new SimulatedMaster();
  fillNamespace(master, fileCount);
  return master.measure(await LARGE_JOBS[name](master, fileCount));
}
