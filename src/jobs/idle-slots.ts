// Works out why a job leaves slots idle, and which option would fill them. It says nothing where no option would:
// for the last tasks of a large phase, a key that outweighs the rest, an input too small to cut, or slots that other
// jobs hold.

import { formatCount, quote } from '../base/index.ts';
import type { InputFile, MapleTask, Piece } from '../workers/task.ts';
import type { Phase, PlannedTask } from './plan.ts';
import { wholeJobOptions, type commandOf } from './spec.ts';
import { cutsParquet, takesWholeFiles, type StageSpec } from './stages.ts';

/** An input of fewer bytes is taken to be one line, or one key. */
const MIN_BYTES_TO_CUT = 64;
/** A task is too large if it has this many times one slot's share of its phase. It is below 2 as cuts are not exact. */
const OVERSIZE_FACTOR = 1.9;
/** Juice tasks are more uneven than this only if a few keys outweigh the rest. */
const MAX_JUICE_SKEW = 1.5;
/** A task can be cut between its files, unless one of them is this much of it. */
const ONE_FILE_SHARE = 2 / 3;
const COMPRESSED_NAME = /\.(gz|zst|bz2|xz|deflate)$/i;

/** How the user asked for a job, which decides what its options are called. */
export interface JobTerms {
  command: ReturnType<typeof commandOf>;
  stages: StageSpec[];
}

export interface SlotUse {
  phase: Phase;
  /** The phase before it, if there is one. */
  previous: Phase | undefined;
  totalBytes: number;
  /** The task of each running attempt. */
  running: PlannedTask[];
  /** Whether any task has yet to start. */
  hasBacklog: boolean;
  /** Whether the job has started with tasks of an earlier one. */
  hasReusedWork?: boolean;
  slotsPerTask: number;
  /** Of the nodes that can run the job's tasks. */
  slots: { idle: number; total: number };
  /** Of the nodes that have fewer slots than one task takes. */
  tooSmall: { idle: number; total: number };
}

function isMostlyIdle({ idle, total }: SlotUse['slots']): boolean {
  return idle > 0 && 2 * idle >= total;
}

function idleBecause({ idle, total }: SlotUse['slots'], cause: string): string {
  return `${idle} of ${total} slots ${idle === 1 ? 'is' : 'are'} idle, because ${cause}`;
}

/** Returns the cause and the way out as sentences, if at least half of the slots are idle and an option would help. */
export function explainIdleSlots(terms: JobTerms, use: SlotUse): string | undefined {
  const { phase, running, slots, slotsPerTask, tooSmall } = use;
  const { maxTasks = Infinity, resume } = wholeJobOptions(terms);
  if (running.length === 0) return undefined;
  if (use.hasBacklog && running.length < maxTasks) {
    const all = { idle: tooSmall.idle, total: slots.total + tooSmall.total };
    if (!isMostlyIdle(all)) return undefined;
    return idleBecause(
      all,
      `their nodes have fewer than the ${slotsPerTask} that a task takes. Lower --cpus.`,
    );
  }
  if (!isMostlyIdle(slots)) return undefined;
  if (use.hasBacklog)
    return idleBecause(
      slots,
      `the job may run only ${formatCount(maxTasks, 'task')} at once. Raise --max-tasks.`,
    );
  // No option says how many tasks shape the result, and none divides an input of no bytes.
  if (phase.purpose || use.totalBytes === 0) return undefined;
  // An option that cuts the tasks differently would cost the job the work that it reuses.
  if (use.hasReusedWork && (resume || phase.kind === 'maple')) return undefined;
  const wanted = Math.min(Math.floor(slots.total / slotsPerTask), maxTasks);
  const largest = running.reduce((a, b) => (b.sizeBytes > a.sizeBytes ? b : a));
  if (largest.sizeBytes < (OVERSIZE_FACTOR * use.totalBytes) / wanted) return undefined;
  let cause: string | undefined;
  if (phase.kind === 'maple') cause = explainLargeMaple(terms, phase, largest, wanted);
  if (phase.kind === 'juice') cause = explainLargeJuice(terms, use, largest, wanted);
  return cause && idleBecause(slots, cause);
}

function sizeOf({ start, end }: Piece): number {
  return end - start;
}

/** A cluster does not read the first bytes of an input that is small enough for one task, so the name must do. */
function isCompressed({ compression, isSplittable, name }: InputFile): boolean {
  return compression !== undefined || (!isSplittable && COMPRESSED_NAME.test(name));
}

function explainLargeMaple(
  { command, stages }: JobTerms,
  { stage, tasks }: Phase,
  { task, sizeBytes }: PlannedTask,
  wanted: number,
): string | undefined {
  if (command === 'each') return undefined;
  const spec = stages[stage] as StageSpec;
  const piece = (task as MapleTask).pieces.reduce((a, b) => (sizeOf(b) > sizeOf(a) ? b : a));
  if (sizeOf(piece) >= ONE_FILE_SHARE * sizeBytes) {
    const { file } = piece;
    if (sizeBytes < MIN_BYTES_TO_CUT || takesWholeFiles([spec]) || spec.splitRule?.lines === 1)
      return undefined;
    if (spec.options.split === false)
      return `--no-split gives all of ${quote(file.name)} to one task. Leave that out if the program can take a part of a file.`;
    if (isCompressed(file))
      return `${quote(file.name)} is compressed, and a compressed file cannot be cut. Decompress it, or store it as several files.`;
    if (file.isParquet && !cutsParquet(stages))
      return `--skip-bad gives all of ${quote(file.name)} to one task, so that none of it counts if it is damaged. Store it as several files.`;
    if (file.isParquet && !file.isSplittable)
      return `${quote(file.name)} has one row group, which cannot be cut. Write it with smaller row groups.`;
    if (!file.isSplittable && file.encoding !== undefined)
      return `${quote(file.name)} is in ${file.encoding}, which cannot be cut. Convert it to UTF-8, or store it as several files.`;
  }
  const cause = `there ${tasks.length === 1 ? 'is' : 'are'} only ${formatCount(tasks.length, 'maple task')}.`;
  if (spec.splitRule?.lines) return `${cause} Lower mapreduce.input.lineinputformat.linespermap.`;
  if (spec.splitRule) return `${cause} Pass -D mapreduce.job.maps=${wanted}.`;
  if (command === 'maple') return `${cause} Give ${wanted} as NUM_MAPLES.`;
  if (command === 'run') return `${cause} Pass --maples ${wanted}.`;
  return isBuiltIn(spec) ? undefined : `${cause} Set maples: ${wanted} in the options of stage ${stage + 1}.`;
}

function isBuiltIn({ maple, juice }: StageSpec): boolean {
  return [maple, juice].some((program) => program?.kind === 'module' && program.source.kind === 'builtin');
}

function explainLargeJuice(
  { command, stages }: JobTerms,
  { phase: { stage, tasks }, previous, totalBytes }: SlotUse,
  { sizeBytes }: PlannedTask,
  wanted: number,
): string | undefined {
  const spec = stages[stage] as StageSpec;
  const ranges = previous?.tasks[0]?.task;
  const askedCount = ranges?.kind === 'ranges' ? ranges.count : (spec.options.juices ?? tasks.length);
  const hasHeavyKey = tasks.length < askedCount || sizeBytes > (MAX_JUICE_SKEW * totalBytes) / tasks.length;
  if (hasHeavyKey || sizeBytes < MIN_BYTES_TO_CUT) return undefined;
  // The keys of a single task were never sampled, and a user asks for one task when the juice looks across keys.
  const keys = tasks.length === 1 ? ', if there are many keys' : '';
  const condition = spec.options.juices === 1 ? `${keys} and the juice treats each on its own` : keys;
  const cause = `there ${tasks.length === 1 ? 'is' : 'are'} only ${formatCount(tasks.length, 'juice task')}.`;
  if (spec.parts) return `${cause} Pass -numReduceTasks ${wanted}${condition}.`;
  if (command === 'juice' && stage === 0) return `${cause} Give ${wanted} as NUM_JUICES${condition}.`;
  const own = stages.filter(({ purpose }) => !purpose);
  // The flag would also override the counts on which the other stages depend.
  const hasFixedStage = own.length > 1 && own.some(({ options }) => (options.juices ?? Infinity) <= 1);
  if (command === 'run' && !hasFixedStage) return `${cause} Pass --juices ${wanted}${condition}.`;
  if (isBuiltIn(spec) || spec.options.juices === 1) return undefined;
  return `${cause} Set juices: ${wanted} in the options of stage ${stage + 1}${condition}.`;
}
