// Joins sorted lines into JSON. A key's left rows come first, and are held: in memory up to a limit, and on disk past it.
// Each right row is then written once with each of them. So neither side has to fit in memory.
//
// A row here is a line of ./records.ts from its side on. ../juice.ts lays out the regions, each with room for the longest.

import { chooseColumns, dropSpill, refuse, replay, spill, writeLines } from './callbacks';
import { CHUNK_BYTES, INNER_LEFT, KEPT_LEFT, LF, QUOTE, RAW, RIGHT, TAB, TEXT } from './records';
import { ANY_SPELLING, append, areEqual, findInLine } from './records';

/** The four letters of `null`, as a little-endian number. */
const NULL_TEXT: u32 = 0x6c6c756e;
/** `}` and LF. */
const ROW_END: u16 = 0x0a7d;

/** A field of the result. */
@unmanaged
class Column {
  /** What comes before a value that is text, such as `,"name":"`. */
  prefix: usize;
  prefixLength: u32;
  /** Which cell of the current layout has its value, or -1. */
  cell: i32;
}

const COLUMN_BYTES = <u32>offsetof<Column>();

@unmanaged
class Side {
  number: u32;
  columns: usize;
  columnsEnd: usize;
  /** A copy of the layout for which the columns' cells are set. */
  layout: usize;
  layoutLength: usize;
  cellCount: u32;
}

const left = changetype<Side>(memory.data(64, 8));
const right = changetype<Side>(memory.data(64, 8));

/** Where each cell of the row that is being written has its mark, and then where the row ends. */
let marks: usize = 0;
let marksEnd: usize = 0;
let key: usize = 0;
let keyLength: usize = 0;
let held: usize = 0;
let heldEnd: usize = 0;
let heldLimit: usize = 0;
let hasSpilled = false;
let hasRightRows = false;
let keepsUnmatched = false;
let spellingLength: usize = 0;
/** The different spellings of the key's right rows so far. */
let spellings: usize = 0;
let spellingsEnd: usize = 0;
let spellingsLimit: usize = 0;
/** That of the right row which is being joined, or 0 while the left rows that match none are looked for. */
let rightSpelling: usize = 0;
/** Set if a pair of the key's rows has differed in spelling. */
let hasSkipped = false;
let leftCount: u64 = 0;
let unmatchedCount: u64 = 0;
/** The side of the left rows that the job's HOW asks for, or 0 if either will do. */
let wantedLeft: u8 = 0;
/** The right half of the rows that are being written, with their end. */
let rightHalf: usize = 0;
let rightHalfEnd: usize = 0;
/** Set while the right half has a null for each field. */
let isRightHalfNull = false;
let lines: usize = 0;
let linesEnd: usize = 0;

export function openSide(number: u32, columns: usize, columnCount: u32, layoutRegion: usize): void {
  const side = number == 0 ? left : right;
  side.number = number;
  side.columns = columns;
  side.columnsEnd = columns + columnCount * COLUMN_BYTES;
  side.layout = layoutRegion;
  side.layoutLength = usize.MAX_VALUE;
}

export function openJuice(
  marksRegion: usize,
  marksRegionEnd: usize,
  keyRegion: usize,
  heldRegion: usize,
  heldBytes: u32,
  rightHalfRegion: usize,
  linesRegion: usize,
  leftSide: u8,
  keyCellCount: u32,
  spellingsRegion: usize,
  spellingsRegionEnd: usize,
): void {
  spellingLength = keyCellCount;
  spellings = spellingsEnd = spellingsRegion;
  spellingsLimit = spellingsRegionEnd;
  leftCount = unmatchedCount = 0;
  marks = marksRegion;
  marksEnd = marksRegionEnd;
  key = keyRegion;
  keyLength = 0;
  held = heldEnd = heldRegion;
  heldLimit = held + heldBytes;
  hasSpilled = hasRightRows = hasSkipped = isRightHalfNull = false;
  rightHalf = rightHalfRegion;
  lines = linesEnd = linesRegion;
  wantedLeft = leftSide;
}

/** Fills `marks`, and returns the address of its last entry. */
function findMarks(row: usize): usize {
  let mark = marks;
  for (let at = row; mark < marksEnd; at += 16) {
    const bytes = v128.load(at);
    const ends = i8x16.bitmask(i8x16.eq(bytes, i8x16.splat(LF)));
    // The bits below the first LF are those that subtracting 1 from it sets.
    let found = i8x16.bitmask(i8x16.le_u(bytes, i8x16.splat(RAW))) & ((ends & -ends) - 1);
    for (; found != 0; found &= found - 1, mark += 4) store<usize>(mark, at + ctz(found));
    if (ends == 0) continue;
    store<usize>(mark, at + ctz(ends));
    return mark;
  }
  refuse(0);
  return unreachable();
}

/** Set by `appendHalf`. */
let nextRow: usize = 0;

/** Writes a row's fields as JSON, in the result's order. */
function appendHalf(to: usize, row: usize, side: Side): usize {
  const lastMark = inline.always(findMarks(row));
  nextRow = load<usize>(lastMark) + 1;
  const layout = row + 1 + spellingLength;
  if (load<usize>(marks) < layout) refuse(0);
  const layoutLength = load<usize>(marks) - layout;
  const known = side.layout;
  if (layoutLength != side.layoutLength || !inline.always(areEqual(layout, known, layoutLength))) {
    side.cellCount = chooseColumns(side.number, layout, layout + layoutLength);
    side.layoutLength = layoutLength;
    append(known, layout, layoutLength);
  }
  if (lastMark - marks != side.cellCount << 2) refuse(0);
  const firstMark = marks;
  for (let at = side.columns, end = side.columnsEnd; at < end; at += COLUMN_BYTES) {
    const column = changetype<Column>(at);
    const prefix = column.prefix;
    const prefixLength = column.prefixLength;
    to = inline.always(append(to, prefix, prefixLength));
    if (column.cell >= 0) {
      const mark = load<usize>(firstMark + (column.cell << 2));
      const length = load<usize>(firstMark + (column.cell << 2), 4) - mark - 1;
      if (load<u8>(mark) == TEXT) {
        to = inline.always(append(to, mark + 1, length));
        store<u8>(to++, QUOTE);
        continue;
      }
      if (length > 0) {
        to = inline.always(append(to - 1, mark + 1, length));
        continue;
      }
    }
    store<u32>(to - 1, NULL_TEXT);
    to += 3;
  }
  return to;
}

function endRightHalf(at: usize): void {
  store<u16>(at, ROW_END);
  rightHalfEnd = at + 2;
}

function clearRightHalf(): void {
  rightSpelling = 0;
  if (isRightHalfNull) return;
  let to = rightHalf;
  for (let at = right.columns; at < right.columnsEnd; at += COLUMN_BYTES) {
    to = append(to, changetype<Column>(at).prefix, changetype<Column>(at).prefixLength);
    store<u32>(to - 1, NULL_TEXT);
    to += 3;
  }
  endRightHalf(to);
  isRightHalfNull = true;
}

function doSpellingsMatch(a: usize, b: usize): bool {
  for (let at: usize = 0; at < spellingLength; at++) {
    const ofA = load<u8>(a + at);
    const ofB = load<u8>(b + at);
    if (ofA != ofB && ofA != ANY_SPELLING && ofB != ANY_SPELLING) return false;
  }
  return true;
}

function noteSpelling(spelling: usize): void {
  for (let known = spellings; known < spellingsEnd; known += spellingLength)
    if (inline.always(areEqual(known, spelling, spellingLength))) return;
  if (spellingsEnd + spellingLength > spellingsLimit) unreachable();
  spellingsEnd = inline.always(append(spellingsEnd, spelling, spellingLength));
}

/** Whether the left row goes with the right half. */
function isWanted(row: usize): bool {
  if (rightSpelling != 0) {
    if (inline.always(doSpellingsMatch(row + 1, rightSpelling))) return true;
    hasSkipped = true;
    return false;
  }
  for (let known = spellings; known < spellingsEnd; known += spellingLength)
    if (doSpellingsMatch(row + 1, known)) return false;
  if (keyLength > 0) unmatchedCount++;
  return keepsUnmatched;
}

/** Writes with the right half each of these left rows that goes with it. */
export function writeHeld(start: usize, end: usize): void {
  for (let row = start; row < end; row = nextRow) {
    if (!inline.always(isWanted(row))) {
      nextRow = findInLine(row, LF) + 1;
      continue;
    }
    const leftEnd = appendHalf(linesEnd, row, left);
    linesEnd = inline.always(append(leftEnd, rightHalf, rightHalfEnd - rightHalf));
    if (linesEnd - lines < CHUNK_BYTES) continue;
    writeLines(lines, linesEnd);
    linesEnd = lines;
  }
}

function writeAllHeld(): void {
  if (hasSpilled) replay();
  writeHeld(held, heldEnd);
}

function endKey(): void {
  if (!hasRightRows && !keepsUnmatched) {
    unmatchedCount += leftCount;
  } else if ((!hasRightRows || hasSkipped) && heldEnd > held) {
    clearRightHalf();
    writeAllHeld();
  }
  if (hasSpilled) dropSpill();
  heldEnd = held;
  spellingsEnd = spellings;
  leftCount = 0;
  hasSpilled = hasRightRows = hasSkipped = false;
}

/** Returns where the next line starts. */
function takeLeft(row: usize): usize {
  const side = load<u8>(row);
  const isLeft = side == INNER_LEFT || side == KEPT_LEFT;
  if (!isLeft || hasRightRows) refuse(0);
  if (wantedLeft != 0 && side != wantedLeft) refuse(side);
  keepsUnmatched = side == KEPT_LEFT;
  const end = inline.always(findInLine(row, LF)) + 1;
  if (keyLength == 0) {
    clearRightHalf();
    writeHeld(row, end);
    return end;
  }
  leftCount++;
  if (heldEnd >= heldLimit) {
    spill(held, heldEnd);
    hasSpilled = true;
    heldEnd = held;
  }
  heldEnd = inline.always(append(heldEnd, row, end - row));
  return end;
}

function takeRight(row: usize): usize {
  hasRightRows = true;
  if (heldEnd == held) return findInLine(row, LF) + 1;
  endRightHalf(appendHalf(rightHalf, row, right));
  isRightHalfNull = false;
  rightSpelling = row + 1;
  inline.always(noteSpelling(rightSpelling));
  const end = nextRow;
  writeAllHeld();
  return end;
}

export function joinLines(start: usize, end: usize): void {
  for (let line = start; line < end;) {
    const keyEnd = inline.always(findInLine(line, TAB));
    if (load<u8>(keyEnd) != TAB) refuse(0);
    if (keyEnd - line != keyLength || !inline.always(areEqual(line, key, keyLength))) {
      endKey();
      keyLength = keyEnd - line;
      inline.always(append(key, line, keyLength));
    }
    line = load<u8>(keyEnd, 1) == RIGHT ? takeRight(keyEnd + 1) : takeLeft(keyEnd + 1);
  }
}

/** Returns how many left rows had a key that matched nothing. */
export function closeJuice(): f64 {
  endKey();
  if (linesEnd > lines) writeLines(lines, linesEnd);
  return <f64>unmatchedCount;
}
