// `maplejuice run --engine spark`.

import { createReadStream } from 'node:fs';
import { OperationError, UsageError, readAssignment } from '../../base/index.ts';
import { checkSparkPaths, isUri, sparkJobOf, submitToSpark, type SparkOutcome } from '../../interop/index.ts';
import {
  JobFailure,
  Scratch,
  listSources,
  makeLogFolder,
  openDestination,
  prepareElsewhere,
  retryLimitsOf,
  type JobRequest,
} from '../../jobs/index.ts';
import type { Invocation } from '../command-entry.ts';
import { printFailure, reportOf, type FailureReport } from '../run/failure-report.ts';
import { jsonStreamFor, printSummary, summaryJson } from '../run/messages.ts';
import { flagOf, requestOf, type RunFlags } from '../run/request.ts';
import { programWords } from '../run/rerun.ts';
import { printJson, printWarning } from '../terminal.ts';

interface SparkFlags extends RunFlags {
  sparkMaster?: string;
  sparkConf?: string[];
}

const FOREIGN_FLAGS = ['node', 'detach', 'rerun', 'task', 'threads'];

function checkFlags(flags: Invocation['flags']): void {
  const foreign = FOREIGN_FLAGS.find((name) => flags[name] !== undefined);
  if (foreign !== undefined)
    throw new UsageError(
      `${flagOf(foreign)} is for MapleJuice's own engine. Leave out either it or --engine spark.`,
    );
  const { sparkConf = [] }: SparkFlags = flags;
  for (const setting of sparkConf) readAssignment('--spark-conf', setting);
}

async function submit(
  request: JobRequest,
  scratch: Scratch,
  { flags, signal }: Invocation,
): Promise<SparkOutcome> {
  const { sparkMaster: master, sparkConf = [], quiet, json }: SparkFlags = flags;
  const { stages, shippedFolder } = await prepareElsewhere(request, scratch, signal);
  const { attempts } = retryLimitsOf(stages[0]?.options ?? {});
  const submission = {
    job: sparkJobOf(request, stages),
    name: ['maplejuice', ...programWords(request.programs)].join(' '),
    master,
    settings: [`spark.task.maxFailures=${attempts}`, ...sparkConf],
    shippedFolder,
    scratchFolder: scratch.folder,
    logFolder: request.logFolder,
  };
  return submitToSpark(submission, quiet || json ? () => undefined : printWarning, signal);
}

export async function runOnSpark(invocation: Invocation): Promise<void> {
  const startedMs = performance.now();
  const { flags, signal } = invocation;
  checkFlags(flags);
  const request = requestOf(invocation);
  const { output, logFolder, force = false } = request;
  const jsonStream = Boolean(flags.json) && jsonStreamFor(output);
  checkSparkPaths(request);
  // Spark takes many seconds to start, and only then would find a local input missing.
  await listSources(
    request.inputs.filter((input) => !isUri(input)),
    signal,
  );
  if (logFolder !== undefined) makeLogFolder(logFolder);
  await using cleanUps = new AsyncDisposableStack();
  const destination = isUri(output) ? undefined : await openDestination(output, force);
  cleanUps.defer(() => destination?.close());
  const scratch = cleanUps.use(new Scratch(request.tmp));
  let outcome;
  try {
    outcome = await submit(request, scratch, invocation);
  } catch (error) {
    // A module that cannot be loaded fails on this machine, before there is a job.
    if (!(error instanceof JobFailure)) throw error;
    return printFailure(reportOf(error.failed, request), request, jsonStream);
  }
  if ('failure' in outcome) {
    const { failure } = outcome;
    if ('stderr' in failure) return printFailure(failure as FailureReport, request, jsonStream);
    throw new (failure.isUsage ? UsageError : OperationError)(failure.error);
  }
  await destination?.add(createReadStream(outcome.resultPath), signal);
  await destination?.publish(signal);
  const summary = { ...outcome.summary, retries: 0, seconds: (performance.now() - startedMs) / 1000 };
  if (jsonStream) printJson(summaryJson(summary), jsonStream);
  else if (!flags.quiet) printSummary(summary, output);
}
