// Turns the arguments of a job command into a `JobRequest`.

import { UsageError, quote, readAssignment } from '../../base/index.ts';
import { OPTION_NAMES, readOptions, type JobOptions } from '../../jobs/options.ts';
import { parseOutput } from '../../jobs/output-template.ts';
import { HIDDEN_VALUE, type JobRequest } from '../../jobs/request.ts';
import { MAX_AFTER_JOBS } from '../../jobs/spec.ts';
import type { ProgramNames } from '../../jobs/stages.ts';
import { parseSpan } from '../../jobs/task-span.ts';
import { STANDARD_OUTPUT } from '../../storage/local.ts';
import { parseLocation } from '../../storage/location.ts';
import type { ClusterFlags, Invocation } from '../command-entry.ts';
import { inputWords, inputsOf, type TypedInput } from './tagged-inputs.ts';

/** The flags that the job commands share. Those that are also a module's options are checked by `readOptions`. */
export interface JobFlags extends ClusterFlags, Partial<Record<keyof JobOptions, unknown>> {
  env?: string[];
  file?: string[];
  input?: TypedInput[];
  output?: string;
  force?: boolean;
  tmp?: string;
  local?: boolean;
  detach?: boolean;
  after?: string[];
  logDir?: string;
  task?: string;
  span?: string;
  rerun?: string;
  printInput?: boolean;
}

export interface RunFlags extends JobFlags {
  maple?: string;
  combine?: string;
  juice?: string;
}

export function flagOf(name: string): string {
  return `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}

function labelOf(name: string): string {
  return name === 'taskTimeout' ? `${flagOf(name)} (or TASK_TIMEOUT_SECS)` : flagOf(name);
}

export function jobOptionsOf(flags: JobFlags): JobOptions {
  const { env = [] } = flags;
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

/** The master reads `7` as `job-0007`, wherever a job is named. */
function readAfter({ after }: JobFlags): string[] | undefined {
  if (after === undefined) return undefined;
  const ids = [...new Set(after.flatMap((list) => list.split(',')).map((id) => id.trim()))];
  const bad = ids.find((id) => !/^(job-)?\d{1,15}$/i.test(id));
  if (bad === '') throw new UsageError('--after has an empty job id. Is a shell variable not set?');
  if (bad !== undefined)
    throw new UsageError(`--after takes job ids such as job-0007 or 7, not ${quote(bad)}.`);
  if (ids.length > MAX_AFTER_JOBS)
    throw new UsageError(`--after takes at most ${MAX_AFTER_JOBS} jobs, not ${ids.length}.`);
  return ids;
}

/** This command's arguments, without the value of any of these `NAME=VALUE` texts. */
function typedWordsWithout(assignments: string[]): string[] {
  const longestFirst = assignments.toSorted((a, b) => b.length - a.length);
  return process.argv.slice(2).map((word) => {
    // An assignment may be joined to its flag, as in `--env=A=1` and `-Da=1`.
    const assignment = longestFirst.find((text) => word.endsWith(text));
    if (assignment === undefined) return word;
    return word.slice(0, word.length - assignment.length + assignment.indexOf('=') + 1) + HIDDEN_VALUE;
  });
}

/** A task that runs alone neither reuses work nor keeps any, whatever its module says. */
const ONE_TASK_OPTIONS: JobOptions = { resume: false, incremental: false };

/**
 * Reads the part of a request that every job command takes from the same flags. `assignments` are the words that
 * give the programs their variables.
 */
export function settingsOf(
  flags: JobFlags,
  assignments: string[] = flags.env ?? [],
): Omit<JobRequest, 'words' | 'programs' | 'inputs' | 'output'> {
  const { task, rerun, printInput: printsInput = false } = flags;
  if (task !== undefined && rerun !== undefined)
    throw new UsageError('--rerun finds the task that failed by itself. Leave out --task.');
  if (flags.span !== undefined && task === undefined)
    throw new UsageError('--span needs --task, to say whose span it is.');
  const span = flags.span === undefined ? undefined : parseSpan(flags.span);
  if (printsInput && (task ?? rerun) === undefined)
    throw new UsageError('--print-input needs --task or --rerun, to say whose input.');
  return {
    typedWords: typedWordsWithout(assignments),
    options: { ...jobOptionsOf(flags), ...((task ?? rerun) !== undefined && ONE_TASK_OPTIONS) },
    after: readAfter(flags),
    files: flags.file?.map((text) => ({ location: parseLocation(text) })),
    force: flags.force,
    tmp: flags.tmp,
    logFolder: flags.logDir,
    isolation: task === undefined ? undefined : { taskId: task, printsInput, span },
    rerun: rerun === undefined ? undefined : { jobId: rerun, printsInput },
  };
}

export function requestOfRun({ operands, flags }: Invocation<RunFlags>): JobRequest {
  const { programs, inputs: paths } = splitOperands(operands, flags);
  const inputs = inputsOf(paths, flags.input);
  if (inputs.length === 0) {
    throw new UsageError(
      'Name the input after the application or --maple: files, folders, or - for standard input.',
    );
  }
  const { output } = flags;
  const settings = settingsOf(flags);
  const typed = output === undefined ? STANDARD_OUTPUT : parseLocation(output);
  // A task that runs alone prints its lines, and makes no shards.
  const shards = (settings.isolation ?? settings.rerun) ? undefined : settings.options.shards;
  return {
    ...settings,
    words: [
      'run',
      ...programWords(programs),
      ...inputs.flatMap(inputWords),
      ...(output === undefined ? [] : ['-o', output]),
    ],
    programs,
    inputs,
    ...parseOutput(typed, { shards }),
  };
}

export function programWords(programs: ProgramNames): string[] {
  if ('app' in programs) return [programs.app];
  return Object.entries(programs).flatMap(([role, text]) =>
    typeof text === 'string' ? [`--${role}`, text] : [],
  );
}
