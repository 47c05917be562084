// Finds the words of a text, 64 bytes at a time. A word starts or ends wherever the mask of white space
// differs from itself moved by one byte, so those places, in order, are the words' bounds.

function whiteSpaceMask(at: usize): u64 {
  const bytes = v128.load(at);
  // TAB, LF, VT, FF and CR are the codes 9 to 13.
  const isControl = i8x16.le_u(i8x16.sub(bytes, i8x16.splat(9)), i8x16.splat(4));
  return <u32>i8x16.bitmask(v128.or(isControl, i8x16.eq(bytes, i8x16.splat(32))));
}

function storeEdge(to: usize, offset: u32, edges: u64): u64 {
  store<u32>(to, offset + <u32>ctz(edges));
  return edges & (edges - 1);
}

/**
 * Writes the start and end of each word to `bounds`, and returns how many numbers that is. It overwrites
 * 64 bytes past the text, and 32 past the bounds.
 */
export function findWords(text: usize, length: u32, bounds: usize): u32 {
  memory.fill(text + length, 32, 64);
  let boundsEnd = bounds;
  let endedInSpace: u64 = 1;
  for (let offset: u32 = 0; offset <= length; offset += 64) {
    const at = text + offset;
    const spaces =
      whiteSpaceMask(at) |
      (whiteSpaceMask(at + 16) << 16) |
      (whiteSpaceMask(at + 32) << 32) |
      (whiteSpaceMask(at + 48) << 48);
    let edges = spaces ^ ((spaces << 1) | endedInSpace);
    endedInSpace = spaces >> 63;
    let to = boundsEnd;
    boundsEnd += (<u32>popcnt(edges)) << 2;
    // Eight edges are stored at a time, needed or not, because a branch for each word would often be mispredicted.
    for (; edges != 0; to += 32) {
      edges = storeEdge(to, offset, edges);
      edges = storeEdge(to + 4, offset, edges);
      edges = storeEdge(to + 8, offset, edges);
      edges = storeEdge(to + 12, offset, edges);
      edges = storeEdge(to + 16, offset, edges);
      edges = storeEdge(to + 20, offset, edges);
      edges = storeEdge(to + 24, offset, edges);
      edges = storeEdge(to + 28, offset, edges);
    }
  }
  return (<u32>(boundsEnd - bounds)) >> 2;
}
