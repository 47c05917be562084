// What the indexing job and the search servers must agree on: what a word is, which block holds a word or a document,
// how blocks are encoded, and the job's catalog and records. docs/search.md describes the layout.

import { constants, crc32, zstdCompressSync, zstdDecompressSync } from 'node:zlib';

/** The limit applies to a word's folded form. A longer word is not indexed, and is refused in a query. */
export const MAX_WORD_BYTES = 1024;

export const WORD_PATTERN = /[\p{L}\p{M}\p{N}]+/gu;

/**
 * Returns the form in which words are compared. It normalizes twice because lowering can undo NFC, as it does for a J
 * with a caron.
 */
export function foldWord(spelling: string): string {
  return spelling.normalize().toLowerCase().normalize();
}

export function distinctWordsOf(text: string): string[] {
  return [...new Set(text.match(WORD_PATTERN)?.map(foldWord))];
}

/** Names one block of one shard. */
export interface BlockAddress {
  shard: number;
  block: number;
}

/** How an index is divided. */
export interface IndexShape {
  shards: number;
  /** The number of blocks in each index shard. */
  wordBlocks: number;
}

export function blockOfWord(word: string | Uint8Array, { shards, wordBlocks }: IndexShape): BlockAddress {
  const hash = crc32(word);
  return { shard: hash % shards, block: Math.floor(hash / shards) % wordBlocks };
}

const MAX_NUMBER_BYTES = 5;

/** Writes the fields of a block: numbers as LEB128, and bytes after their length. */
export class FieldWriter {
  #buffer = Buffer.allocUnsafe(4096);
  #length = 0;

  /** Returns what has been written, and empties the writer. The bytes are valid until the next write. */
  take(): Buffer {
    const bytes = this.#buffer.subarray(0, this.#length);
    this.#length = 0;
    return bytes;
  }

  /** Writes a whole number from 0 to 2^32 - 1. */
  number(value: number): void {
    this.#reserve(MAX_NUMBER_BYTES);
    const buffer = this.#buffer;
    for (; value > 0x7f; value >>>= 7) buffer[this.#length++] = value | 0x80;
    buffer[this.#length++] = value;
  }

  bytes(bytes: Uint8Array): void {
    this.number(bytes.length);
    this.#reserve(bytes.length);
    this.#buffer.set(bytes, this.#length);
    this.#length += bytes.length;
  }

  #reserve(count: number): void {
    if (this.#length + count <= this.#buffer.length) return;
    const old = this.#buffer;
    this.#buffer = Buffer.allocUnsafe(2 * (this.#length + count));
    old.copy(this.#buffer, 0, 0, this.#length);
  }
}

export class FieldReader {
  readonly #bytes: Buffer;
  #at = 0;

  constructor(bytes: Buffer) {
    this.#bytes = bytes;
  }

  get hasMore(): boolean {
    return this.#at < this.#bytes.length;
  }

  number(): number {
    let value = 0;
    for (let shift = 0; ; shift += 7) {
      const byte = this.#bytes[this.#at++] ?? 0;
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value >>> 0;
    }
  }

  bytes(): Buffer {
    const start = this.skipBytes();
    return this.#bytes.subarray(start, this.#at);
  }

  text(encoding: 'utf8' | 'latin1'): string {
    const start = this.skipBytes();
    return this.#bytes.toString(encoding, start, this.#at);
  }

  /** Moves past a field of bytes, and tells whether it equals `wanted`. */
  matches(wanted: Uint8Array): boolean {
    const start = this.skipBytes();
    return this.#at - start === wanted.length && wanted.every((byte, at) => byte === this.#bytes[start + at]);
  }

  /** Moves past a field of bytes, and returns where those bytes start. */
  skipBytes(): number {
    const length = this.number();
    const start = this.#at;
    this.#at = start + length;
    return start;
  }
}

// A block of an index shard holds words, each with its postings: the numbers of the documents that contain it.
// Postings are a list of gaps or, for a common word, a bitmap.

const GAPS = 0;
const BITMAP = 1;

/** A bitmap is used once one document in 8 holds the word. Gaps then take as much room, and far longer to read. */
const MAX_BITS_PER_POSTING = 8;

/** Returns the ids in ascending order, without repeats. Most lists are like that already, and are not copied. */
function inOrder(ids: number[]): Iterable<number> & ArrayLike<number> {
  if (ids.every((id, at) => at === 0 || id > ids[at - 1]!)) return ids;
  return Uint32Array.from(ids)
    .sort()
    .filter((id, at, sorted) => id !== sorted[at - 1]);
}

function encodePostings(unordered: number[], writer: FieldWriter): Uint8Array {
  const ids = inOrder(unordered);
  const last = ids[ids.length - 1]!;
  if (last < MAX_BITS_PER_POSTING * ids.length) {
    const bitmap = new Uint8Array(2 + (last >>> 3)).fill(BITMAP, 0, 1);
    for (const id of ids) bitmap[1 + (id >>> 3)]! |= 1 << (id & 7);
    return bitmap;
  }
  writer.number(GAPS);
  let previous = 0;
  for (const id of ids) {
    writer.number(id - previous);
    previous = id;
  }
  return writer.take();
}

/** Sets the bit of each document. `bitmap` must be clear. */
export function decodePostings(postings: Buffer, bitmap: Uint8Array): void {
  const reader = new FieldReader(postings);
  if (reader.number() === BITMAP) return bitmap.set(postings.subarray(1));
  for (let id = 0; reader.hasMore;) {
    id += reader.number();
    bitmap[id >>> 3]! |= 1 << (id & 7);
  }
}

/** Writes a word of a draft. A draft is the part of a block that one maple task has found. Ids may be in any order. */
export function writeDraftWord(writer: FieldWriter, word: Uint8Array, ids: Uint32Array): void {
  writer.bytes(word);
  writer.number(ids.length);
  for (let at = 0, previous = 0; at < ids.length; previous = ids[at++]!)
    writer.number((ids[at]! - previous) >>> 0);
}

/** Makes a block from its drafts. The result does not depend on how the postings were spread over them. */
export function mergeDrafts(drafts: Iterable<Buffer>): Buffer {
  // With a character for each byte, strings sort in byte order.
  const idsByWord = new Map<string, number[]>();
  for (const draft of drafts) {
    for (const reader = new FieldReader(draft); reader.hasMore;) {
      const word = reader.text('latin1');
      let ids = idsByWord.get(word);
      if (ids === undefined) {
        ids = [];
        idsByWord.set(word, ids);
      }
      for (let count = reader.number(), id = 0; count > 0; count--) {
        id = (id + reader.number()) | 0;
        ids.push(id);
      }
    }
  }
  const block = new FieldWriter();
  const postings = new FieldWriter();
  for (const word of [...idsByWord.keys()].sort()) {
    block.bytes(Buffer.from(word, 'latin1'));
    block.bytes(encodePostings(idsByWord.get(word)!, postings));
  }
  return block.take();
}

/** Returns the word's encoded postings, which are empty if no document holds it. */
export function findPostings(block: Buffer, word: string): Buffer {
  const wanted = Buffer.from(word);
  for (const reader = new FieldReader(block); reader.hasMore; reader.skipBytes())
    if (reader.matches(wanted)) return reader.bytes();
  return Buffer.alloc(0);
}

// A block of a document shard holds a few documents' names and first bytes, compressed together.

export const SNIPPET_BYTES = 2048;

/** Larger blocks would compress better, but each search result would cost more to fetch. */
const DOCUMENTS_PER_BLOCK = 8;

export interface StoredDocument {
  file: string;
  snippet: string;
}

export function blockOfDocument(id: number, shards: number): BlockAddress {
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
  // When zstd is told the size, it sets up small tables instead of those for megabytes.
  return zstdCompressSync(plain, {
    pledgedSrcSize: plain.length,
    params: { [constants.ZSTD_c_compressionLevel]: 1 },
  });
}

/** Returns those documents of `ids` that the block holds. */
export function unpackDocuments(block: Buffer, ids: number[]): Map<number, StoredDocument> {
  const documents = new Map<number, StoredDocument>();
  for (const reader = new FieldReader(zstdDecompressSync(block)); reader.hasMore;) {
    const [id, name, snippet] = [reader.number(), reader.bytes(), reader.bytes()];
    if (ids.includes(id)) documents.set(id, { file: name.toString(), snippet: snippet.toString() });
  }
  return documents;
}

// Each key of the job names a block of a shard, so its result is every block in order, one to a line:
// `KIND SHARD BLOCK<TAB>BASE64`. The files that were skipped come last, as `skipped ID 0<TAB>REASON FILE`,
// where FILE is in base64.

type RecordKind = 'document' | 'index' | 'skipped';

export type SkipReason = 'binary' | 'not-utf-8' | 'damaged';

/** Numbers are padded to this width, so that keys sort as the numbers do. */
const DIGITS = 8;

export function keyOf(kind: RecordKind, { shard, block }: BlockAddress): string {
  return `${kind} ${String(shard).padStart(DIGITS, '0')} ${String(block).padStart(DIGITS, '0')}`;
}

export function parseKey(key: string): BlockAddress & { kind: RecordKind } {
  const [kind, shard, block] = key.split(' ');
  return { kind: kind as RecordKind, shard: Number(shard), block: Number(block) };
}

// The catalog is shipped with the job. It holds the index's shape, and then a line for each document, with its number
// and its name. A task searches the file's bytes, so that a million documents cost its heap nothing.

export const CATALOG_FILE = 'catalog.jsonl';

const LF = 10;

/** `file` is the input's name, as `context.file` gives it. */
export type CatalogEntry = [file: string, id: number, name: string];

export function formatCatalog(shape: IndexShape, entries: CatalogEntry[]): string {
  const sorted = entries.toSorted(([a], [b]) => (a < b ? -1 : 1));
  return [shape, ...sorted].map((value) => `${JSON.stringify(value)}\n`).join('');
}

export class Catalog {
  readonly shape: IndexShape;
  readonly #lines: Buffer;
  /** The offset after the line that was found last. Files mostly come in order, so a search looks there first. */
  #next = 0;

  constructor(bytes: Buffer) {
    this.shape = JSON.parse(bytes.toString('utf8', 0, bytes.indexOf(LF))) as IndexShape;
    this.#lines = bytes.subarray(bytes.indexOf(LF) + 1);
  }

  find(file: string): CatalogEntry | undefined {
    const lines = this.#lines;
    let [low, high] = [0, lines.length];
    for (let probe = this.#next % high; low < high; probe = Math.floor((low + high) / 2)) {
      const start = probe === 0 ? 0 : lines.lastIndexOf(LF, probe - 1) + 1;
      this.#next = lines.indexOf(LF, start) + 1;
      const entry = JSON.parse(lines.toString('utf8', start, this.#next)) as CatalogEntry;
      if (entry[0] === file) return entry;
      if (entry[0] < file) low = this.#next;
      else high = start;
    }
    return undefined;
  }
}
