// Sorts byte strings in place. An item is 16 bytes: a sort prefix, and the string's address and length.
// Items are quicksorted by prefix without branches; those that tie get the prefix of their next bytes,
// past all that they share, and are sorted again. So a long common prefix is read once, not per comparison.

import { PREFIX_BYTES, PREFIX_CONTINUES, keepLoads, sharedPrefixLength, sortPrefix } from './bytes';

export const ITEM_BYTES: u32 = 16;
const INSERTION_SORT_BYTES: u32 = 12 * ITEM_BYTES;
const TOUCH_BYTES: u32 = 64 * ITEM_BYTES;

@unmanaged
export class Item {
  prefix: u64;
  start: usize;
  length: u32;
}

export function itemAt(address: usize): Item {
  return changetype<Item>(address);
}

function insertionSort(first: usize, end: usize): void {
  for (let next = first + ITEM_BYTES; next < end; next += ITEM_BYTES) {
    const item = v128.load(next);
    const prefix = itemAt(next).prefix;
    let hole = next;
    for (; hole > first && itemAt(hole - ITEM_BYTES).prefix > prefix; hole -= ITEM_BYTES) {
      v128.store(hole, v128.load(hole - ITEM_BYTES));
    }
    v128.store(hole, item);
  }
}

/** Moves the items below `pivot` to the front, and returns their end. */
function partition(first: usize, end: usize, pivot: u64): usize {
  let boundary = first;
  for (let at = first; at < end; at += ITEM_BYTES) {
    const item = v128.load(at);
    const isBelow = itemAt(at).prefix < pivot;
    v128.store(at, v128.load(boundary));
    v128.store(boundary, item);
    boundary += (<u32>isBelow) << 4;
  }
  return boundary;
}

let randomState: u64 = 1;

function randomPrefix(first: usize, end: usize): u64 {
  randomState = randomState * 6364136223846793005 + 1442695040888963407;
  const index = <u32>(((randomState >> 32) * <u64>((end - first) >> 4)) >> 32);
  return itemAt(first + (index << 4)).prefix;
}

/** `floor` is a prefix that no item is below. */
export function sortByPrefix(first: usize, end: usize, floor: u64): void {
  while (end - first > INSERTION_SORT_BYTES) {
    const a = randomPrefix(first, end);
    const b = randomPrefix(first, end);
    const pivot = max(min(a, b), min(max(a, b), randomPrefix(first, end)));
    if (pivot == floor) {
      // Setting aside all the items equal to the smallest keeps repeated prefixes linear.
      first = partition(first, end, pivot + 1);
      continue;
    }
    const boundary = partition(first, end, pivot);
    // Recursing into the smaller side bounds the stack.
    if (boundary - first < end - boundary) {
      sortByPrefix(first, boundary, floor);
      first = boundary;
      floor = pivot;
    } else {
      sortByPrefix(boundary, end, pivot);
      end = boundary;
    }
  }
  insertionSort(first, end);
}

/** The end of the items that have the same prefix as `first`. */
export function endOfTie(first: usize, end: usize): usize {
  const prefix = itemAt(first).prefix;
  let at = first + ITEM_BYTES;
  while (at < end && itemAt(at).prefix == prefix) at += ITEM_BYTES;
  return at;
}

/** Brings the strings of the next few items into the cache, and returns the end of those items. */
export function touchItems(first: usize, end: usize, depth: u32): usize {
  const touchedEnd = min(first + TOUCH_BYTES, end);
  let sum: u32 = 0;
  for (let at = first; at < touchedEnd; at += ITEM_BYTES) sum += load<u8>(itemAt(at).start + depth);
  keepLoads(sum);
  return touchedEnd;
}

/** Gives each item the prefix of its bytes from `depth` on. */
export function loadPrefixes(first: usize, end: usize, depth: u32): void {
  for (let at = first; at < end;) {
    for (const touchedEnd = touchItems(at, end, depth); at < touchedEnd; at += ITEM_BYTES) {
      const item = itemAt(at);
      item.prefix = sortPrefix(item.start + depth, item.length - depth);
    }
  }
}

/** How many bytes past `depth` all the items share, if that is enough to be worth skipping. */
function skippableBytes(first: usize, end: usize, depth: u32): u32 {
  const leader = itemAt(first);
  let shared = leader.length - depth;
  for (let at = first + ITEM_BYTES; at < end && shared >= PREFIX_BYTES; at += ITEM_BYTES) {
    const item = itemAt(at);
    shared = sharedPrefixLength(leader.start + depth, item.start + depth, min(shared, item.length - depth));
  }
  return shared >= PREFIX_BYTES ? shared : 0;
}

/** Moves the prefixes of tied items past the tie, and returns their new depth. */
function deepen(first: usize, end: usize, depth: u32): u32 {
  depth += PREFIX_BYTES;
  depth += skippableBytes(first, end, depth);
  loadPrefixes(first, end, depth);
  return depth;
}

/** Sorts items that share their first `depth` bytes, and hold the prefixes of the bytes after those. */
export function sortItems(first: usize, end: usize, depth: u32): void {
  while (end - first > ITEM_BYTES) {
    sortByPrefix(first, end, 0);
    // A tie of more than half of the items is left to this loop, which bounds the stack.
    let largeTie = end;
    let largeTieEnd = end;
    for (let tie = first; tie < end;) {
      const tieEnd = endOfTie(tie, end);
      if (tieEnd - tie > ITEM_BYTES && <u8>itemAt(tie).prefix == PREFIX_CONTINUES) {
        if (tieEnd - tie > (end - first) >> 1) {
          largeTie = tie;
          largeTieEnd = tieEnd;
        } else {
          sortItems(tie, tieEnd, deepen(tie, tieEnd, depth));
        }
      }
      tie = tieEnd;
    }
    if (largeTie == end) return;
    first = largeTie;
    end = largeTieEnd;
    depth = deepen(first, end, depth);
  }
}
