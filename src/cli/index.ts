// Reads the command line, runs the command, and turns whatever goes wrong into a message and an exit status.

import { CommanderError } from 'commander';
import { OperationError, USAGE_STATUS, causeOf } from '../base/index.ts';
import { CONSOLE_VARIABLE } from './command-entry.ts';
import { refuseForeignCommand } from './foreign-commands.ts';
import { Interruption } from './interruption.ts';
import { OutputClosed, printError, printJson } from './terminal.ts';
import { buildProgram, routeHelp } from './program.ts';

export async function runCommandLine(args: string[]): Promise<void> {
  // With nobody to read them, messages are not worth failing a job for.
  process.stderr.on('error', () => undefined);
  const isJson = args.includes('--json');
  const isAtConsole = CONSOLE_VARIABLE in process.env;
  try {
    refuseForeignCommand(args, isAtConsole);
    await buildProgram(isAtConsole, isJson).parseAsync(routeHelp(args), { from: 'user' });
  } catch (error) {
    if (error instanceof OutputClosed) return;
    if (error instanceof Interruption) return error.endProcess();
    if (error instanceof CommanderError) {
      if (error.exitCode === 0) return;
      if (isJson)
        printJson({ state: 'failed', error: error.message.replace(/^error: /, '') }, process.stderr);
      process.exitCode = USAGE_STATUS;
      return;
    }
    const message = error instanceof OperationError ? error.message : `${causeOf(error)}.`;
    if (isJson) printJson({ state: 'failed', error: message }, process.stderr);
    else printError(message);
    process.exitCode = error instanceof OperationError ? error.exitStatus : 1;
  }
}
