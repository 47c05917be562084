// Translates a Hadoop Streaming command line into one stage for the engine: its programs, their variables and its
// options.

import { basename, isAbsolute, normalize, resolve } from 'node:path';
import { MIB, UsageError, readAssignment } from '../../base/index.ts';
import {
  MAX_JUICES,
  MAX_MAPLES,
  MAX_NAME_CHARACTERS,
  MAX_THREADS,
  readOptions,
  type JobOptions,
  type Priority,
} from '../../jobs/options.ts';
import type { SplitRule } from '../../jobs/splits.ts';
import { isLocalFile, type StageSpec } from '../../jobs/stages.ts';
import { parseLocation } from '../../storage/location.ts';
import type { PartFormat, Program } from '../../workers/task.ts';
import { StreamingArguments, readPath, shippedFilesOf, splitPaths, type ShippedFile } from './arguments.ts';
import { Properties, asVariables, isPublicProperty, unsupportedClass } from './properties.ts';
import { chooseClass, inputFormatOf, withPairing } from './records.ts';

type CommandFlag = 'mapper' | 'combiner' | 'reducer';

interface CommandContext {
  /** The digits that follow `job_`. */
  jobNumber: string;
  mayFail: boolean;
  /** The files to ship. A local program that is not among them is added. */
  files: ShippedFile[];
  mapEnv: Record<string, string>;
  reduceEnv: Record<string, string>;
}

const JAVA_CLASS = /^([a-z_]\w*\.){2,}[A-Z][\w$]+$/;

/**
 * Splits a command as Hadoop does: a quote also ends the word before it and need not be closed, nothing is escaped, and
 * no word is empty.
 */
export function splitWords(command: string): string[] {
  return [...command.matchAll(/'([^']*)'?|"([^"]*)"?|[^ '"]+/g)]
    .map(([whole, single, double]) => single ?? double ?? whole)
    .filter((word) => word !== '');
}

/** What a task calls the program, given its path on this machine. */
function nameInTask(word: string, files: ShippedFile[]): string {
  const [top] = normalize(word).split('/');
  if (files.some(({ name }) => name === top)) return word;
  const shipped = files.find(
    ({ path }) => parseLocation(path).scheme === 'local' && resolve(path) === resolve(word),
  );
  if (shipped !== undefined) return shipped.name;
  if (isAbsolute(word) || !isLocalFile(word)) return word;
  // Hadoop's local runner finds a program in the user's working folder, so it is shipped from there.
  files.push({ path: word, name: basename(word) });
  return basename(word);
}

function taskVariables(flag: CommandFlag, jobNumber: string): Record<string, string> {
  const isMap = flag !== 'reducer';
  const task = `${jobNumber}_${isMap ? 'm' : 'r'}_{task6}`;
  return asVariables([
    ['mapreduce.map.input.file', '{input}'],
    ['mapreduce.map.input.start', '{start}'],
    ['mapreduce.map.input.length', '{length}'],
    ['mapreduce.task.output.dir', '{side}'],
    ['mapreduce.task.partition', '{task}'],
    ['mapreduce.task.ismap', String(isMap)],
    ['mapreduce.task.id', `task_${task}`],
    ['mapreduce.task.attempt.id', `attempt_${task}_0`],
  ]);
}

/** Turns a mapper, a combiner or a reducer into a program. It is undefined if lines only pass through. */
function programOf(
  flag: CommandFlag,
  command: string | undefined,
  { jobNumber, mayFail, files, mapEnv, reduceEnv }: CommandContext,
): Program | undefined {
  const identity = `org.apache.hadoop.mapred.lib.Identity${flag === 'mapper' ? 'Mapper' : 'Reducer'}`;
  if (command === undefined || command === identity) return undefined;
  const [first, ...rest] = splitWords(command);
  if (first === undefined) throw new UsageError(`-${flag} is empty. Name a command.`);
  const name = nameInTask(first, files);
  if (JAVA_CLASS.test(command) && !files.some((file) => file.name === name))
    throw unsupportedClass(`-${flag}`, command, 'Give a command that does the same.');
  const env = flag === 'reducer' ? reduceEnv : mapEnv;
  return { kind: 'words', words: [name, ...rest], variables: taskVariables(flag, jobNumber), env, mayFail };
}

export interface StreamingJob {
  stage: StageSpec;
  /** Any input may be a pattern. */
  inputs: string[];
  output: string;
  files: ShippedFile[];
  name?: string;
  /** It is a part of the ids that the programs get, and differs each time that the job is run. */
  jobNumber: string;
  /** The `NAME=VALUE` texts whose values the other users of a cluster must not see. */
  privateAssignments: string[];
  isInBackground: boolean;
  /** Sentences for the user about the options and properties that have no effect. */
  notes: string[];
}

const DEFAULT_MAPS = 2;
const DEFAULT_BLOCK_BYTES = 128 * MIB;
const IGNORED_FLAGS = ['libjars', 'mapdebug', 'reducedebug', 'jt'] as const;

const COMPRESSION_BY_CODEC = {
  DefaultCodec: 'deflate',
  DeflateCodec: 'deflate',
  GzipCodec: 'gzip',
  ZStandardCodec: 'zstd',
} as const;

function splitRuleOf(args: StreamingArguments, properties: Properties): SplitRule {
  const sizes = {
    count: (properties.count('mapreduce.job.maps', MAX_MAPLES) ?? DEFAULT_MAPS) || 1,
    minBytes: properties.count('mapreduce.input.fileinputformat.split.minsize') || 1,
    maxBytes: Math.max(properties.size('dfs.blocksize') ?? DEFAULT_BLOCK_BYTES, MIB),
  };
  if (inputFormatOf(args) !== 'NLineInputFormat') return { ...sizes, takesEmptyFiles: true };
  // A count of 0 means no limit, because Hadoop then never finds the end of a split.
  const lines = properties.count('mapreduce.input.lineinputformat.linespermap') ?? 1;
  return { ...sizes, lines: lines || Number.MAX_SAFE_INTEGER };
}

function partFormatOf(args: StreamingArguments, properties: Properties): PartFormat {
  chooseClass('-outputformat', args.first('outputformat') ?? 'TextOutputFormat', ['TextOutputFormat']);
  const skipsEmpty = args.has('lazyOutput');
  if (!properties.flag('mapreduce.output.fileoutputformat.compress', false)) return { skipsEmpty };
  const name = 'mapreduce.output.fileoutputformat.compress.codec';
  const codecs = Object.keys(COMPRESSION_BY_CODEC) as (keyof typeof COMPRESSION_BY_CODEC)[];
  const codec = chooseClass(name, properties.text(name) ?? 'DefaultCodec', codecs);
  return { skipsEmpty, compression: COMPRESSION_BY_CODEC[codec] };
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

const PRIORITIES = new Map<string, Priority>([
  ['VERY_LOW', 'low'],
  ['LOW', 'low'],
  ['NORMAL', 'normal'],
  ['DEFAULT', 'normal'],
  ['HIGH', 'high'],
  ['VERY_HIGH', 'high'],
]);

/** Of a setting that Hadoop has for each phase, this too takes the more cautious. */
function sharingOptionsOf(properties: Properties): JobOptions {
  const readCount = (text: string): number | undefined => (/^-?\d+$/.test(text) ? Number(text) : undefined);
  // A count of 0 or less sets nothing.
  const countsOf = (...names: string[]): number[] =>
    names.map((name) => properties.hint(name, readCount) ?? 0).filter((count) => count > 0);
  const cores = countsOf('mapreduce.map.cpu.vcores', 'mapreduce.reduce.cpu.vcores');
  const limits = countsOf('mapreduce.job.running.map.limit', 'mapreduce.job.running.reduce.limit');
  // Hadoop takes any text as a name, so one that is no label is made into one.
  const name = properties
    .text('mapreduce.job.name')
    ?.replace(/\p{Cc}+/gu, ' ')
    .trim();
  const options = {
    name: name?.slice(0, MAX_NAME_CHARACTERS).toWellFormed() || undefined,
    priority: properties.hint('mapreduce.job.priority', (text) => PRIORITIES.get(text.toUpperCase())),
    cpus: cores.length > 0 ? Math.min(Math.max(...cores), MAX_THREADS) : undefined,
    maxTasks: limits.length > 0 ? Math.min(...limits, MAX_MAPLES) : undefined,
  };
  return readOptions(options, (option) => option);
}

function privateAssignmentsOf(args: StreamingArguments): string[] {
  const isPrivate = (text: string): boolean => !isPublicProperty(readAssignment('-D', text)[0]);
  return [...args.all('cmdenv'), ...args.all('D', 'jobconf').filter(isPrivate)];
}

/** One -cmdenv may set several variables, separated by spaces. */
function commandVariablesOf(args: StreamingArguments, properties: Properties): Record<string, string> {
  const texts = [properties.text('stream.addenvironment')?.trim() || [], args.all('cmdenv')].flat();
  const assignments = texts.flatMap((text) => {
    const words = text.split(' ');
    return words.every((word) => /^\w+=/.test(word)) ? words : [text];
  });
  return Object.fromEntries(assignments.map((text) => readAssignment('-cmdenv', text)));
}

/** Hadoop sets these for a whole task, and so the variables of -cmdenv win over them. */
function phaseVariablesOf(
  phase: 'map' | 'reduce',
  properties: Properties,
  commandVariables: Record<string, string>,
): Record<string, string> {
  const name = `mapreduce.${phase}.env`;
  const list = properties.text(name) ?? properties.text('mapred.child.env') ?? '';
  const listed = [...list.matchAll(/(?<=^|,)\s*([A-Za-z_]\w*)=([^,]*)/g)].map(
    ([, variable = '', value = '']): [string, string] => [variable, value],
  );
  const all = [...listed, ...properties.under(`${name}.`)];
  return Object.fromEntries(all.filter(([variable]) => !Object.hasOwn(commandVariables, variable)));
}

function propertiesOf(args: StreamingArguments): Properties {
  const assignments = args.all('D', 'jobconf').map((text) => readAssignment('-D', text));
  const reduces = args.first('reducer') === 'NONE' ? '0' : args.first('numReduceTasks');
  if (reduces !== undefined) assignments.push(['mapreduce.job.reduces', reduces]);
  const io = args.first('io');
  if (io !== undefined) {
    if (!/^(keyonly)?text$/i.test(io))
      throw new UsageError(`-io ${io} is not supported. Records are lines of text.`);
    for (const end of ['map.input', 'map.output', 'reduce.input', 'reduce.output'])
      assignments.push([`stream.${end}`, io]);
  }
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
  const commandVariables = commandVariablesOf(args, properties);
  const context: CommandContext = {
    jobNumber: `${nowMs}_0001`,
    mayFail: !properties.flag('stream.non.zero.exit.is.failure', true),
    files: shippedFilesOf(args),
    mapEnv: phaseVariablesOf('map', properties, commandVariables),
    reduceEnv: phaseVariablesOf('reduce', properties, commandVariables),
  };
  const programs = {
    maple: programOf('mapper', args.first('mapper'), context),
    ...(reduction === 'programs' && {
      combine: programOf('combiner', args.first('combiner'), context),
      juice: programOf('reducer', reducer, context),
    }),
  };
  const name = properties.text('mapreduce.job.name');
  const variables = asVariables([
    ['mapreduce.job.name', 'streamjob'],
    ['mapreduce.job.reduces', String(juices)],
    ...properties.values,
    ['mapreduce.job.id', `job_${context.jobNumber}`],
    ['mapreduce.output.fileoutputformat.outputdir', output],
  ]);
  const env = { ...variables, ...commandVariables };
  const stage: StageSpec = {
    ...withPairing(programs, reduction, args, properties),
    splitRule: splitRuleOf(args, properties),
    parts: partFormatOf(args, properties),
    options: {
      ...retryOptionsOf(properties),
      ...sharingOptionsOf(properties),
      juices,
      partitioner: 'hash',
      env,
    },
  };
  properties.checkUnread();
  const flagNotes = IGNORED_FLAGS.filter((flag) => args.has(flag)).map((flag) => `-${flag} has no effect.`);
  return {
    stage,
    inputs: args.all('input').flatMap(splitPaths),
    output,
    files: context.files,
    name,
    jobNumber: context.jobNumber,
    privateAssignments: privateAssignmentsOf(args),
    isInBackground: args.has('background'),
    notes: [...properties.notes, ...flagNotes],
  };
}
