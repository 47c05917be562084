// Turns the arguments of a job command into a `JobRequest`, and a request back into the command that reruns one of
// its tasks.

import { isSea } from 'node:sea';
import { UsageError, quote, readAssignment, shellWord } from '../../base/index.ts';
import { OPTION_NAMES, readOptions, type JobOptions } from '../../jobs/options.ts';
import { HIDDEN_VALUE, listRulesOf, type JobRequest } from '../../jobs/request.ts';
import { MAX_AFTER_JOBS } from '../../jobs/spec.ts';
import type { ProgramNames } from '../../jobs/stages.ts';
import { ownOutputPatterns } from '../../storage/local-listing.ts';
import { STANDARD_OUTPUT } from '../../storage/local.ts';
import { parseLocation, parseLocations } from '../../storage/location.ts';
import type { ClusterFlags, Invocation } from '../command-entry.ts';

/** The flags that the job commands share. Those that are also a module's options are checked by `readOptions`. */
export interface JobFlags extends ClusterFlags, Partial<Record<keyof JobOptions, unknown>> {
  env?: string[];
  file?: string[];
  output?: string;
  force?: boolean;
  tmp?: string;
  local?: boolean;
  detach?: boolean;
  after?: string[];
  logDir?: string;
  task?: string;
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
  if (printsInput && (task ?? rerun) === undefined)
    throw new UsageError('--print-input needs --task or --rerun, to say whose input.');
  return {
    typedWords: typedWordsWithout(assignments),
    options: jobOptionsOf(flags),
    after: readAfter(flags),
    files: flags.file?.map((text) => ({ location: parseLocation(text) })),
    force: flags.force,
    tmp: flags.tmp,
    logFolder: flags.logDir,
    isolation: task === undefined ? undefined : { taskId: task, printsInput },
    rerun: rerun === undefined ? undefined : { jobId: rerun, printsInput },
  };
}

export function requestOfRun({ operands, flags }: Invocation<RunFlags>): JobRequest {
  const { programs, inputs } = splitOperands(operands, flags);
  if (inputs.length === 0) {
    throw new UsageError(
      'Name the input after the application or --maple: files, folders, or - for standard input.',
    );
  }
  const { output } = flags;
  return {
    ...settingsOf(flags),
    words: ['run', ...programWords(programs), ...inputs, ...(output === undefined ? [] : ['-o', output])],
    programs,
    inputs: parseLocations(inputs),
    output: output === undefined ? STANDARD_OUTPUT : parseLocation(output),
  };
}

/** The words that start this program again, wherever it is installed. */
function executableWords(): string[] {
  return isSea() ? [process.argv0] : [process.execPath, process.argv[1] ?? ''];
}

function optionWords({ options, files = [], tmp }: JobRequest): string[] {
  const words = OPTION_NAMES.flatMap((name): string[] => {
    const value = options[name];
    if (value === undefined || name === 'attempts') return [];
    if (typeof value === 'boolean') return [value ? flagOf(name) : flagOf(name).replace('--', '--no-')];
    if (Array.isArray(value)) return value.flatMap((each) => [flagOf(name), each]);
    if (typeof value !== 'object') return [flagOf(name), String(value)];
    return Object.entries(value).flatMap(([variable, text]) => ['--env', `${variable}=${text}`]);
  });
  return [
    ...words,
    ...files.flatMap(({ location }) => ['--file', location.text]),
    ...(tmp === undefined ? [] : ['--tmp', tmp]),
  ];
}

function commandLine(words: string[]): string {
  return [...executableWords(), ...words].map(shellWord).join(' ');
}

export function programWords(programs: ProgramNames): string[] {
  if ('app' in programs) return [programs.app];
  return Object.entries(programs).flatMap(([role, text]) =>
    typeof text === 'string' ? [`--${role}`, text] : [],
  );
}

/** The same input and options give the same plan, so the same id names the same task. */
export function localRerunCommand(request: JobRequest, taskId: string): string {
  // The arguments of `run` cannot express a translated job, so its own command is repeated.
  if ('stage' in request.programs) return commandLine([...process.argv.slice(2), '--task', taskId]);
  const names = request.inputs.map(({ text }) => text);
  const inputs = names.map((name) => (/^-./.test(name) ? `./${name}` : name));
  const words = ['run', ...programWords(request.programs), ...inputs, ...optionWords(request)];
  // The job ran on this machine in spite of MAPLEJUICE_NODE, so its task must too.
  if (process.env.MAPLEJUICE_NODE) words.push('--local');
  const ownFiles = ownOutputPatterns(names, listRulesOf(request));
  return commandLine([...words, ...ownFiles.flatMap((pattern) => ['--exclude', pattern]), '--task', taskId]);
}

function withoutAfter(words: string[], { after = [] }: JobFlags): string[] {
  const isFlagAt = (index: number): boolean =>
    words[index] === '--after' && after.includes(words[index + 1] ?? '');
  const isJoined = (word: string): boolean => after.some((ids) => word === `--after=${ids}`);
  return words.filter((word, index) => !isFlagAt(index) && !isFlagAt(index - 1) && !isJoined(word));
}

/** Repeats the user's own command, because only that knows where the programs and the local inputs are. */
export function clusterRerunCommand(flags: JobFlags, addresses: string[], jobId: string): string {
  const [name = '', ...rest] = process.argv.slice(2);
  const naming = flags.node === undefined ? ['--node', addresses.join()] : [];
  // Words after `--` are operands.
  const end = rest.includes('--') ? rest.indexOf('--') : rest.length;
  const options = withoutAfter(rest.slice(0, end), flags);
  return commandLine([name, ...options, ...naming, '--rerun', jobId, ...rest.slice(end)]);
}
