// Turns lines of one shape into rows of CSV, 16 bytes at a time. It stops at the first line that has another
// shape or needs any rare care, which is then left to the plain code. It reads and writes up to 16 bytes past its data.
//
// A shape is a list of entries: one before each value, and one for the rest of the line. An entry is the length of its
// text, the number of delimiters that it stands for, whether the value is a plain field and not JSON, and the text,
// padded to a multiple of 16 bytes.

const LF: u32 = 0x0a;
const CR: u32 = 0x0d;
const SPACE: u32 = 0x20;
const QUOTE: u32 = 0x22;
const MINUS: u32 = 0x2d;
const BACKSLASH: u32 = 0x5c;
const OPEN_BRACE: u32 = 0x7b;
const ENTRY_HEAD_BYTES: u32 = 12;
const MAX_DEPTH: u32 = 32;
const NULL_WORD: u32 = 0x6c6c756e;
const TRUE_WORD: u32 = 0x65757274;
/** These are the last four letters of `false`. */
const ALSE_WORD: u32 = 0x65736c61;

/** Where the output of the last call ends. */
export let outputEnd: usize = 0;
/** Where the output of `copyEscaped` ends. */
let escapedEnd: usize = 0;

// Functions that scan return where they have got to, or 0 if they give up.

function afterDigits(start: usize): usize {
  let at = start;
  while (<u32>load<u8>(at) - 0x30 < 10) at++;
  return at > start ? at : 0;
}

function afterNumber(at: usize): usize {
  if (load<u8>(at) == MINUS) at++;
  at = load<u8>(at) == 0x30 ? at + 1 : inline.always(afterDigits(at));
  if (at != 0 && load<u8>(at) == 0x2e) at = inline.always(afterDigits(at + 1));
  if (at == 0 || (load<u8>(at) | 0x20) != 0x65) return at;
  const sign = <u32>load<u8>(at + 1);
  return afterDigits(sign == 0x2b || sign == MINUS ? at + 2 : at + 1);
}

/** The cell ends at the byte `closer` or at the line's end. A closer that can be part of a number leaves it in doubt. */
function mayBeFormula(at: usize, closer: u32): bool {
  const first = <u32>load<u8>(at);
  if (first != MINUS) return first == 0x3d || first == 0x2b || first == 0x40 || first == 0x27;
  const end = closer <= 0x2a || closer == 0x2c ? afterNumber(at) : 0;
  return end == 0 || (load<u8>(end) != closer && load<u8>(end) != LF);
}

function afterSpaces(at: usize): usize {
  while (load<u8>(at) == SPACE) at++;
  return at;
}

function opensNested(at: usize): bool {
  // A bracket and a brace differ in this bit alone.
  return (load<u8>(at) | 0x20) == OPEN_BRACE;
}

function afterWordOrNumber(at: usize): usize {
  if (load<u32>(at) == TRUE_WORD || load<u32>(at) == NULL_WORD) return at + 4;
  if (load<u8>(at) == 0x66 && load<u32>(at + 1) == ALSE_WORD) return at + 5;
  return inline.always(afterNumber(at));
}

function afterString(at: usize): usize {
  for (at++; load<u8>(at) != QUOTE; at++) {
    if (load<u8>(at) < SPACE) return 0;
    if (load<u8>(at) != BACKSLASH) continue;
    if (escapedUnit(at) == 0 && unescaped(load<u8>(at + 1)) == 0) return 0;
    at++;
  }
  return at + 1;
}

function afterMember(at: usize, hasName: bool, depth: u32): usize {
  if (hasName) {
    at = load<u8>(at) == QUOTE ? afterString(at) : 0;
    if (at == 0 || load<u8>(at) != 0x3a) return 0;
    at = afterSpaces(at + 1);
  }
  if (opensNested(at)) return afterNested(at, depth + 1);
  return load<u8>(at) == QUOTE ? afterString(at) : afterWordOrNumber(at);
}

function afterNested(at: usize, depth: u32): usize {
  if (depth == MAX_DEPTH) return 0;
  const opener = <u32>load<u8>(at);
  const closer = opener + 2;
  if (load<u8>(at + 1) == closer) return at + 2;
  do {
    at = afterMember(afterSpaces(at + 1), opener == OPEN_BRACE, depth);
    if (at == 0) return 0;
  } while (load<u8>(at) == 0x2c);
  return load<u8>(at) == closer ? at + 1 : 0;
}

function afterField(at: usize, separator: u32): usize {
  let stops = 0;
  for (; stops == 0; at += 16) {
    const bytes = v128.load(at);
    stops = i8x16.bitmask(
      v128.or(i8x16.eq(bytes, i8x16.splat(<i8>separator)), i8x16.eq(bytes, i8x16.splat(<i8>LF))),
    );
  }
  return at - 16 + ctz(stops);
}

/** Copies a cell's text, in quotes if it needs them, and returns where the copy ends. */
function copyCell(at: usize, end: usize, to: usize, delimiters: v128): usize {
  let needsQuotes = false;
  for (let offset: usize = 0; at + offset < end && !needsQuotes; offset += 16) {
    const bytes = v128.load(at + offset);
    v128.store(to + offset, bytes);
    const others = v128.or(i8x16.eq(bytes, i8x16.splat(<i8>QUOTE)), i8x16.eq(bytes, i8x16.splat(<i8>CR)));
    const stops = i8x16.bitmask(v128.or(i8x16.eq(bytes, delimiters), others));
    needsQuotes = stops != 0 && at + offset + ctz(stops) < end;
  }
  if (!needsQuotes) return to + end - at;
  store<u8>(to++, QUOTE);
  for (; at < end; at++) {
    if (load<u8>(at) == QUOTE) store<u8>(to++, QUOTE);
    store<u8>(to++, load<u8>(at));
  }
  store<u8>(to, QUOTE);
  return to + 1;
}

function unescaped(letter: u32): u32 {
  if (letter == QUOTE || letter == BACKSLASH || letter == 0x2f) return letter;
  if (letter == 0x6e) return LF;
  if (letter == 0x72) return CR;
  return letter == 0x74 ? 0x09 : 0;
}

/** The code of the `\u` escape at `at`, or 0 if there is none. */
function escapedUnit(at: usize): u32 {
  if (load<u16>(at) != 0x755c) return 0;
  let unit: u32 = 0;
  for (let place = at + 2; place < at + 6; place++) {
    const digit = <u32>load<u8>(place) - 0x30;
    const letter = ((<u32>load<u8>(place)) | 0x20) - 0x61;
    if (digit >= 10 && letter >= 6) return 0;
    unit = (unit << 4) | (digit < 10 ? digit : letter + 10);
  }
  return unit;
}

/** Writes a character of two or three bytes as UTF-8, and gives up on any other. */
function storeUnit(to: usize, unit: u32): usize {
  if (unit < 0x80 || unit >> 11 == 0x1b) return 0;
  if (unit >= 0x800) store<u8>(to++, 0xe0 | (unit >> 12));
  store<u8>(to, unit >= 0x800 ? 0x80 | ((unit >> 6) & 0x3f) : 0xc0 | (unit >> 6));
  store<u8>(to, 0x80 | (unit & 0x3f), 1);
  return to + 2;
}

/** Copies a string that has escapes or the delimiter, and quotes it if need be. It returns where its closing quote is. */
function copyEscaped(at: usize, start: usize, delimiter: u32): usize {
  let to = start + 1;
  let needsQuotes = false;
  for (; load<u8>(at) != QUOTE; at++) {
    let byte = <u32>load<u8>(at);
    if (byte < 0x20) return 0;
    if (byte == BACKSLASH && load<u8>(at + 1) == 0x75) {
      to = storeUnit(to, escapedUnit(at));
      if (to == 0) return 0;
      at += 5;
      continue;
    }
    if (byte == BACKSLASH) byte = unescaped(load<u8>(++at));
    if (byte == 0) return 0;
    if (byte == QUOTE) store<u8>(to++, QUOTE);
    if (byte == QUOTE || byte == delimiter || byte == LF || byte == CR) needsQuotes = true;
    store<u8>(to++, byte);
  }
  if (needsQuotes) {
    store<u8>(start, QUOTE);
    store<u8>(to++, QUOTE);
  } else {
    memory.copy(start, start + 1, --to - start);
  }
  escapedEnd = to;
  return at;
}

/** Copies a string up to its first quote, backslash, control character or delimiter, and returns that length. */
function copyPlain(at: usize, to: usize, delimiters: v128): usize {
  let length: usize = 0;
  let stops = 0;
  for (; stops == 0; length += 16) {
    const bytes = v128.load(at + length);
    v128.store(to + length, bytes);
    const quotes = v128.or(
      i8x16.eq(bytes, i8x16.splat(<i8>QUOTE)),
      i8x16.eq(bytes, i8x16.splat(<i8>BACKSLASH)),
    );
    const others = v128.or(i8x16.eq(bytes, delimiters), i8x16.lt_u(bytes, i8x16.splat(0x20)));
    stops = i8x16.bitmask(v128.or(quotes, others));
  }
  return length - 16 + ctz(stops);
}

function hasText(at: usize, text: usize, length: u32): bool {
  for (let offset: u32 = 0; offset < length; offset += 16) {
    const sameBytes = <u32>ctz(~i8x16.bitmask(i8x16.eq(v128.load(at + offset), v128.load(text + offset))));
    if (sameBytes < 16) return offset + sameBytes >= length;
  }
  return true;
}

/** Returns the start of the first line that it has not converted. It starts no row past `outputLimit`. */
export function convert(
  line: usize,
  end: usize,
  output: usize,
  outputLimit: usize,
  shape: usize,
  valueCount: u32,
  separator: u32,
  delimiter: u32,
  guardsFormulas: bool,
): usize {
  const delimiters = i8x16.splat(<i8>delimiter);
  outputEnd = output;
  while (line < end && outputEnd < outputLimit) {
    // Such a line may be blank, or JSON after white space.
    if (load<u8>(line) <= SPACE) return line;
    let at = line;
    let to = outputEnd;
    let entry = shape;
    for (let valuesLeft = valueCount; ; valuesLeft--) {
      const length = load<u32>(entry);
      const gap = load<u32>(entry, 4);
      if (!inline.always(hasText(at, entry + ENTRY_HEAD_BYTES, length))) return line;
      for (let offset: u32 = 0; offset < gap; offset += 16) v128.store(to + offset, delimiters);
      at += length;
      to += gap;
      if (valuesLeft == 0) break;
      const isPlain = load<u32>(entry, 8) != 0;
      entry += ENTRY_HEAD_BYTES + ((length + 15) & ~15);
      if (isPlain) {
        if (opensNested(at) || (guardsFormulas && inline.always(mayBeFormula(at, separator)))) return line;
        const fieldEnd = inline.always(afterField(at, separator));
        to = inline.always(copyCell(at, fieldEnd, to, delimiters));
        at = fieldEnd;
      } else if (load<u8>(at) == QUOTE) {
        at++;
        if (guardsFormulas && inline.always(mayBeFormula(at, QUOTE))) return line;
        const plainLength = inline.always(copyPlain(at, to, delimiters));
        if (load<u8>(at + plainLength) == QUOTE) {
          at += plainLength + 1;
          to += plainLength;
          continue;
        }
        at = copyEscaped(at, to, delimiter);
        if (at++ == 0) return line;
        to = escapedEnd;
      } else if (load<u32>(at) == NULL_WORD) {
        at += 4;
      } else {
        const valueEnd = opensNested(at) ? afterNested(at, 0) : inline.always(afterWordOrNumber(at));
        if (valueEnd == 0) return line;
        to = inline.always(copyCell(at, valueEnd, to, delimiters));
        at = valueEnd;
      }
    }
    store<u8>(to, LF);
    outputEnd = to + 1;
    line = at;
  }
  return line;
}
