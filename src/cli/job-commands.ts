// The commands that run jobs, and those that look after a cluster's jobs.

import type { Command } from 'commander';
import { UsageError } from '../base/index.ts';
import { addClusterOptions, clusterCommand, onCluster, type ClusterCommand } from './cluster/entry.ts';
import { addExamples, addLocalOption, type CommandEntry, type Invocation } from './command-entry.ts';
import { defineStreaming } from './interop/streaming-options.ts';
import { namesCluster } from './jobs/place.ts';
import { defineJuice, defineMaple, defineRun } from './run/options.ts';

/** Loads only the code that the invocation needs. */
export function hereOrOnCluster(
  here: CommandEntry['load'],
  there: ClusterCommand['load'],
): CommandEntry['load'] {
  return () =>
    Promise.resolve(async (invocation: Invocation) => {
      const run = await (namesCluster(invocation) ? onCluster(there) : here());
      await run(invocation);
    });
}

async function loadRun({ flags }: Invocation): ReturnType<CommandEntry['load']> {
  if (flags.sparkTask) return (await import('./interop/spark-task.ts')).sparkTask;
  if (flags.engine === 'spark') return (await import('./interop/spark.ts')).runOnSpark;
  if ((flags.sparkMaster ?? flags.sparkConf) !== undefined)
    throw new UsageError('--spark-master and --spark-conf are for a job on Spark. Add --engine spark.');
  return hereOrOnCluster(
    async () => (await import('./run/command.ts')).run,
    async () => (await import('./jobs/run.ts')).runOnCluster,
  )();
}

function defineBench(command: Command): void {
  command
    .description('time a word count on generated text, to size this machine or a cluster')
    .option('--size <SIZE>', 'how much text', '512M')
    .option('--threads <N>', 'tasks at once here, or at most on each node (default: the cores)')
    .option('--memory <SIZE>', 'buffers of all threads together')
    .option('--tmp <DIR>', 'where the text goes (default: TMPDIR)');
  addClusterOptions(command, 'time the cluster of this node (default: MAPLEJUICE_NODE)');
  addExamples(addLocalOption(command), ['bench --size 2G --threads 8', 'bench --node vm1:7400']);
}

function withJobId(command: Command): Command {
  return command.argument('<ID>', 'such as job-0007, or 7');
}

export const JOB_COMMANDS: CommandEntry[] = [
  {
    name: 'run',
    define: defineRun,
    load: () => Promise.resolve(async (invocation) => (await loadRun(invocation))(invocation)),
    readsStdin: (operands) => operands.includes('-'),
  },
  {
    name: 'maple',
    define: (command) => {
      defineMaple(command.description('pass SDFS files through a program, and group its output by key'));
      addExamples(command, ['maple wordcount 8 wc books', 'maple ./map.py 8 hits logs/2026- --detach']);
    },
    load: () => onCluster(async () => (await import('./jobs/halves.ts')).maple),
  },
  {
    name: 'juice',
    define: (command) => {
      defineJuice(command.description("pass maple's keys through a program, into one SDFS file"));
      addExamples(command, ['juice wordcount 4 wc counts delete_input=1 partitioner=hash']);
    },
    load: () => onCluster(async () => (await import('./jobs/halves.ts')).juice),
  },
  {
    name: 'streaming',
    define: defineStreaming,
    load: async () => (await import('./interop/streaming.ts')).streaming,
  },
  clusterCommand({
    name: 'jobs',
    summary: "list the cluster's jobs",
    examples: ['jobs'],
    load: async () => (await import('./jobs/listings.ts')).showJobs,
  }),
  clusterCommand({
    name: 'job',
    summary: 'show a job, with its tasks and their attempts',
    define: withJobId,
    examples: ['job 7'],
    load: async () => (await import('./jobs/listings.ts')).showJob,
  }),
  clusterCommand({
    name: 'wait',
    summary: 'wait for a job to end, and fail if it does',
    define: (command) =>
      withJobId(command)
        .option('-o, --output <OUTPUT>', 'fetch a result that is kept on the cluster; - is stdout')
        .option('--force', 'replace OUTPUT')
        .option('-q, --quiet', 'print no progress and no summary'),
    examples: ['wait job-0007', 'wait 7 -o counts.tsv'],
    load: async () => (await import('./jobs/control.ts')).wait,
  }),
  clusterCommand({
    name: 'cancel',
    summary: 'cancel a job that is queued or running',
    define: (command) =>
      withJobId(command).option('--drop', 'if it has succeeded, drop the result that nobody has fetched'),
    examples: ['cancel 7'],
    load: async () => (await import('./jobs/control.ts')).cancel,
  }),
  clusterCommand({
    name: 'logs',
    summary: "print what a job's programs wrote to stderr",
    define: (command) => withJobId(command).argument('[TASK]', 'such as maple-3'),
    examples: ['logs 7', 'logs 7 maple-3'],
    load: async () => (await import('./jobs/logs.ts')).showLogs,
  }),
  {
    name: 'bench',
    define: defineBench,
    load: hereOrOnCluster(
      async () => (await import('./bench-command.ts')).bench,
      async () => (await import('./jobs/bench.ts')).benchCluster,
    ),
  },
];
