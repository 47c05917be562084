// The records that the maple of `group` passes to its juice. Each has part of a group's totals.
//
// The key sorts as the result should: for each BY field, numbers by their value, then other text by its bytes, then no
// value. A cell is a letter for its class, its text in a form that sorts so, and END. `7` and `"7"` have one key.
//
// The value is cells with TABs between them:
//   - the query's signature, so that the `juice` command needs no variables;
//   - a digit for each BY field, with its kind of cell;
//   - the count of rows;
//   - for each measure, the count of values, then the sum if it is wanted, then the least and greatest number if they are;
//   - for each measure that has those, the least and greatest text.

import { toDecimal } from './decimals.ts';

export const TEXT_KIND = 0;
export const NULL_KIND = 1;
export const NUMBER_KIND = 2;

/** This key sorts first. Its values say which fields each task has seen. */
export const FIELDS_KEY = '0';
/** The key of the one group that a query with no BY has. */
export const TOTAL_KEY = 'T';

const [NEGATIVE, POSITIVE, TEXT, NO_VALUE] = [65, 66, 67, 68];
const END = 1;
/** A byte up to CR is written as ESCAPE and a letter, which keeps its order. */
const ESCAPE = 2;
const ESCAPE_SHIFT = 64;
/** It ends the digits of a number that was written with leading zeros, and is followed by their count. */
const ZEROS = 3;
/** It ends the digits of a negative number, so that -7 sorts after -7.5. */
const LAST = 126;
/** A longer number sorts as text. */
const MAX_NUMBER_BYTES = 70;

const [TAB, LF, CR, MINUS, POINT, ZERO, NINE] = [9, 10, 13, 45, 46, 48, 57];
const FIRST_BUFFER_BYTES = 128 * 1024;

function skipDigits(bytes: Uint8Array, at: number, end: number): number {
  while (at < end && (bytes[at] as number) >= ZERO && (bytes[at] as number) <= NINE) at++;
  return at;
}

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Writes records as bytes, because a task may write millions. */
export class RecordWriter {
  length = 0;
  #buffer = Buffer.allocUnsafe(FIRST_BUFFER_BYTES);
  #view = viewOf(this.#buffer);

  /** The records so far, which are valid until the next is written. */
  take(): Uint8Array {
    const lines = this.#buffer.subarray(0, this.length);
    this.length = 0;
    return lines;
  }

  byte(byte: number): void {
    this.#reserve(1)[this.length++] = byte;
  }

  /** It copies four bytes at a time, so three more must follow `end`. */
  bytes(source: DataView, start: number, end: number): void {
    this.#reserve(end - start + 3);
    const view = this.#view;
    const shift = this.length - start;
    for (let at = start; at < end; at += 4) view.setInt32(at + shift, source.getInt32(at, true), true);
    this.length = end + shift;
  }

  text(text: string): void {
    this.length += this.#reserve(3 * text.length).write(text, this.length);
  }

  textCell(bytes: Uint8Array, start: number, end: number): void {
    this.byte(TAB);
    this.#escaped(bytes, start, end);
  }

  endRecord(): void {
    this.byte(LF);
  }

  keyCell(kind: number, bytes: Buffer, start: number, end: number): void {
    // The numbers 7, 7.0 and 0.7e1 are one key.
    if (kind === NUMBER_KIND && skipDigits(bytes, start, end) < end) {
      const text = bytes.toString('latin1', start, end);
      const respelled = Buffer.from(toDecimal(text) ?? text);
      return this.keyCell(TEXT_KIND, respelled, 0, respelled.length);
    }
    if (kind === NULL_KIND) {
      this.byte(NO_VALUE);
    } else if (!this.#number(bytes, start, end)) {
      this.byte(TEXT);
      this.#escaped(bytes, start, end);
    }
    this.byte(END);
  }

  /** Writes the count of whole digits and then the digits, all inverted if it is negative. Returns false for other text. */
  #number(bytes: Uint8Array, start: number, end: number): boolean {
    const isNegative = bytes[start] === MINUS;
    const first = isNegative ? start + 1 : start;
    const point = skipDigits(bytes, first, end);
    if (point === first || end - start > MAX_NUMBER_BYTES) return false;
    if (point < end && (bytes[point] !== POINT || skipDigits(bytes, point + 1, end) < end)) return false;
    let at = first;
    while (at < point - 1 && bytes[at] === ZERO) at++;
    const zeros = at - first;
    this.byte(isNegative ? NEGATIVE : POSITIVE);
    this.byte(isNegative ? LAST - (point - at) : ZERO + (point - at));
    for (; at < end; at++)
      this.byte(isNegative && at !== point ? ZERO + NINE - (bytes[at] as number) : (bytes[at] as number));
    if (isNegative) this.byte(LAST);
    if (zeros > 0) {
      this.byte(ZEROS);
      this.byte(ZERO + zeros);
    }
    return true;
  }

  #escaped(bytes: Uint8Array, start: number, end: number): void {
    const buffer = this.#reserve(2 * (end - start));
    let to = this.length;
    for (let at = start; at < end; at++) {
      const byte = bytes[at] as number;
      if (byte <= CR) buffer[to++] = ESCAPE;
      buffer[to++] = byte <= CR ? byte + ESCAPE_SHIFT : byte;
    }
    this.length = to;
  }

  #reserve(count: number): Buffer {
    if (this.length + count > this.#buffer.length) this.#grow(2 * (this.length + count));
    return this.#buffer;
  }

  #grow(sizeBytes: number): void {
    this.#buffer = Buffer.concat([this.#buffer.subarray(0, this.length)], sizeBytes);
    this.#view = viewOf(this.#buffer);
  }
}

/* eslint-disable no-control-regex -- The records use control characters as their marks. */
export function escapeText(text: string): string {
  return text.replace(/[\0-\r]/g, (found) => String.fromCharCode(ESCAPE, found.charCodeAt(0) + ESCAPE_SHIFT));
}

export function unescapeText(text: string): string {
  if (!text.includes('\x02')) return text;
  return text.replace(/\x02./g, (found) => String.fromCharCode(found.charCodeAt(1) - ESCAPE_SHIFT));
}
/* eslint-enable no-control-regex */

function textOfKeyCell(key: string, start: number, end: number): string | undefined {
  const tag = key.charCodeAt(start);
  if (tag === NO_VALUE) return undefined;
  if (tag === TEXT) return unescapeText(key.slice(start + 1, end));
  const hasZeros = key.charCodeAt(end - 2) === ZEROS;
  const zeros = hasZeros ? '0'.repeat(key.charCodeAt(end - 1) - ZERO) : '';
  const digits = key.slice(start + 2, hasZeros ? end - 2 : end);
  if (tag === POSITIVE) return zeros + digits;
  return `-${zeros}${digits.slice(0, -1).replace(/\d/g, (digit) => String(9 - Number(digit)))}`;
}

/** The text of each cell of a key, or undefined for no value. */
export function readKey(key: string): (string | undefined)[] {
  const cells = [];
  for (let start = 0, end = key.indexOf('\x01'); end >= 0; start = end + 1, end = key.indexOf('\x01', start))
    cells.push(textOfKeyCell(key, start, end));
  return cells;
}
