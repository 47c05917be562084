// How to define a command that talks to a cluster: it gets the common options, and a connection.

import type { Command } from 'commander';
import type { Connection } from '../../client/index.ts';
import { addExamples, addSecretOption, type CommandEntry, type Invocation } from '../command-entry.ts';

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
  const [{ withCluster }, run] = await Promise.all([import('./target.ts'), load()]);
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
