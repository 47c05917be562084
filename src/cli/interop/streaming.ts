// `maplejuice streaming`: runs a Hadoop Streaming job here or on a cluster, and exits as Hadoop does.

import { NO_CLUSTER_STATUS, OperationError } from '../../base/index.ts';
import { MissingInput, translateStreaming } from '../../interop/index.ts';
import { OutputExists, localFileSystem } from '../../storage/index.ts';
import { onCluster, type Invocation } from '../command-entry.ts';
import { namesCluster } from '../jobs/commands.ts';
import { refuseClusterFlags, runHere } from '../run/command.ts';
import { printWarning } from '../terminal.ts';
import { streamingRequest } from './streaming-request.ts';

const FAILED_STATUS = 1;
const OUTPUT_EXISTS_STATUS = 4;
const CANNOT_LAUNCH_STATUS = 5;

function hadoopStatusOf(error: OperationError): number {
  if (error instanceof OutputExists) return OUTPUT_EXISTS_STATUS;
  return error instanceof MissingInput || error.exitStatus === NO_CLUSTER_STATUS
    ? CANNOT_LAUNCH_STATUS
    : FAILED_STATUS;
}

async function runJob(invocation: Invocation): Promise<void> {
  const { operands, flags } = invocation;
  const job = translateStreaming(operands);
  if (!flags.quiet && !flags.json) job.notes.forEach(printWarning);
  const paths = [...job.inputs, job.output, ...job.files.map(({ path }) => path)];
  if (namesCluster({ operands: paths, flags })) {
    const { streamOnCluster } = await import('./streaming-cluster.ts');
    const run = await onCluster(() => Promise.resolve((connected) => streamOnCluster(job, connected)));
    return run(invocation);
  }
  refuseClusterFlags(flags);
  await runHere(await streamingRequest(job, invocation, localFileSystem), invocation);
}

export async function streaming(invocation: Invocation): Promise<void> {
  try {
    await runJob(invocation);
    if (process.exitCode) process.exitCode = FAILED_STATUS;
  } catch (error) {
    throw error instanceof OperationError
      ? Object.assign(error, { exitStatus: hadoopStatusOf(error) })
      : error;
  }
}
