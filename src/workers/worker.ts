// The entry of the task code: what a pool thread runs for each attempt.

import { join } from 'node:path';
import { receiveMessageOnPort, type MessagePort } from 'node:worker_threads';
import { Attempt, WORKING_FOLDER } from './attempt.ts';
import { removeFolder } from './files.ts';
import { executeInHost, needsHost } from './modules/hosting.ts';
import { TaskError, toFailure } from './task-error.ts';
import { TaskLog } from './task-log.ts';
import type { Outcome, Task } from './task.ts';
import { executeTask } from './tasks/execute.ts';

export { serveModuleHost } from './modules/host.ts';

export interface AttemptRequest {
  task: Task;
  /** The attempt's own folder, which does not exist yet. */
  folder: string;
  /** Heartbeats go out here. Any message that comes in cancels the attempt. */
  port: MessagePort;
}

async function supervise({ task, folder, port }: AttemptRequest): Promise<Outcome> {
  const cancellation = new AbortController();
  const cancel = (): void => cancellation.abort(new TaskError('stop', 'The attempt was cancelled.'));
  port.on('message', cancel);
  const log = new TaskLog(folder, {
    count: (name, amount) => attempt.count(name, amount),
    status: (text) => (attempt.progress.status = text),
  });
  const attempt: Attempt = new Attempt(folder, {
    signal: cancellation.signal,
    heartbeat: (heartbeat) => {
      // A task that is computing never lets the event loop deliver the message.
      if (receiveMessageOnPort(port) !== undefined) cancel();
      cancellation.signal.throwIfAborted();
      port.postMessage(heartbeat);
    },
    log: (bytes) => {
      log.write(bytes);
      attempt.beat();
    },
  });
  let outcome;
  try {
    outcome = await (needsHost(task) ? executeInHost(task, attempt) : executeTask(task, attempt));
  } finally {
    log.close();
    removeFolder(join(folder, WORKING_FOLDER));
  }
  return outcome.state === 'failed' ? outcome : { ...outcome, counters: [...attempt.counters] };
}

export async function runAttempt(request: AttemptRequest): Promise<Outcome> {
  try {
    return await supervise(request);
  } catch (error) {
    return { state: 'failed', failure: toFailure(error) };
  } finally {
    request.port.close();
  }
}
