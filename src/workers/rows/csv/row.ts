// Takes one row of CSV apart, in plain code. That is for a file's first rows, and for a row that the kernel has stopped
// at, to say what is wrong with it. The rules are those of Python's csv module.

import { CR, LF, indexOfCrOrLf } from '../../formats/lines.ts';
import type { Dialect } from '../../formats/csv.ts';
import { MAX_FIELDS } from '../../limits.ts';
import { needsGuard } from '../formula-guard.ts';

export const QUOTE = 0x22;
export const SPACE = 0x20;
const APOSTROPHE = 0x27;

export interface SplitRow {
  /** Each cell's start and end, with its quotes. It lists no more than `MAX_FIELDS`. */
  cells: [start: number, end: number][];
  count: number;
  /** The count without the empty cells at the row's end. */
  filledCount: number;
  /** Whether a line end was found. */
  isEnded: boolean;
  /** Where the next row starts. */
  end: number;
  /** Whether a cell that does not start with a quote has one, as `5" nail` does. */
  hasBareQuote: boolean;
  /** The first quoted cell that is malformed: its number from 1, its start, and where text follows it if it is closed. */
  fault?: { field: number; start: number; textStart?: number };
}

/** Returns where the line after the one at `start` begins, or -1 if that has no end. */
export function nextLineStart(
  bytes: Buffer,
  start: number,
  { crEndsRows }: Pick<Dialect, 'crEndsRows'>,
): number {
  const rest = bytes.subarray(start);
  const at = crEndsRows ? indexOfCrOrLf(rest) : rest.indexOf(LF);
  return at < 0 ? -1 : start + at + (rest[at] === CR && rest[at + 1] === LF ? 2 : 1);
}

/** Counts the line ends of text that comes in chunks. CRLF counts once. */
export function countLineEnds(chunks: Iterable<Buffer>, { crEndsRows }: Pick<Dialect, 'crEndsRows'>): number {
  let count = 0;
  let endedInCr = false;
  for (const bytes of chunks) {
    for (let at = bytes.indexOf(LF); at >= 0; at = bytes.indexOf(LF, at + 1)) count++;
    if (!crEndsRows) continue;
    if (endedInCr && bytes[0] === LF) count--;
    for (let at = bytes.indexOf(CR); at >= 0; at = bytes.indexOf(CR, at + 1))
      if (bytes[at + 1] !== LF) count++;
    endedInCr = bytes.at(-1) === CR;
  }
  return count;
}

function closingQuoteOf(bytes: Buffer, opening: number): number {
  let at = bytes.indexOf(QUOTE, opening + 1);
  while (at >= 0 && bytes[at + 1] === QUOTE) at = bytes.indexOf(QUOTE, at + 2);
  return at;
}

export function splitRow(bytes: Buffer, start: number, dialect: Dialect): SplitRow {
  const { delimiter, hasQuotes } = dialect;
  const [lf, cr, quote] = [LF, dialect.crEndsRows ? CR : LF, hasQuotes ? QUOTE : -1];
  const row: SplitRow = {
    cells: [],
    count: 0,
    filledCount: 0,
    isEnded: false,
    end: bytes.length,
    hasBareQuote: false,
  };
  for (let at = start; ; at++) {
    const cellStart = at;
    const isQuoted = bytes[at] === quote;
    row.count++;
    if (isQuoted) at = closingQuoteOf(bytes, at) + 1;
    if (isQuoted && at === 0) return { fault: { field: row.count, start: cellStart }, ...row };
    const textStart = at;
    for (; at < bytes.length; at++) {
      const byte = bytes[at] as number;
      if (byte === delimiter || byte === lf || byte === cr) break;
      if (byte === quote) row.hasBareQuote = true;
    }
    if (isQuoted && at > textStart) row.fault ??= { field: row.count, start: cellStart, textStart };
    if (at - cellStart > (isQuoted ? 2 : 0)) row.filledCount = row.count;
    if (row.count <= MAX_FIELDS) row.cells.push([cellStart, at]);
    if (at >= bytes.length) return row;
    if (bytes[at] !== delimiter)
      return { ...row, isEnded: true, end: at + (bytes[at] === CR && bytes[at + 1] === LF ? 2 : 1) };
  }
}

/** A cell of a row that has no fault, without its quotes. */
export function textOf(bytes: Buffer, [start, end]: [number, number], { hasQuotes }: Dialect): string {
  if (!hasQuotes || start === end || bytes[start] !== QUOTE) return bytes.toString('utf8', start, end);
  return bytes.toString('utf8', start + 1, end - 1).replaceAll('""', '"');
}

/** The bounds of an unquoted cell without the spaces around it, and without the quotes of `, "text"`. */
export function withoutPadding(
  bytes: Buffer,
  start: number,
  end: number,
  { hasQuotes }: Dialect,
): [start: number, end: number] {
  while (start < end && bytes[start] === SPACE) start++;
  while (start < end && bytes[end - 1] === SPACE) end--;
  const isQuoted =
    hasQuotes && start < end && bytes[start] === QUOTE && bytes.indexOf(QUOTE, start + 1) === end - 1;
  return isQuoted ? [start + 1, end - 1] : [start, end];
}

/** Empty cells past the last column hold nothing, so they are allowed. */
export function fits({ fault, count, filledCount }: SplitRow, columnCount: number): boolean {
  return fault === undefined && count >= columnCount && filledCount <= columnCount;
}

/** Whether a row has only empty cells, or is a line of blanks. 0x1A is how DOS marks the end of a file. */
export function isBlank(bytes: Buffer, { fault, count, filledCount, cells }: SplitRow): boolean {
  if (fault !== undefined || filledCount === 0) return fault === undefined;
  return (
    count === 1 &&
    bytes.subarray(...(cells[0] ?? [])).every((byte) => byte === SPACE || byte === 0x09 || byte === 0x1a)
  );
}

/** Where a cell's text starts, past a `'` that only keeps a spreadsheet from taking it for a formula. */
export function startWithoutGuard(bytes: Buffer, start: number, end: number): number {
  return bytes[start] === APOSTROPHE && needsGuard(bytes, start, end) ? start + 1 : start;
}
