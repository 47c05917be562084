// Runs one task on a Spark executor. Spark does the shuffle, so a stage's two phases run apart: a maple task writes its
// sorted pairs as lines, and a juice task sorts the lines of its range again.

import { closeSync, fstatSync, openSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { atOnce, identityOf } from '../../base/index.ts';
import { openInputs } from '../../jobs/inputs.ts';
import { runPhase } from '../../jobs/local.ts';
import { checkSelected, inputsFoundBy } from '../../jobs/module-inputs.ts';
import type { JobOptions } from '../../jobs/options.ts';
import { checkValueFields, hasRows, valueOrderOf } from '../../jobs/ordering.ts';
import { mergeTask, planRun, type Phase } from '../../jobs/plan.ts';
import { Scratch } from '../../jobs/scratch.ts';
import { rowSettingsOf, type StageSpec } from '../../jobs/stages.ts';
import { locationIn, tagged } from '../../storage/location.ts';
import { sourceOfCopy } from '../../storage/storage.ts';
import { CounterTotals } from '../../workers/counters.ts';
import { defaultMemoryBytes } from '../../workers/limits.ts';
import type { Pool } from '../../workers/pool.ts';
import type { Counters, InputFile, Piece, Task, TaskResult } from '../../workers/task.ts';

export const SHIPPED_FOLDER = 'shipped';

type TaskInput =
  /** Ranges of files that `host` has listed, and that the executor sees too. */
  | { kind: 'pieces'; pieces: Piece[]; host: string }
  /** A copy of a whole file. */
  | { kind: 'file'; name: string; tag?: string | null }
  /** Some lines of a text file. */
  | { kind: 'excerpt'; name: string; tag?: string | null; format: Pick<InputFile, 'encoding'> }
  /** Lines that tasks have written. */
  | { kind: 'output' };

export interface SparkTaskRequest {
  kind: 'maple' | 'juice';
  stage: StageSpec;
  input: TaskInput;
  /** The header line of the job's first file, for a task that reads no file itself. */
  header?: string | null;
  /**
   * The task's folder. It holds the file `input` unless the input is pieces, and the task writes the file `output`
   * there.
   */
  folder: string;
  /** The unpacked package, which holds SHIPPED_FOLDER. */
  package: string;
}

export interface TaskReport {
  result: TaskResult;
  counters: Counters;
  log: string;
}

export interface PhaseEndRequest {
  kind: 'phase-end';
  phase: 'maple' | 'juice';
  stage: StageSpec;
  results: TaskResult[];
}

/** Does what our own plan does once it has all of a phase's results. Returns the stage as its next phase needs it. */
export function endPhase({ phase, stage, results }: PhaseEndRequest): StageSpec {
  const { options } = stage;
  if (phase === 'juice') checkValueFields(valueOrderOf([stage], 0), results);
  else atOnce(checkSelected(results));
  if (phase === 'juice' || options.inputs === undefined) return stage;
  return { ...stage, options: { ...options, inputs: atOnce(inputsFoundBy(results, options)) } };
}

/** Another machine may hold its own copy of a file, so there it is known by its size and checksum alone. */
function asCopy(file: InputFile): InputFile {
  const listed = file.identity;
  if (listed === undefined || !statSync(file.path, { throwIfNoEntry: false })) return file;
  const descriptor = openSync(file.path, 'r');
  try {
    const identity = identityOf(Object.assign(fstatSync(descriptor), { size: listed.sizeBytes }), descriptor);
    return identity.checksum === (listed.checksum ?? identity.checksum) ? { ...file, identity } : file;
  } finally {
    closeSync(descriptor);
  }
}

async function piecesOf({ input, stage, folder }: SparkTaskRequest, signal: AbortSignal): Promise<Piece[]> {
  if (input.kind === 'pieces') {
    const { host, pieces } = input;
    return host === hostname() ? pieces : pieces.map((piece) => ({ ...piece, file: asCopy(piece.file) }));
  }
  const path = join(folder, 'input');
  const stats = statSync(path);
  const text = { path, sizeBytes: stats.size, textStart: 0, isSplittable: true };
  let files: InputFile[] = [{ ...text, name: 'the output of the phase before', isStageOutput: true }];
  if (input.kind === 'excerpt') files = [{ ...text, name: input.name, ...input.format }];
  if (input.kind === 'file') {
    const source = sourceOfCopy(locationIn('local', input.name), path);
    files = await openInputs([source], stage.options.encoding, folder, signal, [stage]);
  }
  const tag = input.kind === 'output' ? undefined : (input.tag ?? undefined);
  return files.map((file) => ({ file: tagged(file, tag), start: 0, end: file.sizeBytes }));
}

/**
 * Turns the stage into a job with one task in each phase, because Spark runs the tasks side by side and retries them.
 */
function stageOf({ kind, stage, input }: SparkTaskRequest): StageSpec {
  const { combine, juice = combine } = stage;
  const options: JobOptions = {
    ...stage.options,
    maples: 1,
    juices: stage.options.juices === 0 ? 0 : 1,
    attempts: 1,
    partitioner: 'range',
    header: input.kind !== 'output' && stage.options.header,
  };
  if (kind === 'maple') return { ...stage, options };
  // As in our own engine, a combiner runs again in the merge only if it is a fold.
  return {
    ...stage,
    maple: undefined,
    combine: combine?.kind === 'fold' ? combine : undefined,
    juice,
    // The juice must still know that its values may be rows, though it is given lines.
    options: { ...options, rows: hasRows([stage]) },
  };
}

function adapt(task: Task, { kind, stage, input, header }: SparkTaskRequest, pieces: Piece[]): Task {
  if (task.kind !== 'maple' && task.kind !== 'juice') return task;
  const settings = { ...task.settings, header: header ?? undefined };
  if (task.kind === 'juice') return { ...task, settings };
  const isExcerpt = input.kind === 'excerpt' || input.kind === 'output';
  const rows = kind === 'maple' ? rowSettingsOf(stage, input.kind !== 'output') : undefined;
  return {
    ...task,
    settings,
    pieces,
    rows,
    ...(isExcerpt && { takesBinary: undefined, readsExcerpts: true }),
  };
}

export async function runSparkTask(
  request: SparkTaskRequest,
  pool: Pool,
  signal: AbortSignal,
): Promise<TaskReport> {
  await using scratch = new Scratch(request.folder);
  scratch.startPackageScope();
  const pieces = await piecesOf(request, signal);
  const stage = stageOf(request);
  const counters = new CounterTotals();
  let log = '';
  const observer = {
    taskSucceeded: (_planned: unknown, readLog: () => string) => {
      log += readLog();
    },
  };
  const run = async (phase: Phase): Promise<TaskResult[]> => {
    const tasks = phase.tasks.map((planned) => ({ ...planned, task: adapt(planned.task, request, pieces) }));
    const resources = { pool, scratch, observer, signal };
    const { results, commits } = await runPhase({ ...phase, tasks }, resources);
    for (const { outcome } of commits.all()) counters.addAll(outcome.counters);
    return results;
  };
  // The plan is only asked for the task's settings, so one whole file stands in for the pieces.
  const plan = planRun({
    stages: [stage],
    inputs: pieces.slice(0, 1).map(({ file }) => file),
    shippedFolder: join(request.package, SHIPPED_FOLDER),
    slots: 1,
    memoryBytes: stage.options.memory ?? defaultMemoryBytes(1),
  });
  const maple = plan.next([]).value as Phase;
  const mapleResults = await run(maple);
  let results = mapleResults;
  const { task } = maple.tasks[0]!;
  if (request.kind === 'juice') {
    const juice = plan.next(mapleResults);
    results = juice.done ? [] : await run(juice.value);
  } else if (task.kind === 'maple' && task.output.kind === 'runs') {
    const tasks = [
      { id: 'merge', task: mergeTask(mapleResults, task.settings, { kind: 'lines' }), sizeBytes: 0 },
    ];
    results = await run({ ...maple, kind: 'merge', tasks });
  }
  const output = join(request.folder, 'output');
  if (results[0]?.lines) renameSync(results[0].lines.path, output);
  else writeFileSync(output, '');
  const [result] = request.kind === 'maple' ? mapleResults : results;
  return { result: { ...result, runs: undefined, lines: undefined }, counters: counters.exact(), log };
}
