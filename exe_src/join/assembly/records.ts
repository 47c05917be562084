// The line that a row is shuffled as, and the operations on bytes that both halves of the join need.
//
//   key      the key's cells, escaped as in JSON, with TEXT between them. It is empty for a row that has no key
//   TAB
//   side     INNER_LEFT, KEPT_LEFT or RIGHT
//   spelling a byte for each of the key's cells: ANY_SPELLING, or else PLAIN_SPELLING or more
//   layout   what `context.layoutOf` gave for the row's fields
//   cells    for each, TEXT and the text escaped as in JSON, or else RAW and its JSON, which is empty for null
//   LF
//
// JSON has neither of the two marks. Every operation here reads or writes up to 16 bytes past its end.

export const TEXT: u8 = 1;
export const RAW: u8 = 2;
export const TAB: u8 = 9;
export const LF: u8 = 10;
export const QUOTE: u8 = 0x22;

/** A kept row is in the result even if nothing matches it. */
export const INNER_LEFT: u8 = 0x49;
export const KEPT_LEFT: u8 = 0x4c;
export const RIGHT: u8 = 0x52;

/**
 * The texts `1.5` and `1.50` differ, but each equals the number 1.5. So all three have one key, and the spelling tells
 * the texts apart. That of a number or a boolean matches any.
 */
export const ANY_SPELLING: u8 = 0x2a;
export const PLAIN_SPELLING: u8 = 0x30;

/** Lines are handed over once they fill this much, which stays in the processor's cache. */
export const CHUNK_BYTES: u32 = 128 * 1024;

export function append(to: usize, from: usize, length: usize): usize {
  v128.store(to, v128.load(from));
  for (let done: usize = 16; done < length; done += 16) v128.store(to + done, v128.load(from + done));
  return to + length;
}

export function areEqual(a: usize, b: usize, length: usize): bool {
  for (let done: usize = 0; done < length; done += 16) {
    const unequal = i8x16.bitmask(i8x16.ne(v128.load(a + done), v128.load(b + done)));
    if (unequal != 0) return done + ctz(unequal) >= length;
  }
  return true;
}

/** The first place of `byte` or of LF, one of which must come. */
export function findInLine(from: usize, byte: u8): usize {
  for (let at = from; ; at += 16) {
    const bytes = v128.load(at);
    const found = i8x16.bitmask(
      v128.or(i8x16.eq(bytes, i8x16.splat(byte)), i8x16.eq(bytes, i8x16.splat(LF))),
    );
    if (found != 0) return at + ctz(found);
  }
  return unreachable();
}
