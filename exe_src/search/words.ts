// What a word is, and where in an index it lives. The indexer and the servers must agree on both.

import { crc32 } from 'node:zlib';

/** Of a word in its compared form. A longer run of letters is not indexed, and is refused in a query. */
export const MAX_WORD_BYTES = 1024;

export const WORD_PATTERN = /[\p{L}\p{M}\p{N}]+/gu;

/** The form in which words are compared. Lower case can undo NFC, as it does for a J with a caron. */
export function foldWord(spelling: string): string {
  return spelling.normalize().toLowerCase().normalize();
}

export function distinctWordsOf(text: string): string[] {
  return [...new Set(text.match(WORD_PATTERN)?.map(foldWord))];
}

/** A block of a shard. */
export interface Place {
  shard: number;
  block: number;
}

/** How an index is divided. */
export interface Shape {
  shards: number;
  /** In each index shard. */
  wordBlocks: number;
}

export function placeOfWord(word: string | Uint8Array, { shards, wordBlocks }: Shape): Place {
  const hash = crc32(word);
  return { shard: hash % shards, block: Math.floor(hash / shards) % wordBlocks };
}
