// How a line divides into a key and a tail. The tail is the separator and the value, or nothing,
// so key and tail together are always the line as it came.

import { CR, LF, findByte, sharedPrefixLength } from './bytes';

/** JavaScript writes the separator here before it calls `setRecordFormat`. */
export const separator = memory.data(128);
export let separatorLength: u32 = 0;
export let sortsValues = false;
/** Whether a key's first two bytes are its partition: see shuffle/sort-keys.ts. */
export let keysHoldPartitions = false;
let crEndsLines = true;

export function setRecordFormat(
  length: u32,
  crIsLineEnd: bool,
  valuesAreSorted: bool,
  hasSortKeys: bool,
): void {
  keysHoldPartitions = hasSortKeys;
  separatorLength = length;
  crEndsLines = crIsLineEnd;
  sortsValues = valuesAreSorted;
}

export function findKeyEnd(line: usize, lineEnd: usize): usize {
  if (separatorLength == 0) return lineEnd;
  let at = findByte(line, lineEnd, load<u8>(separator));
  if (separatorLength == 1) return at;
  while (at + separatorLength <= lineEnd) {
    if (sharedPrefixLength(at, separator, separatorLength) == separatorLength) return at;
    at = findByte(at + 1, lineEnd, load<u8>(separator));
  }
  return lineEnd;
}

/** Whether a line made of this key and a tail would be read back with the same key. */
export function isValidKey(key: usize, length: u32, hasTail: bool): bool {
  const end = key + length;
  if (findByte(key, end, LF) != end || findKeyEnd(key, end) != end) return false;
  if (crEndsLines && findByte(key, end, CR) != end) return false;
  if (!hasTail) return true;
  // The key "a:" before the separator "::" would be read back as "a".
  for (let overlap: u32 = 1; overlap < separatorLength && overlap <= length; overlap++) {
    const rest = separatorLength - overlap;
    const startsInKey = sharedPrefixLength(end - overlap, separator, overlap) == overlap;
    if (startsInKey && sharedPrefixLength(separator + overlap, separator, rest) == rest) return false;
  }
  return true;
}
