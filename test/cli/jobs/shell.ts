// Runs a line of bash as a user would type it, in a folder of its own. Every run also checks two promises
// of the command: it leaves no temporary file, and it prints no stack trace of its own.

import { readdirSync } from 'node:fs';
import { expect } from 'vitest';
import { shellWord } from '../../../src/base/index.ts';
import { MAPLEJUICE, start, type Outcome } from '../../support/command.ts';
import { temporaryFolder, type Files } from '../../support/folders.ts';

/** The files of a new folder, or the path of one that exists. */
type Place = Files | string;

/** For programs that cannot call the shell function `maplejuice`. */
export const COMMAND = MAPLEJUICE.map(shellWord).join(' ');

export async function shell(line: string, place: Place = {}): Promise<Outcome> {
  const cwd = typeof place === 'string' ? place : temporaryFolder(place);
  const scratch = temporaryFolder();
  const script = `maplejuice() { ${COMMAND} "$@"; }\n${line}`;
  const env = {
    TMPDIR: scratch,
    TASK_TIMEOUT_SECS: undefined,
    MAPLEJUICE_NODE: undefined,
    NO_COLOR: undefined,
  };
  const outcome = await start(['bash', '-o', 'pipefail', '-c', script], { cwd, env }).outcome;
  expect(readdirSync(scratch).filter((name) => name.startsWith('maplejuice'))).toEqual([]);
  expect(readdirSync(cwd).filter((name) => name.includes('maplejuice-'))).toEqual([]);
  expect(outcome.stderr).not.toMatch(/^\s+at .*(main\.cjs|worker\.cjs|cli\.cjs|cli\.source\.js)/m);
  return outcome;
}

export async function succeed(line: string, place?: Place): Promise<Outcome> {
  const outcome = await shell(line, place);
  expect(outcome.status, outcome.stderr).toBe(0);
  return outcome;
}

export async function outputOf(line: string, place?: Place): Promise<string> {
  return (await succeed(line, place)).stdout;
}

/** The messages of a command that must end with this status, and print no result. */
export async function errorOf(line: string, place?: Place, status = 1): Promise<string> {
  const outcome = await shell(line, place);
  expect({ status: outcome.status, stdout: outcome.stdout }, outcome.stderr).toEqual({ status, stdout: '' });
  return outcome.stderr;
}

export function usageErrorOf(line: string, place?: Place): Promise<string> {
  return errorOf(line, place, 2);
}

/** The command with which a failure report reruns its task. */
export function rerunOf(report: string): string {
  return /^To rerun .*\n {2}(.*)$/m.exec(report)![1];
}

/** The command that ends a failure report, and resumes its job. */
export function resumeOf(report: string): string {
  return /\nTo resume .*\n {2}(.*)\n$/.exec(report)![1];
}

/** One byte for each character. */
export function bytes(text: string): Buffer {
  return Buffer.from(text, 'latin1');
}

export function lines(count: number, lineAt: (index: number) => string | number): string {
  return Array.from({ length: count }, (_, index) => `${lineAt(index)}\n`).join('');
}
