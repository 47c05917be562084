// Checks one line of JSON Lines, and finds where the values of its fields are. It makes no string and no object.
//
// Every line ends in LF, which no token may hold, so no loop needs to check for the end of the bytes. A function that
// passes over a token returns the offset after it or, for a fault, the complement (`~`) of the fault's offset.

import { LF } from '../../formats/lines.ts';
import { MAX_FIELDS, MAX_NESTING } from '../../limits.ts';
import { NULL, NUMBER, OTHER_JSON, TEXT } from '../source.ts';
import type { Shape, Shapes } from './shapes.ts';

const TAB = 0x09;
const CR = 0x0d;
const SPACE = 0x20;
const QUOTE = 0x22;
const PLUS = 0x2b;
const COMMA = 0x2c;
const MINUS = 0x2d;
const POINT = 0x2e;
const ZERO = 0x30;
const NINE = 0x39;
const COLON = 0x3a;
const OPEN_BRACKET = 0x5b;
const BACKSLASH = 0x5c;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;
/** In ASCII, the closing bracket or brace comes this far after the opening one. */
const CLOSING_DISTANCE = 2;
const LOWER_CASE_BIT = 0x20;
const LETTER_E = 0x65;
const LETTER_F = 0x66;
const LETTER_N = 0x6e;
const LETTER_T = 0x74;
const LETTER_U = 0x75;

const [TRUE_BYTES, FALSE_BYTES, NULL_BYTES] = [
  Buffer.from('true'),
  Buffer.from('false'),
  Buffer.from('null'),
];

/** These two kinds are the scanner's own: text with escapes, and an object or array with white space between tokens. */
export const ESCAPED_TEXT = 4;
export const SPACED_JSON = 5;

/** For the letter after a backslash, the byte that the two stand for. */
const ESCAPED_BYTES = new Uint8Array(256);
for (const letter of '"\\/bfnrt')
  ESCAPED_BYTES[letter.charCodeAt(0)] = (JSON.parse(`"\\${letter}"`) as string).charCodeAt(0);

const HEX_VALUES = Int8Array.from({ length: 256 }, (_, byte) => {
  const value = parseInt(String.fromCharCode(byte), 16);
  return Number.isNaN(value) ? -1 : value;
});

/** It is 1 for a byte that stands for itself in a string. */
const IS_PLAIN = Uint8Array.from({ length: 256 }, (_, byte) =>
  Number(byte >= SPACE && byte !== QUOTE && byte !== BACKSLASH),
);

/** The value of four hexadecimal digits, or -1. */
function hexAt(bytes: Uint8Array, start: number): number {
  let code = 0;
  for (let at = start; at < start + 4; at++) {
    const digit = HEX_VALUES[bytes[at] as number] as number;
    if (digit < 0) return -1;
    code = 16 * code + digit;
  }
  return code;
}

export function skipSpace(bytes: Uint8Array, at: number): number {
  for (; ; at++) {
    const byte = bytes[at] as number;
    if (byte > SPACE || (byte !== SPACE && byte !== TAB && byte !== CR)) return at;
  }
}

function skipPlain(bytes: Uint8Array, at: number): number {
  while (IS_PLAIN[bytes[at] as number] === 1) at++;
  return at;
}

/** `at` is inside the string. */
function skipString(bytes: Uint8Array, at: number): number {
  for (;;) {
    at = skipPlain(bytes, at);
    if (bytes[at] === QUOTE) return at + 1;
    if (bytes[at] !== BACKSLASH) return ~at;
    const letter = bytes[at + 1] as number;
    if (letter === LETTER_U ? hexAt(bytes, at + 2) < 0 : ESCAPED_BYTES[letter] === 0) return ~at;
    at += 2;
  }
}

/** There must be at least one digit. */
function skipDigits(bytes: Uint8Array, start: number): number {
  let at = start;
  while ((bytes[at] as number) >= ZERO && (bytes[at] as number) <= NINE) at++;
  return at > start ? at : ~at;
}

function skipNumber(bytes: Uint8Array, at: number): number {
  if (bytes[at] === MINUS) at++;
  at = bytes[at] === ZERO ? at + 1 : skipDigits(bytes, at);
  if (at >= 0 && bytes[at] === POINT) at = skipDigits(bytes, at + 1);
  if (at < 0 || ((bytes[at] as number) | LOWER_CASE_BIT) !== LETTER_E) return at;
  return skipDigits(bytes, bytes[at + 1] === PLUS || bytes[at + 1] === MINUS ? at + 2 : at + 1);
}

function skipWord(bytes: Uint8Array, at: number, word: Uint8Array): number {
  for (let index = 0; index < word.length; index++) if (bytes[at + index] !== word[index]) return ~at;
  return at + word.length;
}

function skipScalar(bytes: Uint8Array, at: number): number {
  switch (bytes[at]) {
    case QUOTE:
      return skipString(bytes, at + 1);
    case LETTER_T:
      return skipWord(bytes, at, TRUE_BYTES);
    case LETTER_F:
      return skipWord(bytes, at, FALSE_BYTES);
    case LETTER_N:
      return skipWord(bytes, at, NULL_BYTES);
    default:
      return skipNumber(bytes, at);
  }
}

/**
 * Writes the text of a valid string over its escaped form in `target`, which is a copy of `bytes`. Returns its end, or
 * -1 if it has half of a surrogate pair, which UTF-8 cannot hold. `target` is then as it was.
 */
export function unescapeText(bytes: Buffer, target: Buffer, start: number, end: number): number {
  let to = start;
  for (let at = start; at < end;) {
    const byte = bytes[at++] as number;
    if (byte !== BACKSLASH || bytes[at] !== LETTER_U) {
      target[to++] = byte === BACKSLASH ? (ESCAPED_BYTES[bytes[at++] as number] as number) : byte;
      continue;
    }
    let code = hexAt(bytes, at + 1);
    at += 5;
    if ((code & 0xf800) === 0xd800) {
      const low = bytes[at] === BACKSLASH && bytes[at + 1] === LETTER_U ? hexAt(bytes, at + 2) : 0;
      if (code >= 0xdc00 || (low & 0xfc00) !== 0xdc00) {
        bytes.copy(target, start, start, to);
        return -1;
      }
      code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
      at += 6;
    }
    if (code < 0x80) {
      target[to++] = code;
      continue;
    }
    const tailBytes = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    target[to++] = (0xff80 >> tailBytes) | (code >> (6 * tailBytes));
    for (let shift = 6 * (tailBytes - 1); shift >= 0; shift -= 6)
      target[to++] = 0x80 | ((code >> shift) & 0x3f);
  }
  return to;
}

/** Writes valid JSON into `target`, at the same offset, without the white space between its tokens. Returns its end. */
export function dropSpaces(bytes: Buffer, target: Buffer, start: number, end: number): number {
  let to = start;
  let isInString = false;
  for (let at = start; at < end; at++) {
    const byte = bytes[at] as number;
    if (byte > SPACE || isInString) target[to++] = byte;
    if (byte === QUOTE) isInString = !isInString;
    else if (byte === BACKSLASH) target[to++] = bytes[++at] as number;
  }
  return to;
}

export class RowScanner {
  /** These describe the last valid row. The bounds of text are inside its quotes. */
  shape: Shape;
  bounds = new Uint32Array(64);
  kinds = new Uint8Array(32);
  /** Set if the last fault was no fault of syntax. */
  passedLimit: 'fields' | 'nesting' | undefined = undefined;
  readonly #shapes: Shapes;
  /** The byte that closes each object or array that is open within the row. */
  readonly #closers = new Uint8Array(MAX_NESTING - 1);
  #hasSpaces = false;

  constructor(shapes: Shapes) {
    this.#shapes = shapes;
    this.shape = shapes.root();
  }

  /** Passes over an object and the line end after it. */
  scan(bytes: Buffer, at: number): number {
    this.passedLimit = undefined;
    if (bytes[at] !== OPEN_BRACE) return ~at;
    let shape = this.#shapes.root();
    at = skipSpace(bytes, at + 1);
    for (let place = 0; place > 0 || bytes[at] !== CLOSE_BRACE; place++) {
      const likely = shape.likelyNext;
      let nameEnd = likely === undefined ? -1 : skipWord(bytes, at, likely.spelling);
      if (nameEnd >= 0) {
        shape = likely as Shape;
      } else {
        nameEnd = bytes[at] === QUOTE ? skipString(bytes, at + 1) : ~at;
        if (nameEnd < 0) return nameEnd;
        shape = this.#shapes.next(shape, bytes.toString('utf8', at, nameEnd));
      }
      at = skipSpace(bytes, nameEnd);
      if (bytes[at] !== COLON) return ~at;
      if (place === this.kinds.length && !this.#grow()) return ~at;
      at = this.#value(bytes, skipSpace(bytes, at + 1), place);
      if (at < 0) return at;
      at = skipSpace(bytes, at);
      if (bytes[at] === CLOSE_BRACE) break;
      if (bytes[at] !== COMMA) return ~at;
      at = skipSpace(bytes, at + 1);
    }
    this.shape = shape;
    at = skipSpace(bytes, at + 1);
    return bytes[at] === LF ? at + 1 : ~at;
  }

  #grow(): boolean {
    const { bounds, kinds } = this;
    if (kinds.length >= MAX_FIELDS) {
      this.passedLimit = 'fields';
      return false;
    }
    this.kinds = new Uint8Array(Math.min(2 * kinds.length, MAX_FIELDS));
    this.bounds = new Uint32Array(2 * this.kinds.length);
    this.kinds.set(kinds);
    this.bounds.set(bounds);
    return true;
  }

  #value(bytes: Buffer, start: number, place: number): number {
    const { bounds, kinds } = this;
    const first = bytes[start] as number;
    if (first === QUOTE) {
      const plainEnd = skipPlain(bytes, start + 1);
      const isPlain = bytes[plainEnd] === QUOTE;
      const end = isPlain ? plainEnd + 1 : skipString(bytes, plainEnd);
      kinds[place] = isPlain ? TEXT : ESCAPED_TEXT;
      bounds[2 * place] = start + 1;
      bounds[2 * place + 1] = end - 1;
      return end;
    }
    const isNested = first === OPEN_BRACE || first === OPEN_BRACKET;
    const end = isNested ? this.#skipNested(bytes, start) : skipScalar(bytes, start);
    if (first <= NINE) kinds[place] = NUMBER;
    else if (first === LETTER_N) kinds[place] = NULL;
    else kinds[place] = isNested && this.#hasSpaces ? SPACED_JSON : OTHER_JSON;
    bounds[2 * place] = start;
    bounds[2 * place + 1] = first === LETTER_N ? start : end;
    return end;
  }

  #skipInnerSpace(bytes: Buffer, at: number): number {
    if ((bytes[at] as number) > SPACE) return at;
    this.#hasSpaces = true;
    return skipSpace(bytes, at);
  }

  #skipNested(bytes: Buffer, at: number): number {
    const closers = this.#closers;
    this.#hasSpaces = false;
    for (let depth = 0; ;) {
      // A value starts here. In an object, its name comes first.
      if (depth > 0 && closers[depth - 1] === CLOSE_BRACE) {
        at = bytes[at] === QUOTE ? skipString(bytes, at + 1) : ~at;
        if (at < 0) return at;
        at = this.#skipInnerSpace(bytes, at);
        if (bytes[at] !== COLON) return ~at;
        at = this.#skipInnerSpace(bytes, at + 1);
      }
      const first = bytes[at] as number;
      if (first === OPEN_BRACE || first === OPEN_BRACKET) {
        if (depth === closers.length) {
          this.passedLimit = 'nesting';
          return ~at;
        }
        closers[depth++] = first + CLOSING_DISTANCE;
        at = this.#skipInnerSpace(bytes, at + 1);
        if (bytes[at] !== first + CLOSING_DISTANCE) continue;
      } else {
        at = skipScalar(bytes, at);
        if (at < 0) return at;
        at = this.#skipInnerSpace(bytes, at);
      }
      while (bytes[at] === closers[depth - 1]) {
        if (--depth === 0) return at + 1;
        at = this.#skipInnerSpace(bytes, at + 1);
      }
      if (bytes[at] !== COMMA) return ~at;
      at = this.#skipInnerSpace(bytes, at + 1);
    }
  }
}
