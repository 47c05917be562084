// Finds the fields by which lines are ordered, and writes them as a sort key: bytes that compare as the lines should.
// ../shuffle/sort-keys.ts has the codes of text and of numbers, which hold no TAB and no LF.

import { quote } from '../../base/index.ts';
import type { ByteWriter } from '../formats/lines.ts';
import { findSeparator, writeNumber, writeText } from '../shuffle/sort-keys.ts';
import { TaskError, type Ordering } from '../task.ts';
import { KeyFinder } from '../write/keys.ts';
import type { OrderField } from './notation.ts';

const [TAB, SPACE, QUOTE, PLUS, COMMA, MINUS, POINT] = [0x09, 0x20, 0x22, 0x2b, 0x2c, 0x2d, 0x2e];
const [ZERO, NINE, COLON, BACKSLASH, LETTER_E, LETTER_N] = [0x30, 0x39, 0x3a, 0x5c, 0x65, 0x6e];
const [OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE] = [0x5b, 0x5d, 0x7b, 0x7d];

/** The code of a row's field starts with one of these. As in SQL, no value comes last in both directions. */
const [FIRST_KIND, SECOND_KIND, NO_VALUE] = [0x41, 0x42, 0x43];

/** A larger exponent is not written out. No double has one. */
const EXPONENT_FORM = /^(\d*)\.?(\d*)e([+-]?\d{1,3})\s*$/i;
const MAX_EXPONENT_FORM_BYTES = 400;

function isDigit(byte: number | undefined): boolean {
  return byte !== undefined && byte >= ZERO && byte <= NINE;
}

function afterBlanks(bytes: Buffer, at: number, end: number): number {
  while (at < end && (bytes[at] === SPACE || bytes[at] === TAB)) at++;
  return at;
}

function withoutExponent(text: string): string | undefined {
  const [, whole = '', fraction = '', exponent] = EXPONENT_FORM.exec(text) ?? [];
  if (exponent === undefined) return undefined;
  const point = whole.length + Number(exponent);
  const digits = '0'.repeat(Math.max(-point, 0)) + (whole + fraction).padEnd(point, '0');
  return `${digits.slice(0, Math.max(point, 0))}.${digits.slice(Math.max(point, 0))}`;
}

/** Where the JSON string that starts at `at` ends, which is past its closing quote. */
function afterString(bytes: Buffer, at: number, end: number): number {
  for (at++; at < end && bytes[at] !== QUOTE; at++) if (bytes[at] === BACKSLASH) at++;
  return Math.min(at + 1, end);
}

function afterValue(bytes: Buffer, at: number, end: number): number {
  for (let depth = 0; at < end;) {
    const byte = bytes[at];
    const isCloser = byte === CLOSE_BRACE || byte === CLOSE_BRACKET;
    if (depth === 0 && (byte === COMMA || isCloser || byte === SPACE || byte === TAB)) break;
    if (byte === OPEN_BRACE || byte === OPEN_BRACKET) depth++;
    else if (isCloser) depth--;
    at = byte === QUOTE ? afterString(bytes, at, end) : at + 1;
  }
  return at;
}

/** The text of a JSON string with escapes. One that is broken stands for itself, as its line is then no row. */
function unescaped(bytes: Buffer, start: number, end: number): Buffer {
  try {
    return Buffer.from(JSON.parse(bytes.toString('utf8', start, end)) as string);
  } catch {
    return bytes.subarray(start, end);
  }
}

function hasEscape(bytes: Buffer, start: number, end: number): boolean {
  for (let at = start; at < end; at++) if (bytes[at] === BACKSLASH) return true;
  return false;
}

function isNamed(name: Buffer, bytes: Buffer, start: number, end: number): boolean {
  if (hasEscape(bytes, start, end)) return name.equals(unescaped(bytes, start, end));
  if (end - start - 2 !== name.length) return false;
  for (let at = 0; at < name.length; at++) if (bytes[start + 1 + at] !== name[at]) return false;
  return true;
}

export class LineKeys {
  /** For each field, whether some line has had it. */
  readonly found: boolean[];
  /** Goes up whenever `found` changes. */
  foundCount = 0;
  readonly #ordering: Ordering;
  readonly #separator: Buffer;
  readonly #key: KeyFinder | undefined;
  readonly #names: (Buffer | undefined)[];
  /** Programs such as `uniq -c` and awk put spaces between fields. A line with no TAB is cut at those if it must be cut. */
  readonly #splitsAtBlanks: boolean;
  /** The bounds of the field that was last found, and those of the digits in it. */
  #start = 0;
  #end = 0;
  #digitsStart = 0;
  #digitsEnd = 0;

  constructor(ordering: Ordering) {
    const { fields, separator } = ordering;
    this.#ordering = ordering;
    this.#key = ordering.byKey ? new KeyFinder(separator || '\t') : undefined;
    this.#separator = Buffer.from(separator || '\t');
    this.#names = fields.map(({ field }) => (typeof field === 'string' ? Buffer.from(field) : undefined));
    this.#splitsAtBlanks =
      (separator || '\t') === '\t' && fields.some(({ field, column = field }) => column !== 1);
    this.found = fields.map(() => false);
  }

  /** Writes the sort key of the line in [start, end), which has no line end. */
  write(out: ByteWriter, bytes: Buffer, start: number, end: number): void {
    const { fields, hasRows } = this.#ordering;
    const key = this.#key;
    if (key !== undefined) {
      key.find(bytes, start, end);
      writeText(out, key.bytes, key.start, key.end, false);
    }
    const isRow = bytes[start] === OPEN_BRACE && bytes[end - 1] === CLOSE_BRACE;
    for (let index = 0; index < fields.length; index++) {
      const order = fields[index] as OrderField;
      const name = this.#names[index];
      const position = name === undefined ? (order.field as number) : order.column;
      let isOfRow = name !== undefined || (isRow && hasRows === true);
      let isFound = isOfRow && this.#findMember(name ?? (position as number), bytes, start, end);
      if (!isFound && position !== undefined && !(isOfRow && isRow)) {
        isOfRow = (isOfRow || hasRows === true) && this.#findItem(position, bytes, start, end);
        isFound = isOfRow || this.#findField(position, bytes, start, end);
        // The object that ends a line has no column of its own, so the line lacks the named field.
        if (name !== undefined && !isOfRow && (!isFound || this.#isObjectAtEnd(bytes, end))) {
          isOfRow = bytes[end - 1] === CLOSE_BRACE;
          isFound = false;
        }
      }
      if (isFound && !this.found[index]) {
        this.found[index] = true;
        this.foundCount++;
      }
      if (!isFound) this.#start = this.#end = end;
      if (isOfRow) this.#writeMember(out, bytes, order);
      else this.#writeField(out, bytes, order);
    }
  }

  #findField(position: number, bytes: Buffer, start: number, end: number): boolean {
    const separator = this.#separator;
    let at = findSeparator(bytes, start, end, separator);
    if (at < 0 && this.#splitsAtBlanks) return this.#findWord(position, bytes, start, end);
    for (let passed = 1; passed < position; passed++) {
      if (at < 0) return false;
      start = at + separator.length;
      at = findSeparator(bytes, start, end, separator);
    }
    this.#start = start;
    this.#end = at < 0 ? end : at;
    return true;
  }

  #isObjectAtEnd(bytes: Buffer, end: number): boolean {
    return this.#end === end && bytes[this.#start] === OPEN_BRACE && bytes[end - 1] === CLOSE_BRACE;
  }

  /** Finds a value in the JSON array that is the line, or in one that is its value. The key is then the first field. */
  #findItem(position: number, bytes: Buffer, at: number, end: number): boolean {
    if (bytes[end - 1] !== CLOSE_BRACKET) return false;
    let left = position;
    if (bytes[at] !== OPEN_BRACKET || afterValue(bytes, at, end) !== end) {
      const keyEnd = findSeparator(bytes, at, end, this.#separator);
      at = keyEnd + this.#separator.length;
      if (keyEnd < 0 || --left === 0 || bytes[at] !== OPEN_BRACKET) return false;
    }
    for (;;) {
      this.#start = afterBlanks(bytes, at + 1, end);
      this.#end = afterValue(bytes, this.#start, end);
      if (--left === 0) return true;
      at = afterBlanks(bytes, this.#end, end);
      if (bytes[at] !== COMMA) return false;
    }
  }

  #findWord(position: number, bytes: Buffer, at: number, end: number): boolean {
    for (let passed = 0; passed < position; passed++) {
      at = afterBlanks(bytes, at, end);
      if (at === end && passed > 0) return false;
      this.#start = at;
      while (at < end && bytes[at] !== SPACE) at++;
    }
    this.#end = at;
    return true;
  }

  /** Finds a value in the JSON object that is the line, or else in one that is the line's value. */
  #findMember(wanted: Buffer | number, bytes: Buffer, start: number, end: number): boolean {
    let at = afterBlanks(bytes, start, end);
    if (bytes[at] === OPEN_BRACE && this.#findInObject(wanted, bytes, at, end)) return true;
    at = findSeparator(bytes, start, end, this.#separator);
    if (at < 0) return false;
    at = afterBlanks(bytes, at + this.#separator.length, end);
    return bytes[at] === OPEN_BRACE && this.#findInObject(wanted, bytes, at, end);
  }

  #findInObject(wanted: Buffer | number, bytes: Buffer, at: number, end: number): boolean {
    for (let position = 1; at < end; position++) {
      const nameStart = afterBlanks(bytes, at + 1, end);
      if (bytes[nameStart] !== QUOTE) return false;
      const nameEnd = afterString(bytes, nameStart, end);
      at = afterBlanks(bytes, nameEnd, end);
      if (bytes[at] !== COLON) return false;
      this.#start = afterBlanks(bytes, at + 1, end);
      this.#end = afterValue(bytes, this.#start, end);
      if (typeof wanted === 'number' ? position === wanted : isNamed(wanted, bytes, nameStart, nameEnd))
        return true;
      at = afterBlanks(bytes, this.#end, end);
      if (bytes[at] !== COMMA) return false;
    }
    return false;
  }

  /** As in `sort`, a field that is missing is empty, and one that starts with no number is 0. */
  #writeField(out: ByteWriter, bytes: Buffer, { isNumeric, isReversed }: OrderField): void {
    if (!isNumeric) writeText(out, bytes, this.#start, this.#end, isReversed);
    else if (this.#findDigits(bytes, this.#start, this.#end))
      this.#writeDigits(out, bytes, this.#end, isReversed);
    else writeNumber(out, bytes, 0, 0, isReversed);
  }

  /** A JSON number is ordered as a number even without `n`, and before any text. */
  #writeMember(out: ByteWriter, line: Buffer, { field, isNumeric, isReversed }: OrderField): void {
    let bytes = line;
    let start = this.#start;
    let end = this.#end;
    const isString = start < end && bytes[start] === QUOTE;
    if (isString && hasEscape(bytes, start, end)) {
      bytes = unescaped(bytes, start, end);
      start = 0;
      end = bytes.length;
    } else if (isString) {
      start++;
      end--;
    }
    if (start >= end || (!isString && bytes[start] === LETTER_N)) return out.addByte(NO_VALUE);
    if ((isNumeric || !isString) && this.#findDigits(bytes, start, end)) {
      if (
        bytes[this.#digitsEnd] === COMMA &&
        this.#digitsEnd + 1 < end &&
        isDigit(bytes[this.#digitsEnd + 1])
      )
        throw ambiguousNumber(field, bytes.toString('utf8', start, end));
      out.addByte(isReversed ? SECOND_KIND : FIRST_KIND);
      return this.#writeDigits(out, bytes, end, isReversed);
    }
    if (isNumeric) return out.addByte(NO_VALUE);
    out.addByte(isReversed ? FIRST_KIND : SECOND_KIND);
    writeText(out, bytes, start, end, isReversed);
  }

  /** Finds the number that the field starts with, and its minus sign. Returns false if there is none. */
  #findDigits(bytes: Buffer, start: number, end: number): boolean {
    let at = afterBlanks(bytes, start, end);
    this.#digitsStart = bytes[at] === PLUS ? at + 1 : at;
    if (bytes[at] === PLUS || bytes[at] === MINUS) at++;
    const first = at;
    while (at < end && isDigit(bytes[at])) at++;
    const hasPoint = at < end && bytes[at] === POINT;
    if (hasPoint) for (at++; at < end && isDigit(bytes[at]);) at++;
    this.#digitsEnd = at;
    return at - first > Number(hasPoint);
  }

  /** Unlike `sort -n`, it reads an exponent, because most languages print small and large numbers with one. */
  #writeDigits(out: ByteWriter, bytes: Buffer, fieldEnd: number, isReversed: boolean): void {
    const start = this.#digitsStart;
    const end = this.#digitsEnd;
    if (
      end < fieldEnd &&
      ((bytes[end] as number) | 0x20) === LETTER_E &&
      fieldEnd - start < MAX_EXPONENT_FORM_BYTES
    ) {
      const sign = bytes[start] === MINUS ? '-' : '';
      const digits = withoutExponent(bytes.toString('latin1', start + sign.length, fieldEnd));
      if (digits !== undefined)
        return writeNumber(out, Buffer.from(sign + digits), 0, sign.length + digits.length, isReversed);
    }
    writeNumber(out, bytes, start, end, isReversed);
  }
}

function ambiguousNumber(field: string | number, text: string): TaskError {
  return new TaskError(
    'stop',
    `The field ${quote(String(field))} is ordered as a number, but in ${quote(text)} the comma could mark either decimals or ` +
      'thousands. Have the program write a plain number, or leave out the n to order the field as text.',
  );
}
