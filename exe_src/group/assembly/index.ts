// The hash table of `group`, which adds rows to their groups straight from the bytes of a batch. It takes the common
// cells, and stops at a row with any other, for ../table.ts to look at. That file lays out the memory.
//
// A slot is a hash and the address of an entry. Entries grow from the start of the arena, and texts from its end.
//
//   Entry    hash u32, size u32, rows u64, the state of each measure, then for each key cell (length << 2 | kind) u32, bytes
//   State    count u64; with SUMS, the sum as high, whole and fraction; with EXTREMES, the least and the greatest
//            number, then the addresses of the least and the greatest text
//   Text     capacity u32, length u32, bytes
//
// Reads and writes go 16 bytes at a time, so each region is followed by padding.

import { MAX_WHOLE, ONE, POINT, readLong, readShort, writeDigits, writeNumber } from './numbers';

const SUMS = 1;
const EXTREMES = 2;
const AS_TEXT: u32 = 4;

const TEXT_KIND: u32 = 0;
const NULL_KIND: u32 = 1;
const TAB = 9;

const NO_VALUE = 0;
const NUMBER = 1;
const TEXT = 2;
const COUNTED = 3;
const UNCOMMON = 4;

const ENTRY_HEAD: usize = 16;
const FIRST_SLOTS: u32 = 4096;
/** A table with more slots than this has outgrown the processor's cache. */
const CACHED_SLOTS: u32 = 1 << 15;
const PREFETCH_ROWS: u32 = 32;

/** A field that is aggregated. ../table.ts writes the first three members, and the shape. */
@unmanaged
class Measure {
  /** It is negative if the batch lacks the field. */
  column: i32;
  flags: u32;
  /** The shape is that of a date or a time, with a zero byte for each digit. Texts of one shape sort by their bytes. */
  shapeLength: u32;
  stateAt: u32;
  extremesAt: u32;
  /** The rest describes the cell of the current row. */
  found: u32;
  start: usize;
  end: usize;
  whole: i64;
  fraction: i64;
}
const SHAPE_AT: usize = 48;
const MEASURE_BYTES: usize = 96;

let keyColumns: usize, keyColumnsEnd: usize, measures: usize, measuresEnd: usize, keyAt: usize;
let emptyWords: usize, emptyWordsEnd: usize, textMark: u32, seed: u64;
let slots: usize, maxSlots: u32, slotMask: u32, groupCount: u32;
let arena: usize, entriesEnd: usize, textsStart: usize;
let bytes: usize, bounds: usize, kinds: usize, hashes: usize, rowCount: u32, width: u32;

/** Sixteen bytes from `16 - n` on are a mask of the first `n`. */
const FIRST_BYTES = memory.data<i64>([-1, -1, 0, 0]);
const PREFETCH_SUM = memory.data(4);

export function heapBase(): usize {
  return __heap_base;
}

export function setKeys(start: usize, count: u32, hashSeed: u32): void {
  keyColumns = start;
  keyColumnsEnd = start + (count << 2);
  seed = hashSeed;
}

/** Returns the offset of the key in an entry. */
export function setMeasures(start: usize, count: u32): usize {
  measures = start;
  measuresEnd = start + <usize>count * MEASURE_BYTES;
  keyAt = ENTRY_HEAD;
  for (let at = measures; at < measuresEnd; at += MEASURE_BYTES) {
    const measure = changetype<Measure>(at);
    measure.stateAt = <u32>keyAt;
    keyAt += measure.flags & SUMS ? 32 : 8;
    measure.extremesAt = <u32>keyAt;
    if (measure.flags & EXTREMES) keyAt += 40;
  }
  return keyAt;
}

/** Each word that stands for no value is a length (u32) and its bytes. */
export function setNotation(mark: u32, words: usize, wordsEnd: usize): void {
  textMark = mark;
  emptyWords = words;
  emptyWordsEnd = wordsEnd;
}

/** Empties the table. The arena follows the slots, whose count is a power of two. */
export function resetTable(start: usize, slotCount: u32, end: usize): void {
  slots = start;
  maxSlots = slotCount;
  arena = entriesEnd = start + (slotCount << 3);
  textsStart = end;
  groupCount = 0;
  useSlots(min(FIRST_SLOTS, slotCount));
}

export function endOfEntries(): usize {
  return entriesEnd;
}

function useSlots(count: u32): void {
  slotMask = count - 1;
  memory.fill(slots, 0, count << 3);
  for (let entry = arena; entry < entriesEnd; entry += load<u32>(entry, 4)) placeEntry(entry);
}

function placeEntry(entry: usize): void {
  const hash = load<u32>(entry);
  let index = hash & slotMask;
  while (load<u32>(slots + (index << 3), 4) != 0) index = (index + 1) & slotMask;
  store<u32>(slots + (index << 3), hash);
  store<u32>(slots + (index << 3), entry, 4);
}

/** The least offset at which a cell that is not empty starts. */
export function firstOffset(cellBounds: usize, cellCount: u32): u32 {
  let least = i32x4.splat(-1);
  for (let at = cellBounds, end = cellBounds + (cellCount << 3); at < end; at += 16) {
    const pairs = v128.load(at);
    least = i32x4.min_u(least, v128.or(pairs, i32x4.eq(pairs, i32x4.shuffle(pairs, pairs, 1, 0, 3, 2))));
  }
  return min<u32>(i32x4.extract_lane(least, 0), i32x4.extract_lane(least, 2));
}

/** The greatest offset at which such a cell ends. Both functions need an empty cell after the last. */
export function lastOffset(cellBounds: usize, cellCount: u32): u32 {
  let greatest = i32x4.splat(0);
  for (let at = cellBounds, end = cellBounds + (cellCount << 3); at < end; at += 16) {
    const pairs = v128.load(at);
    const isEmpty = i32x4.eq(pairs, i32x4.shuffle(pairs, pairs, 1, 0, 3, 2));
    greatest = i32x4.max_u(greatest, v128.andnot(pairs, isEmpty));
  }
  return max<u32>(i32x4.extract_lane(greatest, 1), i32x4.extract_lane(greatest, 3));
}

/** Takes a batch, and hashes the key of each row. `text` is the address that the offset 0 would have. */
export function setBatch(
  text: usize,
  cellBounds: usize,
  cellKinds: usize,
  to: usize,
  rows: u32,
  columns: u32,
): void {
  bytes = text;
  bounds = cellBounds;
  kinds = cellKinds;
  hashes = to;
  rowCount = rows;
  width = columns;
  memory.fill(to, 0, rows << 2);
  for (let key = keyColumns; key < keyColumnsEnd; key += 4)
    if (load<i32>(key) >= 0) hashColumn(load<i32>(key));
}

/** An empty cell leaves the hash as it is, as does a field that the batch lacks. */
function hashColumn(column: u32): void {
  const text = bytes;
  const step = width << 3;
  const start = seed;
  let cell = bounds + (column << 3);
  for (let to = hashes, last = hashes + (rowCount << 2); to < last; to += 4, cell += step) {
    let at = text + load<u32>(cell);
    let left = <i32>(load<u32>(cell, 4) - load<u32>(cell));
    if (left == 0) continue;
    let hash = ((<u64>load<u32>(to)) << 32) ^ start ^ left;
    do {
      const mask = FIRST_BYTES + 16 - min(left, 16);
      hash = (hash ^ (load<u64>(at) & load<u64>(mask))) * 0x9e3779b97f4a7c15;
      hash = (rotl(hash, 29) ^ (load<u64>(at, 8) & load<u64>(mask, 8))) * 0xd6e8feb86659fd93;
      hash ^= hash >> 32;
      at += 16;
      left -= 16;
    } while (left > 0);
    store<u32>(to, <u32>((hash * 0x9e3779b97f4a7c15) >> 32));
  }
}

/** How many of the first `length` bytes the two strings share. */
function sharedLength(a: usize, b: usize, length: u32): u32 {
  for (let offset: u32 = 0; offset < length; offset += 16) {
    const differing = i8x16.bitmask(i8x16.ne(v128.load(a + offset), v128.load(b + offset)));
    if (differing != 0) return min<u32>(offset + ctz(differing), length);
  }
  return length;
}

/** The length and kind of a key cell. All cells with no value have the same. */
function tagOf(firstCell: u32, column: i32): u32 {
  if (column < 0) return NULL_KIND;
  const cell = firstCell + column;
  const length = load<u32>(bounds + (cell << 3), 4) - load<u32>(bounds + (cell << 3));
  return select<u32>((length << 2) | load<u8>(kinds + cell), NULL_KIND, length);
}

function hasKey(entry: usize, firstCell: u32): bool {
  let at = entry + keyAt;
  for (let key = keyColumns; key < keyColumnsEnd; key += 4) {
    const column = load<i32>(key);
    const tag = inline.always(tagOf(firstCell, column));
    if (tag != load<u32>(at)) return false;
    at += 4;
    if (tag == NULL_KIND) continue;
    let text = bytes + load<u32>(bounds + ((firstCell + column) << 3));
    let left = tag >> 2;
    for (; left > 16; left -= 16, text += 16, at += 16)
      if (v128.any_true(v128.xor(v128.load(text), v128.load(at)))) return false;
    const differing = v128.xor(v128.load(text), v128.load(at));
    if (v128.any_true(v128.and(differing, v128.load(FIRST_BYTES + 16 - left)))) return false;
    at += left;
  }
  return true;
}

/** Returns 0 if the table is full. `spareBytes` of the arena stay free for the row's texts. */
function addEntry(hash: u32, firstCell: u32, spareBytes: usize): usize {
  let size = keyAt;
  for (let key = keyColumns; key < keyColumnsEnd; key += 4)
    size += 4 + (tagOf(firstCell, load<i32>(key)) >> 2);
  size = (size + 7) & ~7;
  // The key is copied 16 bytes at a time, which must not reach the texts.
  if (size + 16 + spareBytes > textsStart - entriesEnd) return 0;
  // A probe that goes on to a second slot is a mispredicted branch, so a table that fits in the cache stays sparse.
  if (groupCount > slotMask >> (slotMask < min(CACHED_SLOTS, maxSlots - 1) ? 4 : 1)) {
    if (slotMask + 1 == maxSlots) return 0;
    useSlots((slotMask + 1) << 1);
  }
  const entry = entriesEnd;
  entriesEnd += size;
  groupCount++;
  store<u32>(entry, hash);
  store<u32>(entry, size, 4);
  for (let at = entry + 8; at < entry + keyAt; at += 8) store<u64>(at, 0);
  for (let at = measures; at < measuresEnd; at += MEASURE_BYTES) {
    const measure = changetype<Measure>(at);
    if (!(measure.flags & EXTREMES)) continue;
    store<i64>(entry + measure.extremesAt, i64.MAX_VALUE);
    store<i64>(entry + measure.extremesAt, i64.MIN_VALUE, 16);
  }
  let to = entry + keyAt;
  for (let key = keyColumns; key < keyColumnsEnd; key += 4) {
    const column = load<i32>(key);
    const tag = tagOf(firstCell, column);
    store<u32>(to, tag);
    for (let offset: u32 = 0; offset < tag >> 2; offset += 16)
      v128.store(to + offset, v128.load(bytes + load<u32>(bounds + ((firstCell + column) << 3)) + offset), 4);
    to += 4 + (tag >> 2);
  }
  placeEntry(entry);
  return entry;
}

function entryOf(row: u32, spareBytes: usize): usize {
  const hash = load<u32>(hashes + (row << 2));
  let index = hash & slotMask;
  while (true) {
    const entry = <usize>load<u32>(slots + (index << 3), 4);
    if (entry == 0) return addEntry(hash, row * width, spareBytes);
    if (load<u32>(slots + (index << 3)) == hash && inline.always(hasKey(entry, row * width))) return entry;
    index = (index + 1) & slotMask;
  }
}

/** Counts a row whose values the caller keeps. Returns its entry, or 0 if the table is full. */
export function countRow(row: u32): usize {
  const entry = entryOf(row, 0);
  if (entry != 0) store<u64>(entry, load<u64>(entry, 8) + 1, 8);
  return entry;
}

/** WebAssembly has no prefetch instruction, but the cache misses of independent loads overlap. */
function prefetch(from: u32): void {
  const end = hashes + (min(from + PREFETCH_ROWS, rowCount) << 2);
  let sum: u32 = 0;
  for (let at = hashes + (from << 2); at < end; at += 4)
    sum += load<u32>(slots + ((load<u32>(at) & slotMask) << 3));
  for (let at = hashes + (from << 2); at < end; at += 4) {
    const entry = load<u32>(slots + ((load<u32>(at) & slotMask) << 3), 4);
    sum += load<u32>(entry) + load<u32>(<usize>entry + keyAt);
  }
  store<u32>(PREFETCH_SUM, sum);
}

function isSpace(byte: u32): bool {
  return byte == 32 || byte == TAB;
}

function hasShape(measure: Measure, start: usize, length: u32): bool {
  if (length != measure.shapeLength) return false;
  for (let offset: u32 = 0; offset < length; offset += 16) {
    const text = v128.load(start + offset);
    const shape = v128.load(changetype<usize>(measure) + offset, SHAPE_AT);
    const isDigit = i8x16.le_u(i8x16.sub(text, i8x16.splat(48)), i8x16.splat(9));
    const fits = v128.bitselect(isDigit, i8x16.eq(text, shape), i8x16.eq(shape, i8x16.splat(0)));
    if (offset + ctz(~i8x16.bitmask(fits)) < min(length, offset + 16)) return false;
  }
  return true;
}

/** Says what a cell is that `readShort` has not taken. */
function readOther(measure: Measure, start: usize, end: usize, mark: u32): u32 {
  measure.start = start;
  measure.end = end;
  while (start < end && isSpace(load<u8>(start))) start++;
  while (start < end && isSpace(load<u8>(end - 1))) end--;
  const length = <u32>(end - start);
  if (length == 0) return NO_VALUE;
  for (let word = emptyWords; word < emptyWordsEnd; word += 4 + load<u32>(word))
    if (load<u32>(word) == length && sharedLength(word + 4, start, length) == length) return NO_VALUE;
  if (measure.flags == 0) return COUNTED;
  if (measure.flags & AS_TEXT) return TEXT;
  if (hasShape(measure, measure.start, <u32>(measure.end - measure.start))) return TEXT;
  return readLong(start, end, mark, changetype<usize>(measure) + offsetof<Measure>('whole'))
    ? NUMBER
    : UNCOMMON;
}

function readCell(measure: Measure, firstCell: u32): u32 {
  if (measure.column < 0) return NO_VALUE;
  const cell = firstCell + measure.column;
  const start = bytes + load<u32>(bounds + (cell << 3));
  const end = bytes + load<u32>(bounds + (cell << 3), 4);
  if (start == end) return NO_VALUE;
  const mark = select<u32>(POINT, textMark, load<u8>(kinds + cell) != TEXT_KIND);
  const isNumeric = measure.flags != 0 && measure.flags < AS_TEXT;
  if (isNumeric && readShort(start, end, mark, changetype<usize>(measure) + offsetof<Measure>('whole')))
    return NUMBER;
  return readOther(measure, start, end, mark);
}

function addNumber(entry: usize, measure: Measure): void {
  const whole = measure.whole;
  const fraction = measure.fraction;
  if (measure.flags & SUMS) {
    const state = entry + measure.stateAt;
    const fractions = load<i64>(state, 24) + fraction;
    const carry = <i64>(fractions >= ONE);
    store<i64>(state, fractions - (ONE & -carry), 24);
    let wholes = load<i64>(state, 16) + whole + carry;
    if (<u64>(wholes + MAX_WHOLE) > <u64>(2 * MAX_WHOLE)) {
      store<i64>(state, load<i64>(state, 8) + wholes / ONE, 8);
      wholes %= ONE;
    }
    store<i64>(state, wholes, 16);
  }
  if (measure.flags & EXTREMES) {
    const at = entry + measure.extremesAt;
    if (whole - <i64>(fraction < load<i64>(at, 8)) < load<i64>(at)) {
      store<i64>(at, whole);
      store<i64>(at, fraction, 8);
    }
    if (whole + <i64>(fraction > load<i64>(at, 24)) > load<i64>(at, 16)) {
      store<i64>(at, whole, 16);
      store<i64>(at, fraction, 24);
    }
  }
}

/** Keeps the cell in the text that `pointer` holds the address of, if it compares with that as `sign` says. */
function keepText(pointer: usize, start: usize, length: u32, sign: i32): void {
  let text = <usize>load<u32>(pointer);
  if (text != 0) {
    const keptLength = load<u32>(text, 4);
    const limit = min(length, keptLength);
    const shared = sharedLength(start, text + 8, limit);
    const order =
      shared < limit
        ? <i32>load<u8>(start + shared) - <i32>load<u8>(text + shared, 8)
        : <i32>(length - keptLength);
    if (order * sign <= 0) return;
  }
  if (text == 0 || load<u32>(text) < length) {
    text = textsStart -= 8 + length;
    store<u32>(text, length);
    store<u32>(pointer, text);
  }
  store<u32>(text, length, 4);
  memory.copy(text + 8, start, length);
}

/**
 * Adds the rows from `from` on, each wholly or not at all. Returns the number of rows, or that of the first row with an
 * uncommon cell, or the complement of that of the first row for which the table has no room.
 */
export function addRows(from: u32): i32 {
  const first = measures;
  const last = measuresEnd;
  for (let row = from; row < rowCount; row++) {
    if (slotMask > CACHED_SLOTS && row % PREFETCH_ROWS == 0) prefetch(row);
    let textBytes: usize = 0;
    for (let at = first; at < last; at += MEASURE_BYTES) {
      const measure = changetype<Measure>(at);
      const found = readCell(measure, row * width);
      measure.found = found;
      if (found == UNCOMMON) return row;
      if (found == TEXT) textBytes += 2 * (8 + measure.end - measure.start);
    }
    const entry = inline.always(entryOf(row, textBytes));
    if (entry == 0 || textBytes > textsStart - entriesEnd) return ~row;
    store<u64>(entry, load<u64>(entry, 8) + 1, 8);
    for (let at = first; at < last; at += MEASURE_BYTES) {
      const measure = changetype<Measure>(at);
      if (measure.found == NO_VALUE) continue;
      store<u64>(entry + measure.stateAt, load<u64>(entry + measure.stateAt) + 1);
      if (measure.found == NUMBER) {
        addNumber(entry, measure);
      } else if (measure.found == TEXT) {
        const length = <u32>(measure.end - measure.start);
        keepText(entry + measure.extremesAt + 32, measure.start, length, -1);
        keepText(entry + measure.extremesAt + 36, measure.start, length, 1);
      }
    }
  }
  return rowCount;
}

function writeTab(to: usize): usize {
  store<u8>(to, TAB);
  return to + 1;
}

/** Writes the entry's counts and numbers as ../records.ts describes them, and returns their end. */
export function writeNumbers(entry: usize, to: usize): usize {
  to = writeDigits(writeTab(to), load<u64>(entry, 8), 1);
  for (let at = measures; at < measuresEnd; at += MEASURE_BYTES) {
    const measure = changetype<Measure>(at);
    const state = entry + measure.stateAt;
    to = writeDigits(writeTab(to), load<u64>(state), 1);
    if (measure.flags & SUMS)
      to = writeNumber(writeTab(to), load<i64>(state, 8), load<i64>(state, 16), load<i64>(state, 24));
    if (!(measure.flags & EXTREMES)) continue;
    const extremes = entry + measure.extremesAt;
    for (let number = extremes; number < extremes + 32; number += 16) {
      to = writeTab(to);
      if (load<i64>(extremes) != i64.MAX_VALUE)
        to = writeNumber(to, 0, load<i64>(number), load<i64>(number, 8));
    }
  }
  return to;
}
