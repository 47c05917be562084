// The commands that open the way to a node's HTTP port.

import { clusterCommand } from '../cluster/entry.ts';
import type { CommandEntry } from '../command-entry.ts';

export const WEB_COMMANDS: CommandEntry[] = [
  clusterCommand({
    name: 'dashboard',
    summary: "print the link to a node's dashboard",
    examples: ['dashboard', 'dashboard --node vm1:7400'],
    load: async () => (await import('./access.ts')).printLink,
  }),
  clusterCommand({
    name: 'token',
    summary: 'print the token for the HTTP ports, which reads and cancels jobs',
    examples: ['token > prometheus.token', 'token --write'],
    define: (command) => void command.option('--write', 'print the token that also changes files'),
    load: async () => (await import('./access.ts')).printToken,
  }),
];
