// Decides how a job's first stage is cut, and which commits of earlier jobs it starts with. From there on it runs as any
// job does whose master has changed. There are two ways to reuse work:
//
//   taking over   A resumed job whose input is unchanged gets the old job's plan, with its commits in every phase.
//   overlaying    Otherwise kept maple tasks are laid over the input, and the gaps between them are cut into new tasks.

import { forEachInSteps, mapInSteps, sortInSteps, type Steps } from '../../base/index.ts';
import { isExternal, type InputFile, type Piece, type Reject, type TaskResult } from '../../workers/task.ts';
import type { TaskCommit } from '../attempts.ts';
import { MAX_MAPLES, type JobOptions } from '../options.ts';
import { mayKeepRunsLocal } from '../plan-cursor.ts';
import { retryLimitsOf, type Division, type Phase, type SteppedPlan } from '../plan.ts';
import { firstStageOf } from '../spec.ts';
import { comparePositions, cutPieces, cutsOf, piecesBetween, wholeFile, type Position } from '../splits.ts';
import { isIncremental, type StageSpec } from '../stages.ts';
import { endOf, indexByName, outcomeOf, overlay, startOf, type KeptPiece, type Stretch } from './overlay.ts';
import {
  RECIPE_PARTS,
  formOf,
  isFirstMaple,
  isSameInput,
  keptTasksOf,
  recipeIdOf,
  suits,
  type KeptInput,
  type KeptJob,
  type KeptTask,
  type ReuseReport,
  type RunCause,
  type WorkKeys,
} from './work.ts';

const MAX_NAMES_PER_CAUSE = 3;
/** A module's work is kept task by task, so an incremental job gives it this many tasks, if it has the files for them. */
const INCREMENTAL_TASKS = 32;

/** A job that is about to start, on this machine or on a cluster. */
export interface Planning {
  stages: StageSpec[];
  files: InputFile[];
  /** One for each of the files. A job that reads a PREFIX has no files, and one of these. */
  inputs: KeptInput[];
  slots: number;
  hasLocalRuns: boolean;
  /** Cuts pieces into splits, as for a job that had no other input. */
  cut(pieces: Piece[]): Steps<Piece[][]>;
  plan(division: Division): SteppedPlan<TaskResult[]>;
}

/** The kept work that a job may use, given its options. */
export interface Offer {
  keys: WorkKeys;
  /** It is null if the job is to be resumed, and none is kept. */
  resumed?: KeptJob | null | undefined;
  /** The tasks with the job's recipe, the newest first. */
  tasks: KeptTask[];
  /** The ids of the recipes that the user has tasks for. */
  recipes: string[];
}

export interface Reuse {
  division: Division;
  /** Their outputs are still where the earlier jobs left them. */
  commits: TaskCommit[];
  freedBelow: number;
  report?: ReuseReport | undefined;
}

export interface ReuseIo {
  /** It gives undefined if the job has ended meanwhile. */
  run<Result>(steps: Steps<Result>): Promise<Result | undefined>;
  /** Secures the commits' outputs for the job. Returns the ids of the attempts whose output is missing or damaged. */
  claim(commits: TaskCommit[]): Promise<string[]>;
}

/** Cutting may throw, as `planning.cut` does. */
export async function findReuse(
  planning: Planning,
  offer: Offer | undefined,
  io: ReuseIo,
): Promise<Reuse | undefined> {
  if (offer === undefined) {
    const division = await io.run(divideAnew(planning));
    return division && { division, commits: [], freedBelow: 0 };
  }
  const { commits = [], freedBelow = 0 } = offer.resumed ?? {};
  const freed = commits.filter((commit) => commit.phase < freedBelow && !isFirstMaple(commit));
  const lost = new Set(freed.map(({ attempt }) => attempt.id));
  const asked = new Set(lost);
  for (;;) {
    const reuse = await io.run(new Chooser(planning, offer, lost).choose());
    const open = new Map(
      reuse?.commits.flatMap((commit) => (asked.has(commit.attempt.id) ? [] : [[commit.attempt.id, commit]])),
    );
    const missing = open.size === 0 ? [] : await io.claim([...open.values()]);
    if (missing.length === 0) return reuse;
    for (const id of open.keys()) asked.add(id);
    for (const id of missing) lost.add(id);
  }
}

function* divideAnew(planning: Planning): Steps<Division> {
  const { files, slots, stages } = planning;
  if (files.length === 0 || firstStageOf({ stages }).splitRule) return { slots, cuts: [] };
  return { slots, cuts: yield* cutsOf(yield* planning.cut(yield* mapInSteps(files, wholeFile)), files) };
}

function* nextPhase(plan: SteppedPlan<TaskResult[]>, results: TaskResult[]): Steps<Phase | undefined> {
  let next = plan.next(results);
  for (; typeof next.value === 'number'; next = plan.next([])) yield next.value;
  return next.done ? undefined : (next.value as Phase);
}

/** The commit as the new job has it. Its log and the bytes that it read belong to the old one. */
function reusedAs(
  { attempt, outcome, form }: Pick<TaskCommit, 'attempt' | 'outcome' | 'form'>,
  place: Pick<TaskCommit, 'phase' | 'index'>,
  task: string,
): TaskCommit {
  const { result, counters, checksum } = outcome;
  return {
    ...place,
    revision: 0,
    attempt: { ...attempt, task, instanceId: undefined },
    outcome: {
      state: 'succeeded',
      result: { ...result, lastLogLine: undefined, spills: undefined },
      counters,
      checksum,
      localBytes: 0,
      remoteBytes: 0,
    },
    form,
    isReused: true,
  };
}

/** Whether a job with these options would set the same records aside. */
function wouldReject(rejects: Reject[] | undefined, options: JobOptions): boolean {
  if (!rejects?.length) return true;
  const { timeoutMs } = retryLimitsOf(options);
  return Boolean(options.skipBad) && rejects.every((reject) => (reject.timeoutMs ?? timeoutMs) === timeoutMs);
}

class Chooser {
  readonly #planning: Planning;
  readonly #offer: Offer;
  /** The ids of the attempts whose output is gone. */
  readonly #lost: ReadonlySet<string>;
  readonly #first: StageSpec;
  readonly #report: ReuseReport = { causes: {} };
  /** The forms that the job's plan has turned out not to take. */
  readonly #unsuitedForms = new Set<string | undefined>();

  constructor(planning: Planning, offer: Offer, lost: ReadonlySet<string>) {
    this.#planning = planning;
    this.#offer = offer;
    this.#lost = lost;
    this.#first = firstStageOf(planning);
  }

  *choose(): Steps<Reuse> {
    const { resumed, keys } = this.#offer;
    const report = this.#report;
    if (resumed !== undefined) {
      report.resumed = resumed?.id ?? null;
      const before = resumed?.keys.programs ?? keys.programs;
      report.changedPrograms = Object.keys(keys.programs).filter(
        (name) => keys.programs[name] !== before[name],
      );
    }
    const canOverlay = this.#planning.files.length > 0 && this.#first.splitRule === undefined;
    const taken =
      resumed && (yield* this.#hasSameInputs(resumed))
        ? yield* this.#takeOver(resumed, canOverlay)
        : undefined;
    if (taken) return taken;
    const reuse = canOverlay
      ? yield* this.#overlay()
      : { division: yield* divideAnew(this.#planning), commits: [], freedBelow: 0 };
    if (resumed?.commits.some(({ attempt }) => attempt.phase === 'juice')) report.juicesRerunFor = 'maple';
    return { ...reuse, report };
  }

  *#hasSameInputs(old: KeptJob): Steps<boolean> {
    const { inputs } = this.#planning;
    if (old.inputs.length !== inputs.length) return false;
    return !(yield* mapInSteps(inputs, (input, index) => isSameInput(input, old.inputs[index]))).includes(
      false,
    );
  }

  #formIn(phases: Phase[]): string | undefined {
    const task = phases.at(-1)?.tasks[0]?.task;
    return task && formOf(task, this.#planning.hasLocalRuns && mayKeepRunsLocal(phases, phases.length - 1));
  }

  // Taking over

  /** If the job `canOverlay`, it is taken over only when all of its first maples stand. */
  *#takeOver(old: KeptJob, canOverlay: boolean): Steps<Reuse | undefined> {
    const { phases, commits } = yield* this.#replay(old);
    const isWhole = (index: number): boolean =>
      commits[index]?.length === phases[index]?.tasks.length &&
      (commits[index] ?? []).every(({ attempt }) => !this.#lost.has(attempt.id));
    // A scan and a cut into ranges only describe the output of the phase before them.
    const sourceOf = (index: number): number =>
      phases.findLastIndex(({ kind }, at) => at < index && kind !== 'scan' && kind !== 'ranges');
    let last = phases.length - 1;
    while (last > 0 && !isWhole(last) && sourceOf(last) >= 0 && !isWhole(sourceOf(last)))
      last = sourceOf(last);
    const maple = phases.findIndex(({ kind }) => kind === 'maple');
    if (canOverlay && (maple < 0 || (last === maple && !isWhole(maple)))) return undefined;

    const kept = commits
      .slice(0, last + 1)
      .flat()
      .filter(({ phase, attempt }) => phase < last || !this.#lost.has(attempt.id));
    const juiceCount = (list: TaskCommit[]): number =>
      list.filter(({ attempt }) => attempt.phase === 'juice').length;
    if (juiceCount(kept) < juiceCount(old.commits))
      this.#report.juicesRerunFor =
        old.keys.juices.join() === this.#offer.keys.juices.join() ? 'lost' : 'juice';
    const freedBelow = (phases[last]?.stage ?? 0) === 0 ? 0 : Math.min(old.freedBelow, sourceOf(last));
    return { division: old.division, commits: kept, freedBelow, report: this.#report };
  }

  /** Follows the plan for as long as the old commits still fit it. `commits` are by phase. */
  *#replay(old: KeptJob): Steps<{ phases: Phase[]; commits: TaskCommit[][] }> {
    const { stages } = this.#planning;
    const plan = this.#planning.plan(old.division);
    const oldCommits = Map.groupBy(old.commits, ({ phase }) => phase);
    const phases: Phase[] = [];
    const commits: TaskCommit[][] = [];
    for (let phase = yield* nextPhase(plan, []); phase !== undefined;) {
      const { kind, stage, tasks } = phase;
      const form = this.#formIn(phases.concat(phase));
      const hasOtherJuice = old.keys.juices[stage] !== this.#offer.keys.juices[stage];
      // The juice is also the combiner of a `partition` that reads a PREFIX.
      const mayRunJuice = kind === 'juice' || (kind === 'partition' && stages[stage]?.maple === undefined);
      const candidates = hasOtherJuice && mayRunJuice ? [] : (oldCommits.get(phases.length) ?? []);
      const fitting = candidates
        .filter(
          ({ index, attempt, form: oldForm, outcome: { result } }) =>
            tasks[index]?.id === attempt.task &&
            suits(oldForm, form) &&
            !result.sideFiles &&
            wouldReject(result.rejects, stages[stage]?.options ?? {}),
        )
        .map((commit) => reusedAs(commit, { phase: commit.phase, index: commit.index }, commit.attempt.task))
        .sort((a, b) => a.index - b.index);
      yield tasks.length;
      phases.push(phase);
      commits.push(fitting);
      phase =
        fitting.length < tasks.length
          ? undefined
          : yield* nextPhase(
              plan,
              fitting.map(({ outcome }) => outcome.result),
            );
    }
    return { phases, commits };
  }

  // Overlaying

  *#overlay(): Steps<Reuse> {
    const { resumed, tasks } = this.#offer;
    const { inputs, files } = this.#planning;
    const resumedTasks = new Set(resumed ? keptTasksOf(resumed) : []);
    const index = yield* indexByName([...resumedTasks, ...tasks]);
    // With `--maples`, the user has said where the input is cut, and a program's output may depend on that.
    const fixedCuts =
      this.#first.options.maples === undefined ? undefined : (yield* divideAnew(this.#planning)).cuts;
    const isUsable = (stretch: Stretch): boolean =>
      this.#flawOf(stretch.first) === undefined &&
      (fixedCuts === undefined ||
        resumedTasks.has(stretch.first.task) ||
        liesOn(fixedCuts, stretch, inputs.length));
    for (let isAllowed = true; ;) {
      const stretches: Stretch[] = isAllowed ? yield* overlay(inputs, index, isUsable) : [];
      const gaps = yield* gapsBetween(stretches, files);
      const division = yield* this.#divide(stretches, gaps, fixedCuts);
      isAllowed = stretches.length === 0 || division.cuts.length <= MAX_MAPLES;
      if (!isAllowed) continue;
      const commits = stretches.length === 0 ? [] : yield* this.#commitsOf(stretches, division);
      if (commits === undefined) continue;
      yield* this.#explain(gaps, index);
      return { division, commits, freedBelow: 0 };
    }
  }

  #flawOf({ task, at }: KeptPiece): RunCause | undefined {
    const { result } = task.outcome;
    if (this.#lost.has(task.attempt.id)) return 'lost';
    if (this.#unsuitedForms.has(task.form)) return 'form';
    return wouldReject((result.units?.[at] ?? result).rejects, this.#first.options) ? undefined : 'rejects';
  }

  *#divide(stretches: Stretch[], gaps: Gap[], fixedCuts: Position[] | undefined): Steps<Division> {
    const { slots, stages, files } = this.#planning;
    const { maple, options } = this.#first;
    const pieces = gaps.flatMap((gap) => gap.pieces);
    const lists = [stretches.map(({ from }) => from), gaps.map(({ from }) => from)];
    if (fixedCuts) {
      const isInGap = (cut: Position): boolean =>
        comparePositions(cut, lastAtOrBefore(gaps, cut)?.to ?? cut) < 0;
      lists.push(fixedCuts.filter(isInGap));
    } else if (pieces.length > 0) {
      lists.push(yield* cutsOf(yield* this.#planning.cut(pieces), files));
      if (isIncremental(stages) && !isExternal(maple)) {
        const groups =
          pieces.length <= INCREMENTAL_TASKS
            ? pieces.map((piece) => [piece])
            : yield* cutPieces(pieces, INCREMENTAL_TASKS, false);
        lists.push(yield* cutsOf(groups, files));
      }
    }
    const sorted = yield* sortInSteps(lists.flat(), comparePositions);
    const cuts = sorted.filter(
      (cut, at) => at === 0 || comparePositions(cut, sorted[at - 1] as Position) !== 0,
    );
    const quotings: Division['quotings'] = [];
    for (const { from, to, first } of stretches) {
      const { start, end } = first.task.outcome.result.quoting ?? {};
      if (start !== undefined && from[1] > 0) quotings.push([...from, start]);
      if (end !== undefined && to[1] > 0) quotings.push([...to, end]);
    }
    // The slots decide how many partitions the resumed maples have cut their runs into.
    const hasOldPartitions = options.partitioner === 'hash' && stretches.length > 0 && !isIncremental(stages);
    return { slots: (hasOldPartitions && this.#offer.resumed?.division.slots) || slots, cuts, quotings };
  }

  /** It gives undefined if it has found that the plan cannot take the output of some stretches. */
  *#commitsOf(stretches: Stretch[], division: Division): Steps<TaskCommit[] | undefined> {
    const plan = this.#planning.plan(division);
    const phases = [(yield* nextPhase(plan, [])) as Phase];
    // Neither the maple tasks' ids nor their form depend on what a scan finds.
    if (phases[0]?.kind === 'scan')
      phases.push((yield* nextPhase(plan, phases[0].tasks.map(blankScanOf))) as Phase);
    const form = this.#formIn(phases);
    const unsuited = stretches.map(({ first }) => first.task.form).filter((kept) => !suits(kept, form));
    for (const kept of unsuited) this.#unsuitedForms.add(kept);
    if (unsuited.length > 0) return undefined;
    const commits: TaskCommit[] = [];
    let index = 0;
    for (const stretch of stretches) {
      while (comparePositions(division.cuts[index] as Position, stretch.from) < 0) index++;
      const kept = { ...stretch.first.task, outcome: outcomeOf(stretch) };
      commits.push(
        reusedAs(kept, { phase: phases.length - 1, index }, phases.at(-1)?.tasks[index]?.id as string),
      );
      yield 1 + stretch.last.at - stretch.first.at;
    }
    return commits;
  }

  *#explain(gaps: Gap[], index: ReadonlyMap<string, KeptPiece[]>): Steps {
    const { resumed, tasks } = this.#offer;
    const { causes } = this.#report;
    const resumedInputs = new Map<string, KeptInput>();
    yield* forEachInSteps(resumed?.inputs ?? [], (input) => resumedInputs.set(input.name, input));
    const causeOfNew = (tasks.length === 0 && !resumed && nearestRecipeChange(this.#offer)) || 'new';
    const causeOf = (input: KeptInput, start: number): RunCause => {
      if (input.version === undefined) return 'pipe';
      const namesakes = index.get(input.name) ?? [];
      const same = namesakes.filter(({ task, at }) => isSameInput(input, task.inputs[at]));
      const covering = same.find((piece) => startOf(piece) <= start && start < endOf(piece));
      if (covering) return this.#flawOf(covering) ?? 'regrouped';
      if (same.length > 0 || isSameInput(input, resumedInputs.get(input.name))) return 'unfinished';
      return namesakes.length > 0 || resumedInputs.has(input.name) ? 'changed' : causeOfNew;
    };
    let lastInput = -1;
    for (const { from, pieces } of gaps) {
      yield* forEachInSteps(pieces, ({ start }, at) => {
        if (from[0] + at === lastInput) return;
        lastInput = from[0] + at;
        const input = this.#planning.inputs[lastInput] as KeptInput;
        const cause = causeOf(input, start);
        const entry = causes[cause] ?? { count: 0, names: [] };
        causes[cause] = entry;
        if (++entry.count <= MAX_NAMES_PER_CAUSE) entry.names.push(input.name);
      });
    }
  }
}

/** Input that no kept task has done. */
interface Gap {
  from: Position;
  to: Position;
  pieces: Piece[];
}

function* gapsBetween(stretches: Stretch[], files: InputFile[]): Steps<Gap[]> {
  const gaps: Gap[] = [];
  for (let at = 0; at <= stretches.length; at++) {
    const from = stretches[at - 1]?.to ?? [0, 0];
    const to = stretches[at]?.from ?? [files.length, 0];
    if (comparePositions(from, to) < 0)
      gaps.push({ from, to, pieces: yield* piecesBetween(files, from, to) });
  }
  return gaps;
}

/** How many of the ascending items are at the position or before it. */
function countUpTo<Item>(items: Item[], position: Position, positionOf: (item: Item) => Position): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (comparePositions(positionOf(items[middle] as Item), position) <= 0) low = middle + 1;
    else high = middle;
  }
  return low;
}

function lastAtOrBefore(gaps: Gap[], position: Position): Gap | undefined {
  return gaps[countUpTo(gaps, position, ({ from }) => from) - 1];
}

/** Whether a job with these cuts would give a program exactly this stretch. A unit also ends where its file does. */
function liesOn(cuts: Position[], { from, to, first }: Stretch, inputCount: number): boolean {
  const isUnit = first.task.outcome.result.units !== undefined;
  const nextIndex = countUpTo(cuts, from, (cut) => cut);
  const startsRight =
    comparePositions(cuts[nextIndex - 1] as Position, from) === 0 || (isUnit && from[1] === 0);
  const beyond = comparePositions(cuts[nextIndex] ?? [inputCount, 0], to);
  return startsRight && (beyond === 0 || (beyond > 0 && isUnit && to[1] === 0));
}

function blankScanOf({ task }: Phase['tasks'][number]): TaskResult {
  return { quotingChanges: task.kind === 'maple' ? task.pieces.map(() => 'same') : [] };
}

/** The part in which the job's recipe differs from a kept one, if it differs from that in no other. */
function nearestRecipeChange({ keys, recipes }: Offer): RunCause | undefined {
  const own = recipeIdOf(keys.recipe).split('+');
  const changes = recipes.flatMap((recipe) => {
    const differing = recipe.split('+').flatMap((digest, at) => (digest === own[at] ? [] : at));
    return differing.length === 1 ? differing : [];
  });
  // Any two jobs with default options differ only in their programs, so that is the weakest evidence.
  return RECIPE_PARTS[Math.max(...changes)];
}
