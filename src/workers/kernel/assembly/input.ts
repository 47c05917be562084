// Takes records into the key table, either as lines or as the bounds of keys. A record that only adds one to its key's
// count takes a fast path, through the hot keys.
//
// V8 keeps a loop's variables in registers only if the loop makes no call. So a batch passes through several
// short loops in turn, and not through one that does it all.

import { LF, findByte, keepLoads, loadShort, sharedPrefixLength } from './bytes';
import { rejectBounds } from './callbacks';
import { Decimal, NO_FOLD, decimalAt, foldInto } from './fold';
import { evictHotKey, countHotKeys, hasHotKeys, promoteIfHotter } from './hot-keys';
import { findKeyEnd, separator, separatorLength } from './records';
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
import { QueuedRecord, addRecord, shareTail } from './table';
import {
  COUNTING_STEP,
  List,
  MAX_USUAL_TAIL_BYTES,
  NO_STEP,
  fold,
  hasTotals,
  listedWeight,
  stepOf,
} from './values';

// Records wait in a queue on their way into the key table, so that the cache misses of their slots overlap. The queue
// is an array of 32-byte QueuedRecords. A second array of the same size follows it. Under a fold, that holds the number
// of each record that has no step (./values.ts explains steps), at the same offset as the record.

const QUEUE_LENGTH: u32 = 512;
const QUEUED_BYTES: u32 = 32;
const QUEUE_BYTES: u32 = QUEUE_LENGTH * QUEUED_BYTES;
const queue = memory.data(2 * QUEUE_BYTES, 64);
const queueLimit = queue + QUEUE_BYTES;

/** Lists that hold less than this stay in the cache by themselves. */
const MAX_CACHED_WEIGHT: u64 = 1 << 20;
/** It keeps a load from passing the slots, which follow the lists. */
const MAX_PREFETCHED_BYTES: u32 = 128;

function queuedAt(address: usize): QueuedRecord {
  return changetype<QueuedRecord>(address);
}

function amountAt(address: usize): Decimal {
  return decimalAt(address + QUEUE_BYTES);
}

function wholeAt(address: usize): i64 {
  const step = queuedAt(address).step;
  return select<i64>(amountAt(address).whole, step >> 1, step == NO_STEP);
}

function fractionAt(address: usize): i64 {
  return select<i64>(amountAt(address).fraction, 0, queuedAt(address).step == NO_STEP);
}

/**
 * Adds queued records for as long as each only changes the number of a known key. Returns the first that does more.
 * `foldsTotals` is a constant in each caller, so that the loop for counting is compiled without the code for totals.
 */
function updateKnownKeys(from: usize, end: usize, foldsTotals: bool): usize {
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
    if (foldsTotals && (state & 1) == 0) {
      if (inline.always(foldInto(fold, decimalAt(state), wholeAt(at), fractionAt(at)))) continue;
      return at;
    }
    const step = record.step;
    const stepped = state + step;
    const overflow = ((state ^ stepped) & (step ^ stepped)) >>> 31;
    if ((state & stepped & ~overflow & 1) == 0) return at;
    store<i32>(stateAddress, stepped);
  }
  return end;
}

function stepKnownKeys(from: usize, end: usize): usize {
  return inline.always(updateKnownKeys(from, end, false));
}

function foldKnownKeys(from: usize, end: usize): usize {
  return inline.always(updateKnownKeys(from, end, true));
}

/** Brings the records' slots into the cache, and then the long keys and the totals that those point to. */
function prefetchSlots(end: usize): void {
  const first = slots;
  const shift = hashShift;
  let rests: u32 = 0;
  for (let at = queue; at < end; at += QUEUED_BYTES) {
    rests |= slotAt(first + ((queuedAt(at).hash >> shift) << 4)).rest;
  }
  if (hasTotals) {
    for (let at = queue; at < end; at += QUEUED_BYTES) {
      const word = slotAt(first + ((queuedAt(at).hash >> shift) << 4)).word;
      rests += load<u8>(word & ((word & 1) - 1), LONG_KEY_BYTES);
    }
    return keepLoads(rests);
  }
  if (rests < LONG_KEY) return;
  for (let at = queue; at < end; at += QUEUED_BYTES) {
    const slot = slotAt(first + ((queuedAt(at).hash >> shift) << 4));
    rests += load<u8>(slot.word & ((<i32>slot.rest) >> 31), LONG_KEY_BYTES);
  }
  keepLoads(rests);
}

/** The list in a record's home slot, which is most likely that of its key, or 0. There must be no fold. */
function likelyList(at: usize): usize {
  const slot = slotAt(slots + ((queuedAt(at).hash >> hashShift) << 4));
  const state = slot.rest >= LONG_KEY ? changetype<LongKey>(<usize>slot.word).state : <i32>slot.word;
  return <usize>(state & ((state & 1) - 1));
}

/** Brings the records' lists into the cache, and then the ends of those, where their values will go. */
function prefetchLists(end: usize): void {
  let sum: u32 = 0;
  for (let at = queue; at < end; at += QUEUED_BYTES) sum += load<u8>(inline.always(likelyList(at)));
  for (let at = queue; at < end; at += QUEUED_BYTES) {
    const list = inline.always(likelyList(at));
    const last = select<usize>(changetype<List>(list).lastValue, 0, list != 0);
    // The last value is taken to be as long as the new one.
    const length = min(queuedAt(at).tailLength, MAX_PREFETCHED_BYTES);
    sum += load<u8>(last) + load<u8>(last + length) + load<u8>(last + 2 * length);
  }
  keepLoads(sum);
}

function drainQueue(end: usize): void {
  prefetchSlots(end);
  if (fold == NO_FOLD && listedWeight > MAX_CACHED_WEIGHT) prefetchLists(end);
  for (let at = queue; at < end; at += QUEUED_BYTES) {
    at = hasTotals ? foldKnownKeys(at, end) : stepKnownKeys(at, end);
    if (at < end) addRecord(queuedAt(at), wholeAt(at), fractionAt(at));
  }
}

/** Adds a record at `at`, which is the queue's end, and returns the new end. */
function enqueue(at: usize, key: usize, keyLength: u32, tailLength: u32, step: i32): usize {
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

// The rest of this file takes records in, and passes them to the hot keys or to the queue.

/** Bounds are pairs of offsets into a text: a key's start, and its end. */
const PAIR_BYTES: u32 = 8;
const BATCH_BYTES: u32 = QUEUE_LENGTH * PAIR_BYTES;
const lineBounds = memory.data(BATCH_BYTES, 64);
const coldBounds = memory.data(BATCH_BYTES, 64);

/** How many lines the current call of `addLines` has counted on the fast path. */
let countedLines: u32 = 0;

/** One cold record in 32 is tried for promotion, so the commoner a key is, the sooner it becomes hot. */
const PROMOTION_STRIDE_BYTES: u32 = 32 * PAIR_BYTES;

function queueKeys(text: usize, bounds: usize, boundsEnd: usize, tailLength: u32, step: i32): usize {
  let queueEnd = queue;
  for (let pair = bounds; pair < boundsEnd; pair += PAIR_BYTES) {
    const start = load<u32>(pair);
    queueEnd = inline.always(enqueue(queueEnd, text + start, load<u32>(pair, 4) - start, tailLength, step));
  }
  return queueEnd;
}

/** Adds one to the count of each key. The bounds must fit in one batch. */
function countKeys(text: usize, bounds: usize, boundsEnd: usize, tailLength: u32): void {
  const coldEnd = countHotKeys(text, bounds, boundsEnd, coldBounds);
  drainQueue(queueKeys(text, coldBounds, coldEnd, tailLength, COUNTING_STEP));
  for (let pair = coldBounds; pair < coldEnd; pair += PROMOTION_STRIDE_BYTES) {
    promoteIfHotter(text + load<u32>(pair), load<u32>(pair, 4) - load<u32>(pair));
  }
}

function matchMask(bytes: v128, wanted: v128): u32 {
  return i8x16.bitmask(i8x16.eq(bytes, wanted));
}

/** Writes the bounds of one batch of keys, for as long as the lines have this tail. Returns their end. */
function findKeyBounds(line: usize, end: usize, tail: u64, tailLength: u32): usize {
  const lineFeeds = i8x16.splat(LF);
  const separators = separatorLength == 0 ? lineFeeds : v128.load8_splat(separator);
  const ending = tail | ((<u64>LF) << (tailLength << 3));
  const endingMask = u64.MAX_VALUE >> ((MAX_USUAL_TAIL_BYTES - tailLength) << 3);
  let pair = lineBounds;
  for (let at = line; at < end && pair < lineBounds + BATCH_BYTES;) {
    const bytes = v128.load(at);
    const keyEnds = matchMask(bytes, lineFeeds) | matchMask(bytes, separators);
    if (keyEnds == 0) {
      at += 16;
      continue;
    }
    at += ctz(keyEnds);
    if ((load<u64>(at) & endingMask) != ending) break;
    store<u32>(pair, line);
    store<u32>(pair, at, 4);
    pair += PAIR_BYTES;
    at += tailLength + 1;
    line = at;
  }
  return pair;
}

/**
 * The fast path. If the first line's tail only adds one to a count, this counts lines for as long as they have that
 * tail. Returns the first line that it did not count.
 */
function countLines(line: usize, end: usize): usize {
  const lineEnd = findByte(line, end, LF);
  const keyEnd = findKeyEnd(line, lineEnd);
  const tailLength = <u32>(lineEnd - keyEnd);
  if (tailLength > MAX_USUAL_TAIL_BYTES || stepOf(keyEnd, tailLength, amountAt(queue)) != COUNTING_STEP)
    return line;
  const tail = loadShort(keyEnd, tailLength);
  while (true) {
    const boundsEnd = findKeyBounds(line, end, tail, tailLength);
    if (boundsEnd == lineBounds) return line;
    countKeys(0, lineBounds, boundsEnd, tailLength);
    countedLines += <u32>(boundsEnd - lineBounds) / PAIR_BYTES;
    line = load<u32>(boundsEnd - 4) + tailLength + 1;
  }
}

/** Queues a record that missed the fast path, and drains the queue if it is full. Returns the queue's new end. */
function addUncounted(queueEnd: usize, key: usize, keyLength: u32, tailLength: u32, step: i32): usize {
  if (hasHotKeys) evictHotKey(key, keyLength);
  queueEnd = inline.always(enqueue(queueEnd, key, keyLength, tailLength, step));
  if (queueEnd < queueLimit) return queueEnd;
  drainQueue(queueEnd);
  return queue;
}

/** Adds whole lines, and returns how many they are. */
export function addLines(start: usize, end: usize): u32 {
  if (start == end) return 0;
  shareTail(0);
  countedLines = 0;
  let otherLines: u32 = 0;
  let queueEnd = queue;
  for (let line = countLines(start, end); line < end; otherLines++) {
    const lineEnd = findByte(line, end, LF);
    const keyEnd = findKeyEnd(line, lineEnd);
    const tailLength = <u32>(lineEnd - keyEnd);
    const step = inline.always(stepOf(keyEnd, tailLength, amountAt(queueEnd)));
    queueEnd = inline.always(addUncounted(queueEnd, line, <u32>(keyEnd - line), tailLength, step));
    line = lineEnd + 1;
  }
  drainQueue(queueEnd);
  return countedLines + otherLines;
}

/** Returns the first pair that is not within the text, or `boundsEnd` if all are. */
function findBadBounds(bounds: usize, boundsEnd: usize, textLength: u32): usize {
  let pair = bounds;
  while (pair < boundsEnd && load<u32>(pair) <= load<u32>(pair, 4) && load<u32>(pair, 4) <= textLength) {
    pair += PAIR_BYTES;
  }
  return pair;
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
  const bad = findBadBounds(bounds, boundsEnd, textLength);
  if (bad < boundsEnd) rejectBounds(load<u32>(bad), load<u32>(bad, 4));
  shareTail(tail);
  const step = stepOf(tail, tailLength, amountAt(queue));
  if (step == COUNTING_STEP) {
    for (let batch = bounds; batch < boundsEnd; batch += BATCH_BYTES) {
      countKeys(text, batch, min(batch + BATCH_BYTES, boundsEnd), tailLength);
    }
    return;
  }
  const amount = v128.load(changetype<usize>(amountAt(queue)));
  let queueEnd = queue;
  for (let pair = bounds; pair < boundsEnd; pair += PAIR_BYTES) {
    const start = load<u32>(pair);
    v128.store(changetype<usize>(amountAt(queueEnd)), amount);
    queueEnd = inline.always(
      addUncounted(queueEnd, text + start, load<u32>(pair, 4) - start, tailLength, step),
    );
  }
  drainQueue(queueEnd);
}
