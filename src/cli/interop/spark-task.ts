// The hidden `run --spark-task`, which an executor starts: a line of JSON comes in, and one goes out.

import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { OperationError } from '../../base/index.ts';
import { requestOfTask, type TaskOrder } from '../../interop/index.ts';
import { JobFailure, runLocalJob, type JobObserver } from '../../jobs/index.ts';
import type { Invocation } from '../command-entry.ts';
import { reportOf } from '../run/failure-report.ts';
import { printJson } from '../terminal.ts';

export async function sparkTask({ signal }: Invocation): Promise<void> {
  const orphaned = new AbortController();
  const lines = createInterface({ input: process.stdin });
  lines.once('close', () => orphaned.abort(new OperationError('Spark has ended this task.')));
  const observer: JobObserver = {
    taskSucceeded: (_planned, readLog) => void process.stderr.write(readLog()),
  };
  try {
    const [order] = (await once(lines, 'line', { signal: orphaned.signal })) as [string];
    const request = requestOfTask(JSON.parse(order) as TaskOrder);
    const { counters } = await runLocalJob(request, observer, AbortSignal.any([signal, orphaned.signal]));
    printJson({ counters }, process.stdout);
  } catch (error) {
    if (!(error instanceof OperationError)) throw error;
    printJson(
      error instanceof JobFailure ? reportOf(error.failed) : { error: error.message },
      process.stdout,
    );
  } finally {
    process.stdin.destroy();
  }
}
