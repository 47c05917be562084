// The help of `streaming`, and the options that it has beside Hadoop's.

import type { Command } from 'commander';
import { addLocalOption, addMachineOptions, addSecretOption } from '../command-entry.ts';

const HELP = `
Hadoop's options:
  -input PATH...            files, folders and patterns, local or sdfs:NAME; a PATH may be a list with commas
  -output FOLDER            gets part-00000 and so on, and _SUCCESS; it must not exist
  -mapper COMMAND           run with no shell; also -combiner
  -reducer COMMAND          or aggregate, or NONE (default: pass the sorted lines through)
  -numReduceTasks N         0 runs the mapper alone (default: 1)
  -files PATH[#NAME],...    ship files or folders into each task's working folder; also -file PATH
  -cmdenv NAME=VALUE        set a variable for the commands
  -D NAME=VALUE             set a property; also -jobconf
  -partitioner CLASS        KeyFieldBasedPartitioner
  -inputformat CLASS        TextInputFormat, KeyValueTextInputFormat or NLineInputFormat
  -lazyOutput               write no empty part files
  -background               on a cluster: print the job's id, and do not wait for it

The exit status is Hadoop's: 1 for a failed job or bad arguments, 4 if the output exists, and 5 if an input is
missing or no cluster answers.

Examples:
  maplejuice streaming -files map.py,reduce.py -mapper map.py -reducer reduce.py -input logs -output counts
  maplejuice streaming -mapper cat -reducer 'uniq -c' -input sdfs:logs -output sdfs:counts --node vm1:7400`;

export function defineStreaming(command: Command): void {
  command
    .summary("run a Hadoop Streaming job, with Hadoop's arguments")
    .description(
      'Run a job with the arguments of hadoop jar hadoop-streaming.jar, and write the same part files.',
    )
    .usage('-input PATH -output FOLDER -mapper COMMAND [-reducer COMMAND] [options]')
    .argument('[arguments...]')
    .allowUnknownOption();
  addMachineOptions(command).option(
    '--node <HOST:PORT>',
    'run on the cluster of this node, or of a list with commas (default: MAPLEJUICE_NODE)',
  );
  addSecretOption(addLocalOption(command))
    .option('--json', 'print the summary or the failure as JSON')
    .option('--quiet', 'print no notes, no progress and no summary')
    .option('--log-dir <DIR>', "keep each attempt's stderr in this folder")
    .option('--task <ID>', 'run only this task, such as maple-3, and print its output and log')
    .option('--rerun <JOB>', 'run the task that failed this job of the cluster on this machine')
    .option('--print-input', "print that task's input instead")
    .addHelpText('after', HELP);
  command.hook('preAction', () => {
    if (['-help', '-info'].includes(command.args[0] ?? '')) command.help();
  });
}
