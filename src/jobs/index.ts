// What the commands may use of jobs.

export { isStandardOutput } from './destination.ts';
export { JobFailure, type FailedAttempt } from './job-failure.ts';
export { runLocalJob, type JobRequest, type JobSummary } from './local-job.ts';
export type { JobObserver } from './observer.ts';
export { OPTION_NAMES, readOptions, type JobOptions } from './options.ts';
export type { Phase, PlannedTask } from './plan.ts';
export { Scratch } from './scratch.ts';
export { isLocalFile, type ProgramNames } from './stages.ts';
export * from './cluster/index.ts';
