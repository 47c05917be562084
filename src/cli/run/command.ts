// `maplejuice run`: runs a job, and closes with its summary or its failure.

import { formatCount, formatDuration, formatSize, printable } from '../../base/index.ts';
import { JobFailure, isStandardOutput } from '../../jobs/index.ts';
import type { Invocation } from '../commands.ts';
import { colour, printJson, printLine } from '../terminal.ts';
import { printReport, reportOf } from './failure-report.ts';
import { requestOf, type RunFlags } from './request.ts';
import { watchJob, type WatchedSummary } from './watch.ts';

function printSummary(summary: WatchedSummary, output: string | undefined): void {
  const { seconds, inputBytes, retries, spills } = summary;
  const sentences = [
    `${colour.green('Done')} in ${formatDuration(seconds * 1000)}: read ${formatSize(inputBytes)} ` +
      `(${formatSize(inputBytes / seconds)}/s), wrote ${formatSize(summary.outputBytes)}` +
      (isStandardOutput(output) ? '.' : ` to ${printable(output)}.`),
    [
      formatCount(summary.maples, 'maple'),
      formatCount(summary.juices, 'juice'),
      ...(spills > 0 ? [formatCount(spills, 'spill')] : []),
      ...(retries > 0 ? [formatCount(retries, 'failed attempt')] : []),
    ].join(', ') + '.',
  ];
  printLine(sentences.join(' '));
  for (const [name, total] of summary.counters) printLine(`  ${printable(name)}: ${total}`);
}

export async function run(invocation: Invocation): Promise<void> {
  const { json = false, quiet = false }: RunFlags = invocation.flags;
  const request = requestOf(invocation);
  // The result itself has the first claim on stdout.
  const jsonStream = isStandardOutput(request.output) ? process.stderr : process.stdout;
  try {
    const summary = await watchJob(request, quiet || json, invocation.signal);
    if (json)
      printJson(
        { state: 'succeeded', ...summary, counters: Object.fromEntries(summary.counters) },
        jsonStream,
      );
    else if (!quiet) printSummary(summary, request.output);
  } catch (error) {
    if (!(error instanceof JobFailure)) throw error;
    const report = reportOf(error.failed, request);
    if (json) printJson(report, jsonStream);
    else printReport(report, request);
    process.exitCode = error.exitStatus;
  }
}
