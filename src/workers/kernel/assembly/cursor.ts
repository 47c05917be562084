// Reads the entries of one run that fall in a range of keys. The host supplies only blocks that can
// hold such keys, so just the first can go below the range and just the last above it.

import { compareBytes, sortPrefix } from './bytes';
import { readBlock, rejectBlock } from './host';

/** The prefix of a cursor with nothing left: above that of any key. */
export const EXHAUSTED = u64.MAX_VALUE;
export const CURSOR_BYTES: u32 = 64;

@unmanaged
export class Cursor {
  prefix: u64;
  key: usize;
  keyLength: u32;
  tail: usize;
  tailLength: u32;
  repeats: u32;
  at: usize;
  blockEnd: usize;
  buffer: usize;
  source: u32;
  isInLastBlock: bool;
  isBelowRange: bool;
}

let lower: usize = 0;
let lowerLength: u32 = 0;
let upper: usize = 0;
let upperLength: u32 = 0;

/** The range includes its lower bound and excludes its upper one. An address of 0 is no bound. */
export function setKeyRange(from: usize, fromLength: u32, to: usize, toLength: u32): void {
  lower = from;
  lowerLength = fromLength;
  upper = to;
  upperLength = toLength;
}

export function openCursor(cursor: Cursor, source: u32, buffer: usize): void {
  memory.fill(changetype<usize>(cursor), 0, CURSOR_BYTES);
  cursor.source = source;
  cursor.buffer = buffer;
  cursor.isBelowRange = lower != 0;
  advance(cursor);
}

function readVarint(cursor: Cursor): u32 {
  let byte = <u32>load<u8>(cursor.at++);
  let value = byte & 0x7f;
  for (let shift = 7; byte >= 0x80 && shift < 32; shift += 7) {
    byte = load<u8>(cursor.at++);
    value |= (byte & 0x7f) << shift;
  }
  return value;
}

function skipBytes(cursor: Cursor, length: u32): usize {
  const start = cursor.at;
  if (<u64>start + length > cursor.blockEnd) rejectBlock(cursor.source);
  cursor.at = start + length;
  return start;
}

function loadBlock(cursor: Cursor): void {
  const reply = readBlock(cursor.source);
  cursor.at = cursor.buffer;
  cursor.blockEnd = cursor.buffer + (reply >> 1);
  cursor.isInLastBlock = (reply & 1) != 0;
  if (load<u8>(cursor.buffer) == 0) rejectBlock(cursor.source);
}

/** Moves to the next entry. Returns true if that is known to have the same key. */
export function advance(cursor: Cursor): bool {
  while (true) {
    if (cursor.at == cursor.blockEnd) {
      if (cursor.isInLastBlock) break;
      loadBlock(cursor);
    }
    const keyCode = inline.always(readVarint(cursor));
    if (keyCode != 0) {
      const length = keyCode - 1;
      const key = skipBytes(cursor, length);
      if (cursor.isInLastBlock && upper != 0 && compareBytes(key, length, upper, upperLength) >= 0) break;
      if (cursor.isBelowRange) cursor.isBelowRange = compareBytes(key, length, lower, lowerLength) < 0;
      cursor.key = key;
      cursor.keyLength = length;
      cursor.prefix = sortPrefix(key, length);
    }
    const tailCode = inline.always(readVarint(cursor));
    cursor.tailLength = tailCode >> 1;
    cursor.tail = skipBytes(cursor, tailCode >> 1);
    cursor.repeats = (tailCode & 1) != 0 ? readVarint(cursor) : 1;
    if (cursor.repeats == 0 || cursor.at > cursor.blockEnd) rejectBlock(cursor.source);
    if (!cursor.isBelowRange) return keyCode == 0;
  }
  cursor.prefix = EXHAUSTED;
  return false;
}
