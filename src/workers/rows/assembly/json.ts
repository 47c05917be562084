// Writes cells as JSON lines. Bytes are copied 16 at a time, so every region must be followed by 16 that are free.

const QUOTE: u8 = 34;
const BACKSLASH: u8 = 92;

// The kinds of cell that are not JSON already.
const TEXT = 0;
const NULL = 1;

// These are little-endian.
const NULL_TEXT: u32 = 0x6c6c756e;
const ROW_END: u16 = 0x0a7d;
const UNICODE_ESCAPE: u32 = 0x3030755c;
/** The letters that stand for the codes 8 to 13. The code 11 has none. */
const ESCAPE_LETTERS: u64 = 0x7266006e7462;

function copy(to: usize, from: usize, length: usize): usize {
  v128.store(to, v128.load(from));
  for (let at: usize = 16; at < length; at += 16) v128.store(to + at, v128.load(from + at));
  return to + length;
}

function writeEscape(to: usize, byte: u32): usize {
  let letter = byte;
  if (byte < 32) letter = byte - 8 < 6 ? <u8>(ESCAPE_LETTERS >> ((<u64>(byte - 8)) << 3)) : 0;
  if (letter != 0) {
    store<u8>(to, BACKSLASH);
    store<u8>(to, letter, 1);
    return to + 2;
  }
  const low = byte & 15;
  store<u32>(to, UNICODE_ESCAPE);
  store<u8>(to, 48 + (byte >> 4), 4);
  store<u8>(to, low + (low < 10 ? 48 : 87), 5);
  return to + 6;
}

/** It stops once it has passed `limit`. */
function writeString(to: usize, at: usize, end: usize, limit: usize): usize {
  store<u8>(to++, QUOTE);
  while (to <= limit) {
    const bytes = v128.load(at);
    v128.store(to, bytes);
    const marks = v128.or(i8x16.eq(bytes, i8x16.splat(QUOTE)), i8x16.eq(bytes, i8x16.splat(BACKSLASH)));
    const plain = <usize>ctz(i8x16.bitmask(v128.or(marks, i8x16.lt_u(bytes, i8x16.splat(32)))) | 0x10000);
    if (at + plain >= end) {
      to += end - at;
      break;
    }
    at += plain;
    to += plain;
    if (plain < 16) to = inline.always(writeEscape(to, load<u8>(at++)));
  }
  store<u8>(to, QUOTE);
  return to + 1;
}

/**
 * Writes up to `rowCount` rows to `out`, until they fill `enoughBytes`. It stops before a row whose line would be longer
 * than `maxLineBytes`. `names` has the address of what precedes each column's value, and then that of the last one's
 * end. It returns how many rows it wrote, and stores their length at `report`.
 */
export function writeJson(
  bytes: usize,
  bounds: usize,
  kinds: usize,
  rowCount: u32,
  names: usize,
  columns: u32,
  out: usize,
  enoughBytes: u32,
  maxLineBytes: u32,
  report: usize,
): u32 {
  const namesEnd = names + (columns << 2);
  let rowsEnd = out;
  let rows: u32 = 0;
  for (; rows < rowCount && rowsEnd - out < enoughBytes; rows++) {
    const limit = rowsEnd + maxLineBytes;
    let to = rowsEnd;
    store<u8>(to++, 123);
    for (let name = names; name < namesEnd && to <= limit; name += 4, bounds += 8) {
      const nameStart = load<u32>(name),
        nameLength = load<u32>(name, 4) - nameStart;
      const start = bytes + load<u32>(bounds),
        end = bytes + load<u32>(bounds, 4);
      const kind = load<u8>(kinds++);
      if (to + nameLength + (end - start) > limit) {
        to = limit + 1;
        break;
      }
      to = inline.always(copy(to, nameStart, nameLength));
      if (kind == TEXT) {
        to = inline.always(writeString(to, start, end, limit));
      } else if (kind == NULL) {
        store<u32>(to, NULL_TEXT);
        to += 4;
      } else {
        to = inline.always(copy(to, start, end - start));
      }
    }
    if (to >= limit) break;
    store<u16>(to, ROW_END);
    rowsEnd = to + 2;
  }
  store<u32>(report, rowsEnd - out);
  return rows;
}
