// Sorts byte strings in place. An item is 16 bytes: a sort prefix, and the string's address and length.
// Items are quicksorted by prefix without branches; those that tie get the prefix of their next bytes,
// past all that they share, and are sorted again. So a long common prefix is read once, not per comparison.

import { PREFIX_BYTES, PREFIX_CONTINUES, keepLoads, sharedPrefixLength, sortPrefix } from './bytes';

export const ITEM_BYTES: u32 = 16;
const INSERTION_SORT_BYTES: u32 = 12 * ITEM_BYTES;
const PREFETCH_BYTES: u32 = 64 * ITEM_BYTES;
const SAMPLED_ITEMS: u32 = 8;

/** Bounds the work that a wrong guess of the shared bytes can waste. */
const MAX_SKIPPED_BYTES: u32 = 48;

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

function randomItem(first: usize, end: usize): Item {
  randomState = randomState * 6364136223846793005 + 1442695040888963407;
  const index = <u32>(((randomState >> 32) * <u64>((end - first) >> 4)) >> 32);
  return itemAt(first + (index << 4));
}

/** Quicksorts items by their prefixes alone. No item's prefix may be below `floor`. */
export function sortByPrefix(first: usize, end: usize, floor: u64): void {
  while (end - first > INSERTION_SORT_BYTES) {
    const a = randomItem(first, end).prefix;
    const b = randomItem(first, end).prefix;
    const pivot = max(min(a, b), min(max(a, b), randomItem(first, end).prefix));
    if (pivot == floor) {
      // The items that equal the smallest prefix are set aside at once, so that many equal prefixes take linear time.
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
function prefetchItems(first: usize, end: usize, depth: u32, length: u32): usize {
  const prefetchedEnd = min(first + PREFETCH_BYTES, end);
  let sum: u32 = 0;
  for (let at = first; at < prefetchedEnd; at += ITEM_BYTES) {
    const from = itemAt(at).start + depth;
    sum += <u32>load<u8>(from) + load<u8>(from + length);
  }
  keepLoads(sum);
  return prefetchedEnd;
}

function sharedAfter(a: Item, b: Item, depth: u32, limit: u32): u32 {
  return sharedPrefixLength(a.start + depth, b.start + depth, min(limit, b.length - depth));
}

/**
 * The items share their first `depth` bytes. This skips any further bytes that all share, loads each item's prefix from
 * there, and returns that new depth. A pass over the strings costs a cache miss for each item, so the depth is guessed
 * from a sample and checked during the pass, which is repeated only if the guess was wrong.
 */
function loadPrefixes(first: usize, end: usize, depth: u32): u32 {
  const leader = itemAt(first);
  let shared = min(leader.length - depth, MAX_SKIPPED_BYTES);
  const samples = min<u32>((<u32>(end - first)) >> 4, SAMPLED_ITEMS);
  for (let sample: u32 = 0; sample < samples && shared != 0; sample++) {
    shared = sharedAfter(leader, randomItem(first + ITEM_BYTES, end), depth, shared);
  }
  let guess: u32;
  do {
    guess = shared;
    for (let at = first; at < end;) {
      for (
        const prefetchedEnd = prefetchItems(at, end, depth, shared + PREFIX_BYTES);
        at < prefetchedEnd;
        at += ITEM_BYTES
      ) {
        const item = itemAt(at);
        shared = sharedAfter(leader, item, depth, shared);
        item.prefix = sortPrefix(item.start + depth + shared, item.length - depth - shared);
      }
    }
  } while (shared != guess);
  return depth + shared;
}

/** Sorts items whose first `depth` bytes are the same. */
export function sortItems(first: usize, end: usize, depth: u32): void {
  while (end - first > ITEM_BYTES) {
    depth = loadPrefixes(first, end, depth) + PREFIX_BYTES;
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
          sortItems(tie, tieEnd, depth);
        }
      }
      tie = tieEnd;
    }
    first = largeTie;
    end = largeTieEnd;
  }
}
