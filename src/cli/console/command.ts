// `maplejuice console`: a prompt on a terminal, and otherwise a script of commands on stdin.

import { createInterface } from 'node:readline';
import { targetOf } from '../cluster/target.ts';
import type { Invocation } from '../command-entry.ts';
import { interruptionSignal } from '../interruption.ts';
import { printLine } from '../terminal.ts';
import { Prompt } from './prompt.ts';
import { runLine, type ConsoleOptions } from './runner.ts';

/** Every line runs, as in a shell's script, but no later success hides a failure. */
async function runScript(options: ConsoleOptions): Promise<number> {
  const { signal } = options;
  let firstFailure = 0;
  for await (const line of createInterface({ input: process.stdin, crlfDelay: Infinity, signal })) {
    const status = signal.aborted ? 'exit' : await runLine(line, 'piped', options);
    if (status === 'exit') break;
    firstFailure ||= status;
  }
  process.stdin.destroy();
  signal.throwIfAborted();
  return firstFailure;
}

export async function openConsole({ flags, signal }: Invocation): Promise<void> {
  const options = { ...targetOf(flags), json: flags.json === true, signal };
  if (process.stdin.isTTY) {
    printLine('Type help for the commands.');
    return new Prompt().run(options, 'leave the console');
  }
  process.exitCode = await runScript({
    ...options,
    signal: AbortSignal.any([signal, interruptionSignal(['SIGINT'])]),
  });
}
