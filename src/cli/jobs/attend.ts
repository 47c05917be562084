// Waits for a job on a cluster, fetches its result, and closes with its summary or its failure.

import { NO_CLUSTER_STATUS, OperationError, causeOf, printable, shellWord } from '../../base/index.ts';
import { fetchResult } from '../../client/index.ts';
import { releaseResult, withoutSdfsMark, type JobView } from '../../jobs/index.ts';
import { RpcError } from '../../net/index.ts';
import { compressionOfOutput, isStandardOutput, type Destination } from '../../storage/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { withDisplay } from '../files/display.ts';
import { Interruption } from '../interruption.ts';
import { canRerun, printFailure, reportOf } from '../run/failure-report.ts';
import { jsonStreamFor, printSummary, summaryJson } from '../run/messages.ts';
import type { RunFlags } from '../run/request.ts';
import { commandLine } from '../run/rerun.ts';
import { printJson, printLine, printWarning } from '../terminal.ts';
import { readJobJson } from './job-json.ts';
import { keepLogs } from './logs.ts';
import type { Order } from './order.ts';
import { abandonJob, describeKeptResult, waitCommand, watchUntilEnd } from './waiting.ts';

export interface Attendance {
  /** If this command submitted the job. Then Ctrl-C cancels it. */
  submitted?: { order: Order; startedMs: number };
  /** Where the result goes, unless it stays on the cluster. */
  destination?: Destination;
  /** Set if the result is of no use without this command, so that the job ends with it. */
  isDisposable?: boolean;
}

function outputOf({ flags }: ClusterInvocation, { submitted }: Attendance): string | undefined {
  const { output }: RunFlags = flags;
  return submitted ? submitted.order.request.output : output;
}

/** The user's own command, since only that knows where the programs and the local inputs are. */
function rerunCommand({ cluster, flags }: ClusterInvocation, id: string): string {
  const [name = '', ...rest] = process.argv.slice(2);
  const naming = flags.node === undefined ? ['--node', cluster.addresses.join()] : [];
  // Words after `--` are operands.
  const end = rest.includes('--') ? rest.indexOf('--') : rest.length;
  return commandLine([name, ...rest.toSpliced(end, 0, ...naming, '--rerun', id)]);
}

async function deliver(invocation: ClusterInvocation, view: JobView, attendance: Attendance): Promise<void> {
  const { cluster, flags, signal } = invocation;
  const { destination } = attendance;
  if (destination === undefined) return;
  if (view.result === undefined) {
    throw new OperationError(
      `${view.id} has no result to fetch: it wrote to SDFS, or its result was fetched or has expired.`,
    );
  }
  // A bar would be drawn into the result.
  const isShown = !flags.quiet && !flags.json && !isStandardOutput(outputOf(invocation, attendance));
  // `wait` may name another output than the job's own command did.
  const isAsMade = attendance.submitted ?? view.isFolder ?? view.searchIndex;
  const wanted = isAsMade ? view.compression : compressionOfOutput(outputOf(invocation, attendance) ?? '');
  const isWhole = await withDisplay('download', signal, ({ onProgress }) =>
    fetchResult(cluster, view, destination, { signal, wanted, onProgress: isShown ? onProgress : undefined }),
  );
  // Whoever looks at the start of a waiting result with `head` may still want the rest.
  if (!isWhole && !attendance.submitted) return;
  // A result that nobody releases expires.
  await cluster.call(releaseResult, { id: view.id }).catch(() => undefined);
}

export async function conclude(
  invocation: ClusterInvocation,
  view: JobView,
  attendance: Attendance,
): Promise<void> {
  const { json = false, quiet = false }: RunFlags = invocation.flags;
  const { id, totals, failed, startedMs = 0, endedMs = 0 } = view;
  const { submitted, destination } = attendance;
  const request = submitted?.order.request;
  const output = outputOf(invocation, attendance);
  const jsonStream = destination ? jsonStreamFor(output) : process.stdout;
  const job = json ? await readJobJson(invocation, id) : {};
  if (totals !== undefined) {
    const elapsedMs = submitted ? performance.now() - submitted.startedMs : endedMs - startedMs;
    const summary = { ...totals, skips: view.skips, seconds: Math.max(elapsedMs, 1) / 1000 };
    const warning = submitted?.order.warningOf?.(totals);
    if (warning !== undefined && !json && !quiet) printWarning(warning);
    if (json) printJson({ ...job, ...summaryJson(summary) }, jsonStream);
    else if (!quiet) printSummary(summary, output && withoutSdfsMark(output), id);
    const kept = destination ? undefined : describeKeptResult(invocation, view);
    if (kept !== undefined && !json && !quiet) printLine(printable(kept));
  } else if (failed !== undefined) {
    const report = reportOf(failed, request, submitted && rerunCommand(invocation, id));
    printFailure({ ...job, ...report }, request, json && jsonStream);
    if (!json && !submitted && canRerun(failed))
      printLine(`To rerun that task on this machine, repeat the job's command with --rerun ${id}.`);
  } else if (json) {
    printJson({ ...job, error: reasonOf(view) }, jsonStream);
    process.exitCode = statusOf(view, attendance);
  } else {
    throw new RpcError('failed', reasonOf(view), { exitStatus: statusOf(view, attendance) });
  }
}

export function reasonOf({ id, error }: JobView): string {
  return error ?? `${id} was cancelled.`;
}

/** To `wait`, a job that failed is no misuse, whatever it failed of. */
function statusOf({ exitStatus = 1 }: JobView, { submitted }: Attendance): number {
  return submitted ? exitStatus : 1;
}

/** Only a Ctrl-C at the command that submitted a job cancels it. A closed terminal must not cost hours of work. */
async function leave(
  invocation: ClusterInvocation,
  id: string,
  attendance: Attendance,
  wayBack: string,
): Promise<void> {
  const reason: unknown = invocation.signal.reason;
  const { submitted, destination, isDisposable } = attendance;
  if (!(reason instanceof Interruption) || isDisposable || (submitted && reason.isCtrlC))
    return abandonJob(invocation, id, destination === undefined);
  reason.cancelsWork = false;
  printWarning(
    `Only the waiting has stopped. To wait for ${id} again: ${wayBack}\nTo stop the job: maplejuice cancel ${shellWord(id)}`,
  );
}

function withAdvice(error: unknown, advice: string): OperationError {
  if (!(error instanceof OperationError)) return new OperationError(`${causeOf(error)}. ${advice}`);
  return new RpcError('failed', `${error.message} ${advice}`, { exitStatus: error.exitStatus });
}

export async function awaitResult(
  invocation: ClusterInvocation,
  id: string,
  attendance: Attendance,
): Promise<JobView> {
  let view: JobView | undefined;
  try {
    view = await watchUntilEnd(invocation, id, attendance.submitted !== undefined);
    if (view.state === 'succeeded') await deliver(invocation, view, attendance);
    return view;
  } catch (error) {
    const wayBack = waitCommand(
      invocation,
      id,
      attendance.destination && (outputOf(invocation, attendance) ?? '-'),
    );
    if (invocation.signal.aborted) await leave(invocation, id, attendance, wayBack);
    else if (view?.keptResult)
      throw withAdvice(error, `The result stays on the cluster. To fetch it: ${wayBack}`);
    else if (error instanceof OperationError && error.exitStatus === NO_CLUSTER_STATUS)
      throw withAdvice(error, `The job carries on when the cluster does. To wait for it again: ${wayBack}`);
    throw error;
  }
}

export async function attend(
  invocation: ClusterInvocation,
  id: string,
  attendance: Attendance,
): Promise<void> {
  const view = await awaitResult(invocation, id, attendance);
  const logFolder = attendance.submitted?.order.request.logFolder;
  if (logFolder !== undefined) await keepLogs(invocation, id, logFolder);
  await conclude(invocation, view, attendance);
}
