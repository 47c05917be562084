// Turns the text below a header into batches of cells. The kernel finds the cells of good rows, and this file feeds
// it, and deals with each row that it stops at.
//
// A quote that is never properly closed takes in the lines after it, which are mostly good rows. So only the line on
// which it opens is then bad, and up to the point where the quotes would have ended the row, each line is read as a
// row by itself. That whole stretch belongs to one piece of the file, so the result does not depend on the cuts.
//
// The kernel's memory holds, in order: its report, the column of each field, the list of separators, the rows' starts,
// the cells' bounds, the text, and the copies of cells that had a quote in them.

import { isUtf8 } from 'node:buffer';
import { KIB, formatSize } from '../../../base/index.ts';
import { QuoteScanner, type Dialect } from '../../formats/csv.ts';
import { CR, LF, type Chunks } from '../../formats/lines.ts';
import { CHUNK_BYTES, MAX_FIELDS, MAX_LINE_BYTES, MAX_RECORD_BYTES } from '../../limits.ts';
import { PADDING_BYTES, RowKernel } from '../kernel.ts';
import type { BadRow, Cells } from '../source.ts';
import { ENCODING_ADVICE, QUOTE_ADVICE, type Header } from './header.ts';
import {
  QUOTE,
  fits,
  isBlank,
  nextLineStart,
  splitRow,
  startWithoutGuard,
  withoutPadding,
  type SplitRow,
} from './row.ts';

// Why the kernel has stopped.
const AT_LIMIT = 1;
const AT_ODD_ROW = 2;

/** A batch has up to this many cells, or else one row. */
const BATCH_CELLS = 32 * KIB;

const REPORT = 0;
const FIELDS = 16;
/** The kernel lists separators a block at a time, so it needs room for more than those of the widest row. */
const SPARE_SEPARATORS = 256;

const ALL_TEXT = new Uint8Array(Math.max(BATCH_CELLS, MAX_FIELDS));

export interface ParserOptions {
  header: Header;
  keepsGuards: boolean;
  /** How many of the file's lines come before the text. It is called only when a line must be named. */
  countEarlierLines(): number;
}

export class CsvParser {
  readonly #header: Header;
  readonly #options: ParserOptions;
  readonly #kernel = RowKernel.borrow();
  readonly #maxRows: number;
  // These are addresses. The text that has not been taken yet is [#at, #end).
  readonly #rowStarts: number;
  readonly #bounds: number;
  readonly #text: number;
  #at: number;
  #end: number;
  #isLast = false;
  #isDone = false;
  /** How many line ends come before `#at`. */
  #lineCount = 0;
  #lastAsked: { address: number; lineCount: number } | undefined;
  /** Set while each line is read by itself. It follows the quotes, to tell where that stretch ends. */
  #strayQuote: QuoteScanner | undefined;
  /** Set while the rest of a line that is too long is passed over. */
  #isInLongLine = false;

  constructor(options: ParserOptions) {
    const { dialect, columnCount, columns } = options.header;
    this.#header = options.header;
    this.#options = options;
    this.#maxRows = Math.max(1, Math.floor(BATCH_CELLS / Math.max(1, columns.length)));
    const separators = FIELDS + 4 * columns.length;
    this.#rowStarts = separators + 4 * (MAX_FIELDS + SPARE_SEPARATORS);
    this.#bounds = this.#rowStarts + 4 * this.#maxRows;
    this.#text = this.#at = this.#end = this.#bounds + 8 * this.#maxRows * columns.length;
    const kernel = this.#kernel;
    kernel.reserve(this.#text);
    for (const [field, column] of columns.entries()) kernel.words[FIELDS / 4 + field] = 4 * column;
    kernel.exports.setDialect(dialect.delimiter, dialect.hasQuotes, dialect.crEndsRows);
    kernel.exports.setColumns(columnCount, FIELDS, columns.length, separators, this.#rowStarts);
  }

  async *parse(text: Chunks, noteActivity: () => void): AsyncGenerator<Cells | BadRow> {
    // A row that is not whole is parsed again only once there is twice as much of it, which keeps the time linear.
    let wantedBytes = 0;
    for await (const chunk of text) {
      for (let at = 0; at < chunk.length;) {
        const part = chunk.subarray(at, at + Math.min(CHUNK_BYTES, this.#room));
        at += part.length;
        this.#append(part);
        if (this.#end - this.#at < wantedBytes && this.#room > 0) continue;
        for (const found of this.#takeRows()) yield found;
        wantedBytes = 2 * (this.#end - this.#at);
      }
      // A small compressed file can expand for a long time between reads, and the attempt must not look stuck.
      noteActivity();
    }
    this.#isLast = true;
    if (this.#end > this.#at && this.#kernel.bytes[this.#end - 1] !== LF) this.#append(Buffer.of(LF));
    for (const found of this.#takeRows()) yield found;
    this.#isDone = true;
  }

  close(): void {
    // The feeder of a program that has failed may still ask for more rows, so its kernel cannot be lent again.
    if (this.#isDone) this.#kernel.giveBack();
  }

  /** How many line ends the text has had so far. */
  get lineCount(): number {
    return this.#lineCount;
  }

  /** How much more text may be held. The longest row fits, with a CRLF after it. */
  get #room(): number {
    return MAX_LINE_BYTES + 2 - (this.#end - this.#at);
  }

  #append(bytes: Buffer): void {
    const kernel = this.#kernel;
    if (this.#at > this.#text) kernel.bytes.copyWithin(this.#text, this.#at, this.#end);
    const heldBytes = this.#end - this.#at + bytes.length;
    kernel.reserve(this.#text + 2 * heldBytes + PADDING_BYTES);
    this.#at = this.#text;
    this.#end = this.#text + heldBytes;
    kernel.bytes.set(bytes, this.#end - bytes.length);
  }

  /** Takes every whole row of the text that is held. */
  *#takeRows(): Generator<Cells | BadRow> {
    const { bytes, words, exports } = this.#kernel;
    // A CR at the end waits for the next chunk, which may start with its LF.
    const held = bytes.subarray(0, bytes[this.#end - 1] === CR ? this.#end - 1 : this.#end);
    if (this.#isInLongLine) this.#passLine(held, this.#at);
    while (this.#at < held.length) {
      const lineEnd = this.#strayQuote ? this.#endOfLineWithQuote(held) : -1;
      const limit = lineEnd < 0 ? held.length : lineEnd;
      const start = this.#at;
      const stop = exports.findCells(
        start,
        limit,
        this.#end,
        this.#bounds,
        this.#rowStarts,
        this.#maxRows,
        REPORT,
      );
      const next = words[REPORT / 4 + 1] as number;
      yield* this.#batchesFound(start, next);
      this.#advance(next);
      if (stop === AT_LIMIT || next === limit) continue;
      const isComplete = lineEnd >= 0 || this.#isLast;
      if (stop !== AT_ODD_ROW && !isComplete && this.#room > 0) return;
      const text = bytes.subarray(0, limit);
      const row = splitRow(text, next, this.#header.dialect);
      if (!row.isEnded && !isComplete && this.#room > 0) return;
      if (row.isEnded && isBlank(text, row)) this.#advance(row.end);
      else yield row.isEnded || isComplete ? this.#takeBadRow(text, row) : this.#takeLongRow(text, row);
    }
  }

  #endOfLineWithQuote(held: Buffer): number {
    const at = held.indexOf(QUOTE, this.#at);
    return at < 0 ? -1 : nextLineStart(held, at, this.#header.dialect);
  }

  #advance(to: number): void {
    this.#lineCount += this.#kernel.exports.countLineEnds(this.#at, to);
    this.#strayQuote?.scan(this.#kernel.bytes.subarray(this.#at, to));
    if (this.#strayQuote?.state === 'outside' && !this.#isInLongLine) this.#strayQuote = undefined;
    this.#at = to;
    this.#lastAsked = undefined;
  }

  /** Passes over the text up to the first line end after `from`. */
  #passLine(text: Buffer, from: number): void {
    const end = nextLineStart(text, from, this.#header.dialect);
    this.#isInLongLine = end < 0;
    this.#advance(end < 0 ? text.length : end);
  }

  /** The rows that the kernel has just found in [start, end), without those that are not UTF-8. */
  *#batchesFound(start: number, end: number): Generator<Cells | BadRow> {
    const { bytes, words } = this.#kernel;
    const [count = 0, , copiesEnd = 0, hasApostrophe] = words.subarray(REPORT / 4, FIELDS / 4);
    if (count === 0) return;
    const { fields } = this.#header;
    const text = bytes.subarray(start, copiesEnd > this.#end ? copiesEnd : end);
    const bounds = words.subarray(this.#bounds / 4, this.#bounds / 4 + 2 * count * fields.length);
    if (this.#header.isPadded) removePadding(text, bounds, end - start, this.#header.dialect);
    if (hasApostrophe && !this.#options.keepsGuards) removeGuards(text, bounds);
    const startOf = (row: number): number =>
      row < count ? start + (words[this.#rowStarts / 4 + row] as number) : end;
    const recordOf = (row: number): string =>
      this.#recordAt(startOf(row), splitRow(bytes.subarray(0, end), startOf(row), this.#header.dialect).end);
    const rowsFrom = (first: number, stop: number): Cells => ({
      length: stop - first,
      fields,
      bytes: text,
      bounds: bounds.subarray(2 * first * fields.length, 2 * stop * fields.length),
      kinds: ALL_TEXT.subarray(0, (stop - first) * fields.length),
      lineOf: (row) => this.#lineAt(startOf(first + row)),
      recordOf: (row) => recordOf(first + row),
    });
    let first = 0;
    for (let row = isUtf8(bytes.subarray(start, end)) ? count : 0; row < count; row++) {
      if (isUtf8(bytes.subarray(startOf(row), startOf(row + 1)))) continue;
      if (row > first) yield rowsFrom(first, row);
      yield {
        line: this.#lineAt(startOf(row)),
        record: recordOf(row),
        problem: `The row is not UTF-8. ${ENCODING_ADVICE}`,
      };
      first = row + 1;
    }
    if (first < count) yield rowsFrom(first, count);
  }

  /** Rows are mostly asked about in order, so it counts on from the last one. */
  #lineAt(address: number): number {
    const last = this.#lastAsked;
    const from = last && last.address <= address ? last : { address: this.#at, lineCount: this.#lineCount };
    const lineCount = from.lineCount + this.#kernel.exports.countLineEnds(from.address, address);
    this.#lastAsked = { address, lineCount };
    return this.#options.countEarlierLines() + lineCount + 1;
  }

  #recordAt(start: number, end: number): string {
    const { bytes } = this.#kernel;
    if (bytes[end - 1] === LF) end--;
    if (bytes[end - 1] === CR && this.#header.dialect.crEndsRows) end--;
    return bytes.toString('utf8', start, Math.min(end, start + MAX_RECORD_BYTES));
  }

  #takeBadRow(text: Buffer, row: SplitRow): BadRow {
    const start = this.#at;
    const line = this.#lineAt(start);
    const { fault } = row;
    const isStray =
      fault !== undefined && (!row.isEnded || this.#hasTakenInRow(text.subarray(0, row.end), fault.start));
    let problem: string;
    if (fault === undefined) {
      const lines = this.#lineAt(row.end) - line;
      const span =
        lines > 1 ? ` Its quotes make it ${lines} lines long. If they are plain text, add --quote none.` : '';
      problem = this.#header.explainMisfit(row) + span;
    } else if (fault.textStart === undefined) {
      problem = `The quote that opens field ${fault.field} is never closed. ${QUOTE_ADVICE}`;
    } else if (this.#lineAt(fault.textStart) === this.#lineAt(fault.start)) {
      problem = `Field ${fault.field} has text after its closing quote. ${QUOTE_ADVICE}`;
    } else {
      problem =
        `The quote that opens field ${fault.field} is not closed on its line, and the next quote, on line ` +
        `${this.#lineAt(fault.textStart)}, has text after it. ${QUOTE_ADVICE}`;
    }
    if (isStray) this.#readLinesAloneAfter(text, fault.start);
    else this.#advance(row.end);
    return { line, record: this.#recordAt(start, this.#at), problem };
  }

  /** Whether the line after a quote is a good row by itself, and so no part of a cell. */
  #hasTakenInRow(text: Buffer, quoteAt: number): boolean {
    const { dialect, columnCount } = this.#header;
    for (let at = nextLineStart(text, quoteAt, dialect); at >= 0 && at < text.length;) {
      const row = splitRow(text, at, dialect);
      if (!isBlank(text, row)) return fits(row, columnCount) && !row.hasBareQuote;
      at = row.end;
    }
    return false;
  }

  #takeLongRow(text: Buffer, { fault }: SplitRow): BadRow {
    const start = this.#at;
    const line = this.#lineAt(start);
    const limit = `${formatSize(MAX_LINE_BYTES)}, which is the limit for a row`;
    const problem = fault
      ? `The quote that opens field ${fault.field} is not closed within ${limit}. ${QUOTE_ADVICE}`
      : `The row is longer than ${limit}. Check that the file is CSV or TSV, with line ends.`;
    this.#readLinesAloneAfter(text, fault?.start ?? text.length);
    return { line, record: this.#recordAt(start, this.#at), problem };
  }

  #readLinesAloneAfter(text: Buffer, address: number): void {
    const { dialect } = this.#header;
    if (dialect.hasQuotes) this.#strayQuote ??= new QuoteScanner(dialect, 'outside');
    this.#passLine(text, address);
  }
}

/** A quoted cell keeps its spaces. It follows a quote, or is a copy, and those lie past `rowsEnd`. */
function removePadding(bytes: Buffer, bounds: Uint32Array, rowsEnd: number, dialect: Dialect): void {
  for (let at = 0; at < bounds.length; at += 2) {
    const start = bounds[at] as number;
    if (start >= rowsEnd || bytes[start - 1] === QUOTE) continue;
    [bounds[at], bounds[at + 1]] = withoutPadding(bytes, start, bounds[at + 1] as number, dialect);
  }
}

function removeGuards(bytes: Buffer, bounds: Uint32Array): void {
  for (let at = 0; at < bounds.length; at += 2) {
    const start = bounds[at] as number;
    bounds[at] = startWithoutGuard(bytes, start, bounds[at + 1] as number);
  }
}
