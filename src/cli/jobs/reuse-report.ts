// What a user is told about kept work: how much of it a job has reused, and why the rest ran.

import { formatCount, formatSize, printable } from '../../base/index.ts';
import type { ReuseReport, RunCause } from '../../jobs/kept/work.ts';
import type { ReusedWork } from '../../jobs/report.ts';

const MAX_PROGRAMS_NAMED = 10;

/** In the order in which they are printed. */
const CAUSES: Record<RunCause, string> = {
  new: 'new',
  changed: 'changed',
  unfinished: 'not finished before',
  regrouped: 'shared a task with input that has changed',
  lost: 'its kept output is lost or damaged',
  pipe: 'a pipe is never reused',
  rejects: 'its kept task had set records aside',
  form: 'its kept task wrote for another juice or partitioner',
  program: 'the kept work is of another maple or combiner',
  files: 'a file or program that the maple uses has changed',
  variables: 'a variable has changed',
  options: 'an option has changed',
};

const JUICE_CAUSES: Record<NonNullable<ReuseReport['juicesRerunFor']>, string> = {
  juice: 'the juice has changed',
  maple: "the maples' input or output has changed",
  result: 'they wrote for another order, limit or format of the result',
  lost: 'their kept output is lost or damaged',
};

const DIFFERENCES: Record<NonNullable<ReuseReport['keptJobDiffersIn']>, string> = {
  files: 'a --file or a juice that this one lacks',
  variables: 'other variables',
  options: 'other options',
  other: 'other inputs, another output or other counts of tasks',
};

function describeNearJob({ keptJobDiffersIn }: ReuseReport): string[] {
  if (keptJobDiffersIn === undefined) return [];
  return [
    `A kept job has the same maple, but ${DIFFERENCES[keptJobDiffersIn]}. maplejuice cache shows its command.`,
  ];
}

function listNames(names: string[], count: number): string {
  const more = count > names.length ? ` and ${count - names.length} more` : '';
  // A line feed in a name would otherwise start what looks like a line of the report.
  return printable(names.join(', ')).replaceAll('\n', '\\n') + more;
}

/** Says what a job that was to be resumed starts with. Any other job has nothing to say so early. */
export function describeResumption({
  reuse,
  reusedTasks = 0,
  reusedBytes = 0,
}: ReusedWork): string | undefined {
  if (reuse?.resumed === undefined) return undefined;
  if (reusedTasks > 0 && reuse.resumed === null)
    return `There is nothing to resume, but --incremental reuses ${formatCount(reusedTasks, 'task')}.`;
  if (reusedTasks > 0)
    return `Resuming with ${formatCount(reusedTasks, 'finished task')}, for ${formatSize(reusedBytes)} of the input.`;
  if (reuse.resumed !== null) return 'None of the kept tasks can be reused, so everything runs.';
  return ['There is nothing to resume, so everything runs.', ...describeNearJob(reuse)].join(' ');
}

function describeCount({ reuse, reusedTasks = 0 }: ReusedWork, taskCount: number | undefined): string {
  const isUnknown = reuse?.resumed === null;
  if (isUnknown && reusedTasks === 0)
    return `There was nothing to resume, so ${taskCount === undefined ? 'no task was reused' : 'everything ran'}.`;
  const count =
    taskCount === undefined
      ? formatCount(reusedTasks, 'task')
      : `${reusedTasks} of ${formatCount(taskCount, 'task')}`;
  return isUnknown ? `There was nothing to resume, but --incremental reused ${count}.` : `Reused ${count}.`;
}

/**
 * Gives printable lines, and none for a job that was not asked to reuse work. Only a job that has succeeded has a
 * `taskCount`. Another may not have reached the input that it has to map.
 */
export function describeReuse(work: ReusedWork, taskCount?: number): string[] {
  if (work.reuse === undefined) return [];
  const { causes, resumed, changedPrograms = [], juicesRerunFor } = work.reuse;
  const lines = [describeCount(work, taskCount), ...describeNearJob(work.reuse)];
  const verb = taskCount === undefined ? 'Had to map' : 'Mapped';
  for (const [cause, reason] of Object.entries(CAUSES)) {
    const inputs = causes[cause as RunCause];
    if (inputs === undefined || (cause === 'new' && resumed === null && !work.reusedTasks)) continue;
    lines.push(
      `${verb} ${formatCount(inputs.count, 'file')} (${reason}): ${listNames(inputs.names, inputs.count)}`,
    );
  }
  if (changedPrograms.length > 0) {
    const names = listNames(changedPrograms.slice(0, MAX_PROGRAMS_NAMED), changedPrograms.length);
    lines.push(`Changed since the kept tasks ran: ${names}`);
  }
  if (juicesRerunFor) lines.push(`Finished juices were not reused, because ${JUICE_CAUSES[juicesRerunFor]}.`);
  return lines;
}

/** The fields that every summary, failure and description of a job has in JSON. */
export function reuseJson({ reuse, reusedTasks = 0, reusedBytes = 0 }: ReusedWork): object {
  const { changedPrograms, ...reasons } = reuse ?? {};
  return { reusedTasks, reusedBytes, changedPrograms, reuse: reuse && reasons };
}
