// `maplejuice jobs` and `maplejuice job`.

import { formatCount, formatDuration, formatSize } from '../../base/index.ts';
import { describeJob, listJobs, type JobHeading, type JobView, type TaskView } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { alignColumns, printLine, report } from '../terminal.ts';
import { describeSkips, describeStderr, phaseLabel } from '../run/messages.ts';
import { readJobJson } from './job-json.ts';
import { describeKeptResult, describeMatch, localTime } from './waiting.ts';

function timeTaken({ startedMs, endedMs = Date.now() }: { startedMs?: number; endedMs?: number }): string {
  return startedMs === undefined ? '-' : formatDuration(Math.max(0, endedMs - startedMs));
}

function firstLine(text: string = ''): string {
  return text.split('\n', 1)[0] ?? '';
}

async function withTasks(invocation: ClusterInvocation, jobs: JobHeading[]): Promise<object[]> {
  const described: object[] = [];
  for (const { id } of jobs) {
    try {
      described.push(await readJobJson(invocation, id));
    } catch (error) {
      // The history has dropped it since it was listed.
      if (!isRpcError(error, 'no-such-job')) throw error;
    }
  }
  return described;
}

export async function showJobs(invocation: ClusterInvocation): Promise<void> {
  const { cluster, flags } = invocation;
  const jobs = await cluster.call(listJobs, {});
  if (flags.json) return report(flags, await withTasks(invocation, jobs), []);
  if (jobs.length === 0) return printLine('There are no jobs.');
  const rows = jobs.map((job) => [
    job.id,
    job.state,
    localTime(job.submittedMs),
    timeTaken(job),
    job.description,
  ]);
  const table = alignColumns([['ID', 'STATE', 'SUBMITTED', 'TIME', 'COMMAND'], ...rows]);
  const kept = jobs.flatMap((job) => describeKeptResult(invocation, job) ?? []);
  await report(flags, jobs, kept.length > 0 ? [...table, '', ...kept] : table);
}

function describeState({ state, jobsAhead, progress }: JobView): string {
  if (jobsAhead) return `${state} behind ${formatCount(jobsAhead, 'job')}`;
  if (progress)
    return `${state} ${phaseLabel(progress)}, ${progress.doneTasks}/${progress.taskCount} tasks done`;
  return state;
}

function summaryRows(invocation: ClusterInvocation, job: JobView): string[][] {
  const { totals, matches = [] } = job;
  const rows = [
    ['Job', job.id],
    ['Command', job.description],
    ['State', describeState(job)],
    ['Submitted', localTime(job.submittedMs)],
    ['Time', timeTaken(job)],
    ...matches.map((match) => ['Source', describeMatch(match)]),
    ['Read', totals && formatSize(totals.inputBytes)],
    ['Wrote', totals && formatSize(totals.outputBytes)],
    ...(totals?.counters ?? []).map(([name, total]) => ['Counter', `${name}: ${total}`]),
    ['Log', totals?.stderr && describeStderr(totals.stderr, job.id)],
    ...(totals?.warnings ?? []).map((warning) => ['Warning', warning]),
    ...describeSkips(job.skips).map((line) => ['Input', line]),
    ['Result', describeKeptResult(invocation, job)],
    ['Error', job.error],
  ];
  return rows.filter((row): row is string[] => row[1] !== undefined);
}

function attemptRows({ id, attempts }: TaskView): string[][] {
  if (attempts.length === 0) return [[id, '-', '-', 'not started']];
  return attempts.map((attempt) => {
    const { number, node, state, error } = attempt;
    return [id, String(number), node, state, timeTaken(attempt), firstLine(error)];
  });
}

export async function showJob(invocation: ClusterInvocation): Promise<void> {
  const { cluster, operands, flags } = invocation;
  const [id = ''] = operands;
  if (flags.json) return report(flags, await readJobJson(invocation, id), []);
  const job = await cluster.call(describeJob, { id });
  const { tasks, omittedTasks } = job;
  const table = [['TASK', 'ATTEMPT', 'NODE', 'STATE', 'TIME'], ...tasks.flatMap(attemptRows)];
  await report(flags, job, [
    ...alignColumns(summaryRows(invocation, job)),
    ...(tasks.length > 0 ? ['', ...alignColumns(table)] : []),
    ...(omittedTasks > 0 ? [`The history has no room for ${formatCount(omittedTasks, 'more task')}.`] : []),
  ]);
}
