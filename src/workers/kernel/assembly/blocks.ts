// Encodes and decodes the blocks of a run. A block is a sequence of entries:
//
//   varint  key length + 1, or 0 for the key of the entry before (never in a block's first entry)
//   bytes   key
//   varint  tail length * 2, plus 1 if a repeat count follows
//   bytes   tail
//   varint  how many times the record repeats, if more than once

import { LF, appendBytes, compareBytes, findByte, sortPrefix } from './bytes';
import { readBlock, rejectBlock, writeBlock } from './callbacks';
import { findKeyEnd } from './records';

/** A block is larger than this only if it holds a single entry. */
const BLOCK_BYTES: u32 = 64 * 1024;
const VARINT_BYTES: u32 = 5;

let block: usize = 0;
let blockEnd: usize = 0;
let firstKey: usize = 0;
let firstKeyLength: u32 = 0;
let weight: u64 = 0;
let weightLimit: u64 = 0;

export function openBlockWriter(buffer: usize): void {
  block = blockEnd = buffer;
  weight = 0;
  weightLimit = u64.MAX_VALUE;
}

/** Makes blocks end at this weight. Each block has a key in the run's index, so lighter blocks make a finer index. */
export function limitBlockWeight(limit: u64): void {
  weightLimit = limit;
}

export function closeBlock(): void {
  if (blockEnd == block) return;
  writeBlock(<u32>(blockEnd - block), <f64>weight, firstKey, firstKeyLength);
  blockEnd = block;
  weight = 0;
}

function appendVarint(to: usize, value: u32): usize {
  for (; value >= 0x80; value >>= 7) store<u8>(to++, value | 0x80);
  store<u8>(to, value);
  return to + 1;
}

export function writeEntry(
  key: usize,
  keyLength: u32,
  isSameKey: bool,
  tail: usize,
  tailLength: u32,
  repeats: u32,
): void {
  const fullLength = blockEnd - block + keyLength + tailLength + 3 * VARINT_BYTES;
  if (fullLength > BLOCK_BYTES || weight >= weightLimit) closeBlock();
  let at = blockEnd;
  if (isSameKey && at != block) {
    store<u8>(at++, 0);
  } else {
    at = appendVarint(at, keyLength + 1);
    if (blockEnd == block) {
      firstKey = at;
      firstKeyLength = keyLength;
    }
    at = appendBytes(at, key, keyLength);
  }
  at = appendBytes(appendVarint(at, (tailLength << 1) | (<u32>(repeats > 1))), tail, tailLength);
  blockEnd = repeats > 1 ? appendVarint(at, repeats) : at;
  weight += <u64>(keyLength + tailLength + 1) * repeats;
}

/** Writes whole lines as entries, in the order given. */
export function writeLines(start: usize, end: usize): void {
  for (let line = start; line < end;) {
    const lineEnd = findByte(line, end, LF);
    const keyEnd = findKeyEnd(line, lineEnd);
    writeEntry(line, <u32>(keyEnd - line), false, keyEnd, <u32>(lineEnd - keyEnd), 1);
    line = lineEnd + 1;
  }
}

// A cursor reads the entries of one run that fall in a range of keys. It is given only blocks that can hold such keys,
// so only its first block can have keys below the range, and only its last can have keys above it.

/**
 * The prefix of a cursor with no entries left. It is above that of any key, so such a cursor loses every comparison.
 */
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
