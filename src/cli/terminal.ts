// What a command prints. Its data goes to stdout, as text or as JSON. Messages for people go to stderr, in colour
// only on a terminal. Control characters in a user's text are spelled out in both.

import { Chalk } from 'chalk';
import { OperationError, causeOf, errorCode, printable } from '../base/index.ts';
import type { OutputFlags } from './command-entry.ts';

export const isTerminal: boolean = process.stderr.isTTY && process.env.TERM !== 'dumb';

export const colour = new Chalk({ level: isTerminal && !process.env.NO_COLOR ? 1 : 0 });

/** `text` may be coloured, so the caller must pass any user's text in it through `printable`. */
export function printLine(text: string): void {
  process.stderr.write(`${text}\n`);
}

/** Whether progress, notes and summaries for people are left out. */
export function isQuiet({ json, quiet }: OutputFlags): boolean {
  return Boolean(json || quiet);
}

export function printError(message: string): void {
  printLine(`${colour.red.bold('error:')} ${printable(message)}`);
}

export function printWarning(message: string): void {
  printLine(`${colour.yellow.bold('warning:')} ${printable(message)}`);
}

export function printNote(message: string): void {
  printLine(`${colour.bold('note:')} ${printable(message)}`);
}

export function formatJson(value: unknown): string {
  // JSON escapes the C0 control characters, but a terminal obeys the C1 ones too.
  const escape = (character: string): string => `\\u00${character.charCodeAt(0).toString(16)}`;
  return JSON.stringify(value).replace(/\p{Cc}/gu, escape);
}

function ignore(): void {}

/** It never rejects. `closed` means that the reader has had enough, as `head` does. */
function writeStdout(data: string | Uint8Array): Promise<'written' | 'closed' | { message: string }> {
  // The callback gets the error, but so would the process if nothing listened.
  process.stdout.off('error', ignore).on('error', ignore);
  return new Promise((resolve) => {
    process.stdout.write(data, (error) => {
      if (!error) resolve('written');
      else if (errorCode(error) === 'EPIPE' || errorCode(error) === 'ECONNRESET') resolve('closed');
      else resolve({ message: `Cannot write the output: ${causeOf(error)}.` });
    });
  });
}

/** Writes to stdout without waiting, for the last thing that a command prints, such as help or a summary. */
export function printOutput(text: string): void {
  void writeStdout(text).then((outcome) => {
    if (typeof outcome === 'string') return;
    printError(outcome.message);
    process.exitCode ||= 1;
  });
}

export function printJson(value: unknown, stream: NodeJS.WriteStream): void {
  const line = `${formatJson(value)}\n`;
  if (stream === process.stderr) stream.write(line);
  else printOutput(line);
}

/** The reader has had enough, as `head` does. The command ends quietly, and that is no failure. */
export class OutputClosed extends Error {}

/** Resolves when stdout has taken the data, so a slow reader holds the writer back. */
export async function writeOutput(data: string | Uint8Array): Promise<void> {
  const outcome = await writeStdout(data);
  if (outcome === 'closed') throw new OutputClosed();
  if (outcome !== 'written') throw new OperationError(outcome.message);
}

/** Prints `value` under `--json`, and otherwise the lines, with any control characters spelled out. */
export function report(flags: OutputFlags, value: unknown, lines: string[]): Promise<void> {
  return writeOutput(
    (flags.json ? [formatJson(value)] : lines.map(printable)).map((line) => `${line}\n`).join(''),
  );
}

/** Prints `value` under `--json`. Otherwise it prints the sentence on stderr, because that is a message and not data. */
export async function reportDone(flags: OutputFlags, value: unknown, sentence: string): Promise<void> {
  if (flags.json) await report(flags, value, []);
  else printLine(printable(sentence));
}

const ZERO_WIDTH = /[\p{Mn}\p{Me}\p{Cf}]/u;
/** The common part of Unicode's East Asian Wide and Fullwidth, which regular expressions have no property for. */
const DOUBLE_WIDTH = /[\p{Script=Han}\p{Emoji_Presentation}\u3000-\u30ff\uac00-\ud7a3\uff01-\uff60]/u;

/** How many of a terminal's columns the text takes. */
function widthOf(text: string): number {
  if (/^[ -~]*$/.test(text)) return text.length;
  let width = 0;
  for (const character of text) {
    if (!ZERO_WIDTH.test(character)) width += DOUBLE_WIDTH.test(character) ? 2 : 1;
  }
  return width;
}

/** Pads each column to its widest cell. */
export function alignColumns(cells: string[][]): string[] {
  const rows = cells.map((row) => row.map(spellOutDirectionControls));
  const widths: number[] = [];
  for (const row of rows)
    for (const [index, cell] of row.entries()) widths[index] = Math.max(widths[index] ?? 0, widthOf(cell));
  return rows.map((row) =>
    row
      .map((cell, index) => cell + ' '.repeat((widths[index] ?? 0) - widthOf(cell)))
      .join('  ')
      .trimEnd(),
  );
}

/** A terminal would apply these to the rest of the row, so one user's text could turn round the cells after it. */
function spellOutDirectionControls(cell: string): string {
  return cell.replace(
    /[\u202a-\u202e\u2066-\u2069]/g,
    (character: string): string => `\\u${character.charCodeAt(0).toString(16)}`,
  );
}
