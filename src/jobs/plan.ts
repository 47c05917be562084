// The plan of a job: which tasks run, given the results of those before them. It is pure, a generator that
// yields each phase and is resumed with that phase's results, so any runner can drive it or replay it.

import type { Fold } from '../base/index.ts';
import { MAX_TASK_MEMORY_BYTES, MIN_TASK_MEMORY_BYTES } from '../workers/limits.ts';
import type {
  FileRange,
  InputFile,
  JuiceTask,
  LineCount,
  LinesOutput,
  MapleTask,
  Partition,
  Piece,
  Program,
  Run,
  Task,
  TaskResult,
  TaskSettings,
} from '../workers/task.ts';
import { MAX_MAPLES, type JobOptions } from './options.ts';
import {
  chainQuoting,
  cutByLines,
  cutBySize,
  localSizing,
  piecesToCount,
  piecesToScan,
  totalCost,
  type NumberedSplit,
  type Sizing,
} from './splits.ts';
import { binaryRuleOf, newlineOf, type StageSpec } from './stages.ts';

export interface Job {
  stages: StageSpec[];
  inputs: InputFile[];
  shippedFolder: string;
  /** How many tasks can run at once. */
  slots: number;
  /** The buffer budget of all slots together. */
  memoryBytes: number;
  /** By default the work is divided as suits one machine. */
  sizing?: Sizing;
}

export interface PlannedTask {
  /** Such as `maple-3`, or `stage2-juice-1` after the first stage. */
  id: string;
  task: Task;
  /** How many bytes the task will read, by which progress is measured. */
  sizeBytes: number;
}

export type PhaseKind = 'load' | 'scan' | 'maple' | 'partition' | 'ranges' | 'juice' | 'merge';

export interface RetryLimits {
  attempts: number;
  /** How long an attempt may go without reading, writing or logging, and run before another node joins in. */
  timeoutMs: number;
  /** Whether stragglers get a backup attempt. */
  speculates: boolean;
}

export interface Phase {
  kind: PhaseKind;
  stage: number;
  tasks: PlannedTask[];
  limits: RetryLimits;
  /** Whether its tasks' lines, joined in order, are the job's result. */
  isFinal: boolean;
}

/** A plan is resumed with one result for each task of the phase, in order. */
export type Plan<Result = void> = Generator<Phase, Result, TaskResult[]>;

const DEFAULT_ATTEMPTS = 4;
const DEFAULT_TIMEOUT_SECONDS = 600;

export function phaseOfTask(id: string): PhaseKind {
  return id.split('-').at(-2) as PhaseKind;
}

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

export function runsOf(results: TaskResult[]): Run[] {
  return results.flatMap((result) => result.runs ?? []);
}

function weightOf(runs: Run[]): number {
  return runs.reduce((total, run) => total + run.weight, 0);
}

function foldOf(program: Program | undefined): Fold | undefined {
  return program?.kind === 'fold' ? program.fold : undefined;
}

/** At most `count` groups of consecutive runs. */
function inEvenGroups(runs: Run[], count: number): Run[][] {
  const groupWeight = weightOf(runs) / count;
  let weightSoFar = 0;
  const groups = Map.groupBy(runs, ({ weight }) => {
    weightSoFar += weight;
    return Math.floor((weightSoFar - weight / 2) / groupWeight);
  });
  return [...groups.values()];
}

function wholeRuns(runs: Run[]): Partition {
  return { slices: runs, range: {} };
}

function hashPartitionsOf(runs: Run[], count: number): Partition[] {
  const partitions = Array.from({ length: count }, (): Partition => ({ slices: [], range: {} }));
  for (const { path, largestBlockBytes, end: runEnd, partitions: starts } of runs) {
    for (const [index, [partition, start]] of starts.entries()) {
      const end = starts[index + 1]?.[1] ?? runEnd;
      partitions[partition]?.slices.push({ path, start, end, largestBlockBytes });
    }
  }
  return partitions;
}

/** Merges runs by key into lines, and leaves each key's lines in the order of the runs. */
export function mergeTask(results: TaskResult[], settings: TaskSettings, output: LinesOutput): JuiceTask {
  const partition = wholeRuns(runsOf(results));
  return {
    kind: 'juice',
    settings: { ...settings, sortValues: false },
    partition,
    output,
  };
}

class StagePlanner {
  readonly #job: Job;
  readonly #stage: number;
  readonly #spec: StageSpec;
  readonly #sizing: Sizing;
  #settings: TaskSettings;

  constructor(job: Job, stage: number, header: string | undefined) {
    this.#job = job;
    this.#stage = stage;
    this.#sizing = job.sizing ?? localSizing(job.slots);
    this.#spec = job.stages[stage] as StageSpec;
    const { separator = '\t', sortValues = false, call = 'stdin', env = {} } = this.#spec.options;
    const share = Math.floor(job.memoryBytes / job.slots);
    const memoryBytes = Math.min(Math.max(share, MIN_TASK_MEMORY_BYTES), MAX_TASK_MEMORY_BYTES);
    this.#settings = {
      separator,
      newline: newlineOf(this.#spec),
      sortValues,
      call,
      env,
      memoryBytes,
      shippedFolder: job.shippedFolder,
      header,
      pairing: this.#spec.pairing,
    };
  }

  get header(): string | undefined {
    return this.#settings.header;
  }

  get #lines(): LinesOutput {
    return { kind: 'lines', part: this.#spec.parts, compression: this.#spec.compression };
  }

  /** A task that reads nothing, for a result that needs some bytes even when it has no lines. */
  *planEmpty(): Plan<TaskResult[]> {
    return yield this.#phase('merge', [mergeTask([], this.#settings, this.#lines)], true);
  }

  /** Returns the results that hold the stage's output. */
  *plan(inputs: InputFile[]): Plan<TaskResult[]> {
    const { juices, partitioner } = this.#spec.options;
    if (juices === 0) return yield* this.maple(inputs, this.#lines);

    const hashPartitions = partitioner === 'hash' ? (juices ?? this.#sizing.juices(totalCost(inputs), 1)) : 0;
    const runs = runsOf(
      yield* this.maple(inputs, { kind: 'runs', hashPartitions }, foldOf(this.#spec.juice)),
    );
    return yield* this.#juiceRuns(runs, hashPartitions);
  }

  /**
   * Plans a juice over runs that an earlier job sorted by key alone. If they must be cut by hash, have their values
   * sorted or go through a combiner that is no fold, one extra phase does all of that first.
   */
  *planFromRuns(runs: Run[], areValuesSorted: boolean): Plan<TaskResult[]> {
    const { combine, juice, options } = this.#spec;
    const { juices, partitioner } = options;
    const fold = foldOf(combine ?? juice);
    const combiner = fold === undefined ? combine : undefined;
    // A fold takes a repeated pair in one step, so its work goes by the stored bytes.
    const usualCount = this.#sizing.juices(fold ? sizeOf(runs) : weightOf(runs), runs.length);
    const count = juices ?? usualCount;
    const hashPartitions = partitioner === 'hash' && count > 1 ? count : 0;
    const needsPass =
      hashPartitions > 0 || combiner !== undefined || (this.#settings.sortValues && !areValuesSorted);
    if (!needsPass || runs.length === 0) return yield* this.#juiceRuns(runs, 0);
    const tasks = inEvenGroups(runs, usualCount).map((group): JuiceTask => ({
      kind: 'juice',
      settings: this.#settings,
      partition: wholeRuns(group),
      combinedBy: fold,
      ...(combiner && { juice: combiner, phase: 'combine' }),
      output: { kind: 'runs', hashPartitions },
    }));
    return yield* this.#juiceRuns(runsOf(yield this.#phase('partition', tasks, false)), hashPartitions);
  }

  *#juiceRuns(runs: Run[], hashPartitions: number): Plan<TaskResult[]> {
    // In a folder of parts each partition is a file, even one that has no records.
    if (this.#spec.parts && hashPartitions > 0)
      return yield* this.#juice(hashPartitionsOf(runs, hashPartitions), 'lines');
    if (runs.length === 0) return [];
    if (hashPartitions === 0) return yield* this.#juice(yield* this.#ranges(runs), 'lines');

    const partitions = hashPartitionsOf(runs, hashPartitions).filter(({ slices }) => slices.length > 0);
    if (partitions.length === 1) return yield* this.#juice(partitions, 'lines');
    const results = yield* this.#juice(partitions, 'runs');
    return yield this.#phase('merge', [mergeTask(results, this.#settings, this.#lines)], true);
  }

  #settingsOf(taskNumber: number): TaskSettings {
    return this.#spec.parts ? { ...this.#settings, taskNumber } : this.#settings;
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

  *maple(inputs: InputFile[], output: MapleTask['output'], juiceFold?: Fold): Plan<TaskResult[]> {
    const { maple, combine, options, splitRule } = this.#spec;
    const isFirst = this.#stage === 0;
    const hasHeaders = isFirst && options.header === true;
    const splits = yield* this.#split(inputs);
    if (splits.length === 0) return [];
    // A split of a fixed number of lines must have exactly those lines, so its cuts ignore quotes.
    const withQuoting = yield* this.#findQuoting(splitRule?.lines ? [] : splits.map(({ pieces }) => pieces));
    const tasks = splits.map(({ pieces, number }): MapleTask => ({
      kind: 'maple',
      settings: this.#settingsOf(number),
      pieces: pieces.map(withQuoting),
      hasHeaders,
      takesBinary: isFirst ? binaryRuleOf(this.#spec) : undefined,
      maple,
      combine,
      juiceFold,
      output,
    }));
    const results = yield this.#phase('maple', tasks, output.kind === 'lines');
    const header = this.header ?? results.find((result) => result.header !== undefined)?.header;
    this.#settings = { ...this.#settings, header };
    return results;
  }

  *#split(inputs: InputFile[]): Plan<NumberedSplit[]> {
    const { options, splitRule } = this.#spec;
    if (splitRule === undefined)
      return this.#sizing.splits(inputs, options, this.#stage).map((pieces, number) => ({ pieces, number }));
    if (splitRule.lines === undefined) return cutBySize(inputs, splitRule);
    const count = { lines: splitRule.lines, maxSplits: MAX_MAPLES };
    const results = yield* this.#scan(piecesToCount(inputs, this.#job.slots), count);
    return cutByLines(
      inputs,
      results.flatMap(({ lineCuts = [] }) => lineCuts),
    );
  }

  *#scan(scans: Piece[][], count?: LineCount): Plan<TaskResult[]> {
    const tasks = scans.map((pieces): MapleTask => ({
      kind: 'maple',
      settings: this.#settings,
      pieces,
      hasHeaders: false,
      output: { kind: 'scan', count },
    }));
    return tasks.length === 0 ? [] : yield this.#phase('scan', tasks, false);
  }

  *#findQuoting(splits: Piece[][]): Plan<(piece: Piece) => Piece> {
    const scans = this.#stage === 0 ? piecesToScan(splits, this.#spec, this.#job.slots) : [];
    const results = yield* this.#scan(scans);
    return chainQuoting(
      scans.flat(),
      results.flatMap(({ quotingChanges = [] }) => quotingChanges),
    );
  }

  *#ranges(runs: Run[]): Plan<Partition[]> {
    const count = this.#spec.options.juices ?? this.#sizing.juices(weightOf(runs), runs.length);
    if (count === 1) return [wholeRuns(runs)];
    const [result] = yield this.#phase('ranges', [{ kind: 'ranges', runs, count }], false);
    return result?.partitions ?? [];
  }

  *#juice(partitions: Partition[], kind: JuiceTask['output']['kind']): Plan<TaskResult[]> {
    const { combine, pairing, parts } = this.#spec;
    // A combiner's output depends on how the input was split, so without a juice it finishes the work itself.
    // In a stage with a pairing it cannot, because there its output is in the form that juice reads.
    const juice = this.#spec.juice ?? (pairing ? undefined : combine);
    const combinedBy = foldOf(combine);
    const tasks = partitions.map((partition, number): JuiceTask => ({
      kind: 'juice',
      settings: this.#settingsOf(number),
      partition,
      juice: parts && partition.slices.length === 0 ? undefined : juice,
      combinedBy,
      output: kind === 'lines' ? this.#lines : { kind },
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
    isStageOutput: true,
  }));
}

/** Plans the stages after the first, which has made `results`. Returns the results that hold the job's output. */
function* planLaterStages(job: Job, first: StagePlanner, results: TaskResult[]): Plan<TaskResult[]> {
  let planner = first;
  for (let stage = 1; stage < job.stages.length; stage++) {
    const inputs = asInputs(results, stage - 1);
    planner = new StagePlanner(job, stage, planner.header);
    results = inputs.length === 0 ? [] : yield* planner.plan(inputs);
  }
  const isCompressed = job.stages.at(-1)?.compression !== undefined;
  return results.length === 0 && isCompressed ? yield* planner.planEmpty() : results;
}

export function* planRun(job: Job): Plan<TaskResult[]> {
  const planner = new StagePlanner(job, 0, undefined);
  const hasWork = job.inputs.length > 0 || job.stages[0]?.parts !== undefined;
  return yield* planLaterStages(job, planner, hasWork ? yield* planner.plan(job.inputs) : []);
}

/** The `maple` command, whose output is runs. */
export function* planMaple(job: Job): Plan<TaskResult[]> {
  if (job.inputs.length === 0) return [];
  return yield* new StagePlanner(job, 0, undefined).maple(job.inputs, { kind: 'runs', hashPartitions: 0 });
}

/** The `juice` command, whose input is the runs of a `maple`. */
export function* planJuice(
  job: Job,
  runs: Run[],
  made: { sortValues: boolean; header?: string },
): Plan<TaskResult[]> {
  const planner = new StagePlanner(job, 0, made.header);
  return yield* planLaterStages(job, planner, yield* planner.planFromRuns(runs, made.sortValues));
}
