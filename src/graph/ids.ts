// Node ids: unsigned 64-bit integers, which partition has each, and how lists of them are packed.

import { freeBuffer } from '../net/buffers.ts';

export const MAX_ID = 2n ** 64n - 1n;
export const ID_RULE = `a whole number from 0 to ${MAX_ID}`;

const MAX_PACKED_WORD_BYTES = 5;

export function parseId(text: string): bigint | undefined {
  if (!/^0*\d{1,20}$/.test(text)) return undefined;
  const id = BigInt(text);
  return id <= MAX_ID ? id : undefined;
}

/** Partitions are numbered from 1. */
export function partitionOf(id: bigint, partitionCount: number): number {
  return Number(id % BigInt(partitionCount)) + 1;
}

/** A growing list of ids, at 8 bytes each. */
export class IdList {
  length = 0;
  #ids = new BigUint64Array(8);

  push(id: bigint): void {
    if (this.length === this.#ids.length) {
      const larger = new BigUint64Array(2 * this.length);
      larger.set(this.#ids);
      freeBuffer(this.#ids);
      this.#ids = larger;
    }
    this.#ids[this.length++] = id;
  }

  /** The view is valid until the next `push`. */
  view(): BigUint64Array {
    return this.#ids.subarray(0, this.length);
  }
}

/** Base64 of each id's low and then high 32 bits, each as an unsigned LEB128. This is a stored format. */
export function packIds(ids: BigUint64Array): string {
  const words = new Uint32Array(ids.buffer, ids.byteOffset, 2 * ids.length);
  const bytes = Buffer.allocUnsafe(MAX_PACKED_WORD_BYTES * words.length);
  let end = 0;
  for (let index = 0; index < words.length; index++) {
    let word = words[index]!;
    for (; word > 0x7f; word >>>= 7) bytes[end++] = word | 0x80;
    bytes[end++] = word;
  }
  const packed = bytes.toString('base64', 0, end);
  freeBuffer(bytes);
  return packed;
}

export function unpackIds(packed: string): BigUint64Array {
  const bytes = Buffer.from(packed, 'base64');
  let wordCount = 0;
  for (let at = 0; at < bytes.length; at++) if (bytes[at]! <= 0x7f) wordCount++;
  const words = new Uint32Array(wordCount);
  for (let index = 0, at = 0; index < wordCount; index++) {
    let word = 0;
    for (let shift = 0, byte = 0x80; byte > 0x7f; shift += 7) word |= ((byte = bytes[at++]!) & 0x7f) << shift;
    words[index] = word;
  }
  freeBuffer(bytes);
  return new BigUint64Array(words.buffer, 0, wordCount >>> 1);
}
