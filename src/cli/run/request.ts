// Turns the arguments of `run` into a request for a job.

import { UsageError, readAssignment } from '../../base/index.ts';
import {
  OPTION_NAMES,
  readOptions,
  type JobOptions,
  type JobRequest,
  type ProgramNames,
} from '../../jobs/index.ts';
import type { Invocation } from '../program.ts';

export interface RunFlags {
  maple?: string;
  combine?: string;
  juice?: string;
  file?: string[];
  env?: string[];
  output?: string;
  force?: boolean;
  tmp?: string;
  logDir?: string;
  task?: string;
  rerun?: string;
  detach?: boolean;
  printInput?: boolean;
  json?: boolean;
  quiet?: boolean;
}

export function flagOf(name: string): string {
  return `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}

function labelOf(name: string): string {
  return name === 'taskTimeout' ? `${flagOf(name)} (or TASK_TIMEOUT_SECS)` : flagOf(name);
}

export function jobOptionsOf(flags: Invocation['flags']): JobOptions {
  const { env = [] }: RunFlags = flags;
  const given = Object.fromEntries(OPTION_NAMES.map((name) => [name, flags[name]]));
  // A variable that is set but empty counts as unset.
  const taskTimeout = flags.taskTimeout || undefined;
  const variables = env.map((text) => readAssignment('--env', text));
  return readOptions({ ...given, taskTimeout, env: Object.fromEntries(variables) }, labelOf);
}

function splitOperands(
  operands: string[],
  { maple, combine, juice }: RunFlags,
): { programs: ProgramNames; inputs: string[] } {
  if (maple !== undefined) return { programs: { maple, combine, juice }, inputs: operands };
  if (juice !== undefined || combine !== undefined) {
    throw new UsageError(
      '--juice and --combine go with --maple. Use --maple cat to pass lines through, or --maple builtin:NAME.',
    );
  }
  const [app, ...inputs] = operands;
  if (app === undefined)
    throw new UsageError('Name an application and its input, as in: maplejuice run wordcount books/');
  return { programs: { app }, inputs };
}

/** The part of a request that `run`, `maple` and `juice` all take from their options. */
export function settingsOf(given: Invocation['flags']): Omit<JobRequest, 'programs' | 'inputs'> {
  const flags: RunFlags = given;
  if (flags.task !== undefined && flags.rerun !== undefined)
    throw new UsageError('--rerun finds the task that failed by itself. Leave out --task.');
  if (flags.printInput && (flags.task ?? flags.rerun) === undefined)
    throw new UsageError('--print-input needs --task or --rerun, to say whose input.');
  return {
    options: jobOptionsOf(given),
    files: flags.file,
    output: flags.output,
    force: flags.force,
    tmp: flags.tmp,
    logFolder: flags.logDir,
    isolation:
      flags.task === undefined ? undefined : { taskId: flags.task, printsInput: flags.printInput ?? false },
  };
}

export function requestOf(invocation: Invocation): JobRequest {
  const flags: RunFlags = invocation.flags;
  const { programs, inputs } = splitOperands(invocation.operands, flags);
  if (inputs.length === 0) {
    throw new UsageError(
      'Name the input after the application or --maple: files, folders, or - for standard input.',
    );
  }
  return { programs, inputs, ...settingsOf(invocation.flags) };
}
