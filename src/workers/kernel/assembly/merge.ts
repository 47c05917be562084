// A stable k-way merge of runs, by a tree of losers, and the three forms in which it is read:
// as lines, as groups for a module, or as a new run.

import { CURSOR_BYTES, Cursor, EXHAUSTED, advance, closeBlock, openCursor, writeEntry } from './blocks';
import { LF, PREFIX_CONTINUES, appendBytes, compareBytes, equalBytes } from './bytes';
import { endFold, foldValue } from './callbacks';
import { NO_FOLD, NO_NUMBER, appendDecimalTail, decimalAt, foldRepeated, parseTail } from './fold';
import { sortsValues } from './records';

const MAX_MERGE_SOURCES: u32 = 512;
const cursors = memory.data(MAX_MERGE_SOURCES * CURSOR_BYTES, 64);

/**
 * The tree holds a cursor's address for each node. Node n's children are 2n and 2n + 1, and source s is the leaf
 * `sourceCount + s`.
 */
const losers = memory.data(MAX_MERGE_SOURCES * 4, 4);

const foldedTotal = memory.data(16, 8);
const foldedValue = memory.data(16, 8);

let sourceCount: u32 = 0;
let winnerAddress: usize = 0;

function cursorAt(address: usize): Cursor {
  return changetype<Cursor>(address);
}

function winsTie(a: Cursor, b: Cursor): bool {
  if (a.prefix == EXHAUSTED) return false;
  let order = <u8>a.prefix == PREFIX_CONTINUES ? compareBytes(a.key, a.keyLength, b.key, b.keyLength) : 0;
  if (order == 0 && sortsValues) order = compareBytes(a.tail, a.tailLength, b.tail, b.tailLength);
  // The earlier source wins a tie because it holds the earlier input, which keeps the merge stable.
  return order == 0 ? a.source < b.source : order < 0;
}

function wins(a: usize, b: usize): bool {
  const aPrefix = cursorAt(a).prefix;
  const bPrefix = cursorAt(b).prefix;
  return aPrefix == bPrefix ? winsTie(cursorAt(a), cursorAt(b)) : aPrefix < bPrefix;
}

function playSubtree(node: u32): usize {
  if (node >= sourceCount) return cursors + (node - sourceCount) * CURSOR_BYTES;
  const left = playSubtree(2 * node);
  const right = playSubtree(2 * node + 1);
  const rightWins = wins(right, left);
  store<usize>(losers + (node << 2), rightWins ? left : right);
  return rightWins ? right : left;
}

/** Source n reads its blocks into `buffer`. Sources are added in order, from 0. */
export function addMergeSource(source: u32, buffer: usize): void {
  openCursor(cursorAt(cursors + source * CURSOR_BYTES), source, buffer);
}

export function startMerge(count: u32): void {
  sourceCount = count;
  if (count == 0) cursorAt(cursors).prefix = EXHAUSTED;
  winnerAddress = count == 0 ? cursors : playSubtree(1);
}

/** Moves to the next entry in order. Returns true if that is known to have the same key. */
function nextEntry(): bool {
  let winner = winnerAddress;
  const isSameKey = advance(cursorAt(winner));
  if (isSameKey && !sortsValues) return true;
  for (let node = (sourceCount + cursorAt(winner).source) >> 1; node > 0; node >>= 1) {
    const rival = load<usize>(losers + (node << 2));
    const swap = (winner ^ rival) & -(<usize>inline.always(wins(rival, winner)));
    store<usize>(losers + (node << 2), rival ^ swap);
    winner ^= swap;
  }
  winnerAddress = winner;
  return isSameKey;
}

function hasEntry(): bool {
  return cursorAt(winnerAddress).prefix != EXHAUSTED;
}

function endLine(at: usize): usize {
  store<u8>(at, LF);
  return at + 1;
}

/**
 * Folds the entries of the current key, of which `key` is a copy, up to one that `foldValue` lets pass through. Writes
 * their total as a tail and returns its end. It returns `to` if they were all empty rows, and 0 if it folded none.
 */
function appendFoldedTail(key: usize, keyLength: u32, to: usize, fold: u32): usize {
  const total = decimalAt(foldedTotal);
  const value = decimalAt(foldedValue);
  total.whole = NO_NUMBER;
  let isFoldingInJs = false;
  let isSameKey = true;
  while (isSameKey) {
    const entry = cursorAt(winnerAddress);
    parseTail(entry.tail, entry.tailLength, value);
    if (!foldRepeated(fold, total, value, entry.repeats)) {
      if (!foldValue(key, keyLength, entry.tail, entry.tailLength, entry.repeats)) break;
      isFoldingInJs = true;
    }
    isSameKey = nextEntry();
    const next = cursorAt(winnerAddress);
    isSameKey = isSameKey || (hasEntry() && equalBytes(key, keyLength, next.key, next.keyLength));
  }
  if (total.whole == NO_NUMBER) return isFoldingInJs ? endFold(to) : 0;
  const end = appendDecimalTail(to, total.whole, total.fraction);
  if (!isFoldingInJs) return end;
  foldValue(key, keyLength, to, <u32>(end - to), 1);
  return endFold(to);
}

/** Writes lines from `to` until one ends at or past `limit`, and returns their end. */
export function mergeLines(to: usize, limit: usize, fold: u32): usize {
  let at = to;
  while (at < limit && hasEntry()) {
    const entry = cursorAt(winnerAddress);
    if (fold != NO_FOLD) {
      const keyEnd = appendBytes(at, entry.key, entry.keyLength);
      const end = appendFoldedTail(at, entry.keyLength, keyEnd, fold);
      if (end > keyEnd) at = endLine(end);
      if (end != 0) continue;
    }
    let repeats = entry.repeats;
    do {
      at = endLine(appendBytes(appendBytes(at, entry.key, entry.keyLength), entry.tail, entry.tailLength));
    } while (--repeats != 0 && at < limit);
    entry.repeats = repeats;
    if (repeats == 0) nextEntry();
  }
  return at;
}

/**
 * Like `mergeLines`, but each key and each tail has a line of its own. Every line gets a number in
 * `repeatCounts`: 0 for a key, else how often that tail repeats. A batch always starts with a key.
 */
export function mergeGroups(to: usize, limit: usize, repeatCounts: usize, fold: u32): usize {
  let at = to;
  let key: usize = 0;
  let keyLength: u32 = 0;
  for (let isSameKey = false; at < limit && hasEntry(); repeatCounts += 4) {
    const entry = cursorAt(winnerAddress);
    if (!isSameKey && (key == 0 || !equalBytes(key, keyLength, entry.key, entry.keyLength))) {
      key = at;
      keyLength = entry.keyLength;
      at = endLine(appendBytes(at, entry.key, keyLength));
      store<u32>(repeatCounts, 0);
      repeatCounts += 4;
    }
    const foldedEnd: usize = fold == NO_FOLD ? 0 : appendFoldedTail(key, keyLength, at, fold);
    if (foldedEnd != 0) {
      at = endLine(foldedEnd);
      store<u32>(repeatCounts, 1);
      isSameKey = false;
      continue;
    }
    at = endLine(appendBytes(at, entry.tail, entry.tailLength));
    store<u32>(repeatCounts, entry.repeats);
    isSameKey = nextEntry();
  }
  return at;
}

export function mergeIntoBlocks(): void {
  for (let isSameKey = false; hasEntry(); isSameKey = nextEntry()) {
    const entry = cursorAt(winnerAddress);
    writeEntry(entry.key, entry.keyLength, isSameKey, entry.tail, entry.tailLength, entry.repeats);
  }
  closeBlock();
}
