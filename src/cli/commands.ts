// The table of commands, for the command line and the console. Each area lists its own: their arguments
// and help, and how to load their code, so that a command pays only for what it uses.

import { CLUSTER_COMMANDS } from './cluster/commands.ts';
import type { CommandEntry, CommandGroup } from './command-entry.ts';
import { FILE_COMMANDS } from './files/commands.ts';
import { GRAPH_COMMANDS } from './graph/commands.ts';
import { JOB_COMMANDS } from './job-commands.ts';
import { NODE_COMMANDS } from './node/commands.ts';
import { SEARCH_COMMANDS } from './search/commands.ts';
import { WEB_COMMANDS } from './web/commands.ts';

export type { Invocation } from './command-entry.ts';

export interface CommandArea {
  heading: string;
  entries: (CommandEntry | CommandGroup)[];
}

export const COMMAND_AREAS: CommandArea[] = [
  { heading: 'Jobs:', entries: JOB_COMMANDS },
  { heading: 'Files:', entries: FILE_COMMANDS },
  { heading: 'Nodes:', entries: NODE_COMMANDS },
  { heading: 'The cluster:', entries: [...CLUSTER_COMMANDS, ...WEB_COMMANDS] },
  { heading: 'Services:', entries: [SEARCH_COMMANDS, GRAPH_COMMANDS] },
];
