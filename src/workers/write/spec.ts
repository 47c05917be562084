// What the tasks of a write stage are given, and what they report. They read the lines of the stage before, and an
// offset counts from the start of all of those. Names of fields are strings of one character a byte.

import { MIB, formatCount, formatSize } from '../../base/index.ts';
import { MAX_FIELDS } from '../limits.ts';
import type { OutputCompression } from '../task.ts';

export type OutputFormat = 'csv' | 'tsv' | 'jsonl';

/**
 * Tasks are cut only at multiples of this offset or between files, and a gzip member or a zstd frame ends at each of
 * those places. So even a compressed file has the same bytes for any number of tasks.
 */
export const STRIDE_BYTES = 2 * MIB;

/** A task's list of files is sent in one call, so it starts no more than this many. */
export const FILES_PER_TASK = 4096;
export const MAX_KEY_FILES = 200_000;
export const MAX_FIELD_NAME_BYTES = 2 * MIB;

/** A name's hash has two halves. The first is the same for names that some file systems take for one. */
export const HALF_HASH_CHARACTERS = 8;

export const TOO_MANY_KEYS =
  `The result has more than ${formatCount(MAX_KEY_FILES, 'key')}, which is the limit for a file for each. ` +
  'Emit a coarser key, or write numbered files with {n} and --shards.';

export const TOO_MANY_FIELDS =
  `The rows of the result have more than ${formatCount(MAX_FIELDS, 'different field')}, or names of more than ` +
  `${formatSize(MAX_FIELD_NAME_BYTES)} together, which is the limit for a header. Use --output-format jsonl, or put such fields into one nested value.`;

export const SCATTERED_KEY =
  'A JSON row goes to the file of its first value, but rows with one such value did not come together. ' +
  'Add --order-by 1, which brings them together, or print a key and a TAB before each.';

/** A field's name, or the position of a plain field that has none. */
export type Field = string | number;

export interface RowRules {
  format: OutputFormat;
  /** The names of plain fields. */
  names: string[];
}

export interface SurveyOutput {
  kind: 'survey';
  start: number;
  /** With `needsObjects`, it stops looking at rows when it meets another kind of line. */
  rows?: (RowRules & { needsObjects: boolean }) | undefined;
  /** Set if it has `{key}`. */
  template?: string | undefined;
}

export interface RowSurvey {
  /** In the order in which they were first seen. */
  fields: Field[];
  hasObjects: boolean;
  hasBlankLines: boolean;
  hasOtherLines: boolean;
}

export interface KeySurvey {
  /** The names of the files of the first line and of the last. */
  first: string;
  last: string;
  /** The hash of each key's name in turn. */
  nameHashes: string;
  /** The offset of the first line of each key whose number, from 0, is a multiple of `FILES_PER_TASK`. */
  starts: number[];
}

export interface Survey {
  rows?: RowSurvey | undefined;
  keys?: KeySurvey | undefined;
}

export interface Table extends RowRules {
  /** The field of each column, and what a file calls it. */
  fields: Field[];
  header: string[];
  skipsBlankLines: boolean;
  guardsFormulas: boolean;
}

export interface FilesByOffset {
  by: 'offset';
  /** The file that the task before has left unfinished. */
  continued?: string | undefined;
  /** Each has the lines that start from its offset on, up to that of the next. */
  files: [name: string, start: number][];
  /** Set if this task has all the shards of a small result. It then moves their starts so that each gets a line. */
  hasAllShards?: boolean | undefined;
  /** Set if the result is one file, and no folder. */
  isLoneFile?: boolean | undefined;
}

export interface FilesByKey {
  by: 'key';
  template: string;
  /** Set if the task before has started the file of the first key. */
  continues: boolean;
  /** The numbers, from 0, of the task's keys whose names need a suffix to differ from others. */
  marked: number[];
}

export interface WriteOutput {
  kind: 'write';
  start: number;
  layout: FilesByOffset | FilesByKey;
  /** Without it, lines are written as they are. */
  table?: Table | undefined;
  compression?: OutputCompression | undefined;
}
