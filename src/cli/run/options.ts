// The arguments and options of `run`, `maple` and `juice`, most of which they share.

import { Option, type Command } from 'commander';
import {
  addExcludeOption,
  addLocalOption,
  addMachineOptions,
  addSecretOption,
  collect,
} from '../command-entry.ts';

const RUN_HELP = `
APP is a module (.js, .mjs, .cjs, .ts) or one of: wordcount, url-share, reverse-links, grep, sort.
PROGRAM is a file, builtin:NAME, one of sum, min and max, or else a bash command.
INPUT is a file, a folder, a pipe or -; it may be compressed with gzip, zstd, bzip2, xz or deflate.
The job runs on a cluster with --node or MAPLEJUICE_NODE, or if any path is written sdfs:NAME.

Examples:
  maplejuice run wordcount books/ -o counts.tsv
  maplejuice run --maple map.py --juice reduce.py logs/
  maplejuice run --maple 'cut -f3' --juice 'uniq -c' visits.tsv.gz
  maplejuice run wordcount 'sdfs:books/*.txt' -o sdfs:counts --node vm1:7400`;

const EXE_HELP = 'a local file, an SDFS file, a built-in application, or else a bash command';

/**
 * Commander makes a lone `--no-` flag true when it is left out, which would override a module's own default.
 * Beside its opposite it stays unset.
 */
function addNegation(command: Command, name: string, description: string): Command {
  return command.addOption(new Option(`--${name}`).hideHelp()).option(`--no-${name}`, description);
}

function addProgramOptions(command: Command): void {
  command
    .option('--call <stdin|file>', 'with file, a program gets a path instead of stdin')
    .option('--file <PATH>', "ship a file or folder into each task's working folder (repeats)", collect)
    .option('--env <NAME=VALUE>', 'set a variable for the programs (repeats)', collect)
    .optionsGroup('Records:')
    .option('--separator <TEXT>', 'between key and value; empty makes the line the key (default: TAB)')
    .option('--sort-values', "a key's values reach juice in byte order, not input order")
    .option('--header', "each file's first line is no record, but MAPLEJUICE_HEADER");
  addNegation(command, 'split', 'one process reads each whole file')
    .option('--encoding <NAME>', 'convert the input from this encoding to UTF-8')
    .option('--newline <auto|any|lf>', 'with any, every CR ends a line; with lf, none does (default: auto)');
}

function addTaskOptions(command: Command): void {
  const timeout = 'kill an attempt this long silent; 0 is none (default: 600)';
  command.option('--partitioner <range|hash>', 'how keys are shared among juice tasks (default: range)');
  addMachineOptions(command)
    .option('--attempts <N>', 'tries for each task (default: 4)')
    .addOption(new Option('--task-timeout <SECONDS>', timeout).env('TASK_TIMEOUT_SECS'));
  addNegation(command, 'speculation', 'no backup attempts for stragglers (one machine makes none)');
}

function addReportOptions(command: Command, canRunHere: boolean): Command {
  const defaultNode = canRunHere ? 'MAPLEJUICE_NODE' : 'MAPLEJUICE_NODE, or 127.0.0.1:7400';
  command
    .option('--json', 'print the summary or the failure as JSON')
    .option('-q, --quiet', 'print no progress and no summary')
    .optionsGroup('Cluster:')
    .option('--node <HOST:PORT>', `any node, or a list with commas (default: ${defaultNode})`);
  if (canRunHere) addLocalOption(command);
  return addSecretOption(command)
    .option('--detach', "print the job's id, and do not wait for it")
    .optionsGroup('Debugging:')
    .option('--log-dir <DIR>', "keep each attempt's stderr in this folder")
    .option('--rerun <JOB>', 'run the task that failed this job of the cluster on this machine')
    .option('--print-input', "print that task's input instead");
}

export function defineRun(command: Command): void {
  command
    .summary('run a job, on this machine or on a cluster')
    .description('Run a job: maple each line, group by key, and juice each key.')
    .usage(
      'APP INPUT... [options]\n       maplejuice run --maple PROGRAM [--juice PROGRAM] INPUT... [options]',
    )
    .argument('[operands...]')
    .optionsGroup('Programs:')
    .option('--maple <PROGRAM>', 'reads lines, and prints key<TAB>value lines')
    .option('--combine <PROGRAM>', "a juice for each maple task's own output")
    .option('--juice <PROGRAM>', "reads its keys' lines, sorted");
  addProgramOptions(command);
  addExcludeOption(command);
  command
    .optionsGroup('Tasks:')
    .option('--maples <N>', 'the number of maple tasks (default: by the size of the input)')
    .option('--juices <N>', "the number of juice tasks; 0 keeps maple's output in input order");
  addTaskOptions(command);
  command
    .optionsGroup('Output:')
    .option('-o, --output <OUTPUT>', 'write the result here, whole or not at all; .gz and .zst compress it')
    .option('--force', 'replace OUTPUT, on success only');
  addReportOptions(command, true)
    .option('--task <ID>', 'run only this task, such as maple-3, and print its output and log')
    .optionsGroup('Spark:')
    .addOption(
      new Option('--engine <NAME>', 'with spark, run the job through spark-submit').choices([
        'maplejuice',
        'spark',
      ]),
    )
    .option('--spark-master <URL>', "such as spark://vm1:7077 (default: Spark's own)")
    .option('--spark-conf <NAME=VALUE>', 'set a property of Spark (repeats)', collect)
    .addOption(new Option('--spark-task').hideHelp())
    .addHelpText('after', RUN_HELP);
}

export function defineMaple(command: Command): void {
  command
    .argument('<EXE>', EXE_HELP)
    .argument('<NUM_MAPLES>', 'the number of tasks')
    .argument('<PREFIX>', 'each key K then reads as the file PREFIX_K')
    .argument('<SOURCE...>', 'an SDFS file, else a folder, else a prefix of names')
    .optionsGroup('Programs:')
    .option('--combine <PROGRAM>', "a juice for each task's own output (default: keep every pair)")
    // It only spells out the default, and scripts pass it.
    .addOption(new Option('--no-combine').hideHelp());
  addProgramOptions(command);
  addExcludeOption(command);
  addTaskOptions(command.optionsGroup('Tasks:'));
  command
    .optionsGroup('Output:')
    .option('--force', 'replace PREFIX, on success only')
    .option('--append', 'add to PREFIX');
  addReportOptions(command, false);
}

export function defineJuice(command: Command): void {
  command
    .usage('EXE NUM_JUICES PREFIX DEST delete_input={0,1} [partitioner={range,hash}] [options]')
    .argument('<EXE>', `sum, min, max, ${EXE_HELP}`)
    .argument('<NUM_JUICES>', 'the number of tasks')
    .argument('<PREFIX>', 'what maple wrote')
    .argument('<DEST>', 'the SDFS file for the result')
    .argument('[settings...]', 'delete_input=1 deletes PREFIX on success; the partitioner defaults to range')
    .optionsGroup('Programs:');
  addProgramOptions(command);
  addTaskOptions(command.optionsGroup('Tasks:'));
  command.optionsGroup('Output:').option('--force', 'replace DEST, on success only');
  addReportOptions(command, false);
}
