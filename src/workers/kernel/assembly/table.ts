// The key table: it groups records by key, and spills a run whenever its region is full. ./slots.ts shows its layout.

import { appendBytes, equalBytes } from './bytes';
import { checkValue, rejectKey } from './callbacks';
import { NO_FOLD, NO_NUMBER } from './fold';
import { evictAllHotKeys, forgetHotKeys } from './hot-keys';
import { isValidKey } from './records';
import {
  LONG_KEY,
  LONG_KEY_BYTES,
  LongKey,
  SLOT_BYTES,
  Slot,
  allocate,
  arenaReservedEnd,
  clearArena,
  clearSlots,
  growSlots,
  homeSlot,
  openArena,
  openSlots,
  reserveForSort,
  slotAfter,
  slotAt,
  slots,
  slotsEnd,
} from './slots';
import { ITEM_BYTES } from './sort';
import { writeLoneRecord, writeRun } from './spill';
import { MAX_CHUNK_BYTES, addFoldedValue, addValue, clearValues, fold, openValues } from './values';

@unmanaged
export class QueuedRecord {
  head: u64;
  rest: u32;
  hash: u32;
  step: i32;
  key: usize;
  keyLength: u32;
  tailLength: u32;
}

/** The most that one record can take from the region, besides its own bytes. */
const RECORD_OVERHEAD_BYTES: u32 = MAX_CHUNK_BYTES + 256;

let keyCount: u32 = 0;
let lastLongKey: usize = 0;
let partitionCount: u32 = 0;

/** The tail that all queued records share, or 0 if each record's tail follows its key. */
let sharedTail: usize = 0;

export function shareTail(tail: usize): void {
  sharedTail = tail;
}

/** `partitions` is 0 unless runs are cut by hash. */
export function openTable(
  region: usize,
  regionEnd: usize,
  foldKind: u32,
  partitions: u32,
  hashSeed: u32,
): void {
  forgetHotKeys();
  openArena(region);
  openSlots(regionEnd, hashSeed);
  openValues(foldKind);
  keyCount = 0;
  lastLongKey = 0;
  partitionCount = partitions;
}

/** Writes what the table holds as a run, and empties it. */
export function spillTable(): void {
  if (keyCount == 0) return;
  evictAllHotKeys();
  writeRun(partitionCount, lastLongKey);
  clearArena();
  clearSlots();
  clearValues();
  keyCount = 0;
  lastLongKey = 0;
}

/** Grows or spills the table as needed. Returns false for a record that even the empty table cannot hold. */
function makeRoom(recordBytes: u32): bool {
  const spareBytes = recordBytes + RECORD_OVERHEAD_BYTES;
  const slotCount = <u32>(slotsEnd - slots) / SLOT_BYTES;
  // Probing stays short up to half full, and bearable up to three quarters.
  const isCrowded = keyCount * 2 >= slotCount && !growSlots(spareBytes) && keyCount * 4 >= slotCount * 3;
  if (isCrowded || arenaReservedEnd() + spareBytes > slots) spillTable();
  return arenaReservedEnd() + spareBytes <= slots;
}

/** Checks a new key that came through `addKeys`. A key that was cut from a line is valid already. */
function checkKey(record: QueuedRecord): void {
  if (sharedTail != 0 && !isValidKey(record.key, record.keyLength, record.tailLength != 0)) {
    rejectKey(record.key, record.keyLength);
  }
}

/** Returns the address of the key's state, adding the key if it is new. */
function findState(record: QueuedRecord): usize {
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
  reserveForSort(ITEM_BYTES);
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

/** Under a fold, `whole` and `fraction` are the record's number. */
export function addRecord(record: QueuedRecord, whole: i64, fraction: i64): void {
  const tail = sharedTail != 0 ? sharedTail : record.key + record.keyLength;
  const isText = fold != NO_FOLD && whole == NO_NUMBER;
  if (isText && !checkValue(record.key, record.keyLength, tail, record.tailLength)) return;
  if (!makeRoom(record.keyLength + record.tailLength)) {
    checkKey(record);
    writeLoneRecord(partitionCount, record.key, record.keyLength, tail, record.tailLength);
    return;
  }
  const state = findState(record);
  if (fold == NO_FOLD) addValue(state, record.keyLength, tail, record.tailLength, record.step);
  else addFoldedValue(state, record.keyLength, tail, record.tailLength, whole, fraction);
}
