// Messages for people go to stderr, in colour only on a terminal. Users' text in them stays text.

import { Chalk } from 'chalk';
import { printable } from '../base/index.ts';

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

export function formatJson(value: unknown): string {
  // JSON escapes the first block of control characters, but a terminal obeys the second too.
  const escape = (character: string): string => `\\u00${character.charCodeAt(0).toString(16)}`;
  return JSON.stringify(value).replace(/\p{Cc}/gu, escape);
}

export function printJson(value: unknown, stream: NodeJS.WriteStream): void {
  stream.write(`${formatJson(value)}\n`);
}
