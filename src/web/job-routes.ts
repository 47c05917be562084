// The queue, one job's attempts, their logs, and cancelling.

import * as z from 'zod';
import { readLogs, readOutlook } from '../client/index.ts';
import { cancelJob, describeJob, failedInputOf, watchJob, type FailedAttempt } from '../jobs/index.ts';
import { isRpcError, type HttpApp } from '../net/index.ts';
import { unlessUnavailable, type OwnNode } from './own-node.ts';
import { whileWanted } from './requests.ts';
import type { AttemptLog, FailureView, JobHeading, JobPageView, JobsView } from './views.ts';

const ofJob = z.object({ id: z.string() });
const ofTask = ofJob.extend({ task: z.string() });

function viewFailure(failed: FailedAttempt): FailureView {
  const { planned, attempt, node, failure, log } = failed;
  return { task: planned.id, attempt, node, input: failedInputOf(failed), line: failure.line, stderr: log };
}

/** Only the master knows it. */
export async function watchRunningJob(node: OwnNode, jobs: JobHeading[]): Promise<typeof watchJob.response> {
  const running = jobs.find(({ state }) => state === 'running');
  if (!running) return undefined;
  const asked = node.shared(watchJob, { id: running.id, retriesSeen: Number.MAX_SAFE_INTEGER, waitMs: 0 });
  return unlessUnavailable(asked).catch((error: unknown) => {
    // This node's copy of the log may be far behind.
    if (isRpcError(error, 'no-such-job')) return undefined;
    throw error;
  });
}

export function serveJobs(app: HttpApp, node: OwnNode): void {
  app.get('/dashboard/jobs', async (): Promise<JobsView> => {
    const { jobs } = await node.shared(readOutlook, {});
    return { jobs, progress: (await watchRunningJob(node, jobs))?.progress, nowMs: Date.now() };
  });
  app.get('/dashboard/job', async ({ query }): Promise<JobPageView> => {
    const { failed, result, ...job } = await node.shared(describeJob, ofJob.parse(query));
    const counters = job.totals?.counters ?? job.countersSoFar ?? [];
    return { ...job, counters, failure: failed && viewFailure(failed), nowMs: Date.now() };
  });
  app.get('/dashboard/task', async ({ query }, reply): Promise<AttemptLog[]> => {
    const logs: AttemptLog[] = [];
    for await (const log of readLogs(node, ofTask.parse(query), whileWanted(reply))) logs.push(log);
    return logs;
  });
  app.post('/dashboard/cancel', ({ query }) => node.call(cancelJob, ofJob.parse(query)));
}
