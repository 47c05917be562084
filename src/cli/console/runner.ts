// Runs a console's lines, each in a process of its own. So a command behaves exactly as it does in a
// shell, and neither its work nor its end can touch the node whose console this is.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { OperationError, UsageError, causeOf, selfCommand } from '../../base/index.ts';
import type { Target } from '../cluster/target.ts';
import { CONSOLE_VARIABLE } from '../command-entry.ts';
import { COMMAND_AREAS } from '../commands.ts';
import { printError } from '../terminal.ts';
import { splitLine } from './words.ts';

export const EXIT_WORDS = ['exit', 'quit'];
const SIGNAL_STATUS_BASE = 128;

export interface ConsoleOptions extends Target {
  /** Adds `--json` to each command. */
  json: boolean;
  /** Ends the console, and the command that is running. */
  signal: AbortSignal;
}

type Input = 'terminal' | 'piped';

async function runCommand(words: string[], input: Input, options: ConsoleOptions): Promise<number> {
  const { address, secret, signal } = options;
  const { file, args } = selfCommand();
  const child = spawn(file, [...args, ...words], {
    stdio: [input === 'terminal' ? 'inherit' : 'ignore', 'inherit', 'inherit'],
    env: { ...process.env, MAPLEJUICE_NODE: address, MAPLEJUICE_SECRET: secret, [CONSOLE_VARIABLE]: input },
  });
  const stop = (): boolean => child.kill('SIGTERM');
  signal.addEventListener('abort', stop);
  try {
    const [status, cause] = (await once(child, 'exit')) as [number | null, NodeJS.Signals];
    return status ?? SIGNAL_STATUS_BASE + constants.signals[cause];
  } finally {
    signal.removeEventListener('abort', stop);
  }
}

/** Resolves with the line's exit status, or with `exit` if it asks to end the console. */
export async function runLine(line: string, input: Input, options: ConsoleOptions): Promise<number | 'exit'> {
  try {
    const [name, ...rest] = splitLine(line);
    if (name === undefined) return 0;
    if (EXIT_WORDS.includes(name)) return 'exit';
    const entry = COMMAND_AREAS.flatMap(({ entries }) => entries).find((known) => known.name === name);
    if (entry?.isSession) throw new UsageError(`${name} cannot run inside a console. Start it from a shell.`);
    return await runCommand([name, ...(options.json && entry ? ['--json'] : []), ...rest], input, options);
  } catch (error) {
    const isExplained = error instanceof OperationError;
    printError(isExplained ? error.message : `Cannot start the command: ${causeOf(error)}.`);
    return isExplained ? error.exitStatus : 1;
  }
}
