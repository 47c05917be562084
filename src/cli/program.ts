// Turns the table of commands into the parser of a command line.

import { Command } from 'commander';
import packageJson from '../../package.json' with { type: 'json' };
import { UsageError, printable } from '../base/index.ts';
import { CONSOLE_VARIABLE, addExamples, type CommandEntry, type CommandGroup } from './command-entry.ts';
import { COMMAND_AREAS } from './commands.ts';
import { refuseEmptyNames } from './empty-names.ts';
import { interruptionSignal } from './interruption.ts';
import { printOutput } from './terminal.ts';

const EXAMPLES = ['run wordcount books/ -o counts.tsv', 'dev', 'status --node vm1:7400'];

const UNKNOWN_COMMAND_HELP = `maplejuice --help lists the commands. A job starts with run, as in: maplejuice ${EXAMPLES[0]}`;

const CONSOLE_HELP = `
Type help COMMAND for its options, and exit to end. Quote words as in a shell.
Tab completes, and Ctrl-C cancels the running command.`;

async function invoke(entry: CommandEntry, command: Command): Promise<void> {
  refuseEmptyNames(command);
  const operands = command.args;
  if (process.env[CONSOLE_VARIABLE] === 'piped' && entry.readsStdin?.(operands))
    throw new UsageError("Standard input holds the console's commands, so - has no data. Name a file.");
  const signal = interruptionSignal(entry.signals);
  const run = await entry.load();
  await run({ operands, flags: command.opts(), signal });
}

function addCommand(parent: Command, entry: CommandEntry | CommandGroup): Command {
  const command = parent.command(entry.name);
  entry.define(command);
  if (!('subcommands' in entry)) return command.action(() => invoke(entry, command));
  for (const subcommand of entry.subcommands) addCommand(command, subcommand);
  const names = entry.subcommands.map(({ name }) => name).join(', ');
  return command.showHelpAfterError(`The commands of ${entry.name} are: ${names}.`);
}

/** The parser's own `help` reads one name, so `help search index` has to become `search help index`. */
export function routeHelp(args: string[]): string[] {
  const [first, name = '', ...rest] = args;
  const isGroup = COMMAND_AREAS.some(({ entries }) =>
    entries.some((entry) => entry.name === name && 'subcommands' in entry),
  );
  return first === 'help' && isGroup ? [name, first, ...rest] : args;
}

/** With `isJson` it prints no errors, and leaves that to whoever catches them. */
export function buildProgram(isAtConsole: boolean, isJson: boolean = false): Command {
  const program = new Command('maplejuice')
    .description(packageJson.description)
    .version(packageJson.version)
    .configureOutput({ writeOut: printOutput, outputError: (message, write) => write(printable(message)) })
    .configureOutput(isJson ? { writeErr: () => undefined } : {})
    .showHelpAfterError('Add --help to see the options and an example.')
    .enablePositionalOptions()
    .exitOverride();
  for (const { heading, entries } of COMMAND_AREAS) {
    for (const entry of entries.filter(({ isSession }) => !(isSession && isAtConsole))) {
      addCommand(program, entry).helpGroup(heading);
    }
  }
  program.showHelpAfterError(isAtConsole ? 'Type help for the commands.' : UNKNOWN_COMMAND_HELP);
  program.commandsGroup('Help:').helpCommand('help [COMMAND]', "show a command's options and an example");
  return isAtConsole ? program.addHelpText('after', CONSOLE_HELP) : addExamples(program, EXAMPLES);
}
