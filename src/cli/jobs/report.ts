// Prints how a job ended, wherever it ran: its summary, or its failure, as text or as JSON.

import { OperationError, formatCount, formatDuration, formatSize, printable } from '../../base/index.ts';
import type { Connection } from '../../client/connection.ts';
import type { JobOutcome, JobSummary } from '../../client/jobs/backend.ts';
import { canRerun } from '../../jobs/report.ts';
import { countSkips, type SkipCause, type Skips } from '../../sdfs/input-rule.ts';
import { isStandardOutput } from '../../storage/local.ts';
import type { Location } from '../../storage/location.ts';
import { colour, printJson, printLine, printWarning } from '../terminal.ts';
import { failureReportOf, printFailure } from './failure-report.ts';
import { clusterRerunCommand, localRerunCommand, type JobFlags } from './request.ts';

interface ReportContext {
  flags: JobFlags;
  cluster?: Connection | undefined;
}

/** Sets the exit status, or throws, unless the job has succeeded. `output` is where its result has been written. */
export async function printOutcome(
  context: ReportContext,
  outcome: JobOutcome,
  output: Location | undefined = outcome.request?.output,
): Promise<void> {
  const { flags, cluster } = context;
  const { summary, failed, error = '', request, view } = outcome;
  const jsonStream = flags.json === true && jsonStreamFor(output);
  const job =
    jsonStream && cluster && view ? await (await import('./cluster.ts')).readJobJson(cluster, view.id) : {};
  if (summary !== undefined) {
    if (jsonStream) printJson({ ...job, ...summaryJson(summary) }, jsonStream);
    else if (!flags.quiet) printSummary(summary, output?.path, view?.id);
  } else if (failed !== undefined) {
    const report = failureReportOf(failed, request, rerunCommandOf(context, outcome, failed.planned.id));
    printFailure({ ...job, ...report }, request, jsonStream);
    if (!jsonStream && !request && view && canRerun(failed))
      printLine(`To rerun that task on this machine, repeat the job's command with --rerun ${view.id}.`);
  } else {
    // For a command that only waited, a job that failed is never a usage error, whatever its cause.
    const exitStatus = (request && view?.exitStatus) ?? 1;
    if (!jsonStream) throw Object.assign(new OperationError(error), { exitStatus });
    printJson({ ...job, error }, jsonStream);
    process.exitCode = exitStatus;
  }
}

/** JSON goes to stdout, unless the result itself does. */
export function jsonStreamFor(output: Location | undefined): NodeJS.WriteStream {
  return output && isStandardOutput(output.text) ? process.stderr : process.stdout;
}

function rerunCommandOf(
  { flags, cluster }: ReportContext,
  { request, view }: JobOutcome,
  taskId: string,
): string | undefined {
  if (request === undefined) return undefined;
  if (cluster === undefined) return localRerunCommand(request, taskId);
  // A command that has a cluster and no view ran the task on this machine, so it was the rerun already.
  return view && clusterRerunCommand(flags, cluster.addresses, view.id);
}

/** `jobId` names a job on a cluster, which keeps its logs. */
export function describeStderr(
  { tasks, task, lastLine }: NonNullable<JobSummary['stderr']>,
  jobId?: string,
): string {
  const way =
    jobId === undefined ? '--log-dir DIR keeps all of it' : `maplejuice logs ${jobId} shows all of it`;
  return `${formatCount(tasks, 'task')} wrote to stderr (${way}). The last line, from ${task}: ${lastLine}`;
}

const SKIP_REASONS: Record<SkipCause, string> = {
  hidden: "hidden, or a tool's marker",
  excluded: 'matched by --exclude',
  output: "this job's own output",
  link: 'linked to what is read already',
  broken: 'a broken link',
  loop: 'a link that forms a loop',
  held: 'in the PREFIX already',
  special: 'a pipe, a socket or a device',
};

export function describeSkips(skips: Skips = {}): string[] {
  return Object.entries(skips).map(([cause, { count, names }]) => {
    const more = count > names.length ? ` and ${count - names.length} more` : '';
    return printable(`Skipped ${count} (${SKIP_REASONS[cause as SkipCause]}): ${names.join(', ')}${more}`);
  });
}

function printSummary(summary: JobSummary, output: string | undefined, jobId?: string): void {
  const { seconds, inputBytes, retries, spills, nodes } = summary;
  const sentences = [
    `${colour.green('Done')} in ${formatDuration(seconds * 1000)}: read ${formatSize(inputBytes)} ` +
      `(${formatSize(inputBytes / seconds)}/s), wrote ${formatSize(summary.outputBytes)}` +
      (isStandardOutput(output) ? '.' : ` to ${printable(output)}.`),
    [
      formatCount(summary.maples, 'maple'),
      formatCount(summary.juices, 'juice'),
      ...(nodes === undefined ? [] : [formatCount(nodes, 'node')]),
      ...(spills > 0 ? [formatCount(spills, 'spill')] : []),
      ...(retries > 0 ? [formatCount(retries, 'failed attempt')] : []),
    ].join(', ') + '.',
  ];
  printLine(sentences.join(' '));
  for (const line of describeSkips(summary.skips)) printLine(line);
  for (const [name, total] of summary.counters) printLine(`  ${printable(name)}: ${total}`);
  if (summary.stderr) printLine(printable(describeStderr(summary.stderr, jobId)));
  for (const warning of summary.warnings ?? []) printWarning(warning);
}

function summaryJson({ skips = {}, ...summary }: JobSummary): object {
  const skippedFiles = countSkips(skips);
  return {
    state: 'succeeded',
    warnings: [],
    ...summary,
    skippedFiles,
    skips: skippedFiles > 0 ? skips : undefined,
    counters: Object.fromEntries(summary.counters),
  };
}
