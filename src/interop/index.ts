// Other systems' interfaces, translated to ours.

export { serveWebHdfs } from './webhdfs/routes.ts';
export {
  checkDeployMode,
  checkPartitioner,
  checkSparkPaths,
  isUri,
  sparkJobOf,
  submitToSpark,
  type SparkOutcome,
  type SparkSuccess,
} from './spark/job.ts';
export {
  splittingOf,
  skipCausesOf,
  planInputs,
  type SplittingRequest,
  type NamesRequest,
  type PlannedInputs,
} from './spark/inputs.ts';
export { runSparkTask, type SparkTaskRequest } from './spark/task.ts';
export { MissingInput, expandLocalInput } from './streaming/patterns.ts';
export { translateStreaming, type StreamingJob } from './streaming/translate.ts';
