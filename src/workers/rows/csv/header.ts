// Reads the start of a CSV or TSV file: what is to be skipped, the delimiter, and the names of the columns. Every task
// that reads a piece of the file does so for itself, from the same bytes, and so comes to the same answer.

import { isUtf8 } from 'node:buffer';
import { KIB, MIB, formatCount, formatSize, quote, shellWord } from '../../../base/index.ts';
import type { Dialect } from '../../formats/csv.ts';
import { MAX_FIELDS } from '../../limits.ts';
import { TaskError, type RowSettings } from '../../task.ts';
import { skipCountOf, skipOption } from '../formats.ts';
import { respelled, selectedFields } from '../select.ts';
import { dataInHeader, headerBelowTitle, startsWithHeader, type TextRow } from './margins.ts';
import {
  QUOTE,
  SPACE,
  textOf,
  withoutPadding,
  countLineEnds,
  fits,
  isBlank,
  nextLineStart,
  splitRow,
  startWithoutGuard,
  type SplitRow,
} from './row.ts';

const [COMMA, SEMICOLON, TAB, BAR] = [0x2c, 0x3b, 0x09, 0x7c];
const DELIMITERS = [COMMA, SEMICOLON, TAB, BAR];

/** The header and the rows above it must end within this much of a file. */
const MAX_HEAD_BYTES = 16 * MIB;
/** This much is examined at first, and twice as much until the header ends in the first half. */
const FIRST_HEAD_BYTES = 32 * KIB;
/** This many rows below the header help to choose a delimiter, and to tell a title from a header. */
const SAMPLE_ROWS = 30;

/** Excel takes the delimiter from such a first line. */
const SEP_LINE = /^("?)sep=([^"\r\n\x80-\xff])\1[,;\t|]*(?:[\r\n]|$)/i;

export const QUOTE_ADVICE =
  'A quote inside quotes is written twice. If quotes are plain text in this file, add --quote none.';
export const ENCODING_ADVICE =
  "Name the file's encoding, as in --encoding windows-1252; --encoding utf-8 replaces the invalid bytes.";

export interface Header {
  dialect: Dialect;
  /** How many cells a row has, without the empty ones that follow a trailing delimiter. */
  columnCount: number;
  /** Whether the header has a space after each delimiter. The spaces around every cell are then only layout. */
  isPadded: boolean;
  /** The fields that are read, and the column of each. */
  fields: readonly string[];
  columns: number[];
  /** How many bytes of text, and how many lines, come before the first row. */
  length: number;
  lineCount: number;
  /** Says why a row does not fit, and what may help. */
  explainMisfit(row: SplitRow): string;
}

export interface HeaderRules {
  fileName: string;
  tag?: string | undefined;
  format: 'csv' | 'tsv';
  settings: RowSettings;
  crEndsRows: boolean;
}

/** `index` is the number of rows between the start of its sample and it. */
type SampledRow = SplitRow & { index: number };

/** A table that starts further down than the supposed header. */
interface Table {
  delimiter: number;
  columnCount: number;
  /** How many rows lie between the two, and how many of the file's rows come before the table. */
  index: number;
  rowsAbove: number;
  rows: SampledRow[];
}

function delimiterOption(delimiter: number): string {
  return `--delimiter ${delimiter === TAB ? 'tab' : shellWord(String.fromCharCode(delimiter))}`;
}

/** Returns the items that score highest. */
function best<Item>(items: Item[], score: (item: Item) => number | boolean): Item[] {
  const scores = items.map((item) => Number(score(item)));
  const highest = Math.max(...scores);
  return items.filter((_item, index) => scores[index] === highest);
}

/** A stretch at the start of a file's text. */
class Head {
  readonly #bytes: Buffer;
  /** Whether the file ends with it. */
  readonly #isWhole: boolean;
  readonly #rules: HeaderRules;
  readonly #skipRows: number | undefined;
  /** The delimiter that the user or the file has stated. */
  readonly #stated: number | undefined;
  /** Where the header starts or, with `--columns`, the first row. */
  readonly #start: number = 0;
  /** How many rows come before that. */
  readonly #rowsAbove: number = 0;

  constructor(bytes: Buffer, isWhole: boolean, rules: HeaderRules) {
    this.#bytes = bytes;
    this.#isWhole = isWhole;
    this.#rules = rules;
    const { delimiter, columns } = rules.settings;
    this.#skipRows = skipCountOf(rules.settings.skipRows, rules.tag);
    const separator = SEP_LINE.exec(bytes.toString('latin1', 0, KIB))?.[2];
    this.#stated = (delimiter ?? separator)?.charCodeAt(0);
    const skipped = Math.max(this.#skipRows ?? 0, separator === undefined ? 0 : 1);
    for (; this.#start < bytes.length; this.#rowsAbove++) {
      if (this.#rowsAbove >= skipped && (columns !== undefined || !this.#isBlankAt(this.#start))) break;
      this.#start = this.#endOfTitle(this.#start);
    }
  }

  /** Gives `short` if more of the file must be seen, and undefined if the file has no rows. */
  read(): Header | 'short' | undefined {
    const { settings } = this.#rules;
    const { columns } = settings;
    if (!this.#isWhole) {
      const ends = columns ? [this.#start] : this.#possibleHeaderEnds();
      if (this.#bytes.length <= MAX_HEAD_BYTES && 2 * Math.max(...ends) > this.#bytes.length) return 'short';
      if (Math.min(...ends) > MAX_HEAD_BYTES) throw this.#tooLong();
    }
    if (this.#start >= this.#bytes.length) return undefined;
    const dialect = this.#dialectOf(columns ? this.#delimiterFor(columns.length) : this.#delimiterOfHeader());
    const row = columns ? undefined : this.#rowAt(this.#start, dialect.delimiter);
    const names = respelled(row ? this.#namesIn(row, dialect) : (columns as string[]), settings);
    const fields = selectedFields(names, settings, (problem) => this.#error(`The file ${problem}`));
    const length = row?.end ?? this.#start;
    return {
      dialect,
      columnCount: names.length,
      isPadded: row !== undefined && this.#isPadded(row),
      fields,
      columns: this.#columnsOf(fields, names),
      length,
      lineCount: countLineEnds([this.#bytes.subarray(0, length)], dialect),
      explainMisfit: (misfit) => this.#explainMisfit(misfit, row, names.length, dialect.delimiter),
    };
  }

  /** The format's own delimiter comes first. */
  get #candidates(): number[] {
    if (this.#stated !== undefined) return [this.#stated];
    return [...new Set([this.#rules.format === 'tsv' ? TAB : COMMA, ...DELIMITERS])];
  }

  #skipping(count: number): string {
    return skipOption('rows', count, this.#rules.tag);
  }

  #dialectOf(delimiter: number): Dialect {
    const { settings, crEndsRows } = this.#rules;
    return { delimiter, hasQuotes: settings.quote !== 'none', crEndsRows };
  }

  #rowAt(start: number, delimiter: number): SplitRow {
    return splitRow(this.#bytes, start, this.#dialectOf(delimiter));
  }

  /** If the header has quotes, its end depends on the delimiter. */
  #possibleHeaderEnds(): number[] {
    const next = nextLineStart(this.#bytes, this.#start, this.#rules);
    if (next < 0) return [this.#bytes.length];
    if (!this.#bytes.subarray(this.#start, next).includes(QUOTE)) return [next];
    return this.#candidates.map((delimiter) => this.#rowAt(this.#start, delimiter).end);
  }

  #isBlankAt(start: number): boolean {
    const first = this.#bytes[start] as number;
    if (first > QUOTE && !this.#candidates.includes(first)) return false;
    return this.#candidates.some((delimiter) => isBlank(this.#bytes, this.#rowAt(start, delimiter)));
  }

  /** A title may be a quoted cell of several lines. Any other quote in it is plain text. */
  #endOfTitle(start: number): number {
    const next = nextLineStart(this.#bytes, start, this.#rules);
    if (next < 0) return this.#bytes.length;
    if (!this.#bytes.subarray(start, next).includes(QUOTE)) return next;
    const rows = this.#candidates.map((delimiter) => this.#rowAt(start, delimiter));
    const isCut = ({ isEnded, fault }: SplitRow): boolean => !isEnded && fault?.textStart === undefined;
    if (!this.#isWhole && this.#bytes.length <= MAX_HEAD_BYTES && rows.some(isCut)) return this.#bytes.length;
    return Math.max(next, ...rows.map(({ fault, end }) => (fault ? 0 : end)));
  }

  /** The first whole rows from `start` that are not blank. */
  #sample(start: number, delimiter: number): SampledRow[] {
    const rows: SampledRow[] = [];
    for (let index = 0, at = start; at < this.#bytes.length && rows.length < SAMPLE_ROWS; index++) {
      const row = this.#rowAt(at, delimiter);
      if ((row.isEnded || this.#isWhole) && !isBlank(this.#bytes, row)) rows.push({ ...row, index });
      at = row.end;
    }
    return rows;
  }

  #countFitting(start: number, delimiter: number, columnCount: number): number {
    return this.#sample(start, delimiter).filter((row) => fits(row, columnCount)).length;
  }

  #delimiterFor(columnCount: number): number {
    let found = this.#candidates;
    if (columnCount > 1) {
      found = best(found, (delimiter) => this.#countFitting(this.#start, delimiter, columnCount));
      found = best(found, (delimiter) => (this.#sample(this.#start, delimiter)[0]?.count ?? 0) > 1);
    }
    const [first = COMMA, second] = found;
    const isTied =
      columnCount > 1 && second !== undefined && this.#countFitting(this.#start, first, columnCount) > 0;
    if (isTied && !found.includes(TAB)) throw this.#ambiguous(first, second);
    return isTied ? TAB : first;
  }

  /** If the header has several kinds of delimiter, the rows below it decide. */
  #delimiterOfHeader(): number {
    const all = this.#candidates.map((delimiter) => ({
      delimiter,
      row: this.#rowAt(this.#start, delimiter),
    }));
    type Candidate = (typeof all)[number];
    const own = all[0] as Candidate;
    const fitting = ({ delimiter, row }: Candidate): number =>
      this.#countFitting(row.end, delimiter, row.filledCount);
    let found = best(all, ({ row }) => row.fault === undefined && row.count > 1);
    if (found.length === all.length && own.row.count === 1) return own.delimiter;
    // The only column of a TSV file may have a comma in its name.
    if (
      own.delimiter === TAB &&
      own.row.count === 1 &&
      found.every((other) => 2 * fitting(other) < fitting(own))
    )
      return TAB;
    if (found.length > 1) found = best(found, ({ row }) => !row.hasBareQuote);
    if (found.length > 1) found = best(found, fitting);
    found = best(found, ({ delimiter }) => delimiter === TAB);
    // A comma with a space after it is more likely part of a name, as in "Price, EUR".
    found = best(found, ({ row }) => row.cells.slice(1).some(([start]) => this.#bytes[start] !== SPACE));
    const [first = own, second] = found;
    if (second !== undefined && fitting(first) > 0 && first.row.fault === undefined)
      throw this.#ambiguous(first.delimiter, second.delimiter);
    return first.delimiter;
  }

  #isPadded({ cells, filledCount }: SplitRow): boolean {
    return filledCount > 1 && cells.slice(1, filledCount).every(([start]) => this.#bytes[start] === SPACE);
  }

  #namesIn(row: SplitRow, dialect: Dialect): string[] {
    const { delimiter, hasQuotes } = dialect;
    const bytes = this.#bytes;
    if (row.end > MAX_HEAD_BYTES) throw this.#tooLong();
    if (row.fault) {
      const problem =
        row.fault.textStart === undefined ? 'is never closed' : 'has text after its closing quote';
      throw this.#error(
        `The quoted name of column ${row.fault.field} ${problem}. ${QUOTE_ADVICE} ` +
          `If the line is a title, add ${this.#skipping(this.#rowsAbove + 1)}.`,
      );
    }
    if (row.filledCount > MAX_FIELDS)
      throw this.#error(`The header has more than ${MAX_FIELDS} columns, which is the limit.`);
    const line = bytes.subarray(this.#start, row.end);
    if (line.includes(0))
      throw this.#error(
        'The header has a NUL byte. If the file is UTF-16, add --encoding utf-16le or --encoding utf-16be.',
      );
    if (!isUtf8(line)) throw this.#error(`The header is not UTF-8. ${ENCODING_ADVICE}`);
    const names = row.cells.slice(0, row.filledCount).map(([start, end]) => {
      const isQuoted = hasQuotes && bytes[start] === QUOTE;
      const [from, to] = isQuoted ? [start + 1, end - 1] : withoutPadding(bytes, start, end, dialect);
      const name = bytes.toString(
        'utf8',
        this.#rules.settings.rawCells ? from : startWithoutGuard(bytes, from, to),
        to,
      );
      return isQuoted ? name.replaceAll('""', '"') : name;
    });
    this.#refuseTitle(names, row, delimiter);
    // Whoever counts the rows above the header has seen where it is.
    if (this.#skipRows === undefined) this.#refuseFalseHeader(names, row, delimiter);
    const taken = new Set(names);
    return names.map((name, column) => {
      if (name !== '') return name;
      let made = `column${column + 1}`;
      while (taken.has(made)) made += '_';
      return made;
    });
  }

  /** A row with one name is no header if a table follows it. pandas writes `,name` above an index and one column. */
  #refuseTitle(names: string[], row: SplitRow, delimiter: number): void {
    if (names.filter((name) => name !== '').length > 1 || (names.length === 2 && row.count === 2)) return;
    const table = this.#tableBelow(row, delimiter, names.length);
    if (table === undefined) return;
    const other = DELIMITERS.find((each) => !this.#bytes.includes(each, row.end)) ?? BAR;
    const oneColumn = delimiterOption(table.delimiter === delimiter ? other : delimiter);
    throw this.#error(
      `${quote(names.at(-1) ?? '')} looks like a title and not a header, because the rows below it have ` +
        `${table.columnCount} fields. To pass it, add ${this.#skipping(table.rowsAbove)}. If the file has one column, add ${oneColumn}.`,
    );
  }

  /** Refuses a title of several cells, and a first row that is data. */
  #refuseFalseHeader(names: string[], header: SplitRow, delimiter: number): void {
    if (names.length < 2) return;
    const sample = this.#sample(header.end, delimiter);
    const fitting = sample.filter((row) => fits(row, names.length));
    const rows = this.#textRows(fitting, delimiter, names.length);
    // Above a table of another shape, a title would make every row bad, and --skip-bad would set them all aside.
    const table =
      2 * fitting.length < sample.length ? this.#tableBelow(header, delimiter, names.length) : undefined;
    const isAboveTable =
      table !== undefined &&
      fitting.every(({ index }) => index < table.index) &&
      startsWithHeader(this.#textRows(table.rows, table.delimiter, table.columnCount));
    const index = isAboveTable ? table.index : fitting[headerBelowTitle(names, rows) ?? -1]?.index;
    const otherwise = `If it is the header, add ${this.#skipping(this.#rowsAbove)}.`;
    if (index !== undefined) {
      const title = this.#bytes.toString('utf8', this.#start, header.end).trim();
      throw this.#error(
        `${quote(title)} looks like a title and not a header, because line ${this.#line + 1 + index} has the names of the columns. ` +
          `To pass it, add ${this.#skipping(this.#rowsAbove + 1 + index)}. ${otherwise}`,
      );
    }
    const data = dataInHeader(names, rows);
    if (data !== undefined) {
      throw this.#error(
        `The row looks like data and not a header, because ${quote(data)} is like the values below it. ` +
          `If the file has no header, name its ${names.length} fields with --columns. ${otherwise}`,
      );
    }
  }

  #textRows(rows: SampledRow[], delimiter: number, columnCount: number): TextRow[] {
    const dialect = this.#dialectOf(delimiter);
    return rows.map(({ cells, index }, at) => ({
      cells: cells.slice(0, columnCount).map((cell) => textOf(this.#bytes, cell, dialect).trim()),
      followsBlank: index > (rows[at - 1]?.index ?? -1) + 1,
    }));
  }

  /** Looks below a supposed header for the start of a table of another shape, to which most of the rows belong. */
  #tableBelow(header: SplitRow, ownDelimiter: number, ownCount: number): Table | undefined {
    const tables = this.#candidates.flatMap((delimiter) => {
      const sample = this.#sample(header.end, delimiter);
      return sample.flatMap(({ filledCount: columnCount, index, fault }, at) => {
        if (fault || columnCount < 2 || (delimiter === ownDelimiter && columnCount === ownCount)) return [];
        const rows = sample.slice(at).filter((row) => fits(row, columnCount) && row.filledCount > 1);
        const isTable = rows.length >= 2 && 3 * rows.length >= sample.length;
        return isTable ? { delimiter, columnCount, index, rowsAbove: this.#rowsAbove + 1 + index, rows } : [];
      });
    });
    return best(tables, ({ rows }) => rows.length)[0];
  }

  #columnsOf(fields: readonly string[], names: readonly string[]): number[] {
    const columns = new Map<string, number>();
    const wanted = new Set(fields);
    for (const [column, name] of names.entries()) {
      const earlier = columns.get(name);
      if (earlier !== undefined && wanted.has(name)) {
        throw this.#error(
          `Columns ${earlier + 1} and ${column + 1} are both named ${quote(name)}. Name all the columns with ` +
            `--columns and add ${this.#skipping(this.#rowsAbove + 1)}, or leave these two out with --select.`,
        );
      }
      columns.set(name, column);
    }
    return fields.map((field) => columns.get(field) as number);
  }

  #explainMisfit(
    row: SplitRow,
    header: SplitRow | undefined,
    columnCount: number,
    delimiter: number,
  ): string {
    if (row.count > MAX_FIELDS) return `The row has more than ${MAX_FIELDS} fields, which is the limit.`;
    const count = formatCount(row.count < columnCount ? row.count : row.filledCount, 'field');
    const cause = `The row has ${count}, but ${header ? 'the header' : '--columns'} names ${columnCount}.`;
    const [first] = this.#sample(header?.end ?? this.#start, delimiter);
    const isFirstMisfit = first !== undefined && !fits(first, columnCount);
    const table = header && isFirstMisfit ? this.#tableBelow(header, delimiter, columnCount) : undefined;
    const rename = `name all the columns with --columns and add ${this.#skipping(this.#rowsAbove + 1)}`;
    if (table !== undefined)
      return `${cause} If line ${this.#line} is a title, add ${this.#skipping(table.rowsAbove)}. If it lacks a name, ${rename}.`;
    if (header && columnCount === 1 && fits(row, header.count))
      return `${cause} If line ${this.#line} is a title, add ${this.#skipping(this.#rowsAbove + 1)}. If it lacks names, ${rename}.`;
    if (header && fits(row, header.count))
      return `${cause} To read the columns that it leaves unnamed, ${rename}.`;
    const shown = delimiter === TAB ? 'TAB' : quote(String.fromCharCode(delimiter));
    const adjacent = row.hasBareQuote ? ', with no space before the first' : '';
    const quoting =
      row.count > columnCount ? ` A cell that holds the delimiter must be in quotes${adjacent}.` : '';
    const footer = row.count < columnCount ? ', and --skip-footer passes lines below the table' : '';
    const title = isFirstMisfit ? ', and --skip-rows passes a title' : footer;
    return `${cause}${quoting} The delimiter is ${shown}; --delimiter names another${title}.`;
  }

  get #line(): number {
    return 1 + countLineEnds([this.#bytes.subarray(0, this.#start)], this.#rules);
  }

  #error(problem: string): TaskError {
    return new TaskError('stop', `${this.#rules.fileName}, line ${this.#line}: ${problem}`);
  }

  #tooLong(): TaskError {
    return this.#error(
      `The header does not end in the first ${formatSize(MAX_HEAD_BYTES)} of the file. If a quote in it is never ` +
        'closed, add --quote none. If the file has no header, name its fields with --columns.',
    );
  }

  #ambiguous(one: number, other: number): TaskError {
    const options = `${delimiterOption(one)} or ${delimiterOption(other)}`;
    return this.#error(`The delimiter is ambiguous, because the first rows fit two. Add ${options}.`);
  }
}

/**
 * Reads as many chunks of a file's text as the header needs. `rest` is what they held after it. A file with no header
 * gives undefined.
 */
export async function readHeader(
  chunks: AsyncIterator<Buffer>,
  rules: HeaderRules,
): Promise<{ header: Header; rest: Buffer } | undefined> {
  const parts: Buffer[] = [];
  let length = 0;
  for (let size = FIRST_HEAD_BYTES; ; size *= 2) {
    while (length <= size) {
      const next = await chunks.next();
      if (next.done) break;
      parts.push(Buffer.from(next.value));
      length += next.value.length;
    }
    const text = Buffer.concat(parts);
    const header = new Head(text.subarray(0, size), length <= size, rules).read();
    if (header !== 'short') return header && { header, rest: text.subarray(header.length) };
  }
}
