// Finds fields in a key, and hashes them. Both follow Hadoop to the byte, since they choose a key's part file.

import { isUtf8 } from 'node:buffer';
import type { FieldRange } from './pairing.ts';

/** Where `separator` next starts, if it does so within [from, end). Otherwise -1. */
export function findSeparator(bytes: Uint8Array, from: number, end: number, separator: Uint8Array): number {
  const { length } = separator;
  const first = separator[0];
  for (let at = from; at + length <= end; at++) {
    if (bytes[at] !== first) continue;
    let matched = 1;
    while (matched < length && bytes[at + matched] === separator[matched]) matched++;
    if (matched === length) return at;
  }
  return -1;
}

export class FieldFinder {
  /** Set by `find`. */
  start = 0;
  end = 0;
  readonly #separator: Buffer;

  constructor(separator: string) {
    this.#separator = Buffer.from(separator);
  }

  /** Returns false if the key ends before the range starts. */
  find(bytes: Uint8Array, keyStart: number, keyEnd: number, range: FieldRange): boolean {
    const { first, firstByte, last, lastByte } = range;
    this.start = this.#startOf(first, bytes, keyStart, keyEnd) + firstByte - 1;
    if (this.start >= keyEnd) return false;
    const end =
      last === 0
        ? keyEnd
        : lastByte === 0
          ? this.#startOf(last + 1, bytes, keyStart, keyEnd) - this.#separator.length
          : this.#startOf(last, bytes, keyStart, keyEnd) + lastByte;
    this.end = Math.max(this.start, Math.min(end, keyEnd));
    return true;
  }

  /** Infinity if there is no such field. */
  #startOf(field: number, bytes: Uint8Array, keyStart: number, keyEnd: number): number {
    let at = keyStart;
    for (let passed = 1; passed < field; passed++) {
      at = findSeparator(bytes, at, keyEnd, this.#separator) + 1;
      if (at === 0) return Infinity;
    }
    // Hadoop counts the rest of a long separator both as separator and as part of the next field.
    return at + (field - 1) * (this.#separator.length - 1);
  }
}

function hashBytes(hash: number, bytes: Uint8Array, start: number, end: number): number {
  for (let at = start; at < end; at++)
    hash = (Math.imul(hash, 31) + (((bytes[at] as number) << 24) >> 24)) | 0;
  return hash;
}

function hashText(text: string): number {
  let hash = 0;
  for (let at = 0; at < text.length; at++) hash = (Math.imul(hash, 31) + text.charCodeAt(at)) | 0;
  return hash;
}

function isText(bytes: Buffer, start: number, end: number): boolean {
  for (let at = start; at < end; at++)
    if ((bytes[at] as number) > 0x7f) return isUtf8(bytes.subarray(start, end));
  return true;
}

/** A signed 32-bit hash of the key in [start, end). */
export function hashKey(
  bytes: Buffer,
  start: number,
  end: number,
  ranges: FieldRange[] | undefined,
  fields: FieldFinder,
): number {
  if (ranges === undefined) return hashBytes(1, bytes, start, end);
  if (ranges.length === 0) return hashText(bytes.toString('utf8', start, end));
  if (!isText(bytes, start, end)) {
    // Hadoop decodes the key first, which replaces its invalid bytes.
    const mended = Buffer.from(bytes.toString('utf8', start, end));
    return hashKey(mended, 0, mended.length, ranges, fields);
  }
  let hash = 0;
  for (const range of ranges)
    if (fields.find(bytes, start, end, range)) hash = hashBytes(hash, bytes, fields.start, fields.end);
  return hash;
}
