// Turns an order by fields into an order by bytes, so that the kernel sorts and merges as it always does.
//
// A sort key is the partition in two bytes of 7 bits, a code for each field, and then the whole key, which keeps equal
// keys together among others whose fields tie. No field's code is a prefix of another, and none holds a TAB or an LF.
// Within a code, bytes are complemented if the order is descending, and then escaped:
//
//   0x00 to 0x0b   become 0x0b and the byte plus 0x20
//   0xff           becomes 0xff 0x20
//
// That leaves room below and above all bytes, for a field's end and for a field that is missing.

import { isUtf8 } from 'node:buffer';
import type { ByteWriter } from '../formats/lines.ts';
import type { FieldRange, Pairing, Recut } from '../task.ts';

export function isUsualCut({ separator, keyFields, joint }: Recut): boolean {
  return separator === '\t' && joint === '\t' && keyFields === 1;
}

/** Whether lines need a sort key in front, because sorting by the bytes before their first TAB would be wrong. */
export function needsSortKeys(pairing: Pairing | undefined): pairing is Pairing {
  if (pairing === undefined) return false;
  const { maple, combine = maple, sortBy, partitionBy } = pairing;
  return !isUsualCut(maple) || !isUsualCut(combine) || (sortBy ?? partitionBy) !== undefined;
}

/** Where `separator` next starts, if it does so within [from, end). Otherwise -1. */
export function findSeparator(bytes: Uint8Array, from: number, end: number, separator: Uint8Array): number {
  const { length } = separator;
  const first = separator[0];
  for (let at = from; at + length <= end; at++) {
    if (bytes[at] !== first) continue;
    let matched = 1;
    while (matched < length && bytes[at + matched] === separator[matched]) matched++;
    if (matched === length) return at;
  }
  return -1;
}

/** Finds fields in a key. It and the hashes below follow Hadoop to the byte, as they choose a key's part file. */
class FieldFinder {
  /** The bounds of the range that `find` last found. */
  start = 0;
  end = 0;
  readonly #separator: Buffer;

  constructor(separator: string) {
    this.#separator = Buffer.from(separator);
  }

  /** Sets `start` and `end` to the range's bytes in the key. Returns false if the key ends before the range starts. */
  find(bytes: Uint8Array, keyStart: number, keyEnd: number, range: FieldRange): boolean {
    const { first, firstByte, last, lastByte } = range;
    this.start = this.#startOf(first, bytes, keyStart, keyEnd) + firstByte - 1;
    if (this.start >= keyEnd) return false;
    let end: number;
    if (last === 0) end = keyEnd;
    else if (lastByte === 0) end = this.#startOf(last + 1, bytes, keyStart, keyEnd) - this.#separator.length;
    else end = this.#startOf(last, bytes, keyStart, keyEnd) + lastByte;
    this.end = Math.max(this.start, Math.min(end, keyEnd));
    return true;
  }

  /** Returns where a field starts, or Infinity if the key has no such field. */
  #startOf(field: number, bytes: Uint8Array, keyStart: number, keyEnd: number): number {
    let at = keyStart;
    for (let passed = 1; passed < field; passed++) {
      at = findSeparator(bytes, at, keyEnd, this.#separator) + 1;
      if (at === 0) return Infinity;
    }
    // Hadoop counts the rest of a long separator both as separator and as part of the next field.
    return at + (field - 1) * (this.#separator.length - 1);
  }
}

function hashBytes(hash: number, bytes: Uint8Array, start: number, end: number): number {
  for (let at = start; at < end; at++)
    hash = (Math.imul(hash, 31) + (((bytes[at] as number) << 24) >> 24)) | 0;
  return hash;
}

function hashText(text: string): number {
  let hash = 0;
  for (let at = 0; at < text.length; at++) hash = (Math.imul(hash, 31) + text.charCodeAt(at)) | 0;
  return hash;
}

function isText(bytes: Buffer, start: number, end: number): boolean {
  for (let at = start; at < end; at++)
    if ((bytes[at] as number) > 0x7f) return isUtf8(bytes.subarray(start, end));
  return true;
}

/** A signed 32-bit hash of the key in [start, end). */
function hashKey(
  bytes: Buffer,
  start: number,
  end: number,
  ranges: FieldRange[] | undefined,
  fields: FieldFinder,
): number {
  if (ranges === undefined) return hashBytes(1, bytes, start, end);
  if (ranges.length === 0) return hashText(bytes.toString('utf8', start, end));
  if (!isText(bytes, start, end)) {
    // Hadoop decodes the key first, which replaces its invalid bytes.
    const mended = Buffer.from(bytes.toString('utf8', start, end));
    return hashKey(mended, 0, mended.length, ranges, fields);
  }
  let hash = 0;
  for (const range of ranges)
    if (fields.find(bytes, start, end, range)) hash = hashBytes(hash, bytes, fields.start, fields.end);
  return hash;
}

const LOW_ESCAPE = 0x0b;
const HIGH_ESCAPE = 0xff;
const ESCAPED = 0x20;

// Each of these has a code for ascending order, and then one for descending order.
const END = [Buffer.of(0x01), Buffer.of(HIGH_ESCAPE, ESCAPED + 1)] as const;
const MISSING = [Buffer.of(0x00), Buffer.of(HIGH_ESCAPE, ESCAPED + 2)] as const;

const [MINUS, POINT, ZERO, NINE] = [0x2d, 0x2e, 0x30, 0x39];

/** A number's code starts with this byte, plus 1 if the number is positive and minus 1 if it is negative. */
const SIGN_BASE = 0x40;

const numberHead = Buffer.alloc(5);

function writeBytes(out: ByteWriter, bytes: Uint8Array, start: number, end: number, descends: boolean): void {
  out.reserve(2 * (end - start));
  const { buffer } = out;
  const mask = descends ? 0xff : 0;
  let { length } = out;
  for (let at = start; at < end; at++) {
    const byte = (bytes[at] as number) ^ mask;
    if (byte <= LOW_ESCAPE) {
      buffer[length++] = LOW_ESCAPE;
      buffer[length++] = byte + ESCAPED;
    } else {
      buffer[length++] = byte;
      if (byte === HIGH_ESCAPE) buffer[length++] = ESCAPED;
    }
  }
  out.length = length;
}

export function writeText(
  out: ByteWriter,
  bytes: Uint8Array,
  start: number,
  end: number,
  descends: boolean,
): void {
  writeBytes(out, bytes, start, end, descends);
  out.add(END[descends ? 1 : 0]);
}

function endOfDigits(bytes: Uint8Array, at: number, end: number): number {
  while (at < end && (bytes[at] as number) >= ZERO && (bytes[at] as number) <= NINE) at++;
  return at;
}

/**
 * Writes a number's code: its sign, its count of whole digits, and its digits. Text that does not start with a number
 * sorts as 0, and then by its bytes.
 */
export function writeNumber(
  out: ByteWriter,
  bytes: Uint8Array,
  start: number,
  end: number,
  descends: boolean,
): void {
  const isNegative = start < end && bytes[start] === MINUS;
  let whole = isNegative ? start + 1 : start;
  while (whole < end && bytes[whole] === ZERO) whole++;
  const wholeEnd = endOfDigits(bytes, whole, end);
  const fraction = wholeEnd + 1;
  let fractionEnd = bytes[wholeEnd] === POINT ? endOfDigits(bytes, fraction, end) : fraction;
  while (fractionEnd > fraction && bytes[fractionEnd - 1] === ZERO) fractionEnd--;
  const isZero = whole === wholeEnd && fraction === fractionEnd;
  numberHead[0] = SIGN_BASE + (isZero ? 0 : isNegative ? -1 : 1);
  writeBytes(out, numberHead, 0, 1, descends);
  if (isZero) {
    const hasDigits =
      wholeEnd > start + Number(isNegative) ||
      (bytes[wholeEnd] === POINT && endOfDigits(bytes, fraction, end) > fraction);
    return writeText(out, bytes, start, hasDigits ? start : end, descends);
  }
  const digitsDescend = descends !== isNegative;
  // Nearly every count takes one byte. A larger one takes five, and starts with 0xff so that it sorts later.
  const count = wholeEnd - whole;
  const isShort = count < 0xff - ESCAPED;
  numberHead[0] = isShort ? ESCAPED + count : 0xff;
  if (!isShort) numberHead.writeUInt32BE(count, 1);
  writeBytes(out, numberHead, 0, isShort ? 1 : numberHead.length, digitsDescend);
  writeBytes(out, bytes, whole, wholeEnd, digitsDescend);
  writeText(out, bytes, fraction, fractionEnd, digitsDescend);
}

export class SortKeyWriter {
  readonly #pairing: Pairing;
  readonly #partitions: number;
  readonly #fields: FieldFinder;

  constructor(pairing: Pairing, partitions: number) {
    this.#pairing = pairing;
    this.#partitions = Math.max(partitions, 1);
    this.#fields = new FieldFinder(pairing.fieldSeparator);
  }

  /** Writes the sort key of the key in [start, end). */
  write(out: ByteWriter, bytes: Buffer, start: number, end: number): void {
    const { sortBy, partitionBy } = this.#pairing;
    const fields = this.#fields;
    const hash = this.#partitions === 1 ? 0 : hashKey(bytes, start, end, partitionBy, fields);
    const partition = (hash & 0x7fffffff) % this.#partitions;
    out.addByte(0x80 | (partition >> 7));
    out.addByte(0x80 | (partition & 0x7f));
    for (const range of sortBy ?? []) {
      const { isNumeric, isReversed } = range;
      if (!fields.find(bytes, start, end, range)) out.add(MISSING[isReversed ? 1 : 0]);
      else if (isNumeric) writeNumber(out, bytes, fields.start, fields.end, isReversed);
      else writeText(out, bytes, fields.start, fields.end, isReversed);
    }
    writeBytes(out, bytes, start, end, false);
  }
}
