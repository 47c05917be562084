// JSON as the values that a module gets. It differs from `JSON.parse` in two ways: no number is rounded, and an object
// remembers the order of its fields even if some have names such as 2024, which JavaScript lists first.

import { inspect } from 'node:util';

/** A longer whole number is not made a bigint, because the time for that grows faster than its length. */
const MAX_BIGINT_DIGITS = 1000;
/** A double holds any decimal of this many digits, unless it has an exponent. */
const SAFE_DIGITS = 15;
const MIN_WITHOUT_EXPONENT = 1e-6;

const [QUOTE, MINUS, POINT, ZERO, NINE, BACKSLASH] = [0x22, 0x2d, 0x2e, 0x30, 0x39, 0x5c];
const POWERS_OF_TEN = Float64Array.from({ length: SAFE_DIGITS + 1 }, (_, power) => Number(`1e${power}`));

const { rawJSON } = JSON as unknown as { rawJSON: (text: string) => unknown };

/** A decimal that a double would round. It computes as the nearest double, and is printed with all of its digits. */
export class ExactNumber extends Number {
  readonly #text: string;

  constructor(text: string) {
    super(text);
    this.#text = text;
  }

  override toString(radix?: number): string {
    return radix === undefined || radix === 10 ? this.#text : super.toString(radix);
  }

  toJSON(): unknown {
    return rawJSON(this.#text);
  }

  [inspect.custom](): string {
    return this.#text;
  }
}

/** Lets a user's own `JSON.stringify(row)` write a 64-bit id, on which it would otherwise throw. */
export function letBigintsStringify(): void {
  if ('toJSON' in BigInt.prototype) return;
  function toJSON(this: bigint): unknown {
    return rawJSON(String(this));
  }
  Object.defineProperty(BigInt.prototype, 'toJSON', { value: toJSON, writable: true, configurable: true });
}

/** The same for any two spellings of one size: the digits with no zeros around them, and the place of the point. */
function normalForm(text: string): string {
  const [, whole = '', fraction = '', exponent = '0'] = /^-?(\d+)(?:\.(\d+))?(?:e(.+))?$/i.exec(text) ?? [];
  const digits = whole + fraction;
  const start = digits.search(/[1-9]/);
  if (start < 0) return '0';
  let end = digits.length;
  while (digits.charCodeAt(end - 1) === ZERO) end--;
  return `${digits.slice(start, end)}e${whole.length - start + Number(exponent)}`;
}

/** The value of a JSON number. It is a plain number whenever printing that gives the same amount back. */
export function numberOf(text: string): number | bigint | ExactNumber {
  const value = Number(text);
  if (!/[.eE]/.test(text)) {
    if (Number.isSafeInteger(value)) return value;
    return text.length <= MAX_BIGINT_DIGITS ? BigInt(text) : new ExactNumber(text);
  }
  const printed = String(value);
  const isHeld = printed === text || (Number.isFinite(value) && normalForm(printed) === normalForm(text));
  return isHeld ? value : new ExactNumber(text);
}

/** Does what `numberOf` does, and makes no string for a short number. */
export function numberAt(bytes: Buffer, start: number, end: number): number | bigint | ExactNumber {
  const first = bytes[start] === MINUS ? start + 1 : start;
  if (end - first > SAFE_DIGITS) return numberOf(bytes.toString('latin1', start, end));
  let units = 0;
  let places = 0;
  for (let at = first; at < end; at++) {
    const digit = (bytes[at] as number) - ZERO;
    if (digit >= 0 && digit <= 9) units = 10 * units + digit;
    else if (digit === POINT - ZERO) places = end - at - 1;
    else return numberOf(bytes.toString('latin1', start, end));
  }
  // Both operands are exact, so the quotient is the double that is nearest to the decimal.
  const size = places === 0 ? units : units / (POWERS_OF_TEN[places] as number);
  return first === start ? size : -size;
}

/** Whether JavaScript is sure to print the value of this JSON number as it is written. */
export function isPrintedAs(value: number, bytes: Buffer, start: number, end: number): boolean {
  if (end - start > SAFE_DIGITS) return false;
  if (Math.abs(value) < MIN_WITHOUT_EXPONENT) return end - start === 1;
  for (let at = start; at < end; at++) {
    const byte = bytes[at] as number;
    const isExponent = byte > NINE;
    if (isExponent || (byte === POINT && bytes[end - 1] === ZERO)) return false;
  }
  return true;
}

/** The key under which an object lists its fields, if JavaScript would list them in another order. A spread copies it. */
export const FIELD_ORDER = Symbol('field order');

export type JsonObject = Record<string, unknown> & { [FIELD_ORDER]?: readonly string[] };

export function hasIndexName(fields: readonly string[]): boolean {
  return fields.some((name) => /^\d{1,10}$/.test(name));
}

export function setField(object: JsonObject, name: string, value: unknown): void {
  if (name === '__proto__')
    Object.defineProperty(object, name, { value, enumerable: true, writable: true, configurable: true });
  else object[name] = value;
}

const NEXT_TOKEN = /[^\s,:]/g;
const NUMBER_TOKEN = /[-+.\deE]+/y;

/** Reads JSON that is known to be valid. */
class ExactParser {
  readonly #text: string;
  #at = 0;

  constructor(text: string) {
    this.#text = text;
  }

  value(): unknown {
    switch (this.#peek()) {
      case '{':
        return this.#object();
      case '[':
        return this.#array();
      case '"':
        return this.#string();
      case 't':
        return this.#word(true);
      case 'f':
        return this.#word(false);
      case 'n':
        return this.#word(null);
      default: {
        const start = this.#at;
        NUMBER_TOKEN.lastIndex = start;
        NUMBER_TOKEN.test(this.#text);
        this.#at = NUMBER_TOKEN.lastIndex;
        return numberOf(this.#text.slice(start, this.#at));
      }
    }
  }

  #peek(): string | undefined {
    NEXT_TOKEN.lastIndex = this.#at;
    NEXT_TOKEN.test(this.#text);
    this.#at = NEXT_TOKEN.lastIndex - 1;
    return this.#text[this.#at];
  }

  #word(value: boolean | null): boolean | null {
    this.#at += String(value).length;
    return value;
  }

  #string(): string {
    const text = this.#text;
    const start = this.#at;
    let end = start + 1;
    let hasEscape = false;
    for (; text.charCodeAt(end) !== QUOTE; end++) {
      if (text.charCodeAt(end) !== BACKSLASH) continue;
      hasEscape = true;
      end++;
    }
    this.#at = end + 1;
    return hasEscape ? (JSON.parse(text.slice(start, end + 1)) as string) : text.slice(start + 1, end);
  }

  #array(): unknown[] {
    const items: unknown[] = [];
    for (this.#at++; this.#peek() !== ']';) items.push(this.value());
    this.#at++;
    return items;
  }

  #object(): JsonObject {
    const object: JsonObject = {};
    const fields: string[] = [];
    for (this.#at++; this.#peek() !== '}';) {
      const name = this.#string();
      fields.push(name);
      setField(object, name, this.value());
    }
    this.#at++;
    if (hasIndexName(fields)) object[FIELD_ORDER] = fields;
    return object;
  }
}

/** Finds a number that may be too long or too large for a double, or a field whose name is a number. */
const MAY_NEED_CARE = /[:,[]\s*-?(?:[\d.]{16}|[\d.]+[eE][-+]?\d{3})|"\d+"\s*:/;

/** The value of a valid JSON text that is no number: an object, an array, a string, `true`, `false` or `null`. */
export function parseJson(text: string): unknown {
  if (text === 'true') return true;
  if (text === 'false') return false;
  return MAY_NEED_CARE.test(text) ? new ExactParser(text).value() : JSON.parse(text);
}
