// Turns JSON objects of one shape into rows of CSV, 16 bytes at a time. It stops at the first line that has another
// shape or needs any rare care, which is then left to the plain code. It reads and writes up to 16 bytes past its data.
//
// A shape is a list of entries: one before each value, and one for the rest of the line. An entry is the length of its
// text, the number of delimiters that it stands for, and the text, padded to a multiple of 16 bytes.

const LF: u32 = 0x0a;
const CR: u32 = 0x0d;
const QUOTE: u32 = 0x22;
const MINUS: u32 = 0x2d;
const BACKSLASH: u32 = 0x5c;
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

function mayBeFormula(at: usize): bool {
  const first = <u32>load<u8>(at);
  if (first != MINUS) return first == 0x3d || first == 0x2b || first == 0x40 || first == 0x27;
  const end = afterNumber(at);
  return end == 0 || load<u8>(end) != QUOTE;
}

function unescaped(letter: u32): u32 {
  if (letter == QUOTE || letter == BACKSLASH || letter == 0x2f) return letter;
  if (letter == 0x6e) return LF;
  if (letter == 0x72) return CR;
  return letter == 0x74 ? 0x09 : 0;
}

/** Copies a string that has escapes or the delimiter, and quotes it if need be. It returns where its closing quote is. */
function copyEscaped(at: usize, start: usize, delimiter: u32): usize {
  let to = start + 1;
  let needsQuotes = false;
  for (; load<u8>(at) != QUOTE; at++) {
    let byte = <u32>load<u8>(at);
    if (byte < 0x20) return 0;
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
  delimiter: u32,
  guardsFormulas: bool,
): usize {
  const delimiters = i8x16.splat(<i8>delimiter);
  outputEnd = output;
  while (line < end && outputEnd < outputLimit) {
    let at = line;
    let to = outputEnd;
    let entry = shape;
    for (let valuesLeft = valueCount; ; valuesLeft--) {
      const length = load<u32>(entry);
      const gap = load<u32>(entry, 4);
      if (!inline.always(hasText(at, entry + 8, length))) return line;
      for (let offset: u32 = 0; offset < gap; offset += 16) v128.store(to + offset, delimiters);
      at += length;
      to += gap;
      if (valuesLeft == 0) break;
      entry += 8 + ((length + 15) & ~15);
      if (load<u8>(at) == QUOTE) {
        at++;
        if (guardsFormulas && inline.always(mayBeFormula(at))) return line;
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
        let valueEnd = inline.always(afterNumber(at));
        if (load<u32>(at) == TRUE_WORD) valueEnd = at + 4;
        else if (load<u8>(at) == 0x66 && load<u32>(at + 1) == ALSE_WORD) valueEnd = at + 5;
        if (valueEnd == 0) return line;
        for (let offset: usize = 0; at + offset < valueEnd; offset += 16)
          v128.store(to + offset, v128.load(at + offset));
        to += valueEnd - at;
        at = valueEnd;
      }
    }
    store<u8>(to, LF);
    outputEnd = to + 1;
    line = at;
  }
  return line;
}
