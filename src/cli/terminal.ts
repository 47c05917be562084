// Messages for people go to stderr, in colour only on a terminal. Users' text in them stays text.

import { Chalk } from 'chalk';
import { causeOf, errorCode, printable } from '../base/index.ts';

export const isTerminal: boolean = process.stderr.isTTY && process.env.TERM !== 'dumb';

export const colour = new Chalk({ level: isTerminal && !process.env.NO_COLOR ? 1 : 0 });

/** `text` may be coloured, so any user's text in it has been through `printable` already. */
export function printLine(text: string): void {
  process.stderr.write(`${text}\n`);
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
  // JSON escapes the first block of control characters, but a terminal obeys the second too.
  const escape = (character: string): string => `\\u00${character.charCodeAt(0).toString(16)}`;
  return JSON.stringify(value).replace(/\p{Cc}/gu, escape);
}

function ignore(): void {}

/** It never rejects. `closed` means that the reader has had enough, as `head` does. */
export function writeStdout(data: string | Uint8Array): Promise<'written' | 'closed' | { message: string }> {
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

/** For a command's last words, such as help or a summary, which nothing waits for. */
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
