// Operations on byte strings, 16 bytes at a time. They read up to 15 bytes past a string's end,
// so every region of the kernel's memory is followed by padding.

export const LF: u8 = 10;
export const CR: u8 = 13;

/** Copies to the end of a buffer, and returns the new end. It may overwrite up to 16 bytes past that end. */
export function appendBytes(to: usize, from: usize, length: u32): usize {
  let offset: u32 = 0;
  do {
    v128.store(to + offset, v128.load(from + offset));
    offset += 16;
  } while (offset < length);
  return to + length;
}

/** Copies, and leaves what follows the target as it was. */
export function copyBytes(to: usize, from: usize, length: u32): void {
  const following = v128.load(to + length);
  v128.store(appendBytes(to, from, length), following);
}

export function sharedPrefixLength(a: usize, b: usize, limit: u32): u32 {
  for (let offset: u32 = 0; offset < limit; offset += 16) {
    const differing = i8x16.bitmask(i8x16.eq(v128.load(a + offset), v128.load(b + offset))) ^ 0xffff;
    if (differing != 0) return min<u32>(offset + ctz(differing), limit);
  }
  return limit;
}

export function equalBytes(a: usize, aLength: u32, b: usize, bLength: u32): bool {
  return aLength == bLength && sharedPrefixLength(a, b, aLength) == aLength;
}

export function compareBytes(a: usize, aLength: u32, b: usize, bLength: u32): i32 {
  const limit = min(aLength, bLength);
  const shared = sharedPrefixLength(a, b, limit);
  return shared < limit ? <i32>load<u8>(a + shared) - <i32>load<u8>(b + shared) : <i32>(aLength - bLength);
}

/** The first place of `byte` in [from, end), or `end`. */
export function findByte(from: usize, end: usize, byte: u8): usize {
  const wanted = i8x16.splat(byte);
  for (let at = from; at < end; at += 16) {
    const found = i8x16.bitmask(i8x16.eq(v128.load(at), wanted));
    if (found != 0) return min<usize>(at + ctz(found), end);
  }
  return end;
}

/** The first `length` bytes at `from`, at most 7, as a little-endian number. */
export function loadShort(from: usize, length: u32): u64 {
  return load<u64>(from) & (((<u64>1) << (length << 3)) - 1);
}

/** A sort prefix has this low byte if its string is longer than the 7 bytes that the prefix holds. */
export const PREFIX_CONTINUES: u8 = 8;
export const PREFIX_BYTES: u32 = 7;

/** A number that orders strings by their first 7 bytes and then by their length, up to 8. */
export function sortPrefix(from: usize, length: u32): u64 {
  const head = i64x2.splat(loadShort(from, min(length, PREFIX_BYTES)));
  const reversed = i8x16.shuffle(head, head, 7, 6, 5, 4, 3, 2, 1, 0, 15, 14, 13, 12, 11, 10, 9, 8);
  return i64x2.extract_lane(reversed, 0) | min<u32>(length, PREFIX_CONTINUES);
}

const prefetchSum = memory.data(4);

/**
 * WebAssembly has no prefetch instruction. A loop of independent loads has the same effect, as their
 * cache misses overlap; passing their sum here keeps the compiler from removing them.
 */
export function keepLoads(sum: u32): void {
  store<u32>(prefetchSum, sum);
}
