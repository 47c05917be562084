// Asks the user yes or no. A console hands its terminal to the command, so this works there too.

import { createInterface } from 'node:readline';
import { printable } from '../base/index.ts';
import { printLine } from './terminal.ts';

/** Without a terminal nobody can answer, and a command should name `--force` instead of asking. */
export function canConfirm(): boolean {
  return process.stdin.isTTY === true;
}

/** Only `y` or `yes` is true: not silence for `timeoutMs`, nor the end of input. An abort throws its reason. */
export async function confirm(question: string, timeoutMs: number, signal?: AbortSignal): Promise<boolean> {
  signal?.throwIfAborted();
  if (!canConfirm()) return false;
  process.stderr.write(`${printable(question)} [y/N] `);
  // The terminal edits the line itself, so Ctrl-C stays a signal.
  const lines = createInterface({ input: process.stdin, terminal: false, signal });
  const timer = setTimeout(() => lines.close(), timeoutMs);
  const answer = await new Promise<string | undefined>((resolve) => {
    lines.once('line', resolve).once('close', () => resolve(undefined));
  });
  clearTimeout(timer);
  lines.close();
  if (answer === undefined) printLine('');
  signal?.throwIfAborted();
  return /^y(es)?$/i.test(answer?.trim() ?? '');
}
