// Narrows a plan to one task, for debugging it. The phases before it still run, as they make its input.

import { UsageError } from '../base/index.ts';
import { taggedId } from '../storage/location.ts';
import type { LinesOutput, Task, TaskResult } from '../workers/task.ts';
import { mergeTask, planRun, type Job, type Phase, type Plan, type PlannedTask } from './plan.ts';
import type { JobOptions } from './options.ts';
import { cutsAround, piecesWithin, type Span } from './task-span.ts';

export interface Isolation {
  taskId: string;
  /** Whether the result is the task's input, not its output. */
  printsInput: boolean;
  /** The task as a cluster planned it. A plan on this machine cuts the job elsewhere. */
  original?: Task;
  /** What the task read in a job on this machine that was cut otherwise than a plain one. */
  span?: Span | undefined;
}

function runsPrograms({ kind }: Phase): boolean {
  return !['scan', 'partition', 'ranges', 'copy', 'write'].includes(kind);
}

function* runAlone(
  phase: Phase,
  planned: PlannedTask,
  printsInput: boolean,
  output: LinesOutput,
): Plan<TaskResult[]> {
  // Nothing is kept of a task that runs alone.
  const task =
    planned.task.kind === 'maple'
      ? { ...planned.task, savesProgress: false, makesUnits: false }
      : planned.task;
  if ((task.kind !== 'maple' && task.kind !== 'juice') || !runsPrograms(phase))
    throw new UsageError(`${planned.id} runs no program. Name a maple or a juice task.`);
  const alone = (only: Task, isFinal: boolean, id: string = planned.id): Phase => ({
    ...phase,
    tasks: [{ ...planned, id, task: only }],
    limits: { ...phase.limits, attempts: 1 },
    isFinal,
  });
  if (printsInput) {
    return yield alone(
      task.kind === 'maple' ? { ...task, maple: undefined, output } : { ...task, juice: undefined, output },
      true,
    );
  } else if (task.kind === 'maple' && task.combine !== undefined && task.output.kind === 'runs') {
    const results = yield alone({ ...task, output: { kind: 'runs', hashPartitions: 0 } }, false);
    return yield {
      ...alone(mergeTask(results, task.settings, output), true, `${planned.id}-merge`),
      kind: 'merge',
    };
  } else {
    return yield alone({ ...task, output }, true);
  }
}

/** A juice's input must be printed as maple emitted it, so the maple tasks may not begin the juice's fold. */
function withoutEarlyFolds(phase: Phase): Phase {
  const tasks = phase.tasks.map(({ task, ...planned }) => ({
    ...planned,
    task: task.kind === 'maple' ? { ...task, juiceFold: undefined } : task,
  }));
  return { ...phase, tasks };
}

function* isolateTask(
  job: Job,
  { taskId, printsInput }: Isolation,
  adapt: (planned: PlannedTask) => PlannedTask = (planned) => planned,
): Plan<TaskResult[]> {
  const plan = planRun(job);
  const last = job.stages.at(-1);
  // One task's lines are printed if the job's output is a folder.
  const output: LinesOutput = { kind: 'lines', compression: last?.folder ? undefined : last?.compression };
  const lastIds: string[] = [];
  let next = plan.next([]);
  while (!next.done) {
    const phase = next.value;
    const planned = phase.tasks.find(({ id }) => id === taskId);
    if (planned !== undefined) return yield* runAlone(phase, adapt(planned), printsInput, output);
    if (runsPrograms(phase)) lastIds.push(phase.tasks.at(-1)?.id ?? '');
    const isPast = phase.isFinal || phase.tasks[0]?.id === taskId.replace(/\d+$/, '1');
    if (isPast) break;
    next = plan.next(yield printsInput ? withoutEarlyFolds(phase) : phase);
  }
  const known = lastIds.length === 0 ? 'It has no input' : `Its tasks go up to ${lastIds.join(' and ')}`;
  throw new UsageError(`This job has no task ${taskId}. ${known}.`);
}

/** `task` has all of its phase's input. This narrows it to the share that `original` had. */
function narrow(task: Task, original: Task): Task {
  if (task.kind === 'juice' && original.kind === 'juice')
    return { ...task, partition: { ...task.partition, range: original.partition.range } };
  if (task.kind !== 'maple' || original.kind !== 'maple') return task;
  const extents = new Map(
    original.pieces.map(({ file, ...extent }) => [taggedId(file.name, file.tag), extent]),
  );
  const pieces = task.pieces.map((piece) => ({
    ...piece,
    ...extents.get(taggedId(piece.file.name, piece.file.tag)),
  }));
  return { ...task, pieces, settings: { ...task.settings, taskNumber: original.settings.taskNumber } };
}

/** Task ids are `KIND-N`, or `stageS-KIND-N` after the first stage. */
export function stageOfTask(taskId: string): number {
  return Number(/^stage(\d+)-/.exec(taskId)?.[1] ?? 1) - 1;
}

function narrowToSpan(task: Task, span: Span): Task {
  if (task.kind === 'juice' && span.kind === 'keys')
    return { ...task, partition: { ...task.partition, range: span.range } };
  if (task.kind === 'maple' && span.kind === 'bytes')
    return { ...task, pieces: piecesWithin(task.pieces, span.from, span.to) };
  return task;
}

function isolateSpan(job: Job, isolation: Isolation, span: Span): Plan<TaskResult[]> {
  const { taskId } = isolation;
  const stage = stageOfTask(taskId);
  const spec = job.stages[stage];
  const idPattern = { files: /^maple-\d+$/, bytes: /.-maple-\d+$/, keys: /juice-\d+$/, hash: /juice-\d+$/ };
  if (spec === undefined || spec.splitRule !== undefined || !idPattern[span.kind].test(taskId))
    throw new UsageError(
      `--span is not that of ${taskId}. Give both as the failure report has printed them.`,
    );
  const withOptions = (options: JobOptions): Job => ({
    ...job,
    stages: job.stages.with(stage, { ...spec, options: { ...spec.options, ...options } }),
  });
  const runAs = (narrowed: Job, index: number): Plan<TaskResult[]> =>
    isolateTask(narrowed, { ...isolation, taskId: taskId.replace(/\d+$/, String(index + 1)) }, (planned) => ({
      ...planned,
      id: taskId,
      task: narrowToSpan(planned.task, span),
    }));
  if (span.kind === 'hash') return isolateTask(withOptions({ juices: span.count }), isolation);
  if (span.kind === 'keys') return runAs(withOptions({ juices: 1 }), 0);
  if (span.kind === 'bytes') return runAs(withOptions({ maples: 1 }), 0);
  const { cuts, index } = cutsAround(span.from, span.to, job);
  return runAs({ ...job, division: { cuts } }, index);
}

export function planIsolated(job: Job, isolation: Isolation): Plan<TaskResult[]> {
  const { taskId, original, span } = isolation;
  if (original === undefined) {
    // A whole job on this machine cuts large pieces for its checkpoints, and starts a program for each.
    const alike = { ...job, savesProgress: true };
    return span === undefined ? isolateTask(alike, isolation) : isolateSpan(alike, isolation, span);
  }
  const stage = stageOfTask(taskId);
  const spec = job.stages[stage];
  const isHashed = original.kind === 'juice' && spec?.options.partitioner === 'hash';
  // A key hashes to the same task everywhere, given the same number of tasks.
  if (spec === undefined || (isHashed && spec.options.juices !== undefined))
    return isolateTask(job, isolation);
  const options = { ...spec.options, [original.kind === 'maple' ? 'maples' : 'juices']: 1 };
  const stages = job.stages.with(stage, { ...spec, options, splitRule: undefined });
  // A later stage's files are the parts of the one before, which differ from the cluster's.
  const isComparable = stage === 0 || original.kind === 'juice';
  return isolateTask(
    { ...job, stages },
    { ...isolation, taskId: taskId.replace(/\d+$/, '1') },
    (planned) => ({
      ...planned,
      id: taskId,
      task: isComparable ? narrow(planned.task, original) : planned.task,
    }),
  );
}
