// `maplejuice wait` and `maplejuice cancel`.

import { OperationError } from '../../base/index.ts';
import { cancelJob, describeJob, destinationOf, isStandardOutput } from '../../jobs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { reportDone } from '../output.ts';
import type { RunFlags } from '../run/request.ts';
import { attend } from './attend.ts';
import { readJobJson } from './job-json.ts';

export async function wait(invocation: ClusterInvocation): Promise<void> {
  const { output, force = false }: RunFlags = invocation.flags;
  const id = invocation.operands[0] ?? '';
  const isFolder = !isStandardOutput(output) && (await invocation.cluster.call(describeJob, { id })).isFolder;
  const destination = output === undefined ? undefined : await destinationOf({ output, isFolder, force });
  try {
    await attend(invocation, id, { destination });
  } finally {
    await destination?.close();
  }
}

export async function cancel(invocation: ClusterInvocation): Promise<void> {
  const { cluster, operands, flags } = invocation;
  const { id, state } = await cluster.call(cancelJob, { id: operands[0] ?? '' });
  if (state !== 'cancelled')
    throw new OperationError(`${id} has ${state} already, so it cannot be cancelled.`);
  await reportDone(flags, flags.json && (await readJobJson(invocation, id)), `Cancelled ${id}.`);
}
