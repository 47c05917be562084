// What the commands may use of jobs.

export { startExecutor, type RunningExecutor, type Workload } from './executor/executor.ts';
export { TaskIoLink } from './executor/task-io-link.ts';
export { serveTaskIo } from './executor/task-io.ts';
export { packBundle } from './bundle-archive.ts';
export { defaultMaples, mayHaveQuotedLines, type SplitRule } from './splits.ts';
export { inspectFile, openInputs } from './inputs.ts';
export { stageOfTask } from './isolate.ts';
export { JobFailure, RemarkCollector, canRerun, failedInputOf, type FailedAttempt } from './report.ts';
export { runLocalJob, type LocalJobTotals } from './local-job.ts';
export { runPhase, type JobObserver } from './local.ts';
export { headingOf, startJobMaster } from './master/service.ts';
export { JobTable, type JobCommand, type JobResult } from './master/state.ts';
export {
  MAX_JUICES,
  MAX_MAPLES,
  MAX_THREADS,
  MIN_MEMORY_BYTES,
  OPTION_NAMES,
  readOptions,
  type JobOptions,
} from './options.ts';
export { mergeTask, planRun, retryLimitsOf, type Phase, type PlannedTask } from './plan.ts';
export * from './request.ts';
export { Scratch } from './scratch.ts';
export * from './executor/methods.ts';
export * from './locators.ts';
export * from './methods.ts';
export * from './prefix.ts';
export * from './spec.ts';
export {
  isBuiltinName,
  isLocalFile,
  takesAnyKind,
  takesWholeFiles,
  type ProgramNames,
  type StageSpec,
} from './stages.ts';
