// The master's side of jobs: the queue in the replicated log, and the work of running it.

export { JobQueue } from './queue/job-queue.ts';
export type { JobCommand, JobResult } from './queue/records.ts';
export { startJobMaster } from './start.ts';
export { headingOf } from './views.ts';
