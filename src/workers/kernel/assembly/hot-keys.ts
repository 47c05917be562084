// A small table in front of the key table, for the short keys that are counted most. In real text a few thousand words
// make up most records. Here they fit in the processor's cache, while in the key table each would be on a memory page
// of its own.
//
// Slots have the layout shown in ./slots.ts. A key can be in only one slot, so there is no probing. While a key is hot,
// its state is here, and its slot in the key table is out of date. No record of a hot key is ever in the queue, so each
// key's values keep their order.

import { MAX_SHORT_KEY_BYTES, SLOT_BYTES, Slot, findShortKey, headOf, restOf, slotAt } from './slots';
import { COUNTING_STEP } from './values';

const HOT_SLOT_BITS: u32 = 14;
const HOT_BYTES: u32 = SLOT_BYTES << HOT_SLOT_BITS;
const hotSlots = memory.data(HOT_BYTES, 64);

/** The state of a key that was counted four times. Rarer keys are not worth moving. */
const MIN_HOT_STATE: i32 = 4 * COUNTING_STEP + 1;

/** Counting does not check for overflow. Instead, after this many counts, the keys that are near it are evicted. */
const MAX_UNCHECKED_STEPS: u32 = 1 << 22;
const MAX_HOT_STATE: i32 = i32.MAX_VALUE - 2 * MAX_UNCHECKED_STEPS * COUNTING_STEP;

export let hasHotKeys = false;
let uncheckedSteps: u32 = 0;

/** This hash needs no random seed, because keys that collide here only miss the fast path. */
function hotSlotOf(head: u64, rest: u32): Slot {
  const hash = (head ^ ((<u64>rest) << 19)) * 0x9e37_79b9_7f4a_7c15;
  return slotAt(hotSlots + ((<u32>(hash >> (64 - HOT_SLOT_BITS))) << 4));
}

/** Empties the slot. If it holds a key, that key's state is written back to the key table. */
function evict(hot: Slot): void {
  if (hot.rest == 0) return;
  findShortKey(hot.head, hot.rest).word = hot.word;
  v128.store(changetype<usize>(hot), i32x4.splat(0));
}

export function evictHotKey(key: usize, length: u32): void {
  if (length <= MAX_SHORT_KEY_BYTES) evict(hotSlotOf(headOf(key, length), restOf(key, length)));
}

export function evictAllHotKeys(): void {
  if (!hasHotKeys) return;
  for (let at = hotSlots; at < hotSlots + HOT_BYTES; at += SLOT_BYTES) evict(slotAt(at));
  hasHotKeys = false;
}

/** Drops the hot keys that a failed task may have left, without writing them back. */
export function forgetHotKeys(): void {
  if (hasHotKeys) memory.fill(hotSlots, 0, HOT_BYTES);
  hasHotKeys = false;
}

/** Makes the key hot if its count is at least that of the key now in its slot. The queue must be empty. */
export function promoteIfHotter(key: usize, length: u32): void {
  if (length > MAX_SHORT_KEY_BYTES) return;
  const head = headOf(key, length);
  const rest = restOf(key, length);
  const hot = hotSlotOf(head, rest);
  if (hot.head == head && hot.rest == rest) return;
  const slot = findShortKey(head, rest);
  const state = <i32>slot.word;
  if ((state & 1) == 0 || state < max(<i32>hot.word, MIN_HOT_STATE) || state >= MAX_HOT_STATE) return;
  evict(hot);
  v128.store(changetype<usize>(hot), v128.load(changetype<usize>(slot)));
  hasHotKeys = true;
}

function evictLargeStates(): void {
  for (let at = hotSlots; at < hotSlots + HOT_BYTES; at += SLOT_BYTES) {
    if (<i32>slotAt(at).word >= MAX_HOT_STATE) evict(slotAt(at));
  }
  uncheckedSteps = 0;
}

/**
 * Counts the hot keys among these pairs of offsets into `text`. Copies the other pairs to `cold`, and returns their
 * end. The loop has no branch on whether a key is hot, because the processor could not predict it.
 */
export function countHotKeys(text: usize, bounds: usize, boundsEnd: usize, cold: usize): usize {
  uncheckedSteps += (<u32>(boundsEnd - bounds)) >> 3;
  if (uncheckedSteps > MAX_UNCHECKED_STEPS) evictLargeStates();
  for (let pair = bounds; pair < boundsEnd; pair += 8) {
    const start = load<u32>(pair);
    // A long key's length is capped at one more than a short key can have, so it matches no hot key.
    const length = min(load<u32>(pair, 4) - start, MAX_SHORT_KEY_BYTES + 1);
    const head = headOf(text + start, length);
    const rest = restOf(text + start, length);
    const hot = hotSlotOf(head, rest);
    const isHot = <u32>(((hot.head ^ head) | (hot.rest ^ rest)) == 0);
    hot.word += isHot * COUNTING_STEP;
    store<u64>(cold, load<u64>(pair));
    cold += 8 - (isHot << 3);
  }
  return cold;
}
