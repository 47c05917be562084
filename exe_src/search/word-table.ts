// Gathers which documents hold which words, with no string or object for a word.
//
// `#text` holds each distinct spelling once. `#slots` is an open-addressed hash table, with four numbers to a
// slot: the hash, the start in `#text`, the word's number plus 1, and the last document that held it.
// `#postings` lists word numbers in the order met, once for each document that holds the word. `#documents` says where
// each document's stretch of that list starts.

const SLOT_NUMBERS = 4;
const FIRST_SLOTS = 1 << 12;

/** Together these bound a task's memory to about 60 MiB. Pages that are never touched cost nothing. */
const MAX_WORDS = 1 << 19;
const MAX_POSTINGS = 1 << 22;
const MAX_TEXT_BYTES = 1 << 23;

/** This much extra room lets the longest word be added just before the table counts as full. */
const SPARE_TEXT_BYTES = 1 << 16;

/** Ends each spelling in `#text`. No word holds it. */
const END_MARK = 0;

export class WordTable {
  readonly #text = Buffer.alloc(MAX_TEXT_BYTES + SPARE_TEXT_BYTES);
  readonly #starts = new Uint32Array(MAX_WORDS + 1);
  readonly #postings = new Uint32Array(MAX_POSTINGS);
  #slots = new Int32Array(FIRST_SLOTS * SLOT_NUMBERS);
  #documents: { id: number; start: number }[] = [];
  #wordCount = 0;
  #postingCount = 0;
  #documentId = -1;

  /** A full table must be drained before the next word is added. */
  get isFull(): boolean {
    return (
      this.#postingCount === MAX_POSTINGS ||
      this.#wordCount === MAX_WORDS ||
      this.#starts[this.#wordCount]! >= MAX_TEXT_BYTES
    );
  }

  startDocument(id: number): void {
    this.#documentId = id;
    this.#documents.push({ id, start: this.#postingCount });
  }

  /** Notes that the current document holds the first `length` bytes of `word`. */
  add(word: Uint8Array, length: number, hash: number): void {
    const slots = this.#slots;
    const text = this.#text;
    const mask = slots.length - SLOT_NUMBERS;
    for (let slot = hash & mask; ; slot = (slot + SLOT_NUMBERS) & mask) {
      if (slots[slot + 2] === 0) return this.#insert(slot, word, length, hash);
      if (slots[slot] !== hash) continue;
      const start = slots[slot + 1]!;
      let same = 0;
      while (same < length && text[start + same] === word[same]) same++;
      if (same < length || text[start + length] !== END_MARK) continue;
      if (slots[slot + 3] === this.#documentId) return;
      slots[slot + 3] = this.#documentId;
      this.#postings[this.#postingCount++] = slots[slot + 2]! - 1;
      return;
    }
  }

  /** Empties the table, and returns its words, numbered from 0. The result is valid until the next `add`. */
  drain(): { count: number; spellingOf(word: number): Buffer; idsOf(word: number): Uint32Array } {
    const count = this.#wordCount;
    const postings = this.#postings.subarray(0, this.#postingCount);
    // This is a counting sort. Filling from the back turns each word's end into its start.
    const bounds = new Uint32Array(count + 1);
    for (let at = 0; at < postings.length; at++) bounds[postings[at]!]!++;
    for (let word = 1; word <= count; word++) bounds[word]! += bounds[word - 1]!;
    const ids = new Uint32Array(postings.length);
    let at = postings.length;
    for (const { id, start } of this.#documents.reverse())
      while (at > start) ids[--bounds[postings[--at]!]!] = id;
    this.#slots.fill(0);
    this.#wordCount = this.#postingCount = 0;
    this.#documents = [{ id: this.#documentId, start: 0 }];
    return {
      count,
      spellingOf: (word) => this.#text.subarray(this.#starts[word], this.#starts[word + 1]! - 1),
      idsOf: (word) => ids.subarray(bounds[word], bounds[word + 1]),
    };
  }

  #insert(slot: number, word: Uint8Array, length: number, hash: number): void {
    const slots = this.#slots;
    const start = this.#starts[this.#wordCount]!;
    for (let at = 0; at < length; at++) this.#text[start + at] = word[at]!;
    this.#text[start + length] = END_MARK;
    this.#postings[this.#postingCount++] = this.#wordCount++;
    this.#starts[this.#wordCount] = start + length + 1;
    slots[slot] = hash;
    slots[slot + 1] = start;
    slots[slot + 2] = this.#wordCount;
    slots[slot + 3] = this.#documentId;
    if (2 * SLOT_NUMBERS * this.#wordCount > slots.length) this.#grow();
  }

  #grow(): void {
    const old = this.#slots;
    const slots = new Int32Array(2 * old.length);
    this.#slots = slots;
    const mask = slots.length - SLOT_NUMBERS;
    for (let from = 0; from < old.length; from += SLOT_NUMBERS) {
      if (old[from + 2] === 0) continue;
      let slot = old[from]! & mask;
      while (slots[slot + 2] !== 0) slot = (slot + SLOT_NUMBERS) & mask;
      for (let field = 0; field < SLOT_NUMBERS; field++) slots[slot + field] = old[from + field]!;
    }
  }
}
