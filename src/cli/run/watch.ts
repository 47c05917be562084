// Keeps the user told while a job runs: progress on a terminal, and retries anywhere.

import { printable } from '../../base/index.ts';
import { runLocalJob, type JobObserver, type JobRequest } from '../../jobs/index.ts';
import { isTerminal } from '../terminal.ts';
import { printRetry, type WatchedSummary } from './messages.ts';

export async function watchJob(
  request: JobRequest,
  isQuiet: boolean,
  signal: AbortSignal,
): Promise<WatchedSummary> {
  const startedMs = performance.now();
  const progress = isTerminal && !isQuiet ? new (await import('./progress.ts')).ProgressLine() : undefined;
  const observer: JobObserver = {
    progressed: progress && ((phase) => progress.show(phase)),
    tasksFinished: () => progress?.close(),
    taskSucceeded: (task, readLog) => {
      if (task !== request.isolation?.taskId) return;
      progress?.close();
      process.stderr.write(printable(readLog()));
    },
    taskRetried: (task, attempt) => {
      progress?.clear();
      if (!isQuiet) printRetry(task, attempt);
    },
  };
  try {
    const summary = await runLocalJob(request, observer, signal);
    return { ...summary, seconds: (performance.now() - startedMs) / 1000 };
  } finally {
    progress?.close();
  }
}
