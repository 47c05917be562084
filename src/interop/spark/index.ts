// The same job on a Spark cluster.

export { checkSparkPaths, isUri, requestOfTask, sparkJobOf, type TaskOrder } from './halves.ts';
export { submitToSpark, type SparkOutcome } from './submit.ts';
