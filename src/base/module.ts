// The types that job authors import: `import type { Maple, Juice } from 'maplejuice'`.

/** A key or a value. Bytes are written as they are; everything else as UTF-8 text. */
export type Field = string | number | bigint | boolean | Uint8Array;

/** Writes one record. Without a value, the line is the key alone. */
export type Emit = (key: Field, value?: Field) => void;

/** What `mapleBytes` writes with. The bytes given to it may be reused as soon as a call returns. */
export interface EmitBytes extends Emit {
  /** Writes finished lines, as an executable prints them. */
  lines(bytes: Uint8Array): void;
  /**
   * Writes a record for each pair in `bounds`: its key is `bytes` from the first offset up to the second,
   * and its value is `value`. Each call copies `bytes`, so pass many keys at once.
   */
  keys(bytes: Uint8Array, bounds: Uint32Array, value?: Field): void;
}

export interface Context {
  /** In maple, the current input file as the user named it. */
  readonly file: string | undefined;
  /** With `--header`, the first line of the current file; in juice, that of the first file. */
  readonly header: string | undefined;
  readonly env: Readonly<Record<string, string | undefined>>;
  readonly phase: 'maple' | 'combine' | 'juice';
  /** The task's working folder, which holds each `--file`. */
  readonly dir: string;
  /** The text between key and value. */
  readonly separator: string;
  /** Adds to a counter of the job. The amount is 1 by default. */
  count(name: string, amount?: number): void;
}

/** If a function returns a promise, the task waits for it. Any other result is ignored. */
export type Maple = (line: string, emit: Emit, context: Context) => unknown;

/** Gets many whole lines at once, each ending in LF. The buffer is reused after the call. */
export type MapleBytes = (lines: Uint8Array, emit: EmitBytes, context: Context) => unknown;

/** Gets the bytes of one whole file, which are not cut into lines. A chunk is reused when the next is asked for. */
export type MapleFile = (chunks: AsyncIterable<Uint8Array>, emit: EmitBytes, context: Context) => unknown;

/** `values` is streamed and can be read once, so a key may have more values than fit in memory. */
export type Juice = (key: string, values: IterableIterator<string>, emit: Emit, context: Context) => unknown;

export type Setup = (context: Context) => unknown;

export type Finish = (emit: Emit, context: Context) => unknown;

export type Fold = 'sum' | 'min' | 'max';

/** Defaults for the options of `maplejuice run`. The command line overrides them. */
export interface Options {
  maples?: number;
  juices?: number;
  partitioner?: 'range' | 'hash';
  sortValues?: boolean;
  header?: boolean;
  split?: boolean;
  separator?: string;
  call?: 'stdin' | 'file';
  encoding?: string;
  newline?: 'auto' | 'any' | 'lf';
  /** Patterns of input names to leave out, as for `--exclude`, which adds to them. */
  exclude?: string | string[];
  env?: Record<string, string>;
  attempts?: number;
  taskTimeout?: number;
  speculation?: boolean;
  threads?: number;
  /** Bytes, or a size such as `'512M'`. */
  memory?: number | string;
  /** How many slots each task takes, for a program that has threads of its own. */
  cpus?: number;
  /** The most tasks that run at once. */
  maxTasks?: number;
  /** The job's weight when a cluster's slots are shared: 1, 4 or 16. */
  priority?: 'low' | 'normal' | 'high';
  /** A label for a cluster's lists of jobs. */
  name?: string;
  /** Keep the finished tasks of this job's last run, if that did not succeed. */
  resume?: boolean;
  /** Reuse the maple tasks of earlier incremental jobs, where nothing that they depend on has changed. */
  incremental?: boolean;
  /** How many bad records and damaged files may be set aside. */
  skipBad?: number;
  /** The file that lists them. */
  rejects?: string;
  /** Run on this many records only, from the start of the input. */
  sample?: number;
}

export interface Stage {
  maple?: Maple;
  mapleBytes?: MapleBytes;
  mapleFile?: MapleFile;
  combine?: Juice | Fold;
  juice?: Juice | Fold;
  setup?: Setup;
  finish?: Finish;
  options?: Options;
}

/** What a module exports: one stage, or `stages`, each fed by the one before. */
export interface Module extends Stage {
  stages?: Stage[];
}
