// The blocks of an index shard: words, each with its postings, the numbers of the documents that hold it.
// Postings are a list of gaps or, for a common word, a bitmap. docs/search.md has the layout.

import { FieldReader, FieldWriter } from './varints.ts';

const GAPS = 0;
const BITMAP = 1;

/** With one document in 8, gaps take as much room as a bitmap, and far longer to read. */
const MAX_BITS_PER_POSTING = 8;

/** Ascending and distinct. Most lists are so already. */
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

/** Writes a word of a draft, which is what one maple task knows of a block. Ids may be in any order. */
export function writeDraftWord(writer: FieldWriter, word: Uint8Array, ids: Uint32Array): void {
  writer.bytes(word);
  writer.number(ids.length);
  for (let at = 0, previous = 0; at < ids.length; previous = ids[at++]!)
    writer.number((ids[at]! - previous) >>> 0);
}

/** The result does not depend on how the postings were spread over the drafts. */
export function mergeDrafts(drafts: Iterable<Buffer>): Buffer {
  // With a character for each byte, strings sort in byte order.
  const idsByWord = new Map<string, number[]>();
  for (const draft of drafts) {
    for (const reader = new FieldReader(draft); reader.hasMore;) {
      const word = reader.text('latin1');
      let ids = idsByWord.get(word);
      if (ids === undefined) idsByWord.set(word, (ids = []));
      for (let count = reader.number(), id = 0; count > 0; count--)
        ids.push((id = (id + reader.number()) | 0));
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

/** Empty if no document holds the word. */
export function findPostings(block: Buffer, word: string): Buffer {
  const wanted = Buffer.from(word);
  for (const reader = new FieldReader(block); reader.hasMore; reader.skipBytes())
    if (reader.matches(wanted)) return reader.bytes();
  return Buffer.alloc(0);
}
