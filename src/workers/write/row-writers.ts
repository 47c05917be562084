// Writes the lines of a result as rows of CSV, TSV or JSON Lines.

import { ByteWriter, CR, LF } from '../formats/lines.ts';
import { CHUNK_BYTES } from '../limits.ts';
import { needsGuard } from '../rows/formula-guard.ts';
import { Columns } from './columns.ts';
import {
  CELL_SIZE,
  END,
  ESCAPED_STRING,
  KIND,
  NULL,
  PLAIN,
  START,
  STRING,
  addUnescaped,
} from './line-parser.ts';
import { ShapeMatcher, type RowHandler } from './shape.ts';
import type { Table } from './spec.ts';

const [TAB, SPACE, QUOTE, APOSTROPHE, COMMA] = [0x09, 0x20, 0x22, 0x27, 0x2c];
const [BACKSLASH, OPEN_BRACE, CLOSE_BRACE] = [0x5c, 0x7b, 0x7d];

/** A reader tells the delimiter from the header, and drops a byte order mark before it. */
const NEEDS_QUOTES_IN_HEADER = /[,;|\t]|^\xef\xbb\xbf/;

export interface RowWriter {
  /** How many cells it has guarded against being taken for formulas. */
  readonly guardedCount: number;
  /** Call it at the start of each file. */
  writeHeader(): void;
  /** All of their rows have been passed on when it returns. */
  addLines(lines: Buffer): void;
}

type Write = (bytes: Buffer) => void;

class CsvWriter implements RowWriter, RowHandler {
  guardedCount = 0;
  readonly csv: NonNullable<RowHandler['csv']>;
  readonly #table: Table;
  readonly #write: Write;
  readonly #columns: Columns;
  readonly #matcher: ShapeMatcher;
  readonly #delimiter: number;
  readonly #out = new ByteWriter();
  readonly #text = new ByteWriter();

  constructor(separator: string, table: Table, write: Write) {
    this.#table = table;
    this.#write = write;
    this.#columns = new Columns(separator, table, table.fields);
    this.#delimiter = table.format === 'csv' ? COMMA : TAB;
    const { parser, columnOfCell } = this.#columns;
    this.csv = {
      delimiter: this.#delimiter,
      guardsFormulas: table.guardsFormulas,
      gapBefore: (cell) =>
        (cell < parser.count ? (columnOfCell[cell] as number) : table.fields.length - 1) -
        (cell > 0 ? (columnOfCell[cell - 1] as number) : 0),
      takeRows: (rows) => {
        this.#flush();
        write(rows);
      },
    };
    this.#matcher = new ShapeMatcher(parser, this);
  }

  writeHeader(): void {
    for (const [column, name] of this.#table.header.entries()) {
      if (column > 0) this.#out.addByte(this.#delimiter);
      this.#addCell(Buffer.from(name, 'latin1'), 0, name.length, NEEDS_QUOTES_IN_HEADER.test(name));
    }
    if (this.#table.header.length > 0) this.#out.addByte(LF);
    this.#flush();
  }

  addLines(lines: Buffer): void {
    if (this.#table.fields.length > 0) this.#matcher.addLines(lines);
    this.#flush();
  }

  takeLine(lines: Buffer, start: number, end: number): boolean {
    if (start === end && this.#table.skipsBlankLines) return false;
    const columns = this.#columns;
    const width = this.#table.fields.length;
    columns.parse(lines, start, end);
    const isRising = columns.place(lines, start, end);
    const { cells } = columns.parser;
    for (let column = 0; column < width; column++) {
      if (column > 0) this.#out.addByte(this.#delimiter);
      const at = columns.cellIn(column) * CELL_SIZE;
      const kind = at < 0 ? NULL : cells[at + KIND];
      if (kind === ESCAPED_STRING) {
        this.#text.length = 0;
        addUnescaped(this.#text, lines, cells[at + START] as number, cells[at + END] as number);
        this.#addCell(this.#text.buffer, 0, this.#text.length, false);
      } else if (kind !== NULL) {
        this.#addCell(lines, cells[at + START] as number, cells[at + END] as number, false);
      } else if (width === 1) {
        this.#addCell(lines, 0, 0, false);
      }
    }
    this.#out.addByte(LF);
    if (this.#out.length >= CHUNK_BYTES) this.#flush();
    return isRising && width > 1;
  }

  #addCell(bytes: Buffer, start: number, end: number, needsQuotes: boolean): void {
    const out = this.#out;
    const delimiter = this.#delimiter;
    // Readers skip a blank line, so a row of one blank cell is quoted.
    let isQuoted = needsQuotes || (this.#table.fields.length === 1 && isBlank(bytes, start, end));
    for (let at = start; at < end && !isQuoted; at++) {
      const byte = bytes[at] as number;
      if (byte <= COMMA) isQuoted = byte === delimiter || byte === QUOTE || byte === LF || byte === CR;
    }
    out.reserve(2 * (end - start) + 3);
    const { buffer } = out;
    let { length } = out;
    if (isQuoted) buffer[length++] = QUOTE;
    if (this.#table.guardsFormulas && needsGuard(bytes, start, end)) {
      buffer[length++] = APOSTROPHE;
      this.guardedCount++;
    }
    for (let at = start; at < end; at++) {
      const byte = bytes[at] as number;
      buffer[length++] = byte;
      if (byte === QUOTE) buffer[length++] = QUOTE;
    }
    if (isQuoted) buffer[length++] = QUOTE;
    out.length = length;
  }

  #flush(): void {
    if (this.#out.length > 0) this.#write(this.#out.take());
  }
}

function isBlank(bytes: Buffer, start: number, end: number): boolean {
  for (let at = start; at < end; at++) if (bytes[at] !== SPACE && bytes[at] !== TAB) return false;
  return true;
}

class JsonLinesWriter implements RowWriter {
  readonly guardedCount = 0;
  readonly #table: Table;
  readonly #write: Write;
  readonly #columns: Columns;
  /** By column, such as `"name":`. */
  readonly #labels: Buffer[];
  readonly #out = new ByteWriter();

  constructor(separator: string, table: Table, write: Write) {
    this.#table = table;
    this.#write = write;
    this.#columns = new Columns(separator, table, table.fields);
    this.#labels = table.header.map((name) => Buffer.from(`${JSON.stringify(name)}:`, 'latin1'));
  }

  writeHeader(): void {
    // Each line names its own fields.
  }

  addLines(lines: Buffer): void {
    const out = this.#out;
    for (let start = 0, end: number; start < lines.length; start = end + 1) {
      end = lines.indexOf(LF, start);
      if (start === end && this.#table.skipsBlankLines) continue;
      this.#columns.parse(lines, start, end);
      if (this.#columns.parser.isObject) out.add(lines, start, end);
      else this.#addObject(lines, start, end);
      out.addByte(LF);
      if (out.length >= CHUNK_BYTES) this.#write(out.take());
    }
    this.#write(out.take());
  }

  #addObject(lines: Buffer, start: number, end: number): void {
    const out = this.#out;
    const { parser, columnOfCell } = this.#columns;
    this.#columns.place(lines, start, end);
    out.addByte(OPEN_BRACE);
    for (let cell = 0, at = 0; cell < parser.count; cell++, at += CELL_SIZE) {
      const column = columnOfCell[cell] as number;
      if (column < 0) continue;
      if (cell > 0) out.addByte(COMMA);
      out.add(this.#labels[column] as Buffer);
      const kind = parser.cells[at + KIND];
      const quotes = kind === STRING || kind === ESCAPED_STRING ? 1 : 0;
      const from = (parser.cells[at + START] as number) - quotes;
      const upTo = (parser.cells[at + END] as number) + quotes;
      if (kind === PLAIN) this.#addString(lines, from, upTo);
      else out.add(lines, from, upTo);
    }
    out.addByte(CLOSE_BRACE);
  }

  #addString(bytes: Buffer, start: number, end: number): void {
    const out = this.#out;
    for (let at = start; at < end; at++) {
      const byte = bytes[at] as number;
      if (byte < SPACE || byte === QUOTE || byte === BACKSLASH)
        return out.add(Buffer.from(JSON.stringify(bytes.toString('latin1', start, end)), 'latin1'));
    }
    out.addByte(QUOTE);
    out.add(bytes, start, end);
    out.addByte(QUOTE);
  }
}

/** `write` must not keep the bytes that it is given. */
export function openRowWriter(separator: string, table: Table | undefined, write: Write): RowWriter {
  if (table === undefined) return { guardedCount: 0, writeHeader: () => undefined, addLines: write };
  if (table.format === 'jsonl') return new JsonLinesWriter(separator, table, write);
  return new CsvWriter(separator, table, write);
}
