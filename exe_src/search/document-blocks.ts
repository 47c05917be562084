// The blocks of a document shard: a few documents' names and first bytes, compressed together.

import { constants, zstdCompressSync, zstdDecompressSync } from 'node:zlib';
import { FieldReader, FieldWriter } from './varints.ts';
import type { Place } from './words.ts';

export const SNIPPET_BYTES = 2048;

/** More would compress better, and make each result cost more to fetch. */
const DOCUMENTS_PER_BLOCK = 8;

export interface StoredDocument {
  file: string;
  snippet: string;
}

export function placeOfDocument(id: number, shards: number): Place {
  return { shard: id % shards, block: Math.floor(id / shards / DOCUMENTS_PER_BLOCK) };
}

export function encodeDocument(id: number, name: string, snippet: Uint8Array, writer: FieldWriter): Buffer {
  writer.number(id);
  writer.bytes(Buffer.from(name));
  writer.bytes(snippet);
  return writer.take();
}

export function packDocuments(documents: Buffer[]): Buffer {
  const idOf = (document: Buffer): number => new FieldReader(document).number();
  const plain = Buffer.concat(documents.toSorted((a, b) => idOf(a) - idOf(b)));
  // Told the size, zstd sets up tables to match, and not those for megabytes.
  return zstdCompressSync(plain, {
    pledgedSrcSize: plain.length,
    params: { [constants.ZSTD_c_compressionLevel]: 1 },
  });
}

/** Those of `ids` that the block holds. */
export function unpackDocuments(block: Buffer, ids: number[]): Map<number, StoredDocument> {
  const documents = new Map<number, StoredDocument>();
  for (const reader = new FieldReader(zstdDecompressSync(block)); reader.hasMore;) {
    const [id, name, snippet] = [reader.number(), reader.bytes(), reader.bytes()];
    if (ids.includes(id)) documents.set(id, { file: name.toString(), snippet: snippet.toString() });
  }
  return documents;
}
