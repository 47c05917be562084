// What a user reads while a job runs and when it has succeeded, on one machine or on a cluster.

import { formatCount, formatDuration, formatSize, printable } from '../../base/index.ts';
import { type JobSummary, type Phase } from '../../jobs/index.ts';
import { countSkips, type SkipCause, type Skips } from '../../sdfs/index.ts';
import { isStandardOutput } from '../../storage/index.ts';
import { colour, printLine, printWarning } from '../terminal.ts';

export interface WatchedSummary extends JobSummary {
  retries: number;
  seconds: number;
  /** On a cluster. */
  nodes?: number;
}

export function phaseLabel({ kind, stage }: Pick<Phase, 'kind' | 'stage'>): string {
  return stage === 0 ? kind : `stage ${stage + 1} ${kind}`;
}

export function printRetry(taskId: string, attempt: number, node?: string): void {
  const place = node === undefined ? '' : ` on ${printable(node)}`;
  printLine(colour.yellow(`Attempt ${attempt} of ${taskId} failed${place}. Trying again.`));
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

export function printSummary(summary: WatchedSummary, output: string | undefined, jobId?: string): void {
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

export function summaryJson({ skips = {}, ...summary }: WatchedSummary): object {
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

/** The result itself has the first claim on stdout. */
export function jsonStreamFor(output: string | undefined): NodeJS.WriteStream {
  return isStandardOutput(output) ? process.stderr : process.stdout;
}
