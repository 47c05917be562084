// Exact arithmetic on decimals of any size. A decimal is held as plain text, with no exponent and no needless zero or
// sign, which is also how the folds spell one.

/** The limits on a value, which are the folds'. Without them 1e999999999 could ask for gigabytes. */
export const MAX_DIGITS = 100_000;
export const MAX_EXPONENT = 1000;

export const NUMBER = /^([-+]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([-+]?\d+))?$/i;

/** A double holds each integer of this many digits, and each power of ten up to 10^22, exactly. */
const MAX_SMALL_DIGITS = 15;
const POWERS = Array.from({ length: 23 }, (_, exponent) => Number(`1e${exponent}`));
/** This many digits tell any two doubles apart. */
const DOUBLE_DIGITS = 17;
const MIN_NORMAL_DOUBLE = 2 ** -1022;

const ZERO = 48;
const MINUS = 45;
const POINT = 46;

/** Spells `digits * 10^-scale`. */
function spell(isNegative: boolean, digits: string, scale: number): string {
  let start = 0;
  let end = digits.length;
  while (start < end && digits.charCodeAt(start) === ZERO) start++;
  if (start === end) return '0';
  for (; scale > 0 && digits.charCodeAt(end - 1) === ZERO; scale--) end--;
  const sign = isNegative ? '-' : '';
  if (scale <= 0) return sign + digits.slice(start, end) + '0'.repeat(-scale);
  const point = end - scale;
  if (point > start) return `${sign}${digits.slice(start, point)}.${digits.slice(point, end)}`;
  return `${sign}0.${'0'.repeat(start - point)}${digits.slice(start, end)}`;
}

/** Respells a number such as `+1.50e3`. Returns undefined for other text, and for a number past the limits. */
export function toDecimal(text: string): string | undefined {
  const match = NUMBER.exec(text);
  if (match === null) return undefined;
  const [, sign, whole = '', fraction = '', exponent = '0'] = match;
  if (whole.length + fraction.length > MAX_DIGITS || Math.abs(Number(exponent)) > MAX_EXPONENT)
    return undefined;
  return spell(sign === '-', whole + fraction, fraction.length - Number(exponent));
}

function pointOf(decimal: string): number {
  const point = decimal.indexOf('.');
  return point < 0 ? decimal.length : point;
}

export function isLess(a: string, b: string): boolean {
  const isNegative = a.charCodeAt(0) === MINUS;
  if (isNegative !== (b.charCodeAt(0) === MINUS)) return isNegative;
  const longer = pointOf(a) - pointOf(b);
  if (longer !== 0) return longer > 0 === isNegative;
  return isNegative ? a > b : a < b;
}

function bitLength(value: bigint): number {
  return value.toString(16).length * 4;
}

/** The double nearest to the quotient of two positive integers, if that is a normal double. */
function nearestDouble(dividend: bigint, divisor: bigint): number {
  const shift = 64 - bitLength(dividend) + bitLength(divisor);
  const top = shift > 0 ? dividend << BigInt(shift) : dividend;
  const bottom = shift > 0 ? divisor : divisor << BigInt(-shift);
  const quotient = top / bottom;
  // The lowest bit stands for the remainder, so that the one rounding does not take a near tie for a tie.
  const rounded = Number(quotient * bottom === top ? quotient : quotient | 1n);
  const half = shift >> 1;
  return rounded * 2 ** -half * 2 ** (half - shift);
}

/** Rounds a quotient that is too large or too small for a double to as many digits as one has. */
function nearestDecimal(isNegative: boolean, dividend: bigint, divisor: bigint): string {
  const scaled = (scale: number): [bigint, bigint] =>
    scale > 0 ? [dividend * 10n ** BigInt(scale), divisor] : [dividend, divisor * 10n ** BigInt(-scale)];
  let scale = DOUBLE_DIGITS - String(dividend).length + String(divisor).length;
  let [top, bottom] = scaled(scale);
  if (String(top / bottom).length > DOUBLE_DIGITS) [top, bottom] = scaled(--scale);
  return spell(isNegative, String((2n * top + bottom) / (2n * bottom)), scale);
}

function spellDouble(value: number): string {
  const text = String(value);
  return Math.abs(value) < 1e21 ? text : (toDecimal(text) as string);
}

export class Sum {
  /** Part of the sum is `#units * 10^-#scale`, for as long as a double holds that exactly. */
  #units = 0;
  #scale = 0;
  /** The rest has a total for each scale, so that one long fraction does not slow every later value. */
  #large: Map<number, bigint> | undefined;
  /** Many groups have one record. Its sum is spelled rightly already, so it is read only if that proves necessary. */
  #unread: string | undefined;
  #isEmpty = true;

  clear(): void {
    this.#unread = undefined;
    this.#isEmpty = true;
    this.#units = 0;
    this.#scale = 0;
    this.#large = undefined;
  }

  add(decimal: string): void {
    if (this.#isEmpty) {
      this.#unread = decimal;
      this.#isEmpty = false;
    } else {
      this.#readFirst();
      this.#read(decimal);
    }
  }

  toString(): string {
    if (this.#unread !== undefined) return this.#unread;
    if (this.#large === undefined) return spell(this.#units < 0, String(Math.abs(this.#units)), this.#scale);
    const [units, scale] = this.#total();
    return spell(units < 0n, String(units < 0n ? -units : units), scale);
  }

  /** The double nearest to the exact mean, as JSON. */
  mean(count: number): string {
    this.#readFirst();
    const smallDivisor = count * (POWERS[this.#scale] as number);
    if (this.#large === undefined && Number.isSafeInteger(smallDivisor))
      return String(this.#units / smallDivisor);
    const [units, scale] = this.#total();
    if (units === 0n) return '0';
    const dividend = units < 0n ? -units : units;
    const divisor = BigInt(count) * 10n ** BigInt(scale);
    const mean = nearestDouble(dividend, divisor);
    if (mean >= MIN_NORMAL_DOUBLE && mean < Infinity) return spellDouble(units < 0n ? -mean : mean);
    return nearestDecimal(units < 0n, dividend, divisor);
  }

  #readFirst(): void {
    if (this.#unread !== undefined) this.#read(this.#unread);
    this.#unread = undefined;
  }

  #read(decimal: string): void {
    if (decimal.length <= MAX_SMALL_DIGITS && this.#addSmall(decimal)) return;
    const scale = Math.max(0, decimal.length - pointOf(decimal) - 1);
    this.#large ??= new Map();
    this.#large.set(scale, (this.#large.get(scale) ?? 0n) + BigInt(decimal.replace('.', '')));
  }

  #addSmall(decimal: string): boolean {
    let units = 0;
    let scale = 0;
    const isNegative = decimal.charCodeAt(0) === MINUS;
    for (let at = isNegative ? 1 : 0; at < decimal.length; at++) {
      const code = decimal.charCodeAt(at);
      if (code === POINT) scale = decimal.length - at - 1;
      else units = units * 10 + (code - ZERO);
    }
    const common = Math.max(scale, this.#scale);
    const earlier = this.#units * (POWERS[common - this.#scale] as number);
    const added = units * (POWERS[common - scale] as number);
    if (Math.abs(earlier) + added > Number.MAX_SAFE_INTEGER) return false;
    this.#units = isNegative ? earlier - added : earlier + added;
    this.#scale = common;
    return true;
  }

  #total(): [units: bigint, scale: number] {
    const parts: [number, bigint][] = [[this.#scale, BigInt(this.#units)], ...(this.#large ?? [])];
    let [total, totalScale] = [0n, 0];
    for (const [scale, units] of parts.sort(([a], [b]) => a - b)) {
      total = total * 10n ** BigInt(scale - totalScale) + units;
      totalScale = scale;
    }
    return [total, totalScale];
  }
}
