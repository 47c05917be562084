// Translates a Hadoop Streaming command line into one stage for the engine.

import { MIB, UsageError, readAssignment } from '../../base/index.ts';
import {
  MAX_JUICES,
  MAX_MAPLES,
  readOptions,
  type JobOptions,
  type SplitRule,
  type StageSpec,
} from '../../jobs/index.ts';
import type { PartFormat } from '../../workers/index.ts';
import { StreamingArguments } from './arguments.ts';
import { programOf, type CommandSetting } from './commands.ts';
import { readPath, shippedFilesOf, splitPaths, type ShippedFile } from './paths.ts';
import { Properties, asVariables } from './properties.ts';
import { chooseClass, pairUp } from './records.ts';

export interface StreamingJob {
  /** Its rule for splits does not count the empty inputs yet. */
  stage: StageSpec & { splitRule: SplitRule };
  /** Any of them may be a pattern. */
  inputs: string[];
  output: string;
  files: ShippedFile[];
  name?: string;
  isInBackground: boolean;
  /** About what was given and has no effect. */
  notes: string[];
}

const DEFAULT_MAPS = 2;
const DEFAULT_BLOCK_BYTES = 128 * MIB;
const IGNORED_FLAGS = ['libjars', 'mapdebug', 'reducedebug', 'jt'] as const;

function splitRuleOf(properties: Properties): SplitRule {
  return {
    count: (properties.count('mapreduce.job.maps', MAX_MAPLES) ?? DEFAULT_MAPS) || 1,
    minBytes: properties.count('mapreduce.input.fileinputformat.split.minsize') || 1,
    maxBytes: Math.max(properties.size('dfs.blocksize') ?? DEFAULT_BLOCK_BYTES, MIB),
    emptyFiles: 0,
  };
}

function partFormatOf(args: StreamingArguments, properties: Properties): PartFormat {
  chooseClass('-outputformat', args.first('outputformat') ?? 'TextOutputFormat', ['TextOutputFormat']);
  const skipsEmpty = args.has('lazyOutput');
  if (!properties.flag('mapreduce.output.fileoutputformat.compress', false)) return { skipsEmpty };
  const name = 'mapreduce.output.fileoutputformat.compress.codec';
  chooseClass(name, properties.text(name) ?? 'org.apache.hadoop.io.compress.DefaultCodec', ['GzipCodec']);
  return { skipsEmpty, compression: 'gzip' };
}

/** Hadoop sets these for each phase. The engine has one setting for both, and takes the more cautious. */
function retryOptionsOf(properties: Properties): JobOptions {
  const phases = ['map', 'reduce'];
  const attempts = phases.map((phase) => properties.count(`mapreduce.${phase}.maxattempts`) ?? Infinity);
  const timeoutMs = properties.count('mapreduce.task.timeout');
  const options = {
    attempts: [Math.min(...attempts)].find(Number.isFinite),
    taskTimeout: timeoutMs === undefined ? undefined : timeoutMs / 1000,
    speculation: !phases
      .map((phase) => properties.flag(`mapreduce.${phase}.speculative`, true))
      .includes(false),
  };
  return readOptions(options, () => 'maxattempts');
}

/** One -cmdenv may set several variables, separated by spaces. */
function commandVariablesOf(args: StreamingArguments): Record<string, string> {
  const assignments = args.all('cmdenv').flatMap((text) => {
    const words = text.split(' ');
    return words.every((word) => /^\w+=/.test(word)) ? words : [text];
  });
  return Object.fromEntries(assignments.map((text) => readAssignment('-cmdenv', text)));
}

function propertiesOf(args: StreamingArguments): Properties {
  const assignments = args.all('D', 'jobconf').map((text) => readAssignment('-D', text));
  const reduces = args.first('reducer') === 'NONE' ? '0' : args.first('numReduceTasks');
  if (reduces !== undefined) assignments.push(['mapreduce.job.reduces', reduces]);
  const io = args.first('io');
  if (io !== undefined && io !== 'text')
    throw new UsageError(`-io ${io} is not supported. Records are lines of text.`);
  return new Properties(assignments);
}

export function translateStreaming(words: string[], nowMs: number = Date.now()): StreamingJob {
  const args = new StreamingArguments(words);
  if (!args.has('input') || !args.has('output'))
    throw new UsageError(
      `${args.has('input') ? '-output' : '-input'} is required. See maplejuice streaming --help.`,
    );
  const output = readPath(args.first('output') ?? '');
  const properties = propertiesOf(args);
  const juices = properties.count('mapreduce.job.reduces', MAX_JUICES) ?? 1;
  const reducer = args.first('reducer');
  const reduction = juices === 0 ? 'none' : reducer?.toLowerCase() === 'aggregate' ? 'aggregate' : 'programs';
  const setting: CommandSetting = {
    jobNumber: `${nowMs}_0001`,
    mayFail: !properties.flag('stream.non.zero.exit.is.failure', true),
    files: shippedFilesOf(args),
  };
  const programs = {
    maple: programOf('mapper', args.first('mapper'), setting),
    ...(reduction === 'programs' && {
      combine: programOf('combiner', args.first('combiner'), setting),
      juice: programOf('reducer', reducer, setting),
    }),
  };
  const name = properties.text('mapreduce.job.name');
  const variables = asVariables([
    ['mapreduce.job.name', 'streamjob'],
    ['mapreduce.job.reduces', String(juices)],
    ...properties.values,
    ['mapreduce.job.id', `job_${setting.jobNumber}`],
    ['mapreduce.output.fileoutputformat.outputdir', output],
  ]);
  const env = { ...variables, ...commandVariablesOf(args) };
  const stage: StreamingJob['stage'] = {
    ...pairUp(programs, reduction, args, properties),
    splitRule: splitRuleOf(properties),
    parts: partFormatOf(args, properties),
    options: { ...retryOptionsOf(properties), juices, partitioner: 'hash', env },
  };
  properties.accountForUnread();
  const flagNotes = IGNORED_FLAGS.filter((flag) => args.has(flag)).map((flag) => `-${flag} has no effect.`);
  return {
    stage,
    inputs: args.all('input').flatMap(splitPaths),
    output,
    files: setting.files,
    name,
    isInBackground: args.has('background'),
    notes: [...properties.notes, ...flagNotes],
  };
}
