// The definitions of the commands that start nodes, and of `keygen`, `console` and `completion`.

import { Argument, Option, type Command } from 'commander';
import {
  addClusterOptions,
  addExamples,
  addSecretOption,
  collect,
  type CommandEntry,
} from '../command-entry.ts';

const COMPLETION_COMMAND: CommandEntry = {
  name: 'completion',
  define: (command) => {
    command
      .description("print the script that makes a shell's Tab complete commands, options and SDFS names")
      .addArgument(new Argument('<SHELL>', 'which shell').choices(['bash', 'zsh']))
      // The script passes the command line up to the cursor.
      .addOption(new Option('--line <TEXT>').hideHelp());
    addExamples(command, [
      'completion bash > /etc/bash_completion.d/maplejuice',
      'completion zsh > /usr/local/share/zsh/site-functions/_maplejuice',
    ]);
  },
  load: async () => (await import('../shell/completion.ts')).completion,
};

const NODE_DESCRIPTION = `Run a node of a cluster: with a console on a terminal, and otherwise headless.

Each setting is also a key of the config file (port = 7400) and a variable (MAPLEJUICE_PORT). \
Flags beat variables, which beat the file.`;

function defineNode(command: Command): void {
  command
    .summary('run a node of a cluster')
    .description(NODE_DESCRIPTION)
    .option('--config <FILE>', 'read the options from this TOML file')
    .option('--port <PORT>', 'for UDP and TCP (default: 7400)')
    .option('--bind <HOST>', 'where to listen; 0.0.0.0 lets other machines in (default: 127.0.0.1)')
    .option('--advertise <HOST>', 'how the other machines reach this one')
    .option('--data <DIR>', 'replicas, identity and vm.log (default: ~/.maplejuice/node-PORT)')
    .option('--join <HOST:PORT>', 'any member of the cluster to join (repeats)', collect)
    .option('--introducers <FILE>', 'more of those, one a line (default: ./introducer.config)')
    .option('--introducer', 'found a cluster if this node and all listed ones are new')
    .option('--threads <N>', 'tasks at once (default: the cores)')
    .option('--memory <SIZE>', 'buffers of all tasks together, such as 2G')
    .option('--tmp <DIR>', 'where tasks spill (default: tmp in the data folder)')
    .option('--http-port <PORT>', 'for the dashboard, metrics and WebHDFS (default: the port after --port)')
    .option('--http-bind <HOST>', 'where the HTTP port listens (default: 127.0.0.1)')
    // Stops the node when stdin ends, which it does however the parent process dies.
    .addOption(new Option('--supervised').hideHelp())
    .option('--service', 'exit with 1, not 2, if a port or address may come free, so as to be restarted')
    .option('--log2screen', 'print the log on stderr too')
    .option('--headless', 'show no console, even on a terminal');
  addSecretOption(command).option('--json', "print the node's id and addresses as JSON once it has started");
  addExamples(command, [
    'node --bind 0.0.0.0 --introducer',
    'node --bind 0.0.0.0 --join vm1:7400',
    'node --config /etc/maplejuice/node.toml',
  ]);
}

function defineDev(command: Command): void {
  command
    .summary('run a whole cluster on this machine')
    .description('Run a whole cluster on this machine, one process a node, until Ctrl-C.')
    .option('--nodes <N>', 'how many', '4')
    .option('--port <PORT>', "the first node's; the others follow in steps of 2", '7400')
    .option('--data <DIR>', 'keep the data here between runs (default: a temporary folder)')
    .option('--log2screen', "print the nodes' logs on stderr too");
  addSecretOption(command).option('--json', 'print the nodes as JSON once they are ready');
  addExamples(command, ['dev --nodes 7']);
}

function defineKeygen(command: Command): void {
  command.description('print a new secret for a cluster').option('--json', 'print it as JSON');
  addExamples(command, ['keygen > secret && chmod 600 secret']);
}

function defineConsole(command: Command): void {
  command
    .summary('type commands for a cluster, or pipe them in')
    .description(
      'Type commands for a cluster, or pipe them in, one a line. ' +
        'All piped lines run, and the exit status is that of the first that fails.',
    );
  addExamples(addClusterOptions(command), ['console --node vm1:7400', 'console < commands.txt']);
}

export const NODE_COMMANDS: CommandEntry[] = [
  {
    name: 'node',
    define: defineNode,
    load: async () => (await import('./serve.ts')).serve,
    isSession: true,
    signals: ['SIGTERM'],
  },
  { name: 'dev', define: defineDev, load: async () => (await import('./dev.ts')).dev, isSession: true },
  { name: 'keygen', define: defineKeygen, load: async () => (await import('./secret.ts')).keygen },
  {
    name: 'console',
    define: defineConsole,
    load: async () => (await import('../shell/console.ts')).openConsole,
    isSession: true,
    signals: ['SIGTERM', 'SIGHUP'],
  },
  COMPLETION_COMMAND,
];
