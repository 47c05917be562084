// What an entry of the command table is, and the options and helpers that entries share. Every start loads this
// file, so it reaches a cluster's code only through `import()`.

import type { Command } from 'commander';
import type { Connection } from '../client/index.ts';

export interface Invocation {
  operands: string[];
  /** By their names in camel case, as typed: each command checks its own. */
  flags: Record<string, unknown>;
  signal: AbortSignal;
}

export interface CommandEntry {
  name: string;
  define: (command: Command) => void;
  load: () => Promise<(invocation: Invocation) => Promise<void>>;
  /** Such a call is refused among lines that are piped to a console. */
  readsStdin?: (operands: string[]) => boolean;
  /** It runs until it is stopped, so a console does not offer it. */
  isSession?: boolean;
  /** The signals that abort the invocation's. By default SIGINT, SIGTERM and SIGHUP. */
  signals?: NodeJS.Signals[];
}

/** A command whose next word chooses among others, as in `graph serve`. Only the group's `isSession` counts. */
export interface CommandGroup extends Pick<CommandEntry, 'name' | 'define' | 'isSession'> {
  subcommands: CommandEntry[];
}

/** A console sets it for its commands: to `terminal`, or to `piped`. */
export const CONSOLE_VARIABLE = 'MAPLEJUICE_CONSOLE';

/** For an option that repeats. */
export function collect(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

/** Each example is what follows `maplejuice`. */
export function addExamples(command: Command, examples: string[]): Command {
  const lines = examples.map((example) => `  maplejuice ${example}`);
  return command.addHelpText('after', ['', lines.length > 1 ? 'Examples:' : 'Example:', ...lines].join('\n'));
}

export function addSecretOption(command: Command): Command {
  return command.option(
    '--secret-file <FILE>',
    "the cluster's secret (default: MAPLEJUICE_SECRET, or ~/.maplejuice/secret)",
  );
}

/** For a command that MAPLEJUICE_NODE would send to a cluster. */
export function addLocalOption(command: Command): Command {
  return command.option('--local', 'run on this machine, even if MAPLEJUICE_NODE is set');
}

/** For a command that may run a job on this machine. */
export function addExcludeOption(command: Command): Command {
  return command.option('--exclude <GLOB>', 'leave out the files and folders that match (repeats)', collect);
}

export function addMachineOptions(command: Command): Command {
  return command
    .option('--threads <N>', 'tasks at once here, or at most on each node (default: the cores)')
    .option('--memory <SIZE>', 'buffers of all threads together, such as 512M; past it, data spills')
    .option('--tmp <DIR>', "this machine's folder for temporary files (default: TMPDIR)");
}

export interface ClusterInvocation extends Invocation {
  /** It follows `signal`, and is closed when the command ends. */
  cluster: Connection;
}

export interface ClusterCommand extends Pick<CommandEntry, 'name' | 'readsStdin'> {
  summary: string;
  /** Each is what follows `maplejuice`. */
  examples: string[];
  /** Adds the command's own arguments and options. */
  define?: (command: Command) => void;
  load: () => Promise<(invocation: ClusterInvocation) => Promise<void>>;
}

export function addClusterOptions(
  command: Command,
  nodeHelp: string = 'any node, or a list with commas (default: MAPLEJUICE_NODE, or 127.0.0.1:7400)',
): Command {
  command.option('--node <HOST:PORT>', nodeHelp);
  return addSecretOption(command).option('--json', 'print the result as JSON');
}

export async function onCluster(load: ClusterCommand['load']): ReturnType<CommandEntry['load']> {
  const [{ withCluster }, run] = await Promise.all([import('./connection.ts'), load()]);
  return (invocation) => withCluster(invocation, run);
}

export function clusterCommand({ summary, examples, define, load, ...entry }: ClusterCommand): CommandEntry {
  return {
    ...entry,
    define: (command) => {
      command.description(summary);
      define?.(command);
      addExamples(addClusterOptions(command), examples);
    },
    load: () => onCluster(load),
  };
}
