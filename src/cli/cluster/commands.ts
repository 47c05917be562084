// The definitions of the commands for a cluster's members, its master, its node logs and its HTTP ports.

import { clusterCommand, type CommandEntry } from '../command-entry.ts';
import { defineGrep } from './grep-options.ts';

export const CLUSTER_COMMANDS: CommandEntry[] = [
  clusterCommand({
    name: 'status',
    summary: "show the cluster's health: master, members, space, and the failures it can survive",
    examples: ['status --node vm1:7400'],
    load: async () => (await import('./status.ts')).showStatus,
  }),
  clusterCommand({
    name: 'ml',
    summary: 'list the members',
    examples: ['ml --json'],
    load: async () => (await import('./members.ts')).listMembers,
  }),
  clusterCommand({
    name: 'id',
    summary: "print the node's id: its address and when it joined",
    examples: ['id --node vm2:7400'],
    load: async () => (await import('./members.ts')).showId,
  }),
  clusterCommand({
    name: 'introducer',
    summary: 'found a cluster on the node',
    examples: ['introducer --node vm1:7400'],
    load: async () => (await import('./members.ts')).foundCluster,
  }),
  clusterCommand({
    name: 'join',
    summary: 'make the node join a cluster',
    define: (command) => command.argument('[HOST:PORT]', "any member (default: the node's introducers)"),
    examples: ['join vm1:7400 --node vm2:7400'],
    load: async () => (await import('./members.ts')).joinCluster,
  }),
  clusterCommand({
    name: 'leave',
    summary: "hand over the node's replicas and duties, and take it out of its cluster",
    examples: ['leave --node vm4:7400'],
    load: async () => (await import('./members.ts')).leaveCluster,
  }),
  clusterCommand({
    name: 'master',
    summary: 'make the node the master',
    examples: ['master --node vm2:7400'],
    load: async () => (await import('./members.ts')).makeMaster,
  }),
  clusterCommand({
    name: 'worker',
    summary: 'make the node an ordinary worker again',
    examples: ['worker --node vm2:7400'],
    load: async () => (await import('./members.ts')).makeWorker,
  }),
  clusterCommand({
    name: 'recover',
    summary: 'after a majority is lost for good, make the survivors the cluster',
    define: (command) =>
      command
        .option('--release', 'delete the blocks that an earlier recovery set aside')
        .option('--force', 'do not ask'),
    examples: ['recover --node vm1:7400'],
    load: async () => (await import('./members.ts')).recoverCluster,
  }),
  clusterCommand({
    name: 'grep',
    summary: "search every member's log",
    define: defineGrep,
    examples: ['grep -i failed', "grep -c -E 'WARN|ERROR'"],
    load: async () => (await import('./grep.ts')).grep,
  }),
  clusterCommand({
    name: 'dashboard',
    summary: "print the link to a node's dashboard",
    examples: ['dashboard', 'dashboard --node vm1:7400'],
    load: async () => (await import('./members.ts')).printLink,
  }),
  clusterCommand({
    name: 'token',
    summary: 'print the token for the HTTP ports, which reads and cancels jobs',
    examples: ['token > prometheus.token', 'token --write'],
    define: (command) => command.option('--write', 'print the token that also changes files'),
    load: async () => (await import('./members.ts')).printToken,
  }),
];
