// Takes a job from a command to the cluster, and stays with it until its result is where the user wants it.

import { UsageError, alreadyExists, printable } from '../../base/index.ts';
import { Mirror, submit, type Connection } from '../../client/index.ts';
import {
  JobFailure,
  Scratch,
  isSdfsName,
  makeLogFolder,
  destinationOf,
  prepareElsewhere,
  withoutSdfsMark,
  type JobRequest,
} from '../../jobs/index.ts';
import { fileName, listFiles } from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { withDisplay } from '../files/display.ts';
import { printLine, printWarning, report } from '../terminal.ts';
import { printFailure, reportOf } from '../run/failure-report.ts';
import { jsonStreamFor } from '../run/messages.ts';
import type { RunFlags } from '../run/request.ts';
import { attend } from './attend.ts';
import { readJobJson } from './job-json.ts';
import { descriptionOf, fetchPrograms, listInputs, type Order } from './order.ts';
import { waitCommand } from './waiting.ts';

export interface Workbench {
  scratch: Scratch;
  mirror: Mirror;
}

export async function withWorkbench(
  { cluster, flags, signal }: ClusterInvocation,
  work: (workbench: Workbench) => Promise<void>,
): Promise<void> {
  const { tmp }: RunFlags = flags;
  await using scratch = new Scratch(tmp);
  await work({ scratch, mirror: new Mirror(cluster, scratch.folder, signal) });
}

/** The master would refuse it too, but only after the upload. */
async function refuseTakenOutput({ output = '', force }: JobRequest, cluster: Connection): Promise<void> {
  if (force || !isSdfsName(output)) return;
  const name = fileName(withoutSdfsMark(output));
  const { files } = await cluster.call(listFiles, { name, isPrefix: true });
  if (files[0]?.name === name) throw new UsageError(alreadyExists(output));
}

export async function submitOrder(
  { cluster, flags, signal }: ClusterInvocation,
  order: Order,
  { scratch, mirror }: Workbench,
): Promise<string> {
  const { request } = order;
  await fetchPrograms(request, mirror);
  const programs = await prepareElsewhere({ ...request, copies: mirror.copies }, scratch, signal);
  const listing = {
    scratchFolder: scratch.folder,
    warn: flags.quiet || flags.json ? undefined : printWarning,
  };
  const { inputs, rule, skips } = await listInputs(request, programs.stages, listing, signal);
  if (inputs.some((input) => 'from' in input)) await refuseTakenOutput(request, cluster);
  const description = descriptionOf(order);
  return withDisplay('upload', signal, ({ onProgress }) =>
    submit(
      cluster,
      {
        inputs,
        takesEmptyFiles: programs.stages[0]?.splitRule?.takesEmptyFiles,
        shippedFolder: programs.shippedFolder,
        scratchFolder: scratch.folder,
        specWith: ({ sources, ...uploaded }) =>
          order.specOf(programs.stages, {
            description,
            ...uploaded,
            inputs: { kind: 'files', sources, rule, skips },
          }),
      },
      { signal, onProgress: flags.quiet || flags.json ? undefined : onProgress },
    ),
  );
}

async function detach(invocation: ClusterInvocation, order: Order, workbench: Workbench): Promise<void> {
  const { flags } = invocation;
  const { output, logFolder } = order.request;
  if (logFolder !== undefined)
    throw new UsageError('With --detach, nobody would be here to fill --log-dir. Use logs ID instead.');
  const isFetched = !isSdfsName(output ?? '');
  // An output that `wait` would refuse is refused before the work.
  if (isFetched) await (await destinationOf(order.request)).close();
  const id = await submitOrder(invocation, order, workbench);
  await report(flags, flags.json && (await readJobJson(invocation, id)), [id]);
  if (isFetched && !flags.json && !flags.quiet)
    printLine(
      printable(
        `To fetch the result, within 7 days of the job's end: ${waitCommand(invocation, id, output ?? '-')}`,
      ),
    );
}

async function seeThrough(invocation: ClusterInvocation, order: Order, workbench: Workbench): Promise<void> {
  const startedMs = performance.now();
  const { request } = order;
  const { output, logFolder } = request;
  const destination = isSdfsName(output ?? '') ? undefined : await destinationOf(request);
  try {
    if (logFolder !== undefined) makeLogFolder(logFolder);
    const id = await submitOrder(invocation, order, workbench);
    await attend(invocation, id, { submitted: { order, startedMs }, destination });
  } finally {
    await destination?.close();
  }
}

export async function launch(
  invocation: ClusterInvocation,
  order: Order,
  workbench: Workbench,
): Promise<void> {
  const { json = false, detach: isDetached, task, rerun }: RunFlags = invocation.flags;
  if ((task ?? rerun) !== undefined)
    return (await import('./rerun.ts')).rerunHere(invocation, order, workbench);
  try {
    await (isDetached ? detach : seeThrough)(invocation, order, workbench);
  } catch (error) {
    // A module that cannot be loaded fails on this machine, before there is a job.
    if (!(error instanceof JobFailure)) throw error;
    printFailure(
      reportOf(error.failed, order.request),
      order.request,
      json && jsonStreamFor(order.request.output),
    );
  }
}
