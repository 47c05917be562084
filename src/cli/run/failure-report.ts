// What a user is told when a task fails a job: where, why, and how to look closer.

import { basename } from 'node:path';
import { formatCount, printable, quote, shellWord } from '../../base/index.ts';
import { failedInputOf, isLocalFile, type FailedAttempt, type JobRequest } from '../../jobs/index.ts';
import { colour, printError, printJson, printLine } from '../terminal.ts';
import { readsPipe } from './rerun.ts';

export interface FailureReport {
  state: 'failed';
  error: string;
  task: string;
  attempts: number;
  node: string;
  /** The bytes of the file as it is stored. */
  input?: { file: string; start: number; end: number };
  line?: { number: number; text: string };
  keys?: { from?: string; to?: string };
  exitStatus?: number;
  signal?: string;
  stderr: string;
  rerun?: string;
}

/** Only the command that submitted a job knows this. */
export type Asked = Pick<JobRequest, 'inputs' | 'files' | 'isolation'>;

const MAX_LOG_LINES = 20;
const MAX_LOG_CHARACTERS = 4000;
const COMMAND_NOT_FOUND_STATUS = 127;
const LABEL_WIDTH = 8;

function endOf(log: string): string {
  return log.slice(-MAX_LOG_CHARACTERS).trimEnd().split(/\r?\n/).slice(-MAX_LOG_LINES).join('\n');
}

/** What a script's own errors say is not there. Python names a module without its `.py`. */
function filesNamedMissing(log: string): string[] {
  const complaints = endOf(log).match(/^.*(no such file|no module named|not found|cannot open).*$/gim) ?? [];
  return complaints.flatMap((line) => line.split(/[\s:'"]+/)).flatMap((word) => [word, `${word}.py`]);
}

/** Commands run in a working folder of their own, which surprises a user whose script is right here. */
function adviceFor({ planned: { task }, failure, log }: FailedAttempt, request: Asked | undefined): string {
  if (request === undefined) return '';
  const programs =
    task.kind === 'maple' ? [task.maple, task.combine] : task.kind === 'juice' ? [task.juice] : [];
  const words = programs.flatMap((program) =>
    program?.kind === 'command' ? program.command.split(/[\s|;&<>()'"=]+/) : [],
  );
  const shipped = [
    ...(request.files ?? []).map((path) => basename(path)),
    ...programs.flatMap((program) => (program?.kind === 'executable' ? [program.name] : [])),
  ];
  const missing = [...words.filter((word) => log.includes(basename(word))), ...filesNamedMissing(log)].find(
    (word) =>
      !word.startsWith('/') &&
      isLocalFile(word) &&
      !shipped.includes(word.replace(/^\.\//, '').split('/')[0] ?? ''),
  );
  if (missing !== undefined) {
    const top = missing.replace(/^\.\//, '').split('/')[0] ?? missing;
    const advice =
      top === '..'
        ? `--file ${shellWord(missing)}, and call it ${basename(missing)}`
        : `--file ${shellWord(top)}`;
    return ` Tasks run in a folder of their own, where ${missing} is missing: add ${advice}.`;
  }
  const isOneWord = words.length === 1 && failure.exitStatus === COMMAND_NOT_FOUND_STATUS;
  return isOneWord ? ` There is no file or command named ${words[0]}.` : '';
}

export function canRerun({ phase }: FailedAttempt): boolean {
  return phase === 'maple' || phase === 'juice';
}

export function reportOf(failed: FailedAttempt, request?: Asked, rerun?: string): FailureReport {
  const { planned, failure } = failed;
  const { task } = planned;
  const range = task.kind === 'juice' ? task.partition.range : {};
  const asText = (key: string | undefined): string | undefined =>
    key && Buffer.from(key, 'latin1').toString();
  return {
    state: 'failed',
    error: failure.message + adviceFor(failed, request),
    task: planned.id,
    attempts: failed.attempt,
    node: failed.node,
    input: failedInputOf(failed),
    line: failure.line,
    keys:
      (range.from ?? range.to) === undefined ? undefined : { from: asText(range.from), to: asText(range.to) },
    exitStatus: failure.exitStatus,
    signal: failure.signal,
    stderr: request?.isolation === undefined ? endOf(failed.log) : failed.log.trimEnd(),
    rerun: canRerun(failed) ? rerun : undefined,
  };
}

function printField(label: string, text: string | undefined): void {
  if (!text) return;
  const indented = printable(text).replaceAll('\n', `\n  ${' '.repeat(LABEL_WIDTH)}`);
  printLine(`  ${colour.dim(`${label}:`.padEnd(LABEL_WIDTH))}${indented}`);
}

function printReport(report: FailureReport, request?: Asked): void {
  const { input, line, keys, rerun } = report;
  printError(report.error);
  printField('task', `${report.task} on ${report.node}, after ${formatCount(report.attempts, 'attempt')}`);
  printField(
    'input',
    input && `${input.file}, bytes ${input.start} to ${input.end}${line ? `, line ${line.number}` : ''}`,
  );
  printField('line', line && quote(line.text));
  printField(
    'keys',
    keys &&
      `from ${keys.from ? quote(keys.from) : 'the first'} to ${keys.to ? `before ${quote(keys.to)}` : 'the last'}`,
  );
  printField(
    'exit',
    report.signal ?? (report.exitStatus === undefined ? undefined : `status ${report.exitStatus}`),
  );
  printField('stderr', report.stderr);
  if (rerun === undefined || request === undefined || request.isolation !== undefined) return;
  const pipeNote = readsPipe(request) ? ', with the same input piped in' : '';
  printLine(`To rerun just this task${pipeNote} (add --print-input to see what it reads):\n  ${rerun}`);
}

export function printFailure(
  report: FailureReport,
  request: Asked | undefined,
  jsonStream: NodeJS.WriteStream | false,
): void {
  if (jsonStream) printJson(report, jsonStream);
  else printReport(report, request);
  process.exitCode = 1;
}
