// `maplejuice streaming` on a cluster.

import { MissingInput, type StreamingJob } from '../../interop/index.ts';
import { OutputExists, isSdfsName, withoutSdfsMark } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import { fileName, listFiles, sourceFiles } from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { launch, withWorkbench } from '../jobs/launch.ts';
import { orderOfRun } from '../jobs/run.ts';
import { runsOneTask, streamingRequest } from './streaming-request.ts';

const LONGEST_PART_NAME = 'part-00000.deflate';

async function checkStoredInput({ cluster, signal }: ClusterInvocation, input: string): Promise<void> {
  try {
    await sourceFiles(cluster, withoutSdfsMark(input), { signal });
  } catch (error) {
    throw isRpcError(error, 'not-found') ? new MissingInput(input) : error;
  }
}

async function checkStoredOutput({ cluster }: ClusterInvocation, output: string): Promise<void> {
  const name = fileName(withoutSdfsMark(output));
  fileName(`${name}/${LONGEST_PART_NAME}`);
  const firstWith = async (prefix: string): Promise<string | undefined> =>
    (await cluster.call(listFiles, { name: prefix, isPrefix: true })).files[0]?.name;
  if ((await firstWith(name)) === name || (await firstWith(`${name}/`)) !== undefined)
    throw new OutputExists(output);
}

export async function streamOnCluster(job: StreamingJob, invocation: ClusterInvocation): Promise<void> {
  if (isSdfsName(job.output) && !runsOneTask(invocation.flags))
    await checkStoredOutput(invocation, job.output);
  const request = streamingRequest(job, invocation);
  for (const input of job.inputs.filter(isSdfsName)) await checkStoredInput(invocation, input);
  const words = job.name === undefined ? ['-input', ...job.inputs, '-output', job.output] : [job.name];
  const order = { ...orderOfRun(request), words: ['streaming', ...words] };
  // A local output needs this command to stay and fetch it.
  const flags = { ...invocation.flags, detach: job.isInBackground && isSdfsName(job.output) };
  await withWorkbench(invocation, (workbench) => launch({ ...invocation, flags }, order, workbench));
}
