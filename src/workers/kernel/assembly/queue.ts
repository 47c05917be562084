// Records wait here on their way into the key table, so that the cache misses of their slots overlap.

import { keepLoads, sharedPrefixLength } from './bytes';
import {
  LONG_KEY,
  LONG_KEY_BYTES,
  LongKey,
  MAX_SHORT_KEY_BYTES,
  SLOT_BYTES,
  Slot,
  hashLongKey,
  hashShift,
  hashSlot,
  headOf,
  restOf,
  slotAt,
  slots,
  slotsEnd,
} from './slots';
import { Queued, addRecord } from './table';

export const QUEUE_LENGTH: u32 = 512;
const QUEUED_BYTES: u32 = 32;
export const queue = memory.data(QUEUE_LENGTH * QUEUED_BYTES, 64);
export const queueLimit = queue + QUEUE_LENGTH * QUEUED_BYTES;

function queuedAt(address: usize): Queued {
  return changetype<Queued>(address);
}

/** Adds records for as long as each only steps the number of a known key. Returns the first other. */
function stepKnownKeys(from: usize, end: usize): usize {
  const first = slots;
  const shift = hashShift;
  const wrap = slotsEnd - slots - 1;
  for (let at = from; at < end; at += QUEUED_BYTES) {
    const record = queuedAt(at);
    let offset = (record.hash >> shift) << 4;
    let slot = slotAt(first + offset);
    while (((slot.head ^ record.head) | (slot.rest ^ record.rest)) != 0) {
      if (slot.rest == 0) return at;
      offset = (offset + SLOT_BYTES) & (<u32>wrap);
      slot = slotAt(first + offset);
    }
    let stateAddress = first + offset + offsetof<Slot>('word');
    if (record.rest >= LONG_KEY) {
      const length = record.keyLength;
      if (sharedPrefixLength(slot.word + LONG_KEY_BYTES, record.key, length) != length) return at;
      stateAddress = slot.word + offsetof<LongKey>('state');
    }
    const state = load<i32>(stateAddress);
    const step = record.step;
    const stepped = state + step;
    const overflow = ((state ^ stepped) & (step ^ stepped)) >>> 31;
    if ((state & stepped & ~overflow & 1) == 0) return at;
    store<i32>(stateAddress, stepped);
  }
  return end;
}

/** Brings the records' slots into the cache, and then the long keys that those point to. */
function touchSlots(end: usize): void {
  const first = slots;
  const shift = hashShift;
  let rests: u32 = 0;
  for (let at = queue; at < end; at += QUEUED_BYTES) {
    rests |= slotAt(first + ((queuedAt(at).hash >> shift) << 4)).rest;
  }
  if (rests < LONG_KEY) return;
  for (let at = queue; at < end; at += QUEUED_BYTES) {
    const slot = slotAt(first + ((queuedAt(at).hash >> shift) << 4));
    rests += load<u8>(slot.word & ((<i32>slot.rest) >> 31), LONG_KEY_BYTES);
  }
  keepLoads(rests);
}

export function drainQueue(end: usize): void {
  touchSlots(end);
  for (let at = stepKnownKeys(queue, end); at < end; at = stepKnownKeys(at + QUEUED_BYTES, end)) {
    addRecord(queuedAt(at));
  }
}

/** `at` is the queue's end, and so is the result. */
export function enqueue(at: usize, key: usize, keyLength: u32, tailLength: u32, step: i32): usize {
  let head: u64;
  let rest: u32;
  if (keyLength <= MAX_SHORT_KEY_BYTES) {
    head = headOf(key, keyLength);
    rest = restOf(key, keyLength);
  } else {
    head = hashLongKey(key, keyLength);
    rest = LONG_KEY | keyLength;
  }
  const record = queuedAt(at);
  record.head = head;
  record.rest = rest;
  record.hash = hashSlot(head, rest);
  record.step = step;
  record.key = key;
  record.keyLength = keyLength;
  record.tailLength = tailLength;
  return at + QUEUED_BYTES;
}
