// Reads edge lists as they are published: two ids a line, perhaps among other columns, comments and a header,
// or the entries of a Matrix Market file.

import { MIB, OperationError, UsageError, formatCount, formatSize, quote } from '../base/index.ts';
import { ID_RULE, MAX_ID, parseId } from './ids.ts';

const MAX_LINE_LENGTH = MIB;
const MAX_ID_DIGITS = String(MAX_ID);
/** Nearly every line has this form, and is read without splitting it into fields. */
const PLAIN_EDGE = /^ *(0|[1-9]\d{0,19})(?:[ \t]+|[ \t]*[,;][ \t]*)(0|[1-9]\d{0,19}) *$/;
/** `%` is KONECT's and Matrix Market's mark, and `sep=` a spreadsheet's note of its separator. */
const COMMENT = /^\s*([#%]|sep=.$)/;
/** A cell such as `#N/A` only looks like a comment. */
const SPREADSHEET_ERROR = /^#(N\/A|NAME\?|[A-Z/0]+!)[\t,;]/;
/** A quote opens a field only at its start, so the inch mark in `5" nail` opens none. */
const OPENED = '"[^"]*(?:""[^"]*)*';
const CLOSED = `${OPENED}"(?!")`;
const QUOTED = new RegExp(`(?<=^|[\\s,;])${CLOSED}|(?<=^|[\\t,;])${OPENED}$`, 'g');
const OPEN_FIELD = new RegExp(`^${OPENED}$`);
/** A field that has a line end inside its quotes, and goes on after the closing quote. */
const MISQUOTED_FIELD = new RegExp(`^(?=[^]*\\n)${CLOSED}.`);
const NUMBER = /^[-+.]?\d/;
/** The first of these that a line has outside quotes separates its fields. */
const SEPARATORS = ['\t', ';', ','].map((mark) => ({
  mark,
  field: new RegExp(`((?: *${CLOSED})?[^${mark}]*)${mark}`, 'g'),
}));
const SPACED_FIELD = new RegExp(`(${CLOSED}\\S*|\\S+)`, 'g');

/** Each is a position from 1, or a name in the header. */
export type Columns = [string, string];

export function parseColumns(text: string): Columns {
  const [a, b, ...rest] = text.split(',').map((column) => column.trim());
  if (a && b && a !== b && rest.length === 0 && ![a, b].some((column) => /^0+$/.test(column))) return [a, b];
  throw new UsageError(
    `--columns must be two different columns, by number from 1 or by name, such as 1,2 or source,target. It is ${quote(text)}.`,
  );
}

function isInRange(digits: string): boolean {
  return digits.length < MAX_ID_DIGITS.length || digits <= MAX_ID_DIGITS;
}

/** The fields keep their quotes. */
function splitFields(line: string): string[] {
  const bare = line.replace(QUOTED, '').trim();
  const separator = SEPARATORS.find(({ mark }) => bare.includes(mark));
  const matches = separator ? (line + separator.mark).matchAll(separator.field) : line.matchAll(SPACED_FIELD);
  return [...matches].map((match) => match[1]!.trim());
}

function unquote(quoted: string[]): string[] {
  const fields = quoted.map((field) => field.replace(/^"(.*)"$/s, '$1').trim());
  return fields.slice(0, fields.findLastIndex((field) => field !== '') + 1);
}

/** One file. Ids are given in their shortest spelling, so equal ids are equal strings. */
export class EdgeListReader {
  readonly #name: string;
  readonly #columns: Columns | undefined;
  readonly #onEdge: (a: string, b: string) => void;
  #positions: number[] | undefined;
  #isPastHeader = false;
  #lineNumber = 0;
  #rest = '';
  /** The lines so far of a row that has a line end inside quotes. */
  #openRow: { text: string; lineNumber: number } | undefined;
  /** It is `due` between a banner and the line with the matrix's size. */
  #matrix: Matrix | 'due' | undefined;
  #hasPlainId = false;
  /** The first id whose point may separate thousands, with the file and line that it is on. */
  #doubtfulId: string | undefined;

  constructor(name: string, columns: Columns | undefined, onEdge: (a: string, b: string) => void) {
    this.#name = name;
    this.#columns = columns;
    this.#onEdge = onEdge;
  }

  /** The text may be cut anywhere. */
  write(text: string): void {
    // A CR at the end may be half of a CRLF.
    const lines = (this.#rest + text).split(/\r\n|\n|\r(?!$)/);
    this.#rest = lines.pop()!;
    for (const line of lines) this.#read(line);
    if (this.#rest.length <= MAX_LINE_LENGTH) return;
    this.#lineNumber++;
    throw new OperationError(
      `${this.#where} is over ${formatSize(MAX_LINE_LENGTH)} long. Write one edge a line.`,
    );
  }

  end(): void {
    this.write('\n');
    if (this.#openRow) throw this.#misquoted(this.#openRow.lineNumber);
    this.#endMatrix();
  }

  get #where(): string {
    return `${this.#name}, line ${this.#lineNumber}`;
  }

  #read(line: string): void {
    this.#lineNumber++;
    if (this.#openRow) return this.#continueRow(this.#openRow, line);
    const plain = this.#columns || this.#matrix ? null : PLAIN_EDGE.exec(line);
    if (plain && isInRange(plain[1]!) && isInRange(plain[2]!)) {
      this.#isPastHeader = true;
      this.#hasPlainId = true;
      return this.#addEdge(plain[1]!, plain[2]!);
    }
    if (isBanner(line)) return this.#beginMatrix(line);
    if (COMMENT.test(line) && !SPREADSHEET_ERROR.test(line)) return;
    if (!this.#isPastHeader && isBareSize(this.#name, line)) this.#matrix ??= 'due';
    if (this.#matrix) return this.#readMatrixLine(this.#matrix, line);
    // Among other columns, a # may be data.
    this.#readRow(this.#columns ? line : line.replace(/\s#.*/, ''), this.#lineNumber);
  }

  /** Several files may have been joined into one stream. */
  #beginMatrix(banner: string): void {
    this.#endMatrix();
    checkBanner(banner, this.#where);
    this.#matrix = 'due';
  }

  #endMatrix(): void {
    if (this.#matrix === 'due')
      throw new OperationError(
        `${this.#name} has a Matrix Market banner, but no matrix. Fetch the whole file again.`,
      );
    this.#matrix?.end();
  }

  /** The format says where the ids are, so `--columns` is not needed, and is for the other files of an import. */
  #readMatrixLine(matrix: Matrix | 'due', line: string): void {
    const [first, second] = line.trim().split(/\s+/, 2);
    if (first === '') return;
    if (matrix === 'due') {
      this.#matrix = new Matrix(line, this.#where);
      return;
    }
    const [row, column] = [this.#idOf(first, line), this.#idOf(second, line)];
    if (!matrix.admit(row, column)) throw matrix.outside(this.#where);
    this.#addEdge(row, column);
  }

  /**
   * Refuses a file with both `2.000` and `7`. A program that writes three decimals does so for every id, whereas a
   * separator of thousands leaves small ids without a point.
   */
  #addEdge(a: string, b: string): void {
    if (this.#hasPlainId && this.#doubtfulId !== undefined)
      throw new OperationError(
        `${this.#doubtfulId} may have a separator of thousands, as other ids have no point. Write the ids in plain digits.`,
      );
    this.#onEdge(a, b);
  }

  #continueRow(row: { text: string; lineNumber: number }, line: string): void {
    row.text += `\n${line}`;
    if (row.text.length > MAX_LINE_LENGTH) throw this.#misquoted(row.lineNumber);
    if (line.replaceAll('""', '').includes('"')) this.#readRow(row.text, row.lineNumber);
  }

  #misquoted(lineNumber: number): OperationError {
    return new OperationError(
      `${this.#name}, line ${lineNumber} opens a quoted field that does not end properly. Close or remove the quote.`,
    );
  }

  #readRow(line: string, lineNumber: number): void {
    const quoted = splitFields(line);
    if (quoted.some((field) => MISQUOTED_FIELD.test(field))) throw this.#misquoted(lineNumber);
    this.#openRow = quoted.some((field) => OPEN_FIELD.test(field)) ? { text: line, lineNumber } : undefined;
    if (this.#openRow) return;
    const fields = unquote(quoted);
    if (fields.length === 0) return;
    const isHeader = !this.#isPastHeader && !fields.some((field) => NUMBER.test(field));
    this.#isPastHeader = true;
    this.#positions ??= this.#columns?.map((column) => this.#positionOf(column, isHeader ? fields : []));
    if (isHeader) return;
    const [a, b] = this.#positions?.map((position) => fields[position]) ?? this.#onlyTwo(fields);
    this.#addEdge(this.#idOf(a, line), this.#idOf(b, line));
  }

  #onlyTwo(fields: string[]): string[] {
    if (fields.length <= 2) return fields;
    throw new UsageError(
      `${this.#where} has ${fields.length} columns. Say which two hold the ids with --columns, such as --columns 1,2.`,
    );
  }

  #positionOf(column: string, header: string[]): number {
    if (/^\d+$/.test(column)) return Number(column) - 1;
    const position = header.findIndex((name) => name.toLowerCase() === column.toLowerCase());
    if (position >= 0) return position;
    throw new UsageError(
      `${this.#where} is no header with a column ${quote(column)}. Give --columns by number.`,
    );
  }

  #idOf(field: string | undefined, line: string): string {
    if (!field) throw new OperationError(`${this.#where} lacks one of its two ids: ${quote(line)}.`);
    const id = readWrittenId(field);
    if (typeof id === 'string') throw new OperationError(`${this.#where}: ${id}`);
    if (mayBeThousands(field)) this.#doubtfulId ??= `${this.#where}: ${quote(field)}`;
    this.#hasPlainId ||= !field.includes('.');
    return String(id);
  }
}

// Reads a sparse matrix in Matrix Market's format: a banner, a line with its size, and then an entry on each line.
// An entry is an edge between its row and its column, whatever its value. The graph is undirected, so it makes no
// difference that a symmetric matrix lists only half of its entries.

/** Some collections write it with a single %. */
const BANNER = /^\s*%+\s*MatrixMarket\s+(matrix|vector)\b/i;
const SIZE = /^\s*(\d{1,20})\s+(\d{1,20})\s+(\d{1,15})\s*$/;

function isBanner(line: string): boolean {
  return BANNER.test(line);
}

/** A file with such a name may have lost its banner, as to `grep -v %`, and still begin with its size. */
function isBareSize(fileName: string, firstLine: string): boolean {
  return /\.mtx(\.\w+)?$/i.test(fileName) && SIZE.test(firstLine);
}

function checkBanner(banner: string, where: string): void {
  const [, object, format] = /MatrixMarket\s+(\S+)\s*(\S*)/i.exec(banner) ?? [];
  if (object?.toLowerCase() !== 'matrix')
    throw new OperationError(`${where} begins a Matrix Market vector, which has no edges. Import a matrix.`);
  if (format?.toLowerCase() !== 'coordinate')
    throw new OperationError(
      `${where} begins a Matrix Market file in the form ${quote(format ?? '')}, which does not list rows and columns. ` +
        'Save the matrix as a sparse one, in the form "coordinate".',
    );
}

class Matrix {
  readonly #where: string;
  readonly #rowCount: bigint;
  readonly #columnCount: bigint;
  readonly #entryCount: number;
  #readCount = 0;

  constructor(sizeLine: string, where: string) {
    const [, rows, columns, entries] = SIZE.exec(sizeLine) ?? [];
    if (rows === undefined || columns === undefined)
      throw new OperationError(
        `${where} should give the matrix's rows, columns and entries, but is ${quote(sizeLine)}. ` +
          'If the file is a plain list of edges, remove its MatrixMarket line.',
      );
    this.#where = where;
    this.#rowCount = BigInt(rows);
    this.#columnCount = BigInt(columns);
    this.#entryCount = Number(entries);
  }

  /** Counts an entry, and says whether it lies inside the matrix. */
  admit(row: string, column: string): boolean {
    this.#readCount++;
    return BigInt(row) <= this.#rowCount && BigInt(column) <= this.#columnCount;
  }

  outside(where: string): OperationError {
    return new OperationError(
      `${where} lies outside the matrix, which has ${this.#rowCount} rows and ${this.#columnCount} columns. ` +
        `Correct the entry, or the size at ${this.#where}.`,
    );
  }

  end(): void {
    if (this.#readCount === this.#entryCount) return;
    throw new OperationError(
      `${this.#where} gives the matrix's entries as ${this.#entryCount}, but it has ${formatCount(this.#readCount, 'line')} of them. ` +
        'Fetch the whole file again, or correct that number.',
    );
  }
}

// Ids as programs that keep them in floating point write them: `1.0`, `1e3` or `1.200000000000000000e+01`.
// They are read digit by digit, so no id is rounded here. One that its writer may have rounded is refused.

const DECIMAL = /^\+?(\d+)(?:\.(\d*))?(?:e([-+]?\d{1,3}))?$/i;
/** On a longer number, as in a damaged line, the arithmetic would take seconds. */
const MAX_LENGTH = 100;
/** `%g` and spreadsheets round to six digits, of which the last may be a 0. A shorter number is taken as it stands. */
const ROUNDED_DIGITS = 5;

function mayBeRounded(id: bigint, paddedZeros: number): boolean {
  const digitCount = String(id).replace(/0+$/, '').length;
  const isCoarseDouble = id > BigInt(Number.MAX_SAFE_INTEGER) && BigInt(Number(id)) === id;
  return digitCount >= ROUNDED_DIGITS && (paddedZeros > 0 || isCoarseDouble);
}

/** The id, or a sentence that says why the text is none. */
function readWrittenId(text: string): bigint | string {
  const plain = parseId(text.replace(/^\+/, ''));
  if (plain !== undefined) return plain;
  const noId = `${quote(text)} is no id. An id is ${ID_RULE}.`;
  const [, whole, fraction = '', exponent = '0'] = DECIMAL.exec(text) ?? [];
  if (whole === undefined || text.length > MAX_LENGTH) return noId;
  const digits = BigInt(whole + fraction);
  const shift = Number(exponent) - fraction.length;
  const scale = 10n ** BigInt(Math.abs(shift));
  if (shift < 0 && digits % scale !== 0n) return noId;
  const id = shift < 0 ? digits / scale : digits * scale;
  if (id > MAX_ID) return noId;
  if (!mayBeRounded(id, shift)) return id;
  return `${quote(text)} may have been rounded, so that several nodes would become one. Write the ids as whole numbers, with all their digits.`;
}

/** In much of Europe, `2.000` is two thousand. */
function mayBeThousands(text: string): boolean {
  return /^[1-9]\d{0,2}\.000$/.test(text);
}
