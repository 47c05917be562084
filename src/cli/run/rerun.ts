// Writes the command that runs one task of a job again.

import { statSync } from 'node:fs';
import { isSea } from 'node:sea';
import { shellWord } from '../../base/index.ts';
import { OPTION_NAMES, listOptionsOf, type JobRequest, type ProgramNames } from '../../jobs/index.ts';
import { ownOutputPatterns } from '../../storage/index.ts';
import { flagOf } from './request.ts';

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
    ...files.flatMap((path) => ['--file', path]),
    ...(tmp === undefined ? [] : ['--tmp', tmp]),
  ];
}

export function readsPipe({ inputs }: Pick<JobRequest, 'inputs'>): boolean {
  return inputs.some((name) => name === '-' || statSync(name, { throwIfNoEntry: false })?.isFIFO());
}

export function commandLine(words: string[]): string {
  return [...executableWords(), ...words].map(shellWord).join(' ');
}

export function programWords(programs: ProgramNames): string[] {
  if ('app' in programs) return [programs.app];
  return Object.entries(programs).flatMap(([role, text]) =>
    typeof text === 'string' ? [`--${role}`, text] : [],
  );
}

/** The same input and options give the same plan, so the same id names the same task. */
export function rerunCommand(request: JobRequest, taskId: string): string {
  // No arguments of `run` would say the same.
  if ('stage' in request.programs) return commandLine([...process.argv.slice(2), '--task', taskId]);
  const inputs = request.inputs.map((name) => (/^-./.test(name) ? `./${name}` : name));
  const words = ['run', ...programWords(request.programs), ...inputs, ...optionWords(request)];
  // The job ran here in spite of the variable, and so must its task.
  if (process.env.MAPLEJUICE_NODE) words.push('--local');
  const ownFiles = ownOutputPatterns(request.inputs, listOptionsOf(request));
  return commandLine([...words, ...ownFiles.flatMap((pattern) => ['--exclude', pattern]), '--task', taskId]);
}
