// The commands that run jobs on this machine.

import { Option, type Command } from 'commander';
import { collect, type CommandEntry } from './command-entry.ts';

/** A `--no-` flag that is left out stays unset, so that a module's own default can apply. */
function negation(flag: string, description: string): Option {
  return new Option(flag, description).default(undefined);
}

const RUN_EXAMPLES = `
APP is a module (.js, .mjs, .cjs, .ts) or one of: wordcount, url-share, reverse-links, grep, sort.
PROGRAM is a file, builtin:NAME, one of sum, min and max, or else a bash command.
INPUT is a file, a folder, a pipe or -; it may be compressed with gzip, zstd or bzip2.

Examples:
  maplejuice run wordcount books/ -o counts.tsv
  maplejuice run --maple map.py --juice reduce.py logs/
  maplejuice run --maple 'cut -f3' --juice 'uniq -c' visits.tsv.gz`;

function defineRun(command: Command): void {
  command
    .summary('run a job on this machine')
    .description('Run a job on this machine: maple each line, group by key, and juice each key.')
    .usage(
      'APP INPUT... [options]\n       maplejuice run --maple PROGRAM [--juice PROGRAM] INPUT... [options]',
    )
    .argument('[operands...]')
    .optionsGroup('Programs:')
    .option('--maple <PROGRAM>', 'reads lines, and prints key<TAB>value lines')
    .option('--combine <PROGRAM>', "a juice for each maple task's own output")
    .option('--juice <PROGRAM>', "reads its keys' lines, sorted")
    .option('--call <stdin|file>', 'with file, a program gets a path instead of stdin')
    .option('--file <PATH>', "ship a file or folder into each task's working folder (repeats)", collect)
    .option('--env <NAME=VALUE>', 'set a variable for the programs (repeats)', collect)
    .optionsGroup('Records:')
    .option('--separator <TEXT>', 'between key and value; empty makes the line the key (default: TAB)')
    .option('--sort-values', "a key's values reach juice in byte order, not input order")
    .option('--header', "each file's first line is no record, but MAPLEJUICE_HEADER")
    .addOption(negation('--no-split', 'one process reads each whole file'))
    .option('--encoding <NAME>', 'convert the input from this encoding to UTF-8')
    .option('--newline <any|lf>', 'with lf, a CR is data (default: any)')
    .optionsGroup('Tasks:')
    .option('--maples <N>', 'the number of maple tasks (default: by the size of the input)')
    .option('--juices <N>', "the number of juice tasks; 0 keeps maple's output in input order")
    .option('--partitioner <range|hash>', 'how keys are shared among juice tasks (default: range)')
    .option('--threads <N>', 'tasks at once (default: the cores)')
    .option('--memory <SIZE>', 'buffers of all threads together, such as 512M; past it, data spills')
    .option('--tmp <DIR>', 'where data spills (default: TMPDIR)')
    .option('--attempts <N>', 'tries for each task (default: 4)')
    .addOption(
      new Option(
        '--task-timeout <SECONDS>',
        'kill an attempt this long silent; 0 is none (default: 600)',
      ).env('TASK_TIMEOUT_SECS'),
    )
    .addOption(negation('--no-speculation', 'no backup attempts for stragglers (one machine makes none)'))
    .optionsGroup('Output:')
    .option('-o, --output <OUTPUT>', 'write the result to this file, whole or not at all')
    .option('--force', 'replace OUTPUT, on success only')
    .option('--json', 'print the summary or the failure as JSON')
    .option('-q, --quiet', 'print no progress and no summary')
    .optionsGroup('Debugging:')
    .option('--log-dir <DIR>', "keep each attempt's stderr in this folder")
    .option('--task <ID>', 'run only this task, such as maple-3, and print its output and log')
    .option('--print-input', "with --task, print the task's input instead")
    .addHelpText('after', RUN_EXAMPLES);
}

function defineBench(command: Command): void {
  command
    .description('time a word count on generated text, to size this machine')
    .option('--size <SIZE>', 'how much text', '512M')
    .option('--threads <N>', 'tasks at once (default: the cores)')
    .option('--memory <SIZE>', 'buffers of all threads together')
    .option('--tmp <DIR>', 'where the text goes (default: TMPDIR)')
    .option('--json', 'print the result as JSON')
    .addHelpText('after', '\nExample:\n  maplejuice bench --size 2G --threads 8');
}

export const JOB_COMMANDS: CommandEntry[] = [
  {
    name: 'run',
    define: defineRun,
    load: async () => (await import('./run/command.ts')).run,
    readsStdin: (operands) => operands.includes('-'),
  },
  { name: 'bench', define: defineBench, load: async () => (await import('./bench-command.ts')).bench },
];
