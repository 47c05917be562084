// Finds the cells of CSV rows, in two passes. The first lists the address of every separator, which is a delimiter or a
// line end outside quotes. It works on masks with a bit for each of 64 bytes. The second cuts that list into rows.
//
// It takes only rows that are well formed and fit, and stops before any other, which its caller then examines. The text
// must be followed by 128 bytes that can be read.

const LF: u32 = 10;
const QUOTE: u32 = 34;
const APOSTROPHE: u32 = 39;
const CR: u32 = 13;
const CRLF: u16 = 0x0a0d;

// Why a pass has stopped.
const AT_END = 0;
const AT_LIMIT = 1;
const AT_ODD_ROW = 2;

let delimiterByte: u32 = 0;
/** No byte equals it if quotes are plain text. */
let quoteByte: u32 = 0;
/** It is LF too if a CR is data. */
let crByte: u32 = 0;
let columnCount: u32 = 0;
/** For each field that is read, 4 times its column. */
let fieldTable: usize = 0;
let fieldTableEnd: usize = 0;

// The list of separators. It starts with the address before the text, and ends with that of a byte that is no delimiter.
let list: usize = 0;
let listLimit: usize = 0;
let listEnd: usize = 0;
/** Whether a quoted cell in the list has two quotes that stand for one. */
let hasEscapes = false;

export function setDialect(delimiter: u32, hasQuotes: bool, crEndsRows: bool): void {
  delimiterByte = delimiter;
  quoteByte = hasQuotes ? QUOTE : 256;
  crByte = crEndsRows ? CR : LF;
}

/** The list of separators goes in [space, spaceEnd), which must hold those of a row and 128 more. */
export function setColumns(
  columns: u32,
  fields: usize,
  fieldCount: u32,
  space: usize,
  spaceEnd: usize,
): void {
  columnCount = columns;
  fieldTable = fields;
  fieldTableEnd = fields + (fieldCount << 2);
  list = space;
  listLimit = spaceEnd - 320;
}

function maskOf(a: v128, b: v128, c: v128, d: v128): u64 {
  const low = u32(i8x16.bitmask(a) | (i8x16.bitmask(b) << 16));
  const high = u32(i8x16.bitmask(c) | (i8x16.bitmask(d) << 16));
  return u64(low) | (u64(high) << 32);
}

function anyOf(bytes: v128, a: v128, b: v128, c: v128): v128 {
  return v128.or(v128.or(i8x16.eq(bytes, a), i8x16.eq(bytes, b)), i8x16.eq(bytes, c));
}

/** Sets each bit that has an odd number of set bits at or below it. */
function oddPrefixes(bits: u64): u64 {
  bits ^= bits << 1;
  bits ^= bits << 2;
  bits ^= bits << 4;
  bits ^= bits << 8;
  bits ^= bits << 16;
  return bits ^ (bits << 32);
}

/** Lists four bits, set or not, because a branch for each would often be mispredicted. It returns the others. */
function listFour(to: usize, block: usize, bits: u64): u64 {
  store<u32>(to, block + usize(ctz(bits)));
  bits &= bits - 1;
  store<u32>(to, block + usize(ctz(bits)), 4);
  bits &= bits - 1;
  store<u32>(to, block + usize(ctz(bits)), 8);
  bits &= bits - 1;
  store<u32>(to, block + usize(ctz(bits)), 12);
  return bits & (bits - 1);
}

function listSeparators(start: usize, end: usize): i32 {
  const delimiters = i8x16.splat(i8(delimiterByte)),
    lfs = i8x16.splat(i8(LF)),
    crs = i8x16.splat(i8(crByte));
  const quoteBytes = i8x16.splat(i8(QUOTE));
  const quotesCount: u64 = quoteByte == QUOTE ? -1 : 0;
  // These say what the byte before the block was: inside quotes (all bits), a separator, or a closing quote.
  let wasInside: u64 = 0,
    wasSeparator: u64 = 1,
    wasClosing: u64 = 0;
  let stop = AT_END;
  let to = list + 4;
  store<u32>(list, start - 1);
  hasEscapes = false;
  for (let block = start; block < end && stop == AT_END; block += 64) {
    const a = v128.load(block),
      b = v128.load(block, 16),
      c = v128.load(block, 32),
      d = v128.load(block, 48);
    let separators = inline.always(
      maskOf(
        inline.always(anyOf(a, delimiters, lfs, crs)),
        inline.always(anyOf(b, delimiters, lfs, crs)),
        inline.always(anyOf(c, delimiters, lfs, crs)),
        inline.always(anyOf(d, delimiters, lfs, crs)),
      ),
    );
    let quotes =
      quotesCount &
      inline.always(
        maskOf(
          i8x16.eq(a, quoteBytes),
          i8x16.eq(b, quoteBytes),
          i8x16.eq(c, quoteBytes),
          i8x16.eq(d, quoteBytes),
        ),
      );
    if ((quotes | wasInside | wasClosing) != 0) {
      let inside: u64, afterClosing: u64, bare: u64;
      do {
        // A quote that would open a cell in its middle is plain text, which changes the meaning of the later ones.
        inside = inline.always(oddPrefixes(quotes)) ^ wasInside;
        afterClosing = ((quotes & ~inside) << 1) | wasClosing;
        bare = quotes & inside & ~((separators << 1) | wasSeparator | afterClosing);
        if (bare != 0) quotes ^= bare & -bare;
      } while (bare != 0);
      const strayText = afterClosing & ~(separators | quotes);
      if ((afterClosing & quotes) != 0) hasEscapes = true;
      separators &= ~inside & ((strayText & -strayText) - 1);
      if (strayText != 0 && block + usize(ctz(strayText)) < end) stop = AT_ODD_ROW;
      wasInside = u64(i64(inside) >> 63);
      wasClosing = (quotes & ~inside) >> 63;
    }
    wasSeparator = separators >> 63;
    const next = to + (usize(popcnt(separators)) << 2);
    separators = inline.always(listFour(to, block, separators));
    separators = inline.always(listFour(to + 16, block, separators));
    separators = inline.always(listFour(to + 32, block, separators));
    for (to += 48; to < next; to += 16) separators = inline.always(listFour(to, block, separators));
    to = next;
    if (to > listLimit && stop == AT_END) stop = AT_LIMIT;
  }
  while (load<usize>(to - 4) >= end) to -= 4;
  listEnd = to;
  store<u32>(to, to + 4);
  store<u32>(to, 0, 4);
  return stop;
}

/** Copies a quoted cell's text with one quote for each two, and returns the copy's end. */
function unescape(at: usize, end: usize, to: usize): usize {
  while (at < end) {
    const bytes = v128.load(at);
    v128.store(to, bytes);
    const plain = usize(ctz(i8x16.bitmask(i8x16.eq(bytes, i8x16.splat(i8(QUOTE)))) | 0x10000));
    if (at + plain >= end) return to + (end - at);
    const quotes = usize(plain < 16);
    at += plain + 2 * quotes;
    to += plain + quotes;
  }
  return to;
}

// What `judgeRow` finds.
const FITS = 0;
const IS_EMPTY = 1;
const IS_MISFIT = 2;

/** Judges the row whose separators are listed from `first` to `last`. Empty cells may follow the last column. */
function judgeRow(first: usize, last: usize): i32 {
  const count = u32(last - first) / 4 + 1;
  // The list may or may not hold all of such a row, so it never fits.
  if (last - first >= listLimit - list - 8) return IS_MISFIT;
  const start = load<usize>(first - 4) + 1;
  let filledCount = count;
  for (let entry = last; entry >= first; entry -= 4, filledCount--) {
    const cellStart = load<usize>(entry - 4) + 1,
      length = load<usize>(entry) - cellStart;
    if (length != 0 && (length != 2 || u32(load<u8>(cellStart)) != quoteByte)) break;
  }
  // In a file of one column, "" is the only way to write an empty cell, so it is no empty row.
  if (filledCount == 0) return columnCount == 1 && count == 1 && load<usize>(last) > start ? FITS : IS_EMPTY;
  if (count >= columnCount) return filledCount <= columnCount ? FITS : IS_MISFIT;
  for (let at = start; at < load<usize>(last); at++) {
    // 0x1A is how DOS marks the end of a file.
    const byte = load<u8>(at);
    if (count > 1 || (byte != 0x20 && byte != 0x09 && byte != 0x1a)) return IS_MISFIT;
  }
  return IS_EMPTY;
}

/** Whether a row plainly has something in its first cell, whose end is listed at `first`. */
function hasFirstCell(rowStart: usize, first: usize, quote: u32): bool {
  return load<usize>(first) > rowStart && u32(load<u8>(rowStart)) != quote;
}

/**
 * Takes the rows that end in [start, end), and skips the empty ones. It writes each cell's bounds to `bounds`, and each
 * row's start to `rowStarts`, as offsets from `start`. A cell with a quote in it is copied to `spare`.
 *
 * `report` gets four numbers: the count of rows, where the next one starts, the end of the copies, and whether a cell
 * starts with an apostrophe.
 */
export function findCells(
  start: usize,
  end: usize,
  spare: usize,
  bounds: usize,
  rowStarts: usize,
  maxRows: u32,
  report: usize,
): i32 {
  let stop = listSeparators(start, end);
  const delimiter = delimiterByte,
    quote = quoteByte;
  const span = (columnCount - 1) << 2,
    emptyLength = usize(columnCount * 3);
  const fields = fieldTable,
    fieldsEnd = fieldTableEnd,
    sentinel = listEnd;
  let first = list + 4;
  let rows: u32 = 0;
  store<u32>(report, 0, 12);
  while (true) {
    let last = first;
    while (u32(load<u8>(load<usize>(last))) == delimiter) last += 4;
    if (last == sentinel) break;
    const rowStart = load<usize>(first - 4) + 1,
      rowEnd = load<usize>(last);
    const verdict =
      last - first == span &&
      (rowEnd - rowStart >= emptyLength || inline.always(hasFirstCell(rowStart, first, quote)))
        ? FITS
        : judgeRow(first, last);
    if (verdict == FITS && rows < maxRows) {
      store<u32>(rowStarts + (rows++ << 2), rowStart - start);
      for (let field = fields; field < fieldsEnd; field += 4, bounds += 8) {
        const entry = first + load<usize>(field);
        let cellStart = load<usize>(entry - 4) + 1,
          cellEnd = load<usize>(entry);
        let byte = u32(load<u8>(cellStart));
        if (byte == quote) {
          byte = load<u8>(++cellStart);
          cellEnd--;
          const copyEnd = hasEscapes ? inline.always(unescape(cellStart, cellEnd, spare)) : 0;
          if (copyEnd != 0 && copyEnd - spare < cellEnd - cellStart) {
            cellStart = spare;
            cellEnd = spare = copyEnd;
          }
        }
        if (byte == APOSTROPHE) store<u32>(report, 1, 12);
        store<u32>(bounds, cellStart - start);
        store<u32>(bounds, cellEnd - start, 4);
      }
    } else if (verdict != IS_EMPTY) {
      stop = verdict == FITS ? AT_LIMIT : AT_ODD_ROW;
      break;
    }
    first = last + 4;
    if (load<u16>(rowEnd) == CRLF && first < sentinel) first += 4;
  }
  store<u32>(report, rows);
  store<u32>(report, load<usize>(first - 4) + 1, 4);
  store<u32>(report, spare, 8);
  return stop == AT_LIMIT && first == list + 4 ? AT_ODD_ROW : stop;
}

function lineEndsAt(at: usize, lfs: v128, crs: v128): v128 {
  const bytes = v128.load(at);
  return v128.or(i8x16.eq(bytes, lfs), v128.andnot(i8x16.eq(bytes, crs), i8x16.eq(v128.load(at, 1), lfs)));
}

/** CRLF counts once. */
export function countLineEnds(at: usize, end: usize): u32 {
  const lfs = i8x16.splat(i8(LF)),
    crs = i8x16.splat(i8(crByte));
  let count: u32 = 0;
  for (; at < end; at += 64) {
    let ends = inline.always(
      maskOf(
        inline.always(lineEndsAt(at, lfs, crs)),
        inline.always(lineEndsAt(at + 16, lfs, crs)),
        inline.always(lineEndsAt(at + 32, lfs, crs)),
        inline.always(lineEndsAt(at + 48, lfs, crs)),
      ),
    );
    if (end - at < 64) ends &= (u64(1) << (end - at)) - 1;
    count += u32(popcnt(ends));
  }
  return count;
}
