// Groups records by key, and spills a run whenever its region is full. Records are queued 256 at a
// time, so that the cache misses of their slots overlap.

import { allocate, arenaNeeds, clearArena, openArena, promise } from './arena';
import { LF, appendBytes, equalBytes, findByte, keepLoads } from './bytes';
import { rejectBounds, rejectKey } from './host';
import { findKeyEnd, isValidKey } from './records';
import {
  LONG_KEY,
  LONG_KEY_BYTES,
  LongKey,
  MAX_SHORT_KEY_BYTES,
  SLOT_BYTES,
  Slot,
  clearSlots,
  growSlots,
  hashLongKey,
  hashShift,
  hashSlot,
  homeSlot,
  openSlots,
  slotAfter,
  slotAt,
  slots,
  slotsEnd,
} from './slots';
import { ITEM_BYTES } from './sort';
import { writeLoneRecord, writeRun } from './spill';
import { MAX_CHUNK_BYTES, addValue, clearValues, openValues, stepOf } from './values';

@unmanaged
class Queued {
  head: u64;
  rest: u32;
  hash: u32;
  step: i32;
  key: usize;
  keyLength: u32;
  tailLength: u32;
}

const QUEUED_BYTES: u32 = 32;
const QUEUE_BYTES: u32 = 256 * QUEUED_BYTES;
const queue = memory.data(QUEUE_BYTES, 64);

/** For each length of a short key, the bits of a slot's head and rest that the key fills. */
const shortKeyMasks = memory.data(16 * (MAX_SHORT_KEY_BYTES + 1), 16);

/** All that one record can take from the region, besides its own bytes. */
const RECORD_OVERHEAD_BYTES: u32 = MAX_CHUNK_BYTES + 256;

let keyCount: u32 = 0;
let lastLongKey: usize = 0;
let partitionCount: u32 = 0;

/** The tail of every queued record, or 0 if each one's follows its key. */
let sharedTail: usize = 0;

/** `partitions` is 0 unless runs are cut by hash. */
export function openTable(region: usize, regionEnd: usize, fold: u32, partitions: u32, hashSeed: u32): void {
  for (let length: u32 = 0; length <= MAX_SHORT_KEY_BYTES; length++) {
    memory.fill(shortKeyMasks + (length << 4), 0xff, length);
  }
  openArena(region);
  openSlots(regionEnd, hashSeed);
  openValues(fold);
  keyCount = 0;
  lastLongKey = 0;
  partitionCount = partitions;
}

/** Writes what the table holds as a run, and empties it. */
export function spillTable(): void {
  if (keyCount == 0) return;
  writeRun(partitionCount, lastLongKey);
  clearArena();
  clearSlots();
  clearValues();
  keyCount = 0;
  lastLongKey = 0;
}

/** Returns false for a record that even the empty table cannot hold. */
function makeRoom(recordBytes: u32): bool {
  const spareBytes = recordBytes + RECORD_OVERHEAD_BYTES;
  const slotCount = <u32>(slotsEnd - slots) / SLOT_BYTES;
  // Probing stays short up to half full, and bearable up to three quarters.
  const isCrowded = keyCount * 2 >= slotCount && !growSlots(spareBytes) && keyCount * 4 >= slotCount * 3;
  if (isCrowded || arenaNeeds() + spareBytes > slots) spillTable();
  return arenaNeeds() + spareBytes <= slots;
}

/** A key that was cut from a line is valid already. Any other is checked when it is first seen. */
function checkKey(record: Queued): void {
  if (sharedTail != 0 && !isValidKey(record.key, record.keyLength, record.tailLength != 0)) {
    rejectKey(record.key, record.keyLength);
  }
}

/** Returns the address of the key's state, adding the key if it is new. */
function findState(record: Queued): usize {
  const isLong = record.rest >= LONG_KEY;
  let address = homeSlot(record.hash);
  for (; slotAt(address).rest != 0; address = slotAfter(address)) {
    const slot = slotAt(address);
    if (slot.head != record.head || slot.rest != record.rest) continue;
    if (!isLong) return address + offsetof<Slot>('word');
    if (equalBytes(slot.word + LONG_KEY_BYTES, record.keyLength, record.key, record.keyLength)) {
      return slot.word + offsetof<LongKey>('state');
    }
  }
  checkKey(record);
  const slot = slotAt(address);
  slot.head = record.head;
  slot.rest = record.rest;
  keyCount++;
  promise(ITEM_BYTES);
  if (!isLong) return address + offsetof<Slot>('word');
  const stored = allocate(LONG_KEY_BYTES + record.keyLength);
  const longKey = changetype<LongKey>(stored);
  longKey.previous = lastLongKey;
  longKey.length = record.keyLength;
  longKey.state = 0;
  appendBytes(stored + LONG_KEY_BYTES, record.key, record.keyLength);
  lastLongKey = stored;
  slot.word = <u32>stored;
  return stored + offsetof<LongKey>('state');
}

function addRecord(record: Queued): void {
  const tail = sharedTail != 0 ? sharedTail : record.key + record.keyLength;
  if (makeRoom(record.keyLength + record.tailLength)) {
    addValue(findState(record), record.keyLength, tail, record.tailLength, record.step);
  } else {
    checkKey(record);
    writeLoneRecord(partitionCount, record.key, record.keyLength, tail, record.tailLength);
  }
}

/** Adds records for as long as each only steps the number of a known short key. Returns the first other. */
function stepKnownKeys(from: usize, end: usize): usize {
  const first = slots;
  const shift = hashShift;
  const wrap = slotsEnd - slots - 1;
  for (let at = from; at < end; at += QUEUED_BYTES) {
    const record = changetype<Queued>(at);
    let offset = (record.hash >> shift) << 4;
    let slot = slotAt(first + offset);
    while (((slot.head ^ record.head) | (slot.rest ^ record.rest)) != 0) {
      if (slot.rest == 0) return at;
      offset = (offset + SLOT_BYTES) & (<u32>wrap);
      slot = slotAt(first + offset);
    }
    // A long key's word is an even address, so it leaves here as a list does.
    const state = <i32>slot.word;
    const step = record.step;
    const stepped = state + step;
    const overflow = ((state ^ stepped) & (step ^ stepped)) >>> 31;
    if ((state & stepped & ~overflow & 1) == 0) return at;
    slot.word = stepped;
  }
  return end;
}

function drainQueue(end: usize): void {
  const first = slots;
  const shift = hashShift;
  let sum: u32 = 0;
  for (let at = queue; at < end; at += QUEUED_BYTES) {
    sum += slotAt(first + ((changetype<Queued>(at).hash >> shift) << 4)).rest;
  }
  keepLoads(sum);
  for (let at = stepKnownKeys(queue, end); at < end; at = stepKnownKeys(at + QUEUED_BYTES, end)) {
    addRecord(changetype<Queued>(at));
  }
}

function enqueue(at: usize, key: usize, keyLength: u32, tailLength: u32, step: i32): usize {
  let head: u64;
  let rest: u32;
  if (keyLength <= MAX_SHORT_KEY_BYTES) {
    const mask = shortKeyMasks + (keyLength << 4);
    head = load<u64>(key) & load<u64>(mask);
    rest = (load<u32>(key, 8) & load<u32>(mask, 8)) | ((keyLength + 1) << 24);
  } else {
    head = hashLongKey(key, keyLength);
    rest = LONG_KEY | keyLength;
  }
  const record = changetype<Queued>(at);
  record.head = head;
  record.rest = rest;
  record.hash = hashSlot(head, rest);
  record.step = step;
  record.key = key;
  record.keyLength = keyLength;
  record.tailLength = tailLength;
  if (at + QUEUED_BYTES < queue + QUEUE_BYTES) return at + QUEUED_BYTES;
  drainQueue(queue + QUEUE_BYTES);
  return queue;
}

/** Adds whole lines. */
export function addLines(start: usize, end: usize): void {
  sharedTail = 0;
  let queueEnd = queue;
  for (let line = start; line < end;) {
    const lineEnd = findByte(line, end, LF);
    const keyEnd = findKeyEnd(line, lineEnd);
    const tailLength = <u32>(lineEnd - keyEnd);
    queueEnd = inline.always(
      enqueue(queueEnd, line, <u32>(keyEnd - line), tailLength, inline.always(stepOf(keyEnd, tailLength))),
    );
    line = lineEnd + 1;
  }
  drainQueue(queueEnd);
}

/** Adds a record for each pair of offsets into `text`, all with one tail. */
export function addKeys(
  text: usize,
  textLength: u32,
  bounds: usize,
  boundsEnd: usize,
  tail: usize,
  tailLength: u32,
): void {
  sharedTail = tail;
  const step = stepOf(tail, tailLength);
  let queueEnd = queue;
  for (let pair = bounds; pair < boundsEnd; pair += 8) {
    const start = load<u32>(pair);
    const end = load<u32>(pair, 4);
    if (start > end || end > textLength) rejectBounds(start, end);
    queueEnd = inline.always(enqueue(queueEnd, text + start, end - start, tailLength, step));
  }
  drainQueue(queueEnd);
}
