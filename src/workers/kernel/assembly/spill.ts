// Writes the key table out as a run: by hash partition if there are any, then by key.

import { closeBlock, limitBlockWeight, writeEntry } from './blocks';
import { keepLoads } from './bytes';
import { beginPartition, endRun } from './callbacks';
import { NO_FOLD, NO_NUMBER, appendDecimalTail } from './fold';
import { keysHoldPartitions, sortsValues } from './records';
import {
  LONG_KEY,
  LONG_KEY_BYTES,
  LongKey,
  MAX_SHORT_KEY_BYTES,
  SLOT_BYTES,
  Slot,
  arenaTop,
  slotAt,
  slots,
  slotsEnd,
} from './slots';
import { ITEM_BYTES, Item, endOfTie, itemAt, sortByPrefix, sortItems } from './sort';
import {
  List,
  Total,
  VALUE_HEADER_BYTES,
  firstValue,
  fold,
  listedWeight,
  nextValue,
  usualTail,
  usualTailLength,
  valueLength,
  valueRepeats,
} from './values';

const PREFETCH_BYTES: u32 = 32 * ITEM_BYTES;
const totalTail = memory.data(160);

let itemsEnd: usize = 0;
let minBlocksPerRun: u64 = 1;

export function setMinBlocksPerRun(count: u32): void {
  minBlocksPerRun = count;
}

function stateOf(key: Item): i32 {
  const inLongKey = key.start - LONG_KEY_BYTES + offsetof<LongKey>('state');
  return load<i32>(
    select<usize>(inLongKey, key.start + offsetof<Slot>('word'), key.length > MAX_SHORT_KEY_BYTES),
  );
}

/** Uses Hadoop's hash, so that a key goes to the same partition as in Hadoop. */
function partitionOf(key: usize, length: u32, partitions: u32): u32 {
  if (keysHoldPartitions) return (((<u32>load<u8>(key)) & 0x7f) << 7) | ((<u32>load<u8>(key, 1)) & 0x7f);
  let hash: i32 = 1;
  for (let at = key; at < key + length; at++) hash = hash * 31 + load<i8>(at);
  return <u32>(hash & i32.MAX_VALUE) % partitions;
}

/** Makes a sort item of each key, above the arena's top. It visits keys in memory order, for speed. */
function collectKeys(lastLongKey: usize): void {
  let at = arenaTop;
  for (let address = slots; address < slotsEnd; address += SLOT_BYTES) {
    const rest = slotAt(address).rest;
    itemAt(at).start = address;
    itemAt(at).length = (rest >> 24) - 1;
    at += (<u32>(rest - 1 < LONG_KEY - 1)) << 4;
  }
  for (let key = lastLongKey; key != 0; key = changetype<LongKey>(key).previous, at += ITEM_BYTES) {
    itemAt(at).start = key + LONG_KEY_BYTES;
    itemAt(at).length = changetype<LongKey>(key).length;
  }
  itemsEnd = at;
}

/** Estimates how many bytes the table's records would fill as lines. */
function weighKeys(): u64 {
  let weight = listedWeight;
  for (let at = arenaTop; at < itemsEnd; at += ITEM_BYTES) {
    const key = itemAt(at);
    const state = stateOf(key);
    const lines = fold != NO_FOLD ? 1 : (state & 1) * (state >> 1);
    weight += <u64>(key.length + usualTailLength + 1) * lines;
  }
  return weight;
}

function writeTotal(key: Item, whole: i64, fraction: i64): void {
  const length = <u32>(appendDecimalTail(totalTail, whole, fraction) - totalTail);
  writeEntry(key.start, key.length, false, totalTail, length, 1);
}

function writeValue(key: Item, isSameKey: bool, value: usize): void {
  writeEntry(
    key.start,
    key.length,
    isSameKey,
    value + VALUE_HEADER_BYTES,
    valueLength(value),
    valueRepeats(value),
  );
}

function writeSortedValues(key: Item, list: List): void {
  let end = itemsEnd;
  for (let value = firstValue(list); value != 0; value = nextValue(list, value), end += ITEM_BYTES) {
    itemAt(end).start = value + VALUE_HEADER_BYTES;
    itemAt(end).length = valueLength(value);
  }
  sortItems(itemsEnd, end, 0);
  for (let at = itemsEnd; at < end; at += ITEM_BYTES) {
    writeValue(key, at != itemsEnd, itemAt(at).start - VALUE_HEADER_BYTES);
  }
}

function writeKey(key: Item): void {
  const state = stateOf(key);
  if ((state & 1) != 0) {
    if (fold != NO_FOLD) writeTotal(key, state >> 1, 0);
    else writeEntry(key.start, key.length, false, usualTail, usualTailLength, state >> 1);
    return;
  }
  let list = changetype<List>(<usize>state);
  if (fold != NO_FOLD) {
    const total = changetype<Total>(<usize>state);
    if (total.whole != NO_NUMBER) writeTotal(key, total.whole, total.fraction);
    if (total.list == 0) return;
    list = changetype<List>(total.list);
  }
  if (sortsValues) return writeSortedValues(key, list);
  const first = firstValue(list);
  for (let value = first; value != 0; value = nextValue(list, value)) writeValue(key, value != first, value);
}

/** Brings keys, and what usually follows them, into the cache. */
function prefetchKeys(first: usize, end: usize): void {
  let sum: u32 = 0;
  for (let at = first; at < end; at += ITEM_BYTES) {
    const key = itemAt(at);
    sum += stateOf(key) + load<u8>(key.start + (key.length >> 1)) + load<u8>(key.start + key.length);
  }
  for (let at = first; at < end; at += ITEM_BYTES) {
    const state = stateOf(itemAt(at));
    const list = select<usize>(at, state, (state & 1) != 0);
    sum += load<u8>(list) + load<u8>(list, 63);
  }
  keepLoads(sum);
}

function writeKeys(first: usize, end: usize): void {
  sortItems(first, end, 0);
  for (let at = first; at < end;) {
    const prefetchedEnd = min(at + PREFETCH_BYTES, end);
    for (prefetchKeys(at, prefetchedEnd); at < prefetchedEnd; at += ITEM_BYTES) writeKey(itemAt(at));
  }
  closeBlock();
}

function writePartitions(partitions: u32): void {
  for (let at = arenaTop; at < itemsEnd; at += ITEM_BYTES) {
    itemAt(at).prefix = partitionOf(itemAt(at).start, itemAt(at).length, partitions);
  }
  sortByPrefix(arenaTop, itemsEnd, 0);
  for (let first = arenaTop; first < itemsEnd;) {
    const end = endOfTie(first, itemsEnd);
    beginPartition(<u32>itemAt(first).prefix);
    writeKeys(first, end);
    first = end;
  }
}

export function writeRun(partitions: u32, lastLongKey: usize): void {
  collectKeys(lastLongKey);
  if (partitions == 0) {
    limitBlockWeight(weighKeys() / minBlocksPerRun + 1);
    writeKeys(arenaTop, itemsEnd);
  } else {
    writePartitions(partitions);
  }
  endRun();
}

/** Writes a record that is larger than the whole table as a run of its own. */
export function writeLoneRecord(
  partitions: u32,
  key: usize,
  keyLength: u32,
  tail: usize,
  tailLength: u32,
): void {
  if (partitions != 0) beginPartition(partitionOf(key, keyLength, partitions));
  writeEntry(key, keyLength, false, tail, tailLength, 1);
  closeBlock();
  endRun();
}
