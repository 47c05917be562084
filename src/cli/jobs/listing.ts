// Puts into words what a cluster's jobs are doing, for `status`, `jobs`, `job` and a command that waits.

import { formatCount, formatDuration, quote } from '../../base/index.ts';
import type { JobHeading, JobWait, PhaseProgress } from '../../jobs/methods.ts';
import { alignColumns } from '../terminal.ts';

const NONE = '-';

/** Formats a time in this machine's time zone. The Swedish locale writes it as ISO 8601 does. */
export function localTime(timeMs: number): string {
  return new Date(timeMs).toLocaleString('sv');
}

export function timeTaken({
  startedMs,
  endedMs = Date.now(),
}: {
  startedMs?: number;
  endedMs?: number;
}): string {
  return startedMs === undefined ? NONE : formatDuration(Math.max(0, endedMs - startedMs));
}

export function phaseLabel({
  kind,
  stage,
  purpose,
}: Pick<PhaseProgress, 'kind' | 'stage' | 'purpose'>): string {
  return stage === 0 || kind === 'write' ? kind : `${purpose ?? `stage ${stage + 1}`} ${kind}`;
}

export function isWaitingForSlot({ slots, doneTasks, taskCount }: PhaseProgress): boolean {
  return slots.held === 0 && doneTasks < taskCount;
}

export function describeProgress(progress: PhaseProgress): string {
  const reused = progress.reused ? ` (${progress.reused.tasks} reused)` : '';
  const done = `${phaseLabel(progress)}, ${progress.doneTasks}/${progress.taskCount} tasks done${reused}`;
  return isWaitingForSlot(progress) ? `${done}, waiting for a slot` : done;
}

function describeWait({ job, name, option }: JobWait): string {
  return `${job} (${name === undefined ? (option ?? '--after') : `both use ${quote(name)}`})`;
}

/** Says what a queued job waits for, and names the last `maxCount` of those jobs. A job that is starting has nothing. */
export function describeWaits(
  { waitsFor = [], jobsAhead = 0, runningLimit }: JobHeading,
  maxCount: number = Infinity,
): string | undefined {
  if (runningLimit !== undefined) return `one of the ${runningLimit} jobs that may run at once to end`;
  const named = waitsFor.slice(-maxCount).map(describeWait).join(', ');
  const moreCount = jobsAhead - Math.min(waitsFor.length, maxCount);
  return (moreCount > 0 ? `${named} and ${formatCount(moreCount, 'earlier job')}` : named) || undefined;
}

/** A job that release 0.1.0 queued has no submitter. */
export function submitterOf({ user, host }: JobHeading): string | undefined {
  return user === undefined ? undefined : `${user}@${host}`.replace(/[\t\n]/g, ' ');
}

export function commandLineOf({ commandLine, description }: JobHeading): string {
  return commandLine ?? description;
}

function activityOf(job: JobHeading): string | undefined {
  if (job.progress) return describeProgress(job.progress);
  const waits = describeWaits(job, 1);
  return waits && `waits for ${waits}`;
}

const COLUMNS: [heading: string, cellOf: (job: JobHeading) => string | undefined][] = [
  ['ID', ({ id }) => id],
  ['STATE', ({ state }) => state],
  ['SUBMITTED', ({ submittedMs }) => localTime(submittedMs)],
  ['TIME', timeTaken],
  ['SLOTS', ({ progress }) => progress && `${progress.slots.held}/${progress.slots.total}`],
  ['PROGRESS', activityOf],
  ['PRIORITY', ({ priority }) => priority],
  ['NAME', ({ name }) => name],
  ['USER', submitterOf],
  ['COMMAND', commandLineOf],
];

/** A column that is empty for every job is left out. */
export function jobTable(jobs: JobHeading[]): string[] {
  const columns = COLUMNS.filter(([, cellOf]) => jobs.some((job) => cellOf(job) !== undefined));
  const rows = jobs.map((job) =>
    columns.map(([heading, cellOf]) => cellOf(job) ?? (heading === 'PRIORITY' ? 'normal' : NONE)),
  );
  return alignColumns([columns.map(([heading]) => heading), ...rows]);
}
