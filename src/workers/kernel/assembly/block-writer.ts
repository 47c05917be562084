// Encodes records into the blocks of a run. A block is a sequence of entries:
//
//   varint  key length + 1, or 0 for the key of the entry before (never in a block's first entry)
//   bytes   key
//   varint  tail length * 2, plus 1 if a repeat count follows
//   bytes   tail
//   varint  how many times the record repeats, if more than once

import { LF, appendBytes, findByte } from './bytes';
import { writeBlock } from './host';
import { findKeyEnd } from './records';

/** Only a block of one entry is ever larger. */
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

/** Each block has a key in the run's index, so lighter blocks make a finer index. */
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
