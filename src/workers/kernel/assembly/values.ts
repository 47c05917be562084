// The values of one key in the table. Each key has a 32-bit state:
//
//   odd    a number, doubled: the folded total or, without a fold, how often the usual tail was seen
//   even   the address of a List or, under a fold, of a Total; 0 before the first value
//
// The usual tail is the first short one that the task sees, so a counting job, whose every value is "1", needs no
// lists. A value's step is what it adds to an odd state: twice its number under a sum, or 2 for the usual tail.
//
// A list keeps values in arrival order, in chunks that double in size. A value is stored as its length,
// its repeat count and its bytes; a chunk ends with LINK and the address of the next.

import { copyBytes, equalBytes, loadShort } from './bytes';
import { Decimal, NO_FOLD, NO_NUMBER, SUM, foldIntegers, foldInto, parseTail } from './fold';
import { sortsValues } from './records';
import { allocate, reserveForSort } from './slots';
import { ITEM_BYTES } from './sort';

export const VALUE_HEADER_BYTES: u32 = 8;
export const MAX_CHUNK_BYTES: u32 = 2048;
const LINK: u32 = u32.MAX_VALUE;
const MAX_REPEATS: u32 = 1 << 29;
export const MAX_USUAL_TAIL_BYTES: u32 = 7;

/** The step of a value that cannot simply be added to an odd state. Real steps are even. */
export const NO_STEP: i32 = 1;
/** The step of the usual tail, and of a 1 that is summed. */
export const COUNTING_STEP: i32 = 2;

@unmanaged
export class List {
  lastValue: usize;
  chunkEnd: usize;
  chunkBytes: u32;
}

const LIST_HEADER_BYTES = <u32>offsetof<List>();

/** A total that has a fraction, or is too large for a state. */
@unmanaged
export class Total extends Decimal {
  /** The address of a List of the values that are left for JavaScript to fold, or 0. */
  list: usize;
}

export let fold: u32 = NO_FOLD;
export const usualTail = memory.data(32);
export let usualTailLength: u32 = 0;
let hasUsualTail = false;
export let hasTotals = false;

/** The bytes that all listed values would fill as lines. */
export let listedWeight: u64 = 0;

export function openValues(foldKind: u32): void {
  fold = foldKind;
  hasUsualTail = false;
  clearValues();
}

export function clearValues(): void {
  hasTotals = false;
  listedWeight = 0;
}

/** What this tail adds to an odd state, or NO_STEP. Under a fold, `amount` is set to its number. */
export function stepOf(tail: usize, length: u32, amount: Decimal): i32 {
  if (fold != NO_FOLD) {
    inline.always(parseTail(tail, length, amount));
    const isStep = (fold == SUM) & (amount.fraction == 0) & fitsState(amount.whole);
    return select<i32>((<i32>amount.whole) << 1, NO_STEP, isStep);
  }
  if (length > MAX_USUAL_TAIL_BYTES) return NO_STEP;
  if (!hasUsualTail) {
    hasUsualTail = true;
    usualTailLength = length;
    store<u64>(usualTail, loadShort(tail, length));
  }
  return length == usualTailLength && loadShort(tail, length) == load<u64>(usualTail)
    ? COUNTING_STEP
    : NO_STEP;
}

function fitsState(value: i64): bool {
  return <u64>(value + (1 << 30)) < (<u64>1) << 31;
}

export function valueLength(value: usize): u32 {
  return load<u32>(value);
}

export function valueRepeats(value: usize): u32 {
  return load<u32>(value, 4);
}

function followLink(at: usize): usize {
  return load<u32>(at) == LINK ? load<usize>(at, 4) : at;
}

export function firstValue(list: List): usize {
  return followLink(changetype<usize>(list) + LIST_HEADER_BYTES);
}

/** Returns the value after this one, or 0 after the last. */
export function nextValue(list: List, value: usize): usize {
  return value == list.lastValue ? 0 : followLink(value + VALUE_HEADER_BYTES + valueLength(value));
}

function append(list: List, keyLength: u32, tail: usize, length: u32, repeats: u32): void {
  listedWeight += <u64>(keyLength + length + 1) * repeats;
  const last = list.lastValue;
  let at = changetype<usize>(list) + LIST_HEADER_BYTES;
  if (last != 0) {
    const isRepeat = equalBytes(last + VALUE_HEADER_BYTES, valueLength(last), tail, length);
    if (isRepeat && valueRepeats(last) < MAX_REPEATS) {
      store<u32>(last, valueRepeats(last) + repeats, 4);
      return;
    }
    at = last + VALUE_HEADER_BYTES + valueLength(last);
  }
  const bytesWithLink = length + 2 * VALUE_HEADER_BYTES;
  if (at + bytesWithLink > list.chunkEnd) {
    list.chunkBytes = max(bytesWithLink, min(list.chunkBytes << 1, MAX_CHUNK_BYTES));
    const chunk = allocate(list.chunkBytes);
    store<u32>(at, LINK);
    store<u32>(at, <u32>chunk, 4);
    list.chunkEnd = chunk + list.chunkBytes;
    at = chunk;
  }
  store<u32>(at, length);
  store<u32>(at, repeats, 4);
  copyBytes(at + VALUE_HEADER_BYTES, tail, length);
  list.lastValue = at;
  if (sortsValues) reserveForSort(ITEM_BYTES);
}

/**
 * Returns the key's list, creating it if needed. A new list starts with the state's count of the usual tail, and has
 * room for one more tail of `tailLength` bytes.
 */
function listOf(stateAddress: usize, keyLength: u32, tailLength: u32): List {
  const state = load<i32>(stateAddress);
  const isNumber = (state & 1) != 0;
  if (state != 0 && !isNumber) return changetype<List>(<usize>state);
  const chunkBytes =
    tailLength + 2 * VALUE_HEADER_BYTES + (isNumber ? usualTailLength + VALUE_HEADER_BYTES : 0);
  const address = allocate(LIST_HEADER_BYTES + chunkBytes);
  const list = changetype<List>(address);
  list.lastValue = 0;
  list.chunkBytes = chunkBytes;
  list.chunkEnd = address + LIST_HEADER_BYTES + chunkBytes;
  if (isNumber) append(list, keyLength, usualTail, usualTailLength, state >> 1);
  store<u32>(stateAddress, <u32>address);
  return list;
}

/** Returns the key's Total, creating it if needed. A new Total starts with the number in the state. */
function totalOf(stateAddress: usize): Total {
  const state = load<i32>(stateAddress);
  if (state != 0 && (state & 1) == 0) return changetype<Total>(<usize>state);
  const total = changetype<Total>(allocate(<u32>offsetof<Total>()));
  total.whole = state == 0 ? NO_NUMBER : state >> 1;
  total.fraction = 0;
  total.list = 0;
  store<usize>(stateAddress, changetype<usize>(total));
  hasTotals = true;
  return total;
}

export function addFoldedValue(
  stateAddress: usize,
  keyLength: u32,
  tail: usize,
  length: u32,
  whole: i64,
  fraction: i64,
): void {
  const state = load<i32>(stateAddress);
  if (fraction == 0 && fitsState(whole) && (state == 0 || (state & 1) != 0)) {
    const folded = state == 0 ? whole : foldIntegers(fold, state >> 1, whole);
    if (fitsState(folded)) return store<i32>(stateAddress, ((<i32>folded) << 1) | 1);
  }
  const total = totalOf(stateAddress);
  if (foldInto(fold, total, whole, fraction)) return;
  const listAddress = changetype<usize>(total) + offsetof<Total>('list');
  append(listOf(listAddress, keyLength, length), keyLength, tail, length, 1);
}

export function addValue(stateAddress: usize, keyLength: u32, tail: usize, length: u32, step: i32): void {
  if (step != NO_STEP) {
    const state = load<i32>(stateAddress);
    if (state == 0 || ((state & 1) != 0 && state < i32.MAX_VALUE)) {
      store<i32>(stateAddress, (state | 1) + step);
      return;
    }
  }
  append(listOf(stateAddress, keyLength, length), keyLength, tail, length, 1);
}
