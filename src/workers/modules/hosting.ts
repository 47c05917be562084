// Runs a task that involves a user's module in a process of its own. A thread would not do: a module that
// outgrows its heap aborts the whole process, and each attempt needs fresh state and its own working folder.

import { KIB, MODULE_HOST_COMMAND, selfCommand } from '../../base/index.ts';
import type { Attempt } from '../attempt.ts';
import { LineCutter } from '../input/line-cutter.ts';
import { runChild, type Ending } from '../programs/child.ts';
import { programEnvironment } from '../programs/environment.ts';
import type { Outcome, RangesTask, Task, TaskFailure } from '../task.ts';
import type { HostMessage, HostRequest } from './host.ts';

type HostedTask = Exclude<Task, RangesTask>;

/** V8 says why it aborts, and then prints a stack of about this size at most. */
const ABORT_REPORT_BYTES = 16 * KIB;

export function needsHost(task: Task): task is HostedTask {
  if (task.kind === 'ranges' || task.kind === 'describe') return task.kind === 'describe';
  const programs = task.kind === 'maple' ? [task.maple, task.combine] : [task.juice];
  return programs.some((program) => program?.kind === 'module' && program.source.kind === 'file');
}

function explainCrash(ending: Ending, stderrTail: Buffer): TaskFailure {
  if (stderrTail.includes('out of memory') || stderrTail.includes('invalid size error')) {
    const message =
      'The module ran out of memory. Keep less in its variables: emit records instead, and the engine spills them to disk.';
    return { remedy: 'stop', message, ...ending };
  }
  const how = ending.signal ? `was killed by ${ending.signal}` : `exited with status ${ending.exitStatus}`;
  return { remedy: 'retry', message: `The module's process ${how}.`, ...ending };
}

export async function executeInHost(task: HostedTask, attempt: Attempt): Promise<Outcome> {
  const cwd = attempt.workingFolder(task.settings.shippedFolder);
  const request: HostRequest = { task, folder: attempt.folder };
  const messages = new LineCutter('lf', "The module's report");
  let outcome: Outcome | undefined;
  let stderrTail: Buffer = Buffer.alloc(0);
  const receive = (message: HostMessage): void => {
    if ('outcome' in message) outcome = message.outcome;
    else
      attempt.supervisor.heartbeat(Object.assign(attempt.progress, { piece: undefined }, message.heartbeat));
  };
  const { file, args } = selfCommand();
  const ending = await runChild({
    file,
    args: [...args, MODULE_HOST_COMMAND],
    cwd,
    env: programEnvironment(task.settings, cwd, {}),
    stdin: [Buffer.from(JSON.stringify(request))],
    signal: attempt.supervisor.signal,
    onStdout: (bytes) => attempt.supervisor.log(bytes),
    onStderr: (bytes) => {
      stderrTail = Buffer.concat([stderrTail, bytes]).subarray(-ABORT_REPORT_BYTES);
      attempt.supervisor.log(bytes);
    },
    onChannel: (bytes) => {
      for (const lines of messages.cut(bytes)) {
        for (const line of lines.toString().trimEnd().split('\n')) receive(JSON.parse(line) as HostMessage);
      }
    },
  });
  if (outcome?.state === 'succeeded')
    for (const [name, amount] of outcome.counters) attempt.count(name, amount);
  return (
    outcome ?? {
      state: 'failed',
      failure: { piece: attempt.progress.piece, ...explainCrash(ending, stderrTail) },
    }
  );
}
