// `maplejuice wait` and `maplejuice cancel`.

import { OperationError, UsageError } from '../../base/index.ts';
import { cancelJob, describeJob, destinationOf, isSdfsName, releaseResult } from '../../jobs/index.ts';
import { checkFileName, compressionOfOutput, isStandardOutput, parseLocation } from '../../storage/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { reportDone } from '../terminal.ts';
import type { RunFlags } from '../run/request.ts';
import { attend } from './attend.ts';
import { readJobJson } from './job-json.ts';

export async function wait(invocation: ClusterInvocation): Promise<void> {
  const { output, force = false }: RunFlags = invocation.flags;
  const id = invocation.operands[0] ?? '';
  if (output === undefined) return attend(invocation, id, {});
  const job = await invocation.cluster.call(describeJob, { id });
  if (job.searchIndex)
    return (await import('../search/cluster-indexing.ts')).fetchIndex(invocation, job.id, job.searchIndex);
  if (isSdfsName(output)) {
    if (!job.isFolder) checkFileName(parseLocation(output));
    throw new UsageError(
      `wait writes to this machine, and ${output} is in SDFS. Fetch the result to a file, and put that.`,
    );
  }
  const isFolder = !isStandardOutput(output) && job.isFolder;
  // A name that promises a format which jobs do not write is refused before the waiting.
  if (!isFolder) compressionOfOutput(output);
  const destination = await destinationOf({ output, isFolder, force });
  try {
    await attend(invocation, id, { destination });
  } finally {
    await destination.close();
  }
}

export async function cancel(invocation: ClusterInvocation): Promise<void> {
  const { cluster, operands, flags } = invocation;
  const { id, state, keptResult } = await cluster.call(cancelJob, { id: operands[0] ?? '' });
  if (keptResult && flags.drop) {
    await cluster.call(releaseResult, { id });
    return reportDone(
      flags,
      flags.json && (await readJobJson(invocation, id)),
      `Dropped the result of ${id}.`,
    );
  }
  if (state !== 'cancelled') {
    const advice = keptResult ? ' To drop its result, which has not been fetched, add --drop.' : '';
    throw new OperationError(`${id} has ${state} already, so it cannot be cancelled.${advice}`);
  }
  await reportDone(flags, flags.json && (await readJobJson(invocation, id)), `Cancelled ${id}.`);
}
