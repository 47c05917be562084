// Finds the cells of a line of a result, without copying them. A line is a JSON object, a JSON array, or plain fields
// of which the last may be either.
//
// Cell `n` takes CELL_SIZE numbers of `cells`, from `n * CELL_SIZE`: the bounds of its name, the bounds of its value,
// and its kind. The bounds of a JSON string leave out its quotes. Cells with no name come first.

import type { ByteWriter } from '../formats/lines.ts';
import { findSeparator } from '../shuffle/sort-keys.ts';

export const CELL_SIZE = 5;
export const [NAME_START, NAME_END, START, END, KIND] = [0, 1, 2, 3, 4];

/** The kinds of cells. `OTHER` is a number, `true`, `false`, an array or an object. */
export const [PLAIN, STRING, ESCAPED_STRING, NULL, OTHER] = [0, 1, 2, 3, 4];

const [TAB, CR, SPACE, QUOTE, PLUS, COMMA, MINUS, POINT] = [0x09, 0x0d, 0x20, 0x22, 0x2b, 0x2c, 0x2d, 0x2e];
const [ZERO, NINE, COLON, BACKSLASH, LETTER_E, LETTER_U] = [0x30, 0x39, 0x3a, 0x5c, 0x65, 0x75];
const [OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE] = [0x5b, 0x5d, 0x7b, 0x7d];
const [NULL_WORD, TRUE_WORD, FALSE_WORD] = [Buffer.from('null'), Buffer.from('true'), Buffer.from('false')];

/** What each letter after a backslash stands for, or 0. */
const ESCAPES = new Uint8Array(256);
for (const letter of '"\\/bfnrt')
  ESCAPES[letter.charCodeAt(0)] = (JSON.parse(`"\\${letter}"`) as string).charCodeAt(0);

const HEX_DIGITS = Int8Array.from({ length: 256 }, (_, byte) => {
  const digit = Number.parseInt(String.fromCharCode(byte), 16);
  return Number.isNaN(digit) ? -1 : digit;
});

/** It is negative unless there are four hexadecimal digits. */
function unitAt(bytes: Buffer, at: number): number {
  let unit = 0;
  for (let place = at; place < at + 4; place++)
    unit = (unit << 4) | (HEX_DIGITS[bytes[place] ?? 0] as number);
  return unit;
}

/** Adds the text of a valid JSON string as UTF-8. Half of a surrogate pair becomes U+FFFD. */
export function addUnescaped(out: ByteWriter, bytes: Buffer, start: number, end: number): void {
  out.reserve(end - start);
  const { buffer } = out;
  let { length } = out;
  for (let at = start; at < end;) {
    if (bytes[at] !== BACKSLASH) {
      buffer[length++] = bytes[at++] as number;
    } else if (bytes[at + 1] === LETTER_U) {
      let text = '';
      for (; bytes[at] === BACKSLASH && bytes[at + 1] === LETTER_U; at += 6)
        text += String.fromCharCode(unitAt(bytes, at + 2));
      length += buffer.write(text, length);
    } else {
      buffer[length++] = ESCAPES[bytes[at + 1] as number] as number;
      at += 2;
    }
  }
  out.length = length;
}

function isBlank(byte: number | undefined): boolean {
  return byte === SPACE || byte === TAB || byte === CR;
}

// A line is followed by an LF, or by nothing, and either stops these scans. Those that can fail return -1.

function afterBlanks(bytes: Buffer, at: number): number {
  while (isBlank(bytes[at])) at++;
  return at;
}

function afterDigits(bytes: Buffer, start: number): number {
  let at = start;
  while ((bytes[at] as number) >= ZERO && (bytes[at] as number) <= NINE) at++;
  return at > start ? at : -1;
}

function afterNumber(bytes: Buffer, at: number): number {
  if (bytes[at] === MINUS) at++;
  at = bytes[at] === ZERO ? at + 1 : afterDigits(bytes, at);
  if (at >= 0 && bytes[at] === POINT) at = afterDigits(bytes, at + 1);
  if (at < 0 || ((bytes[at] as number) | 0x20) !== LETTER_E) return at;
  return afterDigits(bytes, bytes[at + 1] === PLUS || bytes[at + 1] === MINUS ? at + 2 : at + 1);
}

function afterWord(bytes: Buffer, at: number, word: Buffer): number {
  for (let index = 0; index < word.length; index++) if (bytes[at + index] !== word[index]) return -1;
  return at + word.length;
}

export class LineParser {
  cells = new Int32Array(64 * CELL_SIZE);
  count = 0;
  /** How many of the cells have no name. */
  plainCount = 0;
  /** Set if the whole line is a JSON object. */
  isObject = false;
  readonly separator: Buffer;
  /** The closing bracket of each nested value that is open. */
  readonly #open: number[] = [];
  /** That of the value that was last read. */
  #kind = PLAIN;

  constructor(separator: string) {
    this.separator = Buffer.from(separator);
  }

  /**
   * The JSON that ends a line of plain fields gives cells of its own, unless `nameCount` shows that it is meant as one:
   * an object is one if exactly one name is left for it, and an array if at most one is.
   */
  parse(bytes: Buffer, start: number, end: number, nameCount: number): void {
    this.count = this.plainCount = 0;
    // A line that starts with its separator has an empty key.
    const first = bytes[start] === this.separator[0] ? start : afterBlanks(bytes, start);
    const isJson =
      (bytes[first] === OPEN_BRACE || bytes[first] === OPEN_BRACKET) && this.#spread(bytes, first, end);
    this.isObject = isJson && bytes[first] === OPEN_BRACE;
    if (isJson) return;
    const separator = this.separator;
    // Trying every field as the start of JSON would take time by the square of their number.
    let triesLeft = 2;
    for (let at = start; ;) {
      const mayBeJson = at > start && (bytes[at] === OPEN_BRACE || bytes[at] === OPEN_BRACKET);
      if (mayBeJson && triesLeft-- > 0 && this.#takeLastField(bytes, at, end, nameCount - this.count)) return;
      const fieldEnd = findSeparator(bytes, at, end, separator);
      this.#add(-1, -1, at, fieldEnd < 0 ? end : fieldEnd, PLAIN);
      this.plainCount++;
      if (fieldEnd < 0) return;
      at = fieldEnd + separator.length;
    }
  }

  /** Reads only the first member of a line that looks like a JSON object, as cell 0. Returns false for other lines. */
  parseFirstMember(bytes: Buffer, start: number, end: number): boolean {
    if (bytes[start] !== OPEN_BRACE || bytes[end - 1] !== CLOSE_BRACE) return false;
    this.count = 0;
    return this.#addMember(bytes, afterBlanks(bytes, start + 1), true) >= 0;
  }

  #takeLastField(bytes: Buffer, start: number, end: number, spareNames: number): boolean {
    if (bytes[start] === OPEN_BRACE ? spareNames !== 1 : spareNames > 1)
      return this.#spread(bytes, start, end);
    const valueEnd = this.#afterNested(bytes, start);
    if (valueEnd < 0 || afterBlanks(bytes, valueEnd) !== end) return false;
    this.#add(-1, -1, start, valueEnd, OTHER);
    this.plainCount++;
    return true;
  }

  /** Adds a cell for each member or item of the JSON that fills the rest of the line, or none if that is not valid. */
  #spread(bytes: Buffer, start: number, end: number): boolean {
    const earlierCount = this.count;
    const hasNames = bytes[start] === OPEN_BRACE;
    const closer = hasNames ? CLOSE_BRACE : CLOSE_BRACKET;
    let at = afterBlanks(bytes, start + 1);
    if (bytes[at] !== closer) {
      at = this.#addMember(bytes, at, hasNames);
      while (at >= 0 && bytes[at] === COMMA)
        at = this.#addMember(bytes, afterBlanks(bytes, at + 1), hasNames);
    }
    const isValid = at >= 0 && bytes[at] === closer && afterBlanks(bytes, at + 1) === end;
    if (!isValid) this.count = earlierCount;
    else if (!hasNames) this.plainCount = this.count;
    return isValid;
  }

  #addMember(bytes: Buffer, at: number, hasName: boolean): number {
    const nameStart = hasName ? at + 1 : -1;
    let nameEnd = -1;
    if (hasName) {
      nameEnd = this.#afterString(bytes, at) - 1;
      at = this.#afterColon(bytes, nameEnd + 1);
      if (at < 0) return -1;
    }
    const isNested = bytes[at] === OPEN_BRACE || bytes[at] === OPEN_BRACKET;
    const end = isNested ? this.#afterNested(bytes, at) : this.#afterScalar(bytes, at);
    if (end < 0) return -1;
    const quotes = bytes[at] === QUOTE ? 1 : 0;
    this.#add(nameStart, nameEnd, at + quotes, end - quotes, isNested ? OTHER : this.#kind);
    return afterBlanks(bytes, end);
  }

  #afterColon(bytes: Buffer, nameEnd: number): number {
    if (nameEnd < 0) return -1;
    const at = afterBlanks(bytes, nameEnd);
    return bytes[at] === COLON ? afterBlanks(bytes, at + 1) : -1;
  }

  #afterString(bytes: Buffer, at: number): number {
    if (bytes[at] !== QUOTE) return -1;
    this.#kind = STRING;
    for (at++; at < bytes.length; at++) {
      const byte = bytes[at] as number;
      if (byte === QUOTE) return at + 1;
      if (byte < SPACE) return -1;
      if (byte !== BACKSLASH) continue;
      this.#kind = ESCAPED_STRING;
      at++;
      if (bytes[at] === LETTER_U ? unitAt(bytes, at + 1) < 0 : !ESCAPES[bytes[at] ?? 0]) return -1;
    }
    return -1;
  }

  #afterScalar(bytes: Buffer, at: number): number {
    const byte = bytes[at];
    if (byte === QUOTE) return this.#afterString(bytes, at);
    this.#kind = byte === NULL_WORD[0] ? NULL : OTHER;
    if (byte === NULL_WORD[0]) return afterWord(bytes, at, NULL_WORD);
    if (byte === TRUE_WORD[0]) return afterWord(bytes, at, TRUE_WORD);
    return byte === FALSE_WORD[0] ? afterWord(bytes, at, FALSE_WORD) : afterNumber(bytes, at);
  }

  /** It does not recurse, so a value may be nested to any depth. */
  #afterNested(bytes: Buffer, at: number): number {
    const open = this.#open;
    let depth = 0;
    for (;;) {
      if (depth > 0 && open[depth - 1] === CLOSE_BRACE)
        at = this.#afterColon(bytes, this.#afterString(bytes, at));
      if (at < 0) return -1;
      if (bytes[at] === OPEN_BRACE || bytes[at] === OPEN_BRACKET) {
        open[depth++] = bytes[at] === OPEN_BRACE ? CLOSE_BRACE : CLOSE_BRACKET;
        at = afterBlanks(bytes, at + 1);
        if (bytes[at] !== open[depth - 1]) continue;
      } else {
        at = this.#afterScalar(bytes, at);
        if (at < 0) return -1;
        at = afterBlanks(bytes, at);
      }
      while (bytes[at] === open[depth - 1]) {
        if (--depth === 0) return at + 1;
        at = afterBlanks(bytes, at + 1);
      }
      if (bytes[at] !== COMMA) return -1;
      at = afterBlanks(bytes, at + 1);
    }
  }

  #add(nameStart: number, nameEnd: number, start: number, end: number, kind: number): void {
    const at = CELL_SIZE * this.count++;
    if (at === this.cells.length) {
      const old = this.cells;
      this.cells = new Int32Array(2 * at);
      this.cells.set(old);
    }
    const { cells } = this;
    cells[at + NAME_START] = nameStart;
    cells[at + NAME_END] = nameEnd;
    cells[at + START] = start;
    cells[at + END] = end;
    cells[at + KIND] = kind;
  }
}

/** Adds the text of the cell that starts at `cells[at]`, as CSV has it before any quoting. */
export function addCellText(out: ByteWriter, bytes: Buffer, cells: Int32Array, at: number): void {
  const kind = cells[at + KIND];
  if (kind === ESCAPED_STRING)
    addUnescaped(out, bytes, cells[at + START] as number, cells[at + END] as number);
  else if (kind !== NULL) out.add(bytes, cells[at + START], cells[at + END]);
}
