// Asks the user yes or no. A console hands its terminal to the command, so this works there too.

import { createInterface } from 'node:readline';
import { OperationError, printable } from '../base/index.ts';
import type { Invocation, OutputFlags } from './command-entry.ts';
import { printLine } from './terminal.ts';

const CONSENT_TIMEOUT_MS = 120_000;

/** Without a terminal nobody can answer, and a command should name `--force` instead of asking. */
export function canConfirm(): boolean {
  return process.stdin.isTTY === true;
}

/** Only `y` or `yes` confirms. Silence for `timeoutMs` and the end of input do not. An abort throws its reason. */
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

/** States the risk of a step that cannot be undone, and throws unless the user agrees or has passed `--force`. */
export async function getConsent(
  { flags, signal }: Invocation<OutputFlags & { force?: boolean }>,
  risk: string,
  question: string,
): Promise<void> {
  const isAsking = !flags.force && canConfirm();
  if (isAsking || !flags.json) printLine(printable(risk));
  if (flags.force) return;
  if (!isAsking)
    throw new OperationError(
      'This can lose data, and there is no terminal to ask on. Pass --force to go ahead.',
    );
  if (!(await confirm(question, CONSENT_TIMEOUT_MS, signal)))
    throw new OperationError('Not confirmed. Nothing has changed.');
}
