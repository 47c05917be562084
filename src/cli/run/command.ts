// `maplejuice run` on this machine: runs a job, and closes with its summary or its failure.

import { UsageError } from '../../base/index.ts';
import { JobFailure, type JobRequest } from '../../jobs/index.ts';
import type { Invocation } from '../program.ts';
import { printJson } from '../terminal.ts';
import { printFailure, reportOf } from './failure-report.ts';
import { jsonStreamFor, printSummary, summaryJson } from './messages.ts';
import { requestOf, type RunFlags } from './request.ts';
import { rerunCommand } from './rerun.ts';
import { watchJob } from './watch.ts';

export async function runHere(request: JobRequest, { flags, signal }: Invocation): Promise<void> {
  const { json = false, quiet = false }: RunFlags = flags;
  try {
    const summary = await watchJob(request, quiet || json, signal);
    if (json) printJson(summaryJson(summary), jsonStreamFor(request.output));
    else if (!quiet) printSummary(summary, request.output);
  } catch (error) {
    if (!(error instanceof JobFailure)) throw error;
    const { failed } = error;
    // With files from a cluster, this command was the rerun.
    const rerun = request.copies ? undefined : rerunCommand(request, failed.planned.id);
    printFailure(reportOf(failed, request, rerun), request, json && jsonStreamFor(request.output));
  }
}

export function refuseClusterFlags({ detach, rerun }: RunFlags): void {
  if (detach || rerun !== undefined) {
    throw new UsageError(
      `${detach ? '--detach' : '--rerun'} is for a job on a cluster. Name one of its nodes with --node.`,
    );
  }
}

export async function run(invocation: Invocation): Promise<void> {
  refuseClusterFlags(invocation.flags);
  await runHere(requestOf(invocation), invocation);
}
