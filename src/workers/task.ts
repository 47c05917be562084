// What a task is, how it ends, and the error that task code throws.
//
// The types are plain JSON, so they can go to any thread or process. The Raft log stores them too, so renaming a
// field changes the stored format. Keys in them are strings of one character a byte, which compare in byte order.

import { causeOf, isDiskFull, type FileIdentity, type Fold } from '../base/index.ts';

export type ModuleSource = { kind: 'builtin'; name: string } | { kind: 'file'; name: string };

/** A `name` is that of a file in the working folder. */
export type Program =
  | { kind: 'command'; command: string }
  | { kind: 'executable'; name: string }
  /**
   * StartedChild with no shell, from the working folder or else the PATH. In the values of `variables`, `{input}` is
   * the file as a URI, `{task}` the task's number, and `{task6}` that in six digits. `{start}` and `{length}` are
   * the piece's nominal bounds, and `{side}` is the folder for side files. In those of `env`, `$NAME` is expanded.
   */
  | {
      kind: 'words';
      words: string[];
      variables: Record<string, string>;
      env?: Record<string, string>;
      mayFail: boolean;
    }
  /** Its keys end at `separator`, and `joint` goes before each result. */
  | { kind: 'aggregate'; separator: string; joint: string }
  | {
      kind: 'module';
      source: ModuleSource;
      stage: number;
      role: 'maple' | 'combine' | 'juice';
      takesFiles?: true;
    }
  | { kind: 'fold'; fold: Fold };

export type Compression = 'gzip' | 'zstd' | 'bzip2' | 'xz' | 'deflate';

export type OutputCompression = 'gzip' | 'zstd';

/** With `auto`, a lone CR ends lines only in an input file that has no LF. */
export type Newline = 'auto' | 'any' | 'lf';

export interface InputFile {
  /** As the user typed it. */
  name: string;
  path: string;
  sizeBytes: number;
  compression?: Compression;
  /** Set if the text must be converted to UTF-8. */
  encoding?: string;
  /** Where the text starts: past a UTF-8 byte order mark. */
  textStart: number;
  /** Whether a line end can be found without reading from the start. */
  isSplittable: boolean;
  /** Of a user's local file, which may change under the job. */
  identity?: FileIdentity;
  /** Set if the stage before wrote it, so that every CR in it is data. */
  isStageOutput?: true;
}

/** Where a reader of CSV is, at a line end. */
export type Quoting = 'outside' | 'inside' | 'unsure';

/** What a stretch of a file does to that state: it sets it, keeps it, or swaps inside and outside. */
export type QuotingChange = Quoting | 'same' | 'flipped';

/** The lines of a file that start in [start, end). */
export interface Piece {
  file: InputFile;
  start: number;
  end: number;
  /** At the first line end from each of those cuts. With it, the piece has the rows that start in it. */
  quoting?: { start: Quoting; end: Quoting };
  /** Its bounds as Hadoop states them. */
  nominal?: { start: number; length: number };
}

export interface FileRange {
  path: string;
  start: number;
  end: number;
}

/** Consecutive blocks of a run. */
export interface RunSlice extends FileRange {
  largestBlockBytes: number;
}

export interface Run extends RunSlice {
  /** The run's index follows its blocks, up to here. */
  indexEnd: number;
  /** The bytes that its records would fill as lines. */
  weight: number;
  /** If it is cut by hash: each partition that has records, and where its blocks start. */
  partitions: [partition: number, start: number][];
}

/** From `from`, up to but not including `to`. */
export interface KeyRange {
  from?: string;
  to?: string;
}

export interface Partition {
  slices: RunSlice[];
  range: KeyRange;
}

/** A line with too few separators is all key. The joint is written even before an empty value. */
export interface Recut {
  separator: string;
  keyFields: number;
  joint: string;
  /** Set if the other half of the pair is dropped. The joint is then empty. */
  keeps?: 'key' | 'value';
}

/** As `sort -k`. Fields and bytes count from 1. A `last` of 0 is the key's end, a `lastByte` of 0 the field's. */
export interface FieldRange {
  first: number;
  firstByte: number;
  last: number;
  lastByte: number;
  isNumeric: boolean;
  isReversed: boolean;
}

/**
 * A line is usually cut at its first separator and kept as it came. A pairing says instead where each program's
 * key ends, what joins key and value again, and which fields of a key choose its order and its partition.
 */
export interface Pairing {
  /** If set, maple reads each line after its byte offset and this joint. */
  offsetJoint?: string;
  /** For the lines that maple reads. */
  input?: Recut;
  /** For the lines that each program writes. */
  maple: Recut;
  combine?: Recut;
  juice?: Recut;
  /** Between the fields of a key. */
  fieldSeparator: string;
  /** Without it, keys sort by their bytes. */
  sortBy?: FieldRange[];
  /** Chooses the hash of Hadoop's KeyFieldBasedPartitioner. With no ranges, that is of the key as text. */
  partitionBy?: FieldRange[];
}

export interface RecordFormat {
  separator: string;
  newline: Newline;
  sortValues: boolean;
  pairing?: Pairing;
}

export interface TaskSettings extends RecordFormat {
  call: 'stdin' | 'file';
  env: Record<string, string>;
  /** The buffer budget of one task. */
  memoryBytes: number;
  /** Holds the job's programs and files, from which each working folder is made. */
  shippedFolder: string;
  /** The first file's header, for tasks that read no file. */
  header?: string;
  /** What errors call the machine, if not by its host name. */
  node?: string;
  /** Within its phase, from 0. It is set in a job whose result is a folder. */
  taskNumber?: number;
}

export interface PartFormat {
  compression?: OutputCompression | 'deflate';
  /** A task with no lines then makes no file. */
  skipsEmpty: boolean;
}

export interface LinesOutput {
  kind: 'lines';
  /** Set if they are one file of a result that is a folder. */
  part?: PartFormat;
  /** Set if they are a stretch of a result that is one compressed file. */
  compression?: OutputCompression;
}

/** Makes a scan find where each split of so many lines starts. */
export interface LineCount {
  lines: number;
  maxSplits: number;
}

export interface MapleTask {
  kind: 'maple';
  settings: TaskSettings;
  pieces: Piece[];
  hasHeaders: boolean;
  /** Set if the planner has not seen every file's first bytes, so a piece that starts a file must look. */
  sniff?: { encoding?: string };
  /** Set if a file that is not text reaches the program as it is. With `takesAnyKind`, so does an archive. */
  takesBinary?: { isUnsplit: boolean; takesAnyKind: boolean };
  /** Without one, lines pass through. */
  maple?: Program;
  combine?: Program;
  /** The stage's juice, if that is a fold. Folds are exact, so the task may begin it and check the values. */
  juiceFold?: Fold;
  /** Set if each file is only a part of the one that it is named for, so that its line numbers mean nothing. */
  readsExcerpts?: boolean;
  /** `hashPartitions` is 0 for runs that are sorted by key alone. A scan reads its pieces, and runs no program. */
  output: LinesOutput | { kind: 'runs'; hashPartitions: number } | { kind: 'scan'; count?: LineCount };
}

export interface JuiceTask {
  kind: 'juice';
  settings: TaskSettings;
  partition: Partition;
  /** A fold that the merge applies to each key's values, before the juice gets them. */
  combinedBy?: Fold;
  /** Without one, lines pass through. */
  juice?: Program;
  /** Set if `juice` is a combiner that no maple task has run. */
  phase?: 'combine';
  /** With `hashPartitions`, the output is sorted again and cut as a maple task's is. */
  output: LinesOutput | { kind: 'runs'; hashPartitions?: number };
}

/** Cuts runs into even ranges of keys. */
export interface RangesTask {
  kind: 'ranges';
  runs: Run[];
  count: number;
}

/** Loads a user's module, to learn what it exports. */
export interface DescribeTask {
  kind: 'describe';
  settings: Pick<TaskSettings, 'env' | 'shippedFolder'>;
  name: string;
}

export type Task = MapleTask | JuiceTask | RangesTask | DescribeTask;

export interface StageDescription {
  hasMaple: boolean;
  /** Set if its maple is a `mapleFile`. */
  takesFiles?: true;
  combine?: Fold | 'function';
  juice?: Fold | 'function';
  options: Record<string, unknown>;
}

export interface ModuleDescription {
  stages: StageDescription[];
}

/** Each kind of task fills the fields that it makes. */
export interface TaskResult {
  lines?: FileRange;
  /** The name of the file that `lines` becomes, in a result that is a folder. */
  part?: string;
  runs?: Run[];
  header?: string;
  /** The file that `header` is from. */
  headerFile?: string;
  /** One for each piece of a scan. */
  quotingChanges?: QuotingChange[];
  /** For each piece of a scan that counts lines: where its splits after the first start. */
  lineCuts?: number[][];
  sideFiles?: SideFile[];
  partitions?: Partition[];
  module?: ModuleDescription;
  warnings?: TaskWarning[];
  /** The start of the last line that its programs logged, if they logged any. */
  lastLogLine?: string;
}

/** A file that a program wrote for a result that is a folder. */
export interface SideFile extends FileRange {
  /** Its path within that folder. */
  name: string;
  digest: string;
}

/** A sentence for the job's summary, which shows only the first of each topic. */
export interface TaskWarning {
  topic: string;
  message: string;
}

/** A task also gives the `exact` decimal of a total that is no safe integer. */
export type Counters = [name: string, total: number, exact?: string][];

export interface TaskFailure {
  /** Whether another attempt could do better. */
  remedy: 'retry' | 'stop';
  message: string;
  /** The index of the piece that was being read. */
  piece?: number;
  /** The line that a module was given, numbered from the start of its file. */
  line?: { number: number; text: string };
  exitStatus?: number;
  signal?: string;
  /** The path of an input that is missing or damaged. */
  badInput?: string;
  isDiskFull?: boolean;
  /** The disk was full, and its node has made room on it since. */
  hasMadeRoom?: boolean;
  /** Of an attempt that was stopped after its program had exited: the processes that kept its stdout open. */
  stdoutHolders?: string;
}

export type Outcome =
  { state: 'succeeded'; result: TaskResult; counters: Counters } | { state: 'failed'; failure: TaskFailure };

/** Sent while an attempt reads, writes or logs. */
export interface Heartbeat {
  bytesDone: number;
  piece?: number;
  /** The program's last `reporter:status:` line. */
  status?: string;
}

/** Ends a task with a message for the user, and says whether another attempt could do better. */
export class TaskError extends Error {
  readonly failure: TaskFailure;

  constructor(remedy: TaskFailure['remedy'], message: string, details: Partial<TaskFailure> = {}) {
    super(message);
    this.failure = { ...details, remedy, message };
  }
}

export function toFailure(error: unknown): TaskFailure {
  if (error instanceof TaskError) return error.failure;
  if (isDiskFull(error)) {
    const message = `The disk for temporary files is full (${causeOf(error)}). Free some space, or name another folder with --tmp.`;
    return { remedy: 'stop', message, isDiskFull: true };
  }
  return {
    remedy: 'retry',
    message: `The task could not go on: ${error instanceof Error ? error.message : String(error)}.`,
  };
}
