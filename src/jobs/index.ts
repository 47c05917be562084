// What the commands may use of jobs.

export * from './executor/index.ts';
export { packBundle } from './bundle-archive.ts';
export { compressionOfOutput, recompress } from './compressed-output.ts';
export { mayHaveQuotedLines } from './csv-cuts.ts';
export { isStandardOutput, openDestination, type Destination } from './destination.ts';
export { OutputExists, refuseTakenFolder } from './folder-destination.ts';
export { inspectFile, openInputs } from './inputs.ts';
export {
  checkStandardInput,
  isStandardInput,
  isStreamed,
  inputRuleOf,
  listByInput,
  listSources,
  ownOutputPatterns,
  type ListOptions,
  type Listed,
  type Source,
} from './listing.ts';
export { stageOfTask } from './isolate.ts';
export { JobFailure, failedInputOf, type FailedAttempt } from './job-failure.ts';
export { runLocalJob, type JobSummary } from './local-job.ts';
export { runPhase } from './local-runner.ts';
export * from './master/index.ts';
export type { JobObserver } from './observer.ts';
export {
  MAX_JUICES,
  MAX_MAPLES,
  MAX_THREADS,
  MIN_MEMORY_BYTES,
  OPTION_NAMES,
  readOptions,
  type JobOptions,
} from './options.ts';
export { RemarkCollector } from './remarks.ts';
export { mergeTask, planRun, retryLimitsOf, type Phase, type PlannedTask } from './plan.ts';
export { destinationOf, listOptionsOf, makeLogFolder, prepareElsewhere, type JobRequest } from './request.ts';
export { Scratch } from './scratch.ts';
export type { SplitRule } from './sized-splits.ts';
export { defaultMaples } from './splits.ts';
export { isSdfsName, withSdfsMark, withoutSdfsMark } from './sdfs-names.ts';
export * from './cluster/index.ts';
export {
  isBuiltinName,
  isLocalFile,
  takesAnyKind,
  takesWholeFiles,
  type ProgramNames,
  type StageSpec,
} from './stages.ts';
