// Reads and writes the numbers that most data has: below 4 * 10^18, with up to 18 decimals and no exponent.
//
// A number is two integers, `whole + fraction / 10^18`, with the fraction from 0 up to 10^18. So -0.25 is -1 + 0.75.
// Numbers of different scales can then be added and compared with no multiplication.

export const ONE: i64 = 1_000_000_000_000_000_000;
export const MAX_WHOLE: i64 = 4 * ONE;

const MAX_DECIMALS: u32 = 18;
const ZERO: u32 = 48;
const MINUS: u32 = 45;
const PLUS: u32 = 43;
export const POINT: u32 = 46;
const ZEROS: u64 = 0x3030303030303030;

// prettier-ignore
const POWERS = memory.data<i64>([
  1, 1e1 as i64, 1e2 as i64, 1e3 as i64, 1e4 as i64, 1e5 as i64, 1e6 as i64, 1e7 as i64, 1e8 as i64, 1e9 as i64,
  1e10 as i64, 1e11 as i64, 1e12 as i64, 1e13 as i64, 1e14 as i64, 1e15 as i64, 1e16 as i64, 1e17 as i64, 1e18 as i64,
]);

/** For each count from 0 to 8, a mask of that many low bytes. */
const LOW_BYTES = memory.data<u64>([
  0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff, 0xffffffffffffffff,
]);

function lowBytes(count: u32): u64 {
  return load<u64>(LOW_BYTES + (count << 3));
}

/** The value of eight digits, each a byte from 0 to 9, with the first in the low byte. */
function valueOf(digits: u64): u64 {
  const pairs = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff;
  const fours = (pairs * 100 + (pairs >> 16)) & 0x0000ffff0000ffff;
  return (fours * 10000 + (fours >> 32)) & 0xffffffff;
}

function storeSigned(to: usize, whole: i64, fraction: i64, isNegative: bool): void {
  const borrow = <i64>(fraction != 0);
  store<i64>(to, select<i64>(-whole - borrow, whole, isNegative));
  store<i64>(to, select<i64>((ONE & -borrow) - fraction, fraction, isNegative), 8);
}

/**
 * Reads a number with up to eight digits on each side of its mark, and stores it at `to`. It has no branch that depends
 * on the number's length or sign, as those would often be mispredicted. It reads 8 bytes before the text, and 16 past it.
 */
export function readShort(start: usize, end: usize, mark: u32, to: usize): bool {
  const isNegative = load<u8>(start) == MINUS;
  const first = start + <usize>isNegative;
  const length = <u32>(end - first);
  if (length > 16) return false;
  const text = v128.load(first);
  const inside: u32 = (1 << length) - 1;
  const digits =
    (<u32>i8x16.bitmask(i8x16.le_u(i8x16.sub(text, i8x16.splat(<i8>ZERO)), i8x16.splat(9)))) & inside;
  const marks = (<u32>i8x16.bitmask(i8x16.eq(text, i8x16.splat(<i8>mark)))) & inside;
  const wholeLength = ctz(marks | (inside + 1));
  const decimals = length - wholeLength - <u32>(marks != 0);
  const isPlain = <u32>((~digits & inside) == (marks & -marks));
  if (!(isPlain & (<u32>(digits != 0)) & (<u32>(wholeLength <= 8)) & (<u32>(decimals <= 8)))) return false;
  const markAt = first + wholeLength;
  const whole = valueOf((load<u64>(markAt - 8) ^ ZEROS) & ~lowBytes(8 - wholeLength));
  const fraction = valueOf((load<u64>(markAt, 1) ^ ZEROS) & lowBytes(decimals));
  storeSigned(to, whole, fraction * 10_000_000_000, isNegative);
  return true;
}

/** Reads any number that two integers can hold, and stores it at `to`. The text is not empty. */
export function readLong(start: usize, end: usize, mark: u32, to: usize): bool {
  const sign = <u32>load<u8>(start);
  const first = start + <usize>(sign == MINUS || sign == PLUS);
  let at = first;
  let whole: u64 = 0;
  for (; at < end && <u32>load<u8>(at) - ZERO <= 9; at++) whole = whole * 10 + (<u32>load<u8>(at) - ZERO);
  const wholeLength = <u32>(at - first);
  if (wholeLength > 19 || whole >= <u64>MAX_WHOLE) return false;
  if (at < end && load<u8>(at++) != mark) return false;
  const decimals = <u32>(end - at);
  if (decimals > MAX_DECIMALS || wholeLength + decimals == 0) return false;
  let fraction: i64 = 0;
  for (; at < end; at++) {
    const digit = <u32>load<u8>(at) - ZERO;
    if (digit > 9) return false;
    fraction = fraction * 10 + digit;
  }
  storeSigned(to, whole, fraction * load<i64>(POWERS + ((MAX_DECIMALS - decimals) << 3)), sign == MINUS);
  return true;
}

/** Writes at least `width` digits, and returns their end. */
export function writeDigits(to: usize, value: u64, width: u32): usize {
  while (width <= MAX_DECIMALS && value >= load<u64>(POWERS + (width << 3))) width++;
  for (let at = to + width; at > to; value /= 10) store<u8>(--at, ZERO + <u32>(value % 10));
  return to + width;
}

/** Writes `high * 10^18 + whole + fraction / 10^18` with no needless zero, and returns the text's end. */
export function writeNumber(to: usize, high: i64, whole: i64, fraction: i64): usize {
  high += whole / ONE;
  whole %= ONE;
  if (whole < 0) {
    whole += ONE;
    high--;
  }
  if (high < 0) {
    store<u8>(to++, MINUS);
    if (fraction > 0) {
      fraction = ONE - fraction;
      whole++;
    }
    high = -high - <i64>(whole > 0);
    whole = (ONE - whole) % ONE;
  }
  to = high > 0 ? writeDigits(writeDigits(to, high, 1), whole, MAX_DECIMALS) : writeDigits(to, whole, 1);
  if (fraction == 0) return to;
  let decimals = MAX_DECIMALS;
  for (; fraction % 10_000 == 0; fraction /= 10_000) decimals -= 4;
  for (; fraction % 10 == 0; fraction /= 10) decimals--;
  store<u8>(to, POINT);
  return writeDigits(to + 1, fraction, decimals);
}
