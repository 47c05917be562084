// What an entry of the command table is, and the options and helpers that entries share. Every start loads this
// file, so it reaches a cluster's code only through `import()`.

import type { Command, OptionValues } from 'commander';
import type { Connection } from '../client/connection.ts';

/** The options that shape what a command prints. Not every command has both. */
export interface OutputFlags {
  json?: boolean;
  quiet?: boolean;
}

/** The options that `addClusterOptions` defines. */
export interface ClusterFlags extends OutputFlags {
  node?: string;
  secretFile?: string;
}

/** One call of a command. The command declares `Flags` to match the options of its definition. */
export interface Invocation<Flags = OutputFlags> {
  operands: string[];
  /** The options by their names in camel case. Their values are as typed, and the command checks them. */
  flags: Flags;
  signal: AbortSignal;
}

/** The code of a command. Commander's loose type lets one table hold commands that declare different flags. */
export type CommandAction = (invocation: Invocation<OptionValues>) => Promise<void>;

export interface CommandEntry {
  name: string;
  define: (command: Command) => void;
  load: () => Promise<CommandAction>;
  /** Whether a call reads standard input. A console whose commands are piped in refuses such a call. */
  readsStdin?: (operands: string[], flags: OptionValues) => boolean;
  /** Set for a command that runs until it is stopped. A console does not offer those. */
  isSession?: boolean;
  /** The process signals that abort the invocation. The default is SIGINT, SIGTERM and SIGHUP. */
  signals?: NodeJS.Signals[];
}

/** A command whose next word chooses among others, as in `graph serve`. Only the group's `isSession` counts. */
export interface CommandGroup extends Pick<CommandEntry, 'name' | 'define' | 'isSession'> {
  subcommands: CommandEntry[];
}

/** A console sets this variable for the commands that it starts, to `terminal` or to `piped`. */
export const CONSOLE_VARIABLE = 'MAPLEJUICE_CONSOLE';

/** Gathers the values of an option that may be repeated. */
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

/** Adds `--local` to a command that MAPLEJUICE_NODE would otherwise send to a cluster. */
export function addLocalOption(command: Command): Command {
  return command.option('--local', 'run on this machine, even if MAPLEJUICE_NODE is set');
}

export function addExcludeOption(command: Command): Command {
  return command.option('--exclude <GLOB>', 'leave out the files and folders that match (repeats)', collect);
}

export function addMachineOptions(command: Command): Command {
  return command
    .option('--threads <N>', 'tasks at once here, or at most on each node (default: the cores)')
    .option('--memory <SIZE>', 'buffers of all threads together, such as 512M; past it, data spills')
    .option('--tmp <DIR>', "this machine's folder for temporary files (default: TMPDIR)");
}

/** Adds the options that say how a job shares the slots with others. */
export function addSharingOptions(command: Command): Command {
  return command
    .option('--cpus <N>', 'slots that each task takes, for a program with several threads (default: 1)')
    .option('--max-tasks <N>', 'tasks at once, on all nodes together (default: no limit)')
    .option(
      '--priority <low|normal|high>',
      "weighs 1, 4 or 16 in sharing a cluster's slots (default: normal)",
    )
    .option('--name <TEXT>', "a label for the job in a cluster's lists")
    .option('--after <ID>', 'start only when this job of the cluster has succeeded (repeats)', collect);
}

export interface ClusterInvocation<Flags = ClusterFlags> extends Invocation<Flags> {
  /** Its calls are aborted by `signal`, and it is closed when the command ends. */
  cluster: Connection;
}

export interface ClusterCommand extends Pick<CommandEntry, 'name' | 'readsStdin'> {
  summary: string;
  /** Each example is what follows `maplejuice`. */
  examples: string[];
  /** Adds the command's own arguments and options. */
  define?: (command: Command) => void;
  load: () => Promise<(invocation: ClusterInvocation<OptionValues>) => Promise<void>>;
}

export function addClusterOptions(
  command: Command,
  nodeHelp: string = 'any node, or a list with commas (default: MAPLEJUICE_NODE, or 127.0.0.1:7400)',
): Command {
  command.option('--node <HOST:PORT>', nodeHelp);
  return addSecretOption(command).option('--json', 'print the result as JSON');
}

/** Loads a command's code, and wraps it so that it gets a connection to the cluster that its flags name. */
export async function onCluster(load: ClusterCommand['load']): Promise<CommandAction> {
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
