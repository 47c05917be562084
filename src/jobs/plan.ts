// The plan of a job: which tasks run, given the results of those before them. It is pure, a generator that
// yields each phase and is resumed with that phase's results, so any runner can drive it or replay it.

import type { Fold } from '../base/index.ts';
import {
  MAX_TASK_MEMORY_BYTES,
  MIN_TASK_MEMORY_BYTES,
  type FileRange,
  type InputFile,
  type JuiceTask,
  type MapleTask,
  type Partition,
  type Run,
  type Task,
  type TaskResult,
  type TaskSettings,
} from '../workers/index.ts';
import type { RetryLimits } from './scheduling/events.ts';
import { cutSplits, defaultJuices, defaultMaples, totalCost } from './splits.ts';
import type { StageSpec } from './stages.ts';
import type { JobOptions } from './options.ts';

export interface Job {
  stages: StageSpec[];
  inputs: InputFile[];
  shippedFolder: string;
  /** How many tasks can run at once. */
  slots: number;
  /** The buffer budget of all slots together. */
  memoryBytes: number;
}

export interface PlannedTask {
  /** Such as `maple-3`, or `stage2-juice-1` after the first stage. */
  id: string;
  task: Task;
  /** What it will read, for progress. */
  sizeBytes: number;
}

export type PhaseKind = 'load' | 'maple' | 'ranges' | 'juice' | 'merge';

export interface Phase {
  kind: PhaseKind;
  stage: number;
  tasks: PlannedTask[];
  limits: RetryLimits;
  /** Whether its tasks' lines, joined in order, are the job's result. */
  isFinal: boolean;
}

/** Is resumed with one result for each task of the phase, in order. */
export type Plan<Result = void> = Generator<Phase, Result, TaskResult[]>;

const DEFAULT_ATTEMPTS = 4;
const DEFAULT_TIMEOUT_SECONDS = 600;

export function retryLimitsOf(options: JobOptions): RetryLimits {
  return {
    attempts: options.attempts ?? DEFAULT_ATTEMPTS,
    timeoutMs: (options.taskTimeout ?? DEFAULT_TIMEOUT_SECONDS) * 1000 || Infinity,
    speculates: options.speculation ?? true,
  };
}

function sizeOf(ranges: { start: number; end: number }[]): number {
  return ranges.reduce((total, { start, end }) => total + end - start, 0);
}

function sizeOfTask(task: Task): number {
  return task.kind === 'maple'
    ? sizeOf(task.pieces)
    : task.kind === 'juice'
      ? sizeOf(task.partition.slices)
      : 0;
}

function runsOf(results: TaskResult[]): Run[] {
  return results.flatMap((result) => result.runs ?? []);
}

function wholeRuns(runs: Run[]): Partition {
  return { slices: runs, range: {} };
}

/** The partitions that have records. */
function hashPartitionsOf(runs: Run[], count: number): Partition[] {
  const partitions = Array.from({ length: count }, (): Partition => ({ slices: [], range: {} }));
  for (const { path, largestBlockBytes, magnitude, end: runEnd, partitions: starts } of runs) {
    for (const [index, [partition, start]] of starts.entries()) {
      const end = starts[index + 1]?.[1] ?? runEnd;
      partitions[partition]?.slices.push({ path, start, end, largestBlockBytes, magnitude });
    }
  }
  return partitions.filter(({ slices }) => slices.length > 0);
}

/** Merges runs by key into lines, and leaves each key's lines in the order of the runs. */
export function mergeTask(results: TaskResult[], settings: TaskSettings): JuiceTask {
  const partition = wholeRuns(runsOf(results));
  return {
    kind: 'juice',
    settings: { ...settings, sortValues: false },
    partition,
    output: { kind: 'lines' },
  };
}

class StagePlanner {
  readonly #job: Job;
  readonly #stage: number;
  readonly #spec: StageSpec;
  #settings: TaskSettings;

  constructor(job: Job, stage: number, header: string | undefined) {
    this.#job = job;
    this.#stage = stage;
    this.#spec = job.stages[stage] as StageSpec;
    const {
      separator = '\t',
      newline = 'any',
      sortValues = false,
      call = 'stdin',
      env = {},
    } = this.#spec.options;
    const share = Math.floor(job.memoryBytes / job.slots);
    const memoryBytes = Math.min(Math.max(share, MIN_TASK_MEMORY_BYTES), MAX_TASK_MEMORY_BYTES);
    this.#settings = {
      separator,
      newline,
      sortValues,
      call,
      env,
      memoryBytes,
      shippedFolder: job.shippedFolder,
      header,
    };
  }

  get header(): string | undefined {
    return this.#settings.header;
  }

  /** Returns the results that hold the stage's output. */
  *plan(inputs: InputFile[]): Plan<TaskResult[]> {
    const { juices, partitioner } = this.#spec.options;
    if (juices === 0) return yield* this.#maple(inputs, { kind: 'lines' });

    const { slots } = this.#job;
    const hashPartitions = partitioner === 'hash' ? (juices ?? defaultJuices(totalCost(inputs), slots)) : 0;
    const runs = runsOf(yield* this.#maple(inputs, { kind: 'runs', hashPartitions }));
    if (runs.length === 0) return [];
    if (hashPartitions === 0) return yield* this.#juice(yield* this.#ranges(runs), 'lines');

    const partitions = hashPartitionsOf(runs, hashPartitions);
    if (partitions.length === 1) return yield* this.#juice(partitions, 'lines');
    const results = yield* this.#juice(partitions, 'runs');
    return yield this.#phase('merge', [mergeTask(results, this.#settings)], true);
  }

  #phase(kind: PhaseKind, tasks: Task[], endsStage: boolean): Phase {
    const stage = this.#stage;
    const prefix = stage === 0 ? kind : `stage${stage + 1}-${kind}`;
    return {
      kind,
      stage,
      tasks: tasks.map((task, index) => ({
        id: `${prefix}-${index + 1}`,
        task,
        sizeBytes: sizeOfTask(task),
      })),
      limits: retryLimitsOf(this.#spec.options),
      isFinal: endsStage && stage === this.#job.stages.length - 1,
    };
  }

  *#maple(inputs: InputFile[], output: MapleTask['output']): Plan<TaskResult[]> {
    const { maple, combine, options } = this.#spec;
    const isFirst = this.#stage === 0;
    const count = options.maples ?? defaultMaples(inputs, this.#job.slots);
    const hasHeaders = isFirst && options.header === true;
    const tasks = cutSplits(inputs, count, options.split ?? true).map((pieces): MapleTask => ({
      kind: 'maple',
      settings: this.#settings,
      pieces,
      hasHeaders,
      maple,
      combine,
      output,
    }));
    const results = yield this.#phase('maple', tasks, output.kind === 'lines');
    const header = this.header ?? results.find((result) => result.header !== undefined)?.header;
    this.#settings = { ...this.#settings, header };
    return results;
  }

  *#ranges(runs: Run[]): Plan<Partition[]> {
    const weight = runs.reduce((total, run) => total + run.weight, 0);
    const count = this.#spec.options.juices ?? defaultJuices(weight, this.#job.slots);
    if (count === 1) return [wholeRuns(runs)];
    const [result] = yield this.#phase('ranges', [{ kind: 'ranges', runs, count }], false);
    return result?.partitions ?? [];
  }

  *#juice(partitions: Partition[], kind: JuiceTask['output']['kind']): Plan<TaskResult[]> {
    const { combine } = this.#spec;
    // A combiner's output depends on how the input was split, so without a juice it finishes the work itself.
    const juice = this.#spec.juice ?? combine;
    const combinedBy: Fold | undefined = combine?.kind === 'fold' ? combine.fold : undefined;
    const tasks = partitions.map((partition): JuiceTask => ({
      kind: 'juice',
      settings: this.#settings,
      partition,
      juice,
      combinedBy,
      output: { kind },
    }));
    return yield this.#phase('juice', tasks, kind === 'lines');
  }
}

function asInputs(results: TaskResult[], stage: number): InputFile[] {
  const parts = results.flatMap(({ lines }): FileRange[] => (lines && lines.end > 0 ? [lines] : []));
  return parts.map(({ path, end }, index) => ({
    name: `part ${index + 1} of the output of stage ${stage + 1}`,
    path,
    sizeBytes: end,
    textStart: 0,
    isSplittable: true,
  }));
}

export function* planJob(job: Job): Plan {
  let { inputs } = job;
  let header: string | undefined;
  for (let stage = 0; stage < job.stages.length && inputs.length > 0; stage++) {
    const planner = new StagePlanner(job, stage, header);
    inputs = asInputs(yield* planner.plan(inputs), stage);
    header = planner.header;
  }
}
