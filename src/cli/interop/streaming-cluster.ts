// `maplejuice streaming` on a cluster.

import { MissingInput, type StreamingJob } from '../../interop/index.ts';
import { isSdfsName, withoutSdfsMark } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import { sourceFiles } from '../../sdfs/index.ts';
import { clusterStorage } from '../../storage/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { launch, withWorkbench } from '../jobs/launch.ts';
import { orderOfRun } from '../jobs/run.ts';
import { streamingRequest } from './streaming-request.ts';

async function checkStoredInput({ cluster, signal }: ClusterInvocation, input: string): Promise<void> {
  try {
    await sourceFiles(cluster, withoutSdfsMark(input), { signal });
  } catch (error) {
    throw isRpcError(error, 'not-found') ? new MissingInput(input) : error;
  }
}

export async function streamOnCluster(job: StreamingJob, invocation: ClusterInvocation): Promise<void> {
  const request = await streamingRequest(job, invocation, clusterStorage(invocation.cluster));
  for (const input of job.inputs.filter(isSdfsName)) await checkStoredInput(invocation, input);
  const words = job.name === undefined ? ['-input', ...job.inputs, '-output', job.output] : [job.name];
  const order = { ...orderOfRun(request), words: ['streaming', ...words] };
  // A local output needs this command to stay and fetch it.
  const flags = { ...invocation.flags, detach: job.isInBackground && isSdfsName(job.output) };
  await withWorkbench(invocation, (workbench) => launch({ ...invocation, flags }, order, workbench));
}
