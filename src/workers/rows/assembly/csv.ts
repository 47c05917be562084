// Finds the cells of CSV rows. It takes only rows that are well formed and fit, and stops before any other, which its
// caller then examines.
//
// A mask has a bit for each delimiter and line end in 64 bytes of text, so a cell with no quotes costs one bit. The
// text must be followed by 128 bytes that can be read.

const LF: u32 = 10;
const CR: u32 = 13;
const QUOTE: u32 = 34;
const APOSTROPHE: u32 = 39;

// Why `findCells` has stopped.
const AT_END = 0;
const AT_ROW_LIMIT = 1;
const AT_ODD_ROW = 2;

let delimiterByte: u32 = 0;
/** No byte equals it if quotes are plain text. */
let quoteByte: u32 = 0;
/** It is LF too if a CR is data. */
let crByte: u32 = 0;
let columnCount: u32 = 0;
/** For each column, the offset of its bounds within a row's. Those of a column that is left out follow the row's. */
let slotTable: usize = 0;
let rowBoundsBytes: u32 = 0;

export function setDialect(
  delimiter: u32,
  hasQuotes: bool,
  crEndsRows: bool,
  columns: u32,
  slots: usize,
  selected: u32,
): void {
  delimiterByte = delimiter;
  quoteByte = hasQuotes ? QUOTE : 256;
  crByte = crEndsRows ? CR : LF;
  columnCount = columns;
  slotTable = slots;
  rowBoundsBytes = selected << 3;
}

function separators16(at: usize, delimiters: v128, crs: v128): u64 {
  const bytes = v128.load(at);
  const lineEnds = v128.or(i8x16.eq(bytes, i8x16.splat(<i8>LF)), i8x16.eq(bytes, crs));
  return <u32>i8x16.bitmask(v128.or(lineEnds, i8x16.eq(bytes, delimiters)));
}

function separators64(at: usize, delimiters: v128, crs: v128): u64 {
  return (
    inline.always(separators16(at, delimiters, crs)) |
    (inline.always(separators16(at + 16, delimiters, crs)) << 16) |
    (inline.always(separators16(at + 32, delimiters, crs)) << 32) |
    (inline.always(separators16(at + 48, delimiters, crs)) << 48)
  );
}

/** Returns `end` or more if there is none. */
function nextQuote(at: usize, end: usize): usize {
  for (; at < end; at += 16) {
    const quotes = i8x16.bitmask(i8x16.eq(v128.load(at), i8x16.splat(<i8>QUOTE)));
    if (quotes != 0) return at + ctz(quotes);
  }
  return at;
}

/** Copies a quoted cell's text with one quote for each two, and returns the copy's end. */
function unescape(at: usize, end: usize, to: usize): usize {
  while (at < end) {
    const bytes = v128.load(at);
    v128.store(to, bytes);
    const plain = <usize>ctz(i8x16.bitmask(i8x16.eq(bytes, i8x16.splat(<i8>QUOTE))) | 0x10000);
    if (at + plain >= end) return to + (end - at);
    const quotes = <usize>(plain < 16);
    at += plain + 2 * quotes;
    to += plain + quotes;
  }
  return to;
}

/**
 * Takes the rows that end in [start, end), and skips the empty ones. It writes each cell's bounds to `bounds`, and each
 * row's start to `rowStarts`, as offsets from `start`. A cell with a quote in it is copied to `spare`.
 *
 * `report` gets four numbers: the count of rows, where the next one starts, the end of the copies, and whether a cell
 * starts with an apostrophe. The function is long because a call for each cell would cost as much as the cell does.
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
  const delimiter = delimiterByte,
    quote = quoteByte,
    cr = crByte;
  const columns = columnCount,
    slots = slotTable,
    rowBytes = rowBoundsBytes;
  const delimiters = i8x16.splat(<i8>delimiter),
    crs = i8x16.splat(<i8>cr);
  let block = start,
    at = start,
    rowStart = start;
  let mask = inline.always(separators64(block, delimiters, crs));
  let rows: u32 = 0,
    column: u32 = 0,
    lengths: usize = 0;
  let hasApostrophe = false;
  let stop = AT_END;
  while (true) {
    let first = <u32>load<u8>(at);
    let cellStart = at,
      cellEnd: usize,
      after: usize;
    if (first != quote) {
      while (mask == 0 && block < end) mask = inline.always(separators64((block += 64), delimiters, crs));
      cellEnd = after = block + <usize>ctz(mask);
      if (after >= end) break;
    } else {
      first = load<u8>(++cellStart);
      const firstQuote = (cellEnd = inline.always(nextQuote(cellStart, end)));
      while (cellEnd + 1 < end && <u32>load<u8>(cellEnd + 1) == QUOTE)
        cellEnd = inline.always(nextQuote(cellEnd + 2, end));
      after = cellEnd + 1;
      if (after >= end) break;
      if (after - block < 64) mask &= (<u64>-1) << (after - block);
      else mask = inline.always(separators64((block = after), delimiters, crs));
      if (((mask >> (after - block)) & 1) == 0) {
        stop = AT_ODD_ROW;
        break;
      }
      if (cellEnd != firstQuote && column < columns && load<u32>(slots + (column << 2)) != rowBytes) {
        const copy = spare;
        spare = cellEnd = inline.always(unescape(cellStart, cellEnd, copy));
        cellStart = copy;
      }
    }
    mask &= mask - 1;
    if (first == APOSTROPHE) hasApostrophe = true;
    lengths |= cellEnd - cellStart;
    if (column < columns) {
      const slot = bounds + load<u32>(slots + (column << 2));
      store<u32>(slot, cellStart - start);
      store<u32>(slot, cellEnd - start, 4);
    } else if (cellEnd != cellStart) {
      stop = AT_ODD_ROW;
      break;
    }
    column++;
    at = after + 1;
    const separator = <u32>load<u8>(after);
    if (separator == delimiter) continue;
    if (separator == CR && at < end && <u32>load<u8>(at) == LF) {
      at++;
      mask &= mask - 1;
      if (at - block > 64) mask = inline.always(separators64((block = at), delimiters, crs));
    }
    // In a file of one column, "" is the only way to write an empty cell, so it is no empty row.
    if (lengths != 0 || (columns == 1 && column == 1 && after != rowStart)) {
      if (column < columns) {
        stop = AT_ODD_ROW;
        break;
      }
      store<u32>(rowStarts + (rows++ << 2), rowStart - start);
      bounds += rowBytes;
    }
    rowStart = at;
    lengths = column = 0;
    if (rows == maxRows) {
      stop = AT_ROW_LIMIT;
      break;
    }
  }
  store<u32>(report, rows);
  store<u32>(report, rowStart, 4);
  store<u32>(report, spare, 8);
  store<u32>(report, hasApostrophe, 12);
  return stop;
}

/** CRLF counts once. */
export function countLineEnds(at: usize, end: usize): u32 {
  const lfs = i8x16.splat(<i8>LF),
    crs = i8x16.splat(<i8>crByte);
  let count: u32 = 0;
  for (; at < end; at += 16) {
    const bytes = v128.load(at);
    const loneCrs = v128.andnot(i8x16.eq(bytes, crs), i8x16.eq(v128.load(at, 1), lfs));
    let ends = i8x16.bitmask(v128.or(i8x16.eq(bytes, lfs), loneCrs));
    if (end - at < 16) ends &= (1 << i32(end - at)) - 1;
    count += popcnt(ends);
  }
  return count;
}
