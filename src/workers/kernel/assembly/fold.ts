// Exact sum, min and max of decimals that have up to 18 digits on each side of the point. Every other value is left as
// text for ../../programs/fold.ts, which uses BigInt.
//
// A Decimal is `whole + fraction / 10^18`, with a fraction that is never negative: -1.25 is -2 and 0.75. As all
// have that one scale, values with different numbers of decimals need no aligning.

import { CR, appendBytes } from './bytes';
import { separator, separatorLength } from './records';

export const NO_FOLD: u32 = 0;
export const SUM: u32 = 1;
const MIN: u32 = 2;

@unmanaged
export class Decimal {
  /** This is NO_NUMBER if the Decimal is empty. */
  whole: i64;
  fraction: i64;
}

export const NO_NUMBER = i64.MIN_VALUE;
const MAX_DIGITS: u32 = 18;
const ONE: i64 = 1_000_000_000_000_000_000;
const BILLION: i64 = 1_000_000_000;
/** Two wholes below this can be added without overflow. */
const MAX_WHOLE: i64 = (<i64>1) << 62;
/** These two limits ensure that any text the kernel accepts as a number is accepted by the JavaScript fold too. */
const MAX_TEXT_BYTES: u32 = 64;
const MAX_EXPONENT: i32 = 99;

const TAB: u8 = 9;
const SPACE: u8 = 32;
const PLUS: u8 = 43;
const MINUS: u8 = 45;
const POINT: u8 = 46;
const ZERO: u32 = 48;
const LETTER_E: u8 = 101;
const LOWER_CASE_BIT: u8 = 32;

const powersOfTen = memory.data<i64>([
  1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000, 10_000_000_000,
  100_000_000_000, 1_000_000_000_000, 10_000_000_000_000, 100_000_000_000_000, 1_000_000_000_000_000,
  10_000_000_000_000_000, 100_000_000_000_000_000,
]);

function powerOfTen(exponent: u32): i64 {
  return load<i64>(powersOfTen + (exponent << 3));
}

export function decimalAt(address: usize): Decimal {
  return changetype<Decimal>(address);
}

function digitAt(at: usize): u32 {
  return <u32>load<u8>(at) - ZERO;
}

function setSigned(into: Decimal, isNegative: bool, whole: i64, fraction: i64): void {
  const borrows = isNegative & (fraction != 0);
  into.whole = select<i64>(-whole - <i64>borrows, whole, isNegative);
  into.fraction = select<i64>(ONE - fraction, fraction, borrows);
}

function skipDigits(at: usize, end: usize): usize {
  while (at < end && digitAt(at) <= 9) at++;
  return at;
}

function skipSign(at: usize, end: usize): usize {
  return at + <usize>(at < end && (load<u8>(at) == MINUS || load<u8>(at) == PLUS));
}

function isBlank(byte: u8): bool {
  return byte == SPACE || byte == TAB;
}

/** Parses the exponent after a number's digits. If other text is there, it returns an exponent that is too large. */
function parseExponent(start: usize, end: usize): i32 {
  if (start == end) return 0;
  const digits = skipSign(start + 1, end);
  const isExponent = (load<u8>(start) | LOWER_CASE_BIT) == LETTER_E && skipDigits(digits, end) == end;
  if (!isExponent || digits == end) return MAX_EXPONENT + 1;
  let exponent: i32 = 0;
  for (let at = digits; at < end && exponent <= MAX_EXPONENT; at++) exponent = exponent * 10 + digitAt(at);
  return load<u8>(start, 1) == MINUS ? -exponent : exponent;
}

/** The slow path of `parseTail`, which also accepts blanks, a plus sign, an exponent and needless zeros. */
function parseAnySpelling(start: usize, end: usize, into: Decimal): void {
  into.whole = NO_NUMBER;
  if (start >= end || end - start > MAX_TEXT_BYTES) return;
  while (start < end && isBlank(load<u8>(start))) start++;
  while (start < end && (isBlank(load<u8>(end - 1)) || load<u8>(end - 1) == CR)) end--;
  const digits = skipSign(start, end);
  const point = skipDigits(digits, end);
  const hasPoint = point < end && load<u8>(point) == POINT;
  const digitsEnd = hasPoint ? skipDigits(point + 1, end) : point;
  const exponent = parseExponent(digitsEnd, end);
  if (digitsEnd - digits == <usize>hasPoint || abs(exponent) > MAX_EXPONENT) return;
  let whole: i64 = 0;
  let fraction: i64 = 0;
  let place = <i32>(point - digits) + exponent;
  for (let at = digits; at < digitsEnd; at++) {
    if (at == point) continue;
    place--;
    if (digitAt(at) == 0) continue;
    if (<u32>place + MAX_DIGITS >= 2 * MAX_DIGITS) return;
    if (place >= 0) whole += powerOfTen(place) * digitAt(at);
    else fraction += powerOfTen(place + MAX_DIGITS) * digitAt(at);
  }
  setSigned(into, load<u8>(start) == MINUS, whole, fraction);
}

export function parseTail(tail: usize, length: u32, into: Decimal): void {
  const start = tail + separatorLength;
  const end = tail + length;
  const isNegative = load<u8>(start) == MINUS;
  const digits = start + <usize>isNegative;
  let at = digits;
  let whole: i64 = 0;
  for (; at < end && digitAt(at) <= 9; at++) whole = whole * 10 + digitAt(at);
  if (<u32>(at - digits - 1) < MAX_DIGITS) {
    if (at == end) return setSigned(into, isNegative, whole, 0);
    const decimals = <u32>(end - at - 1);
    if (load<u8>(at) == POINT && decimals - 1 < MAX_DIGITS) {
      let fraction: i64 = 0;
      for (at++; at < end && digitAt(at) <= 9; at++) fraction = fraction * 10 + digitAt(at);
      if (at == end) return setSigned(into, isNegative, whole, fraction * powerOfTen(MAX_DIGITS - decimals));
    }
  }
  parseAnySpelling(start, end, into);
}

/** Returns false, and leaves the total as it was, if there is no number to fold or the sum would be too large. */
export function foldInto(fold: u32, total: Decimal, whole: i64, fraction: i64): bool {
  if (whole == NO_NUMBER) return false;
  if (total.whole != NO_NUMBER) {
    if (fold == SUM) {
      fraction += total.fraction;
      const carry = <i64>(fraction >= ONE);
      fraction -= ONE & -carry;
      whole += total.whole + carry;
      if (abs(whole) >= MAX_WHOLE) return false;
    } else {
      const isBelow = whole == total.whole ? fraction < total.fraction : whole < total.whole;
      if (isBelow != (fold == MIN)) return true;
    }
  }
  total.whole = whole;
  total.fraction = fraction;
  return true;
}

export function foldIntegers(fold: u32, a: i64, b: i64): i64 {
  if (fold == SUM) return a + b;
  return fold == MIN ? min(a, b) : max(a, b);
}

/** Like `foldInto`, for a value that occurs `repeats` times. */
export function foldRepeated(fold: u32, total: Decimal, value: Decimal, repeats: u32): bool {
  if (repeats == 1 || fold != SUM) return foldInto(fold, total, value.whole, value.fraction);
  if (abs(<f64>value.whole) * repeats >= <f64>(MAX_WHOLE >> 1)) return false;
  if (value.fraction == 0) return foldInto(fold, total, value.whole * repeats, 0);
  // The fraction is multiplied in halves of nine digits, whose products fit in 63 bits.
  const low = (value.fraction % BILLION) * repeats;
  const high = (value.fraction / BILLION) * repeats + low / BILLION;
  const fraction = (high % BILLION) * BILLION + (low % BILLION);
  return foldInto(fold, total, value.whole * repeats + high / BILLION, fraction);
}

/** Writes the separator and the number, with no trailing zeros. */
export function appendDecimalTail(to: usize, whole: i64, fraction: i64): usize {
  let start = appendBytes(to, separator, separatorLength);
  if (whole < 0) store<u8>(start++, MINUS);
  const borrows = whole < 0 && fraction != 0;
  let rest = <u64>abs(whole + <i64>borrows);
  let end = start + 1;
  for (let bound: u64 = 10; bound <= rest; bound *= 10) end++;
  for (let at = end; at > start; rest /= 10) store<u8>(--at, ZERO + <u32>(rest % 10));
  if (fraction != 0) store<u8>(end++, POINT);
  for (rest = borrows ? ONE - fraction : fraction; rest != 0; rest %= ONE) {
    rest *= 10;
    store<u8>(end++, ZERO + <u32>(rest / ONE));
  }
  return end;
}
