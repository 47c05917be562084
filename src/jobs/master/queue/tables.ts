// The tables behind the queue, the bounds on their history, and their snapshots: chunks of `[KIND, VALUE]`.

import { NewerReleaseError, quote } from '../../../base/index.ts';
import { slicesOf } from '../../../sdfs/index.ts';
import { hasEnded } from '../../cluster/methods.ts';
import type { JobSpec } from '../../cluster/spec.ts';
import { ActiveJob } from './active-job.ts';
import type { AttemptRecord, JobRecord, Layout, PinnedInput, Sources, TaskCommit } from './records.ts';

const SNAPSHOT_VERSION = 1;
const ITEMS_PER_CHUNK = 1000;

export const MAX_ENDED_JOBS = 200;
/** Of the jobs that have ended: for each, and for all together. */
export const MAX_ATTEMPTS_PER_JOB = 10_000;
const MAX_ATTEMPTS = 2 * MAX_ATTEMPTS_PER_JOB;

export interface JobEntry {
  record: JobRecord;
  /** Those that have ended, in that order. */
  attempts: AttemptRecord[];
  omittedTasks: number;
}

export interface Waiting {
  spec: JobSpec;
  sizeBytes: number;
}

export interface Tables {
  lastNumber: number;
  /** In order of submission. */
  jobs: Map<string, JobEntry>;
  waiting: Map<string, Waiting>;
  active?: ActiveJob;
  /** Of the large command that is arriving. */
  pieces: string[];
}

type Chunk =
  | ['head', { version: number; lastNumber: number }]
  | ['piece', string]
  | ['job', Omit<JobEntry, 'attempts'>]
  | ['attempts', AttemptRecord[]]
  | ['waiting', [string, Waiting]]
  | ['active', { id: string; spec: JobSpec; layout?: Layout; revision: number } & Omit<Sources, 'inputs'>]
  | ['inputs', PinnedInput[]]
  | ['commits', TaskCommit[]];

export function emptyTables(): Tables {
  return { lastNumber: 0, jobs: new Map(), waiting: new Map(), pieces: [] };
}

/** Whole tasks go, and those that had trouble go last. */
function trimAttempts(entry: JobEntry, room: number): void {
  if (entry.attempts.length <= room) return;
  const tasks = [...Map.groupBy(entry.attempts, ({ task }) => task).values()];
  const isTroubled = (attempts: AttemptRecord[]): number =>
    Number(attempts.some(({ state }) => state === 'failed'));
  const kept = tasks
    .sort((a, b) => isTroubled(b) - isTroubled(a))
    .filter(({ length }) => (room -= length) >= 0);
  entry.omittedTasks += tasks.length - kept.length;
  entry.attempts = kept.flat();
}

/** A job whose result has not been fetched yet stays. */
export function trimHistory({ jobs }: Tables): void {
  const ended = [...jobs.values()].filter(({ record }) => hasEnded(record));
  let room = MAX_ATTEMPTS;
  for (const [age, entry] of ended.reverse().entries()) {
    trimAttempts(entry, Math.min(room, MAX_ATTEMPTS_PER_JOB));
    room -= entry.attempts.length;
    const { id, result, keepsEmptyResult } = entry.record;
    const isAwaited = result !== undefined && (result.length > 0 || keepsEmptyResult);
    if (age >= MAX_ENDED_JOBS && !isAwaited) jobs.delete(id);
  }
}

function* asJson(chunks: Chunk[]): Iterable<string> {
  for (const chunk of chunks) yield JSON.stringify(chunk);
}

/** It copies only the lists, and turns them into text as they are read. */
export function writeSnapshot({ lastNumber, jobs, waiting, active, pieces }: Tables): Iterable<string> {
  const chunks: Chunk[] = [['head', { version: SNAPSHOT_VERSION, lastNumber }]];
  for (const piece of pieces) chunks.push(['piece', piece]);
  for (const { attempts, ...entry } of jobs.values()) {
    chunks.push(['job', entry]);
    for (const slice of slicesOf(attempts, ITEMS_PER_CHUNK)) chunks.push(['attempts', slice]);
  }
  for (const entry of waiting) chunks.push(['waiting', entry]);
  if (active) {
    const { id, spec, sources, layout, revision } = active;
    const { inputs, ...rest } = sources;
    chunks.push(['active', { id, spec, ...rest, layout, revision }]);
    for (const slice of slicesOf(inputs, ITEMS_PER_CHUNK)) chunks.push(['inputs', slice]);
    for (const slice of slicesOf(active.allCommits(), ITEMS_PER_CHUNK / 10)) chunks.push(['commits', slice]);
  }
  return asJson(chunks);
}

/** Gives the function that adds each chunk of a snapshot to `tables`. */
export function snapshotReader(tables: Tables): (chunk: string) => void {
  let attempts: AttemptRecord[] = [];
  return (chunk: string): void => {
    const [kind, value] = JSON.parse(chunk) as Chunk;
    if (kind === 'head') {
      if (value.version !== SNAPSHOT_VERSION)
        throw new NewerReleaseError(`The snapshot of the jobs has format ${value.version}`);
      tables.lastNumber = value.lastNumber;
    } else if (kind === 'active') {
      const { id, spec, layout, revision, ...rest } = value;
      tables.active = Object.assign(new ActiveJob(id, spec, { inputs: [], ...rest }), { layout, revision });
    } else if (kind === 'job') tables.jobs.set(value.record.id, { ...value, attempts: (attempts = []) });
    else if (kind === 'attempts') attempts.push(...value);
    else if (kind === 'piece') tables.pieces.push(value);
    else if (kind === 'waiting') tables.waiting.set(...value);
    else if (kind === 'inputs') tables.active?.sources.inputs.push(...value);
    else if (kind === 'commits') for (const commit of value) tables.active?.add(commit);
    else
      throw new NewerReleaseError(
        `The snapshot of the jobs has a row of kind ${quote(kind satisfies never)}`,
      );
  };
}
