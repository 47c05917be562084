// sum, min and max over plain integers of up to 18 digits. Every other value is left as text for the
// host, which knows fractions and integers of any size.

import { appendBytes } from './bytes';
import { separator, separatorLength } from './records';

export const NO_FOLD: u32 = 0;
export const SUM: u32 = 1;
const MIN: u32 = 2;

export const NOT_AN_INTEGER = i64.MIN_VALUE;
const MAX_DIGITS: u32 = 18;
const MINUS: u8 = 45;
const ZERO: u32 = 48;

export function applyFold(fold: u32, a: i64, b: i64): i64 {
  if (fold == SUM) return a + b;
  return fold == MIN ? min(a, b) : max(a, b);
}

export function parseIntegerTail(tail: usize, length: u32): i64 {
  const end = tail + length;
  let at = tail + separatorLength;
  const isNegative = at < end && load<u8>(at) == MINUS;
  if (isNegative) at++;
  if (at >= end || end - at > MAX_DIGITS) return NOT_AN_INTEGER;
  let value: i64 = 0;
  for (; at < end; at++) {
    const digit = <u32>load<u8>(at) - ZERO;
    if (digit > 9) return NOT_AN_INTEGER;
    value = value * 10 + digit;
  }
  return isNegative ? -value : value;
}

export function appendIntegerTail(to: usize, value: i64): usize {
  let start = appendBytes(to, separator, separatorLength);
  if (value < 0) store<u8>(start++, MINUS);
  let rest = <u64>abs(value);
  let end = start + 1;
  for (let bound: u64 = 10; bound <= rest; bound *= 10) end++;
  for (let at = end; at > start; rest /= 10) store<u8>(--at, ZERO + <u32>(rest % 10));
  return end;
}
