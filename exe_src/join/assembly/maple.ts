// Writes the rows of a batch as the lines that ./records.ts describes. The lines come last in the memory, which grows
// if a row needs that.

import { spellNumber, writeLines } from './callbacks';
import {
  ANY_SPELLING,
  CHUNK_BYTES,
  KEPT_LEFT,
  LF,
  PLAIN_SPELLING,
  QUOTE,
  RAW,
  TAB,
  TEXT,
  append,
} from './records';

const TEXT_KIND: u8 = 0;
const NUMBER_KIND: u8 = 2;
const BACKSLASH: u8 = 0x5c;
const MAX_ESCAPE_BYTES: u32 = 6;
/** It covers a number's spelling, the marks and the bytes that are written past an end. */
const SPARE_BYTES: u32 = 1024;

const ZERO: u8 = 0x30;
/** A spelling counts the bytes that a decimal has lost, and must be ASCII. */
const MAX_DROPPED_BYTES: u32 = 64;
/** Four letters each, as little-endian numbers. */
const TRUE_TEXT: u32 = 0x65757274;
const FALS_TEXT: u32 = 0x736c6166;
const LOWER_CASE: u32 = 0x20202020;

let memoryEnd: usize = 0;
let firstByte: u32 = 0;

function reserve(at: usize, cellBytes: u32): void {
  const end = <u64>at + <u64>cellBytes * MAX_ESCAPE_BYTES + SPARE_BYTES;
  if (end <= memoryEnd) return;
  if (memory.grow(<i32>((end - memoryEnd) >> 16) + 1) < 0) unreachable();
  memoryEnd = (<usize>memory.size()) << 16;
}

function hexDigit(value: u32): u32 {
  return value + (value < 10 ? 0x30 : 0x57);
}

/** Writes the escape that `JSON.stringify` would. */
function appendEscape(to: usize, byte: u32): usize {
  let letter = byte;
  if (byte == 8) letter = 0x62;
  else if (byte == 9) letter = 0x74;
  else if (byte == 10) letter = 0x6e;
  else if (byte == 12) letter = 0x66;
  else if (byte == 13) letter = 0x72;
  store<u8>(to, BACKSLASH);
  if (letter >= 0x20) {
    store<u8>(to, letter, 1);
    return to + 2;
  }
  store<u32>(to, 0x303075 | (hexDigit(byte >> 4) << 24), 1);
  store<u8>(to, hexDigit(byte & 15), 5);
  return to + MAX_ESCAPE_BYTES;
}

function appendEscaped(to: usize, from: usize, length: u32): usize {
  let left = length;
  while (true) {
    const bytes = v128.load(from);
    v128.store(to, bytes);
    const isQuoting = v128.or(i8x16.eq(bytes, i8x16.splat(QUOTE)), i8x16.eq(bytes, i8x16.splat(BACKSLASH)));
    const plain = <u32>ctz(i8x16.bitmask(v128.or(isQuoting, i8x16.lt_u(bytes, i8x16.splat(0x20)))) | 0x10000);
    if (plain >= left) return to + left;
    to += plain;
    from += plain;
    left -= plain;
    if (plain == 16) continue;
    to = appendEscape(to, load<u8>(from++));
    left--;
  }
  return unreachable();
}

/** Whether a JSON number is spelled in the only way that a key may be: digits, with no `-` before a lone 0. */
function isPlainInteger(start: usize, end: usize): bool {
  const first = start + <usize>(load<u8>(start) == 0x2d);
  for (let at = first; at < end; at++) if (<u32>load<u8>(at) - 0x30 > 9) return false;
  return first == start || load<u8>(first) != 0x30;
}

/** How many bytes a decimal such as `1.50` or `7.0` has after its shortest form. Other text has none. */
function spareBytesOfDecimal(start: usize, end: usize): u32 {
  const first = start + <usize>(load<u8>(start) == 0x2d);
  let point = first;
  while (point < end && <u32>load<u8>(point) - ZERO <= 9) point++;
  if (point == first || point == end || load<u8>(point) != 0x2e) return 0;
  let shortEnd = point;
  for (let at = point + 1; at < end; at++) {
    const digit = <u32>load<u8>(at) - ZERO;
    if (digit > 9) return 0;
    if (digit > 0) shortEnd = at + 1;
  }
  return end - shortEnd <= MAX_DROPPED_BYTES ? <u32>(end - shortEnd) : 0;
}

/** Turns `True`, `FALSE` and the like into lower case. Returns a bit for each letter that was in upper case. */
function lowerBoolean(start: usize, end: usize): u32 {
  const word = load<u32>(start) | LOWER_CASE;
  const isBoolean = end - start == 4 ? word == TRUE_TEXT : end - start == 5 && word == FALS_TEXT;
  if (!isBoolean) return 0;
  let upper: u32 = 0;
  for (let at = start; at < end; at++) {
    upper = (upper << 1) | (<u32>(load<u8>(at) < 0x60));
    store<u8>(at, load<u8>(at) | 0x20);
  }
  return upper;
}

/** Returns the key's end, or `line` if one of its cells is empty. Its spelling goes to `spelling`. */
function appendKey(
  line: usize,
  text: usize,
  bounds: usize,
  kinds: usize,
  keys: usize,
  keysEnd: usize,
  spelling: usize,
): usize {
  let at = line;
  for (let key = keys; key < keysEnd; key += 4, spelling++) {
    const column = load<i32>(key);
    if (column < 0) return line;
    const start = load<u32>(bounds + (column << 3));
    const length = load<u32>(bounds + (column << 3), 4) - start;
    if (length == 0) return line;
    reserve(at, length);
    if (key != keys) store<u8>(at++, TEXT);
    const cell = text + start;
    const kind = load<u8>(kinds + column);
    const written = at;
    if (kind == NUMBER_KIND && !isPlainInteger(cell, cell + length))
      at = spellNumber(cell, cell + length, at);
    else at = inline.always(appendEscaped(at, cell, length));
    store<u8>(spelling, select<u8>(PLAIN_SPELLING, ANY_SPELLING, kind == TEXT_KIND));
    if (kind != TEXT_KIND) continue;
    const last = load<u8>(at - 1);
    if (last == ZERO) {
      const spareBytes = spareBytesOfDecimal(written, at);
      store<u8>(spelling, PLAIN_SPELLING + spareBytes);
      at -= spareBytes;
    } else if ((last | 0x20) == 0x65) {
      store<u8>(spelling, PLAIN_SPELLING + lowerBoolean(written, at));
    }
  }
  return at;
}

/** Returns where the last of the cells' bytes ends. `firstByteOfCells` then tells where the first starts. */
export function measureCells(bounds: usize, boundsEnd: usize): u32 {
  let least = u32.MAX_VALUE;
  let most: u32 = 0;
  for (let at = bounds; at < boundsEnd; at += 8) {
    const start = load<u32>(at);
    const end = load<u32>(at, 4);
    least = min(least, select<u32>(start, least, start < end));
    most = max(most, select<u32>(end, most, start < end));
  }
  firstByte = min(least, most);
  return most;
}

export function firstByteOfCells(): u32 {
  return firstByte;
}

/**
 * `keys` lists the key's columns, with -1 for one that the batch lacks. `head` has the side, room for the spelling, and the layout. `cellBytes` is
 * where the bytes from `firstByteOfCells` on have been put. Returns how many rows had no key.
 */
export function encodeRows(
  rowCount: u32,
  columnCount: u32,
  bounds: usize,
  kinds: usize,
  cellBytes: usize,
  keys: usize,
  keysEnd: usize,
  head: usize,
  headEnd: usize,
  lines: usize,
): u32 {
  memoryEnd = (<usize>memory.size()) << 16;
  const text = cellBytes - firstByte;
  const isKept = load<u8>(head) == KEPT_LEFT;
  let keylessCount: u32 = 0;
  let at = lines;
  for (let row: u32 = 0; row < rowCount; row++, bounds += columnCount << 3, kinds += columnCount) {
    const keyEnd = appendKey(at, text, bounds, kinds, keys, keysEnd, head + 1);
    if (keyEnd == at) {
      keylessCount++;
      if (!isKept) continue;
      memory.fill(head + 1, ANY_SPELLING, (keysEnd - keys) >> 2);
    }
    reserve(keyEnd, <u32>(headEnd - head));
    store<u8>(keyEnd, TAB);
    at = append(keyEnd + 1, head, headEnd - head);
    for (let column: u32 = 0; column < columnCount; column++) {
      const start = load<u32>(bounds + (column << 3));
      const length = load<u32>(bounds + (column << 3), 4) - start;
      const isText = load<u8>(kinds + column) == TEXT_KIND;
      inline.always(reserve(at, length));
      store<u8>(at++, select<u8>(TEXT, RAW, isText));
      if (length == 0) continue;
      at = isText ? inline.always(appendEscaped(at, text + start, length)) : append(at, text + start, length);
    }
    store<u8>(at++, LF);
    if (at - lines < CHUNK_BYTES) continue;
    writeLines(lines, at);
    at = lines;
  }
  if (at > lines) writeLines(lines, at);
  return keylessCount;
}
