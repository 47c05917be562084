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
  let retries = 0;
  const observer: JobObserver = {
    phaseStarted: (phase) => progress?.phaseStarted(phase),
    taskProgressed: (planned, heartbeat) => progress?.taskProgressed(planned, heartbeat),
    tasksFinished: () => progress?.tasksFinished(),
    taskSucceeded: (planned, readLog) => {
      progress?.taskSucceeded(planned);
      if (planned.id !== request.isolation?.taskId) return;
      progress?.tasksFinished();
      process.stderr.write(printable(readLog()));
    },
    attemptFailed: (planned, attempt) => {
      retries++;
      progress?.attemptFailed(planned);
      if (!isQuiet) printRetry(planned.id, attempt);
    },
  };
  try {
    const summary = await runLocalJob(request, observer, signal);
    return { ...summary, retries, seconds: (performance.now() - startedMs) / 1000 };
  } finally {
    progress?.tasksFinished();
  }
}
