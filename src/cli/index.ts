// Reads the command line, runs the command, and turns whatever goes wrong into a message and an exit status.

import { Command, CommanderError } from 'commander';
import packageJson from '../../package.json' with { type: 'json' };
import { OperationError, causeOf, printable } from '../base/index.ts';
import { COMMANDS, type Invocation } from './commands.ts';
import { Interruption, interruptionSignal } from './interruption.ts';
import { printError, printJson } from './terminal.ts';

const USAGE_STATUS = 2;

const OVERVIEW = `
Example:
  maplejuice run wordcount books/ -o counts.tsv`;

function buildProgram(): Command {
  const program = new Command('maplejuice')
    .description(packageJson.description)
    .version(packageJson.version)
    .addHelpText('after', OVERVIEW)
    .configureOutput({ outputError: (message, write) => write(printable(message)) })
    .showHelpAfterError('Add --help to see the options and an example.')
    .enablePositionalOptions()
    .exitOverride();
  for (const { name, define, load } of COMMANDS) {
    const command = program.command(name);
    define(command);
    command.action(async () => {
      const invocation: Invocation = {
        operands: command.args,
        flags: command.opts(),
        signal: interruptionSignal(),
      };
      await (
        await load()
      )(invocation);
    });
  }
  return program;
}

export async function runCommandLine(args: string[]): Promise<void> {
  // With nobody to read them, messages are not worth failing a job for.
  process.stderr.on('error', () => undefined);
  try {
    await buildProgram().parseAsync(args, { from: 'user' });
  } catch (error) {
    if (error instanceof Interruption) return error.endProcess();
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? 0 : USAGE_STATUS;
      return;
    }
    const message = error instanceof OperationError ? error.message : `${causeOf(error)}.`;
    if (args.includes('--json')) printJson({ state: 'failed', error: message }, process.stderr);
    else printError(message);
    process.exitCode = error instanceof OperationError ? error.exitStatus : 1;
  }
}
