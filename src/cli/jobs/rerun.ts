// `--rerun` and `--task`: one task of a cluster's job, on this machine, with copies of what it needs from SDFS.

import { UsageError } from '../../base/index.ts';
import type { Mirror } from '../../client/index.ts';
import {
  describeJob,
  isSdfsName,
  listOptionsOf,
  prepareElsewhere,
  stageOfTask,
  withSdfsMark,
  withoutSdfsMark,
  type FailedAttempt,
  type JobRequest,
} from '../../jobs/index.ts';
import { inputRuleOf, parseLocations } from '../../storage/index.ts';
import type { Task } from '../../workers/index.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { runHere } from '../run/command.ts';
import { canRerun } from '../run/failure-report.ts';
import type { RunFlags } from '../run/request.ts';
import type { Workbench } from './launch.ts';
import { fetchPrograms, type Order } from './order.ts';

type Inputs = Pick<JobRequest, 'inputs' | 'options'>;

async function findFailure(
  { cluster }: ClusterInvocation,
  typedId: string,
  order: Order,
): Promise<FailedAttempt> {
  const { id, description, failed } = await cluster.call(describeJob, { id: typedId });
  if (description.split(' ')[0] !== order.words[0])
    throw new UsageError(`${id} is another job. Add --rerun to its own command: ${description}`);
  if (failed === undefined || !canRerun(failed))
    throw new UsageError(`No program has failed ${id}, so there is no task to rerun. See job ${id}.`);
  return failed;
}

async function fetchKeys(
  { options }: JobRequest,
  prefix: string,
  task: Task | undefined,
  mirror: Mirror,
): Promise<Inputs> {
  const name = withSdfsMark(prefix);
  const format = await mirror.addKeys(name, task?.kind === 'juice' ? task.partition.range : {});
  return { inputs: [name], options: { ...options, ...format } };
}

async function fetchFiles(
  request: JobRequest,
  task: Task | undefined,
  { scratch, mirror }: Workbench,
  signal: AbortSignal,
): Promise<Inputs> {
  // A module may exclude names of its own.
  const { stages } = await prepareElsewhere({ ...request, copies: mirror.copies }, scratch, signal);
  const rule = inputRuleOf(parseLocations(request.inputs), listOptionsOf(request, stages));
  // The programs of `maple` know their files by plain SDFS names.
  const isMaple = 'half' in request.programs;
  const namesOf = async (input: string): Promise<string[]> => {
    if (!isSdfsName(input)) return [input];
    const names = await mirror.expand(withoutSdfsMark(input), { mayBePrefix: isMaple, rule });
    return isMaple ? names : names.map(withSdfsMark);
  };
  const ownFiles = new Set(task?.kind === 'maple' ? task.pieces.map(({ file }) => file.name) : []);
  const inputs = ownFiles.size > 0 ? [...ownFiles] : (await Promise.all(request.inputs.map(namesOf))).flat();
  for (const name of inputs) if (isMaple || isSdfsName(name)) await mirror.addFile(name);
  return { inputs, options: request.options };
}

export async function rerunHere(
  invocation: ClusterInvocation,
  order: Order,
  workbench: Workbench,
): Promise<void> {
  const { mirror } = workbench;
  const { rerun, printInput: printsInput = false }: RunFlags = invocation.flags;
  const { request, prefix } = order;
  const failed = rerun === undefined ? undefined : await findFailure(invocation, rerun, order);
  const isolation = failed
    ? { taskId: failed.planned.id, printsInput, original: failed.planned.task }
    : request.isolation;
  await fetchPrograms(request, mirror);
  // A later stage needs all of the first one's output, and so all of the input.
  const task = failed && stageOfTask(failed.planned.id) === 0 ? failed.planned.task : undefined;
  const inputs = await (prefix === undefined
    ? fetchFiles(request, task, workbench, invocation.signal)
    : fetchKeys(request, prefix, task, mirror));
  // One task's output must not take the place of the job's.
  const output = failed || isSdfsName(request.output ?? '') ? undefined : request.output;
  await runHere(
    { ...request, ...inputs, output, ownOutput: request.output, isolation, copies: mirror.copies },
    invocation,
  );
}
