// Runs real plans with no data, on top of whatever `findReuse` gives them. A task only notes what it was asked to do,
// so a reused commit can be compared with the task that it stands for.

import assert from 'node:assert/strict';
import { crc32 } from 'node:zlib';
import { MIB, atOnce } from '../../../src/base/index.ts';
import type { TaskCommit } from '../../../src/jobs/attempts.ts';
import { findReuse, type Planning, type Reuse } from '../../../src/jobs/kept/reuse.ts';
import {
  RELEASE,
  formOf,
  isFirstMaple,
  keptTaskOf,
  type KeptJob,
  type KeptTask,
  type WorkKeys,
} from '../../../src/jobs/kept/work.ts';
import { mayKeepRunsLocal } from '../../../src/jobs/plan-cursor.ts';
import { phasesOf, planRunInSteps, type Phase } from '../../../src/jobs/plan.ts';
import { CLUSTER_SHUFFLE } from '../../../src/jobs/shuffle-limits.ts';
import { costOf, cutPieces, localSizing, maplesForCost } from '../../../src/jobs/splits.ts';
import { isIncremental, type StageSpec } from '../../../src/jobs/stages.ts';
import { outputPathOf } from '../../../src/workers/results.ts';
import type {
  InputFile,
  MapleTask,
  Piece,
  Quoting,
  Run,
  Task,
  TaskResult,
} from '../../../src/workers/task.ts';

export interface SyntheticJob {
  stages: StageSpec[];
  files: InputFile[];
  slots: number;
  resumes: boolean;
  /** The job fails in this phase, where `isDone` says which tasks finish. */
  failure?: { phase: number; isDone(index: number): boolean } | undefined;
}

/** A stretch of one version of a file. */
type Span = [file: string, start: number, end: number];

export interface Ending {
  hasSucceeded: boolean;
  /** What its first maples read, apart from those that were reused. */
  mapped: Span[];
  ranTasks: string[];
  reusedTasks: string[];
}

/** The limits are small, so that few runs already need a `partition` phase. */
const SHUFFLE = { ...CLUSTER_SHUFFLE, maxRuns: 6, maxSlices: 4096 };

const idOf = ({ name, version }: InputFile) => `${name}@${version}`;

function quotingAt(file: InputFile, offset: number): Quoting {
  const isInside = offset > 0 && offset < file.sizeBytes && crc32(`${idOf(file)} ${offset}`) % 3 === 0;
  return isInside ? 'inside' : 'outside';
}

function spansOf(pieces: Piece[]): Span[] {
  return joined(pieces.map(({ file, start, end }) => [idOf(file), start, end]));
}

function joined(spans: Span[]): Span[] {
  const all: Span[] = [];
  for (const [file, start, end] of spans) {
    const last = all.at(-1);
    if (last?.[0] === file && last[2] === start) last[2] = end;
    else all.push([file, start, end]);
  }
  return all;
}

function pathsReadBy(task: Task): string[] {
  if (task.kind === 'juice') return task.partition.slices.map(({ path }) => path);
  if (task.kind === 'ranges') return task.runs.map(({ path }) => path);
  return (task as MapleTask).pieces.filter(({ file }) => file.isStageOutput).map(({ file }) => file.path);
}

/** All that decides a later task's output. Paths name attempts, so it differs if an earlier task has run again. */
function describeTask(task: Task): string {
  if (task.kind === 'ranges') return JSON.stringify(task);
  if (task.kind === 'juice')
    return JSON.stringify([task.partition, task.juice, task.combinedBy, task.output]);
  const { pieces, combine, output } = task as MapleTask;
  return JSON.stringify([pieces.map(({ file, start, end }) => [file.path, start, end]), combine, output]);
}

function checkQuoting({ pieces }: MapleTask) {
  for (const { file, start, end, quoting } of pieces) {
    if (!file.name.endsWith('.csv') || end - start === file.sizeBytes) continue;
    assert.deepEqual(quoting, { start: quotingAt(file, start), end: quotingAt(file, end) });
  }
}

/** One user's machine or cluster, with the work that it has kept. */
export class SyntheticStore {
  /** The paths of the outputs that exist. */
  readonly outputs = new Set<string>();
  readonly #isCluster: boolean;
  readonly #tasks: KeptTask[] = [];
  /** By attempt id. */
  readonly #madeFor = new Map<string, Task>();
  /** What each run or file of lines of a first maple holds, by its path and start. */
  readonly #contents = new Map<string, Span[]>();
  #failed: KeptJob | undefined;

  constructor(isCluster: boolean) {
    this.#isCluster = isCluster;
  }

  async run(job: SyntheticJob): Promise<Ending> {
    const planning = this.#planningOf(job);
    const keys: WorkKeys = {
      job: '',
      recipe: { program: '', files: '', variables: '', options: '' },
      programs: {},
      juices: job.stages.map(({ juice, combine }) => JSON.stringify([juice, combine])),
    };
    const resumed = job.resumes ? (this.#failed ?? null) : undefined;
    const tasks = isIncremental(job.stages) ? this.#tasks.toReversed() : [];
    const reuse = (await findReuse(
      planning,
      { keys, resumed, tasks, recipes: [] },
      {
        run: (steps) => Promise.resolve(atOnce(steps)),
        claim: (commits) =>
          Promise.resolve(commits.filter((commit) => this.#isLost(commit)).map(({ attempt }) => attempt.id)),
      },
    )) as Reuse;
    const { division, freedBelow } = reuse;
    const { inputs } = planning;
    const kept = {
      id: '',
      release: RELEASE,
      keys,
      inputs,
      division,
      commits: [...reuse.commits],
      freedBelow,
    };
    const ending = this.#follow(job, planning, kept);
    const shared = isIncremental(job.stages) ? kept.commits.filter(isFirstMaple) : [];
    for (const commit of shared) if (!commit.isReused) this.#tasks.push(keptTaskOf(kept, commit));
    this.#failed = ending.hasSucceeded ? undefined : kept;
    return ending;
  }

  #isLost({ outcome }: TaskCommit) {
    const path = outputPathOf(outcome.result);
    return path !== undefined && !this.outputs.has(path);
  }

  #planningOf({ stages, files, slots }: SyntheticJob): Planning {
    const { maples } = stages[0].options;
    const waves = this.#isCluster ? 3 : 1;
    const cost = (pieces: Piece[]) => pieces.reduce((total, piece) => total + costOf(piece), 0);
    return {
      stages,
      files,
      inputs: files.map(({ name, sizeBytes, version }) => ({ name, sizeBytes, version })),
      slots,
      hasLocalRuns: this.#isCluster,
      cut: (pieces) => cutPieces(pieces, maples ?? maplesForCost(cost(pieces), waves * slots), true),
      plan: (division) =>
        planRunInSteps({
          stages,
          inputs: files,
          shippedFolder: '',
          slots: division.slots,
          memoryBytes: division.slots * 64 * MIB,
          division,
          savesProgress: !this.#isCluster,
          ...(this.#isCluster && { sizing: { ...localSizing(division.slots), shuffle: SHUFFLE } }),
        }),
    };
  }

  /** Runs the tasks that have no commit in `kept`, and adds theirs. */
  #follow(job: SyntheticJob, planning: Planning, kept: KeptJob): Ending {
    const ending: Ending = { hasSucceeded: false, mapped: [], ranTasks: [], reusedTasks: [] };
    const plan = phasesOf(planning.plan(kept.division));
    const reused = new Map(kept.commits.map((commit) => [`${commit.phase} ${commit.index}`, commit]));
    assert.equal(reused.size, kept.commits.length, 'a task has two commits');
    const phases: Phase[] = [];
    let next = plan.next([]);
    while (!next.done) {
      const { kind, stage, tasks } = next.value;
      const phase = phases.push(next.value) - 1;
      const isFirst = kind === 'maple' && stage === 0;
      if (isFirst) this.#checkCuts(job, tasks);
      const fails = job.failure?.phase === phase;
      const results: TaskResult[] = [];
      for (const [index, { id, task }] of tasks.entries()) {
        let commit = reused.get(`${phase} ${index}`);
        if (commit) {
          assert.equal(commit.attempt.task, id);
          this.#checkFits(commit, task, isFirst);
          ending.reusedTasks.push(id);
        } else if (fails && !job.failure!.isDone(index)) {
          this.#saveCheckpoint(job, phases, index, kept);
          continue;
        } else {
          commit = this.#runTask(phases, index, task);
          kept.commits.push(commit);
          ending.ranTasks.push(id);
          if (isFirst) ending.mapped.push(...spansOf((task as MapleTask).pieces));
        }
        results.push(commit.outcome.result);
      }
      if (fails) return ending;
      this.#freeBefore(phases, kept);
      next = plan.next(results);
    }
    assert.equal(ending.reusedTasks.length, reused.size, 'a commit is for no task');
    for (const path of next.value.flatMap((result) => outputPathOf(result) ?? []))
      assert.ok(this.outputs.has(path), `the result needs ${path}`);
    return { ...ending, hasSucceeded: true };
  }

  #checkCuts({ files }: SyntheticJob, tasks: Phase['tasks']) {
    const pieces = tasks.flatMap(({ task }) => (task as MapleTask).pieces);
    assert.ok(pieces.every(({ start, end }) => start < end));
    assert.deepEqual(
      spansOf(pieces),
      files.map((file) => [idOf(file), 0, file.sizeBytes]),
    );
  }

  #checkFits({ attempt, outcome: { result } }: TaskCommit, task: Task, isFirst: boolean) {
    const old = this.#madeFor.get(attempt.id)!;
    if (task.kind === 'maple' && task.output.kind === 'scan') return;
    if (!isFirst) return assert.equal(describeTask(old), describeTask(task));
    const [was, is] = [old as MapleTask, task as MapleTask];
    const held = (result.runs ?? [result.lines!]).flatMap(({ path, start }) =>
      this.#contents.get(`${path} ${start}`)!,
    );
    assert.deepEqual(joined(held), spansOf(is.pieces));
    const layoutOf = ({ output }: MapleTask) =>
      output.kind === 'runs' ? [output.isUnsorted, output.isCutLater ? 0 : output.hashPartitions] : output;
    assert.deepEqual(layoutOf(was), layoutOf(is));
    assert.ok(was.juiceFold === undefined || was.juiceFold === is.juiceFold, 'another fold has begun');
    // A cluster runs the task again if its node dies.
    if (this.#isCluster) checkQuoting(is);
  }

  /** A cluster frees whole stages, and one machine each phase. The first maples' runs stay in both. */
  #freeBefore(phases: Phase[], kept: KeptJob) {
    const { kind, stage, isFinal } = phases.at(-1)!;
    if (kind === 'scan' || kind === 'ranges' || isFinal) return;
    const below = this.#isCluster ? phases.findLastIndex((each) => each.stage < stage) : phases.length - 1;
    // Reused phases are passed at once, so nothing that they have read is freed.
    if (kept.commits.every((commit) => commit.phase !== phases.length - 1 || commit.isReused)) return;
    if (this.#isCluster) kept.freedBelow = Math.max(kept.freedBelow, below);
    for (const commit of kept.commits)
      if (commit.phase < below && !isFirstMaple(commit)) this.outputs.delete(commit.attempt.id);
  }

  #saveCheckpoint({ files }: SyntheticJob, phases: Phase[], index: number, kept: KeptJob) {
    const task = phases.at(-1)!.tasks[index].task as MapleTask;
    if (!task.savesProgress || task.pieces.length < 2) return;
    const pieces = task.pieces.slice(0, 1 + (index % (task.pieces.length - 1)));
    const { file, end } = pieces.at(-1)!;
    const input = files.indexOf(file);
    const commit = this.#runTask(phases, index, { ...task, pieces });
    kept.checkpoints ??= [];
    kept.checkpoints.push({ commit, to: end === file.sizeBytes ? [input + 1, 0] : [input, end] });
  }

  #runTask(phases: Phase[], index: number, task: Task): TaskCommit {
    const { kind, stage, tasks } = phases.at(-1)!;
    const phase = phases.length - 1;
    const id = `attempt-${this.#madeFor.size}`;
    this.#madeFor.set(id, task);
    for (const path of pathsReadBy(task))
      assert.ok(this.outputs.has(path), `${tasks[index].id} reads ${path}`);
    if (kind === 'maple' && stage === 0) checkQuoting(task as MapleTask);
    const result = this.#resultOf(task, id);
    if (outputPathOf(result) !== undefined) this.outputs.add(id);
    const where = { nodeId: '', node: '', startedMs: 0 };
    return {
      phase,
      index,
      revision: 0,
      attempt: { id, task: tasks[index].id, number: 1, phase: kind, state: 'succeeded', ...where },
      outcome: { state: 'succeeded', result, counters: [], localBytes: 0, remoteBytes: 0 },
      form: formOf(task, this.#isCluster && mayKeepRunsLocal(phases, phase)),
    };
  }

  #resultOf(task: Task, path: string): TaskResult {
    if (task.kind === 'describe') throw new Error('no plan has such a task');
    if (task.kind === 'ranges') {
      const boundaries = Array.from({ length: task.count - 1 }, (_, at) => `${path} ${at}`);
      const sizes = task.runs.map(() => Array.from({ length: task.count }, () => [1, 0]).flat());
      return { cuts: { boundaries, sizes } };
    }
    const { output } = task;
    const pieces = task.kind === 'maple' ? task.pieces : [];
    if (output.kind === 'scan') {
      const isSame = ({ file, start, end }: Piece) => quotingAt(file, start) === quotingAt(file, end);
      return { quotingChanges: pieces.map((piece) => (isSame(piece) ? 'same' : 'flipped')) };
    }
    const makesUnits = task.kind === 'maple' && task.makesUnits;
    const groups = makesUnits ? pieces.map((piece) => [piece]) : [pieces];
    for (const [at, group] of groups.entries()) this.#contents.set(`${path} ${at * MIB}`, spansOf(group));
    const [start, end] = [pieces[0]?.quoting?.start, pieces.at(-1)?.quoting?.end];
    const quoting = (start ?? end) && { start, end };
    if (output.kind === 'lines') return { lines: { path, start: 0, end: MIB }, quoting };
    const length = output.isCutLater ? 0 : (output.hashPartitions ?? 0);
    const runs = groups.map((_group, at): Run => {
      const [start, end] = [at * MIB, (at + 1) * MIB];
      const partitions = Array.from({ length }, (_, each): [number, number] => [each, start + each]);
      return { path, start, end, indexEnd: end, largestBlockBytes: 1, weight: MIB, partitions };
    });
    return { runs, quoting, ...(makesUnits && { units: runs.map(() => ({ runCount: 1 })) }) };
  }
}
