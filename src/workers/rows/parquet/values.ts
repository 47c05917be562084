// Writes Parquet's values as the text of cells: numbers exactly, times as ISO 8601 and binary data as base64. It goes
// from bytes to bytes, because a string or a bigint for each value would cost more than all the rest of reading it.

import { isUtf8 } from 'node:buffer';
import type { SchemaElement } from 'hyparquet/src/types.js';
import { parseFloat16 } from 'hyparquet/src/convert.js';
import { CHUNK_BYTES } from '../../limits.ts';
import { NULL, NUMBER, OTHER_JSON, TEXT } from '../source.ts';
import { widthOf, type Value } from './encodings.ts';
import { Damage, countOf } from './footer.ts';
import { viewOf } from './pages.ts';

const SPACE = 0x20;
const QUOTE = 0x22;
const MINUS = 0x2d;
const POINT = 0x2e;
const ZERO = 0x30;
const COLON = 0x3a;
const LETTER_T = 0x54;
const LETTER_Z = 0x5a;
const BACKSLASH = 0x5c;

/** Fewer bytes than this are copied faster by a loop than by a call. */
const SHORT_BYTES = 40;
const POWERS_OF_TEN = Float64Array.from({ length: 23 }, (_, power) => Number(`1e${power}`));
/** The two digits of each number below 100, the first in the higher byte. */
const DIGIT_PAIRS = Uint16Array.from(
  { length: 100 },
  (_, n) => 256 * (ZERO + Math.floor(n / 10)) + ZERO + (n % 10),
);
/** Arrow's widest decimal has 76 digits. */
const MAX_DECIMAL_DIGITS = 1000;

/** Thrown when the text would pass its `limit`. */
export class TooLong extends Error {}

/** A buffer of text that grows. */
export class Text {
  bytes: Buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  #view = viewOf(this.bytes);
  length = 0;
  limit = Infinity;

  /** Makes the text `count` bytes longer, and returns where they start. It may replace `bytes`. */
  extend(count: number): number {
    const start = this.length;
    const end = start + count;
    if (end > this.limit || end > this.bytes.length) this.#grow(end);
    this.length = end;
    return start;
  }

  #grow(end: number): void {
    if (end > this.limit) throw new TooLong();
    const larger = Buffer.allocUnsafe(Math.max(end, 2 * this.bytes.length));
    this.bytes.copy(larger, 0, 0, this.length);
    this.bytes = larger;
    this.#view = viewOf(larger);
  }

  addByte(byte: number): void {
    const at = this.extend(1);
    this.bytes[at] = byte;
  }

  addBytes(from: Buffer, start: number = 0, end: number = from.length): void {
    const at = this.extend(end - start);
    from.copy(this.bytes, at, start, end);
  }

  addValue({ bytes, view, start, end }: Value): void {
    if (end - start > SHORT_BYTES) return this.addBytes(bytes, start, end);
    let at = this.extend(end - start);
    let from = start;
    for (const to = this.#view; from + 4 <= end; from += 4, at += 4)
      to.setInt32(at, view.getInt32(from, true), true);
    for (const to = this.bytes; from < end; from++, at++) to[at] = bytes[from] as number;
  }

  /** Each character is one byte. */
  addLatin1(text: string): void {
    const at = this.extend(text.length);
    const { bytes } = this;
    if (text.length > SHORT_BYTES) bytes.write(text, at, 'latin1');
    else for (let index = 0; index < text.length; index++) bytes[at + index] = text.charCodeAt(index);
  }

  /** Adds exactly `count` digits of a whole number below 2^31. */
  addDigits(number: number, count: number): void {
    const start = this.extend(count);
    const view = this.#view;
    let rest = number | 0;
    let at = start + count;
    for (; at - 2 >= start; at -= 2) {
      const next = (rest / 100) | 0;
      view.setUint16(at - 2, DIGIT_PAIRS[rest - 100 * next] as number);
      rest = next;
    }
    if (at > start) view.setUint8(start, ZERO + rest);
  }

  /** Adds a byte, and then a number below 100 as two digits. */
  addPair(byte: number, number: number): void {
    const at = this.extend(3);
    this.#view.setUint8(at, byte);
    this.#view.setUint16(at + 1, DIGIT_PAIRS[number] as number);
  }

  /** Adds a whole number from 0 to 2^53, with zeros before it if it has fewer than `minCount` digits. */
  addWhole(number: number, minCount: number = 1): void {
    if (number >= 1e9) {
      const high = Math.floor(number / 1e9);
      this.addWhole(high, minCount - 9);
      this.addDigits(number - high * 1e9, 9);
      return;
    }
    let count = 1;
    while (number >= (POWERS_OF_TEN[count] as number)) count++;
    this.addDigits(number, Math.max(count, minCount));
  }

  /** Adds a safe integer that is divided by 10^`scale`, with that many digits after the point. */
  addScaled(integer: number, scale: number): void {
    if (integer < 0) this.addByte(MINUS);
    this.addWhole(Math.abs(integer), scale + 1);
    if (scale > 0) this.insert(POINT, this.length - scale);
  }

  insert(byte: number, position: number): void {
    let at = this.extend(1);
    const { bytes } = this;
    if (at - position > SHORT_BYTES) bytes.copyWithin(position + 1, position, at);
    else for (; at > position; at--) bytes[at] = bytes[at - 1] as number;
    bytes[position] = byte;
  }

  /** Turns the text from `start` on into a JSON string. */
  quoteFrom(start: number): void {
    const { bytes, length } = this;
    for (let at = start; at < length; at++) {
      const byte = bytes[at] as number;
      if (byte >= SPACE && byte !== QUOTE && byte !== BACKSLASH) continue;
      this.length = start;
      this.addLatin1(JSON.stringify(bytes.toString('latin1', start, length)));
      return;
    }
    this.insert(QUOTE, start);
    this.addByte(QUOTE);
  }
}

/** Adds a value to the text, and returns the kind of its cell. */
export type Format = (text: Text, value: Value) => number;

export const formatAsItIs: Format = (text, value) => {
  text.addValue(value);
  return value.kind;
};

const formatString: Format = (text, value) => {
  text.addValue(value);
  return TEXT;
};

const formatBinary: Format = (text, { bytes, start, end }) => {
  const at = text.extend(4 * Math.ceil((end - start) / 3));
  text.bytes.write(bytes.toString('base64', start, end), at, 'latin1');
  return TEXT;
};

const formatBoolean: Format = (text, { bytes, start }) => {
  text.addLatin1(bytes[start] === 0 ? 'false' : 'true');
  return OTHER_JSON;
};

const formatUuid: Format = (text, { bytes, start, end }) => {
  text.addLatin1(bytes.toString('hex', start, end).replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-'));
  return TEXT;
};

function addWithoutSpaces(text: Text, json: Buffer): void {
  let at = text.extend(json.length);
  let [isInString, isEscaped] = [false, false];
  for (const byte of json) {
    if (isInString || byte > SPACE) text.bytes[at++] = byte;
    if (byte === QUOTE && !isEscaped) isInString = !isInString;
    isEscaped = byte === BACKSLASH && !isEscaped;
  }
  text.length = at;
}

/** The value's own bytes are kept, so its numbers stay exact. Writers do not check JSON, so what is none stays text. */
const formatJson: Format = (text, value) => {
  const json = value.bytes.subarray(value.start, value.end);
  if (text.length + json.length > text.limit || !isUtf8(json)) return formatString(text, value);
  let parsed: unknown;
  try {
    parsed = JSON.parse(json.toString());
  } catch {
    return formatString(text, value);
  }
  if (parsed === null) return NULL;
  if (typeof parsed === 'string') {
    text.addBytes(Buffer.from(parsed));
    return TEXT;
  }
  addWithoutSpaces(text, json);
  return typeof parsed === 'number' ? NUMBER : OTHER_JSON;
};

function addBigScaled(text: Text, integer: bigint, scale: number): void {
  if (integer < 0n) text.addByte(MINUS);
  text.addLatin1(String(integer < 0n ? -integer : integer).padStart(scale + 1, '0'));
  if (scale > 0) text.insert(POINT, text.length - scale);
}

function int32Format(isSigned: boolean, scale: number): Format {
  return (text, { view, start }) => {
    text.addScaled(isSigned ? view.getInt32(start, true) : view.getUint32(start, true), scale);
    return NUMBER;
  };
}

function int64Format(isSigned: boolean, scale: number): Format {
  return (text, { view, start }) => {
    const high = isSigned ? view.getInt32(start + 4, true) : view.getUint32(start + 4, true);
    if (Math.abs(high) < 2 ** 20) text.addScaled(high * 2 ** 32 + view.getUint32(start, true), scale);
    else addBigScaled(text, isSigned ? view.getBigInt64(start, true) : view.getBigUint64(start, true), scale);
    return NUMBER;
  };
}

/** The bytes are a signed integer, with its highest byte first. */
function bytesDecimalFormat(scale: number): Format {
  return (text, { bytes, view, start, end }) => {
    const length = countOf(end - start, "a decimal's length", MAX_DECIMAL_DIGITS);
    let integer = length === 0 ? 0 : view.getInt8(start);
    for (let at = start + 1; at < end; at++) integer = 256 * integer + (bytes[at] as number);
    if (Math.abs(integer) < 2 ** 52) text.addScaled(integer, scale);
    else
      addBigScaled(text, BigInt.asIntN(8 * length, BigInt(`0x${bytes.toString('hex', start, end)}`)), scale);
    return NUMBER;
  };
}

/** Adds the shortest text that reads back as the number. JSON has no NaN or infinity, so those become text. */
function addDouble(text: Text, number: number): number {
  const size = Math.abs(number);
  // Most numbers in users' data have few digits after the point. No two decimals of 15 digits give the same double.
  const scaled = Math.round(size * 1e6);
  if (size < 1e9 && scaled / 1e6 === size && !Object.is(number, -0)) {
    const whole = size | 0;
    if (number < 0) text.addByte(MINUS);
    text.addWhole(whole);
    let fraction = (scaled - whole * 1e6) | 0;
    if (fraction === 0) return NUMBER;
    let digits = 6;
    for (; fraction % 10 === 0; digits--) fraction = (fraction / 10) | 0;
    text.addByte(POINT);
    text.addDigits(fraction, digits);
  } else if (number === 0) {
    text.addLatin1('-0.0');
  } else {
    // Without an exponent, so large a number would pass for an exact integer.
    text.addLatin1(size > Number.MAX_SAFE_INTEGER ? number.toExponential() : String(number));
  }
  return Number.isFinite(number) ? NUMBER : TEXT;
}

function roundToDigits(number: number, digits: number): number {
  const scale = POWERS_OF_TEN[digits - 1 - Math.floor(Math.log10(Math.abs(number)))];
  if (scale === undefined) return Number(number.toPrecision(digits));
  const rounded = Math.round(number * scale);
  const isOddTie = rounded - number * scale === 0.5 && rounded % 2 !== 0;
  return (isOddTie ? rounded - 1 : rounded) / scale;
}

/** The shortest decimal that gives a 32-bit number, such as 0.1 for 0.10000000149011612. */
function shortestFloat(number: number): number {
  if (number === 0 || !Number.isFinite(number)) return number;
  // Any decimal of six digits survives as a float, unless it is so small that the float has fewer bits.
  for (let digits = Math.abs(number) < 2 ** -126 ? 1 : 6; digits <= 9; digits++) {
    const rounded = roundToDigits(number, digits);
    if (Math.fround(rounded) === number) return rounded;
  }
  return number;
}

const formatDouble: Format = (text, { view, start }) => addDouble(text, view.getFloat64(start, true));
const formatFloat: Format = (text, { view, start }) =>
  addDouble(text, shortestFloat(view.getFloat32(start, true)));
const formatHalf: Format = (text, { bytes, start, end }) =>
  addDouble(text, shortestFloat(parseFloat16(bytes.subarray(start, end)) as number));

const SECONDS_A_DAY = 86_400;
/** The calendar repeats after 400 years, which have this many days. */
const DAYS_A_CYCLE = 146_097;
const JULIAN_DAY_OF_1970 = 2_440_588;
const FRACTION_DIGITS: Record<string, number> = { MILLIS: 3, MICROS: 6, NANOS: 9 };

/** Writes dates and times of one unit. A time always has all of its unit's digits, so that times sort as text. */
class Clock {
  days = 0;
  seconds = 0;
  fraction = 0;
  readonly #digits: number;
  readonly #isUtc: boolean;
  /** A column's times mostly fall on the day of the one before. */
  #last = { days: 0, year: 1970, month: 1, day: 1 };

  constructor(digits: number, isUtc: boolean) {
    this.#digits = digits;
    this.#isUtc = isUtc;
  }

  /** Sets the time to `high * 2^32 + low` units. It divides 16 bits at a time, so that every step is exact. */
  set(high: number, low: number): void {
    const unit = POWERS_OF_TEN[this.#digits] as number;
    const upper = high * 65_536 + (low >>> 16);
    const upperSeconds = Math.floor(upper / unit);
    const lower = (upper - upperSeconds * unit) * 65_536 + (low & 0xffff);
    const lowerSeconds = Math.floor(lower / unit);
    this.fraction = (lower - lowerSeconds * unit) | 0;
    const upperDays = Math.floor(upperSeconds / SECONDS_A_DAY);
    const seconds = (upperSeconds - upperDays * SECONDS_A_DAY) * 65_536 + lowerSeconds;
    const lowerDays = Math.floor(seconds / SECONDS_A_DAY);
    this.seconds = (seconds - lowerDays * SECONDS_A_DAY) | 0;
    this.days = upperDays * 65_536 + lowerDays;
  }

  setFrom({ view, start, end }: Value): void {
    const low = view.getInt32(start, true);
    this.set(end - start === 4 ? low >> 31 : view.getInt32(start + 4, true), low);
  }

  addDate(text: Text, days: number): void {
    if (days !== this.#last.days) {
      // A `Date` reaches only 275,000 years, and a file's times can go further.
      const cycles = Math.floor(days / DAYS_A_CYCLE);
      const date = new Date((days - cycles * DAYS_A_CYCLE) * SECONDS_A_DAY * 1000);
      const year = date.getUTCFullYear() + 400 * cycles;
      this.#last = { days, year, month: date.getUTCMonth() + 1, day: date.getUTCDate() };
    }
    const { year, month, day } = this.#last;
    const isExpanded = year < 0 || year > 9999;
    if (isExpanded) text.addLatin1(year < 0 ? '-' : '+');
    text.addWhole(Math.abs(year), isExpanded ? 6 : 4);
    text.addPair(MINUS, month);
    text.addPair(MINUS, day);
  }

  addTime(text: Text, seconds: number): void {
    const minutes = (seconds / 60) | 0;
    const hours = (minutes / 60) | 0;
    text.addDigits(hours, 2);
    text.addPair(COLON, minutes - 60 * hours);
    text.addPair(COLON, seconds - 60 * minutes);
    text.addByte(POINT);
    text.addDigits(this.fraction, this.#digits);
    if (this.#isUtc) text.addByte(LETTER_Z);
  }
}

function dateFormat(): Format {
  const clock = new Clock(0, false);
  return (text, { view, start }) => {
    clock.addDate(text, view.getInt32(start, true));
    return TEXT;
  };
}

function timeFormat(clock: Clock): Format {
  return (text, value) => {
    clock.setFrom(value);
    const seconds = clock.days * SECONDS_A_DAY + clock.seconds;
    if (seconds < 0 || seconds > SECONDS_A_DAY) throw new Damage('a time of day is out of range');
    clock.addTime(text, seconds);
    return TEXT;
  };
}

/** An INT96 has the nanoseconds of its day, and then that day's Julian number. */
function timestampFormat(clock: Clock, isInt96: boolean): Format {
  return (text, value) => {
    clock.setFrom(value);
    const days = isInt96 ? value.view.getInt32(value.start + 8, true) - JULIAN_DAY_OF_1970 : 0;
    clock.addDate(text, days + clock.days);
    text.addByte(LETTER_T);
    clock.addTime(text, clock.seconds);
    return TEXT;
  };
}

const formatInterval: Format = (text, { view, start }) => {
  const part = (index: number): number => view.getUint32(start + 4 * index, true);
  text.addLatin1(`P${part(0)}M${part(1)}DT${part(2) / 1000}S`);
  return TEXT;
};

/** A column's type, whether it is given as a logical type or, by an older writer, as a converted one. */
interface Annotation {
  type: string | undefined;
  unit?: string | undefined;
  isAdjustedToUTC?: boolean;
  isSigned?: boolean;
  scale?: number | undefined;
}

function annotationOf({
  logical_type: logical,
  converted_type: converted,
  scale,
}: SchemaElement): Annotation {
  // DuckDB gives an interval the logical type of a column of nulls.
  if (logical?.type !== undefined && converted !== 'INTERVAL') return logical;
  const [type, unit] = converted?.split('_') ?? [];
  if (type === 'UINT') return { type: 'INTEGER', isSigned: false };
  return { type: type === 'UTF8' ? 'STRING' : type, unit, isAdjustedToUTC: true, scale };
}

function integerFormatOf(width: number, annotation: Annotation, scale: number): Format {
  const { type, unit = '', isAdjustedToUTC = false, isSigned = true } = annotation;
  const digits = FRACTION_DIGITS[unit];
  if (type === 'DATE' && width === 4) return dateFormat();
  if (type === 'TIME' && digits) return timeFormat(new Clock(digits, isAdjustedToUTC));
  if (type === 'TIMESTAMP' && digits) return timestampFormat(new Clock(digits, isAdjustedToUTC), false);
  return width === 4 ? int32Format(isSigned, scale) : int64Format(isSigned, scale);
}

function bytesFormatOf(width: number | undefined, { type }: Annotation, scale: number): Format {
  if (type === 'STRING' || type === 'ENUM') return formatString;
  if (type === 'JSON') return formatJson;
  if (type === 'DECIMAL') return bytesDecimalFormat(scale);
  if (type === 'UUID' && width === 16) return formatUuid;
  if (type === 'FLOAT16' && width === 2) return formatHalf;
  if (type === 'INTERVAL' && width === 12) return formatInterval;
  return formatBinary;
}

/** A column whose annotation is unknown is written as what it stores, as the format asks. */
export function formatOf(column: SchemaElement): Format {
  const annotation = annotationOf(column);
  const scale =
    annotation.type === 'DECIMAL'
      ? countOf(annotation.scale ?? 0, "a decimal's scale", MAX_DECIMAL_DIGITS)
      : 0;
  switch (column.type) {
    case 'BOOLEAN':
      return formatBoolean;
    case 'INT32':
      return integerFormatOf(4, annotation, scale);
    case 'INT64':
      return integerFormatOf(8, annotation, scale);
    case 'INT96':
      return timestampFormat(new Clock(9, false), true);
    case 'FLOAT':
      return formatFloat;
    case 'DOUBLE':
      return formatDouble;
    case 'BYTE_ARRAY':
    case 'FIXED_LEN_BYTE_ARRAY':
      return bytesFormatOf(widthOf(column), annotation, scale);
    default:
      throw new Damage('a column has no known type');
  }
}
