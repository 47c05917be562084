// Writes seeded text whose word frequencies follow Zipf's law, as the input of word count benchmarks.

import { closeSync, openSync, writeFileSync } from 'node:fs';
import { SeededRandom } from './seeded-random.ts';

/** A word of the vocabulary takes one slot: its letters, then spaces, and in the last byte its length. */
export const SLOT_BYTES = 16;
export const LENGTH_OFFSET = SLOT_BYTES - 1;
const MAX_LETTERS = SLOT_BYTES - 2;

// Roughly the letter frequencies of English, so that words crowd under some prefixes as real ones do.
const LETTERS = 'eeeeeeetttttaaaaaoooooiiiinnnnssssrrrrhhhlllddccuummwfgypbvkjxqz';

// The few commonest words decide the mean word length, so the words do not vary with the text's seed.
const VOCABULARY_SEED = 1;

/** Invents distinct lower-case words, ranked by frequency. The frequent ones are short, as in real language. */
export function inventVocabulary(wordCount: number): Buffer {
  const random = new SeededRandom(VOCABULARY_SEED);
  const slots = Buffer.alloc(wordCount * SLOT_BYTES, ' ');
  // Words are told apart by a hash, which is far cheaper than a set of strings. A collision costs a retry.
  const taken = new Uint8Array(2 ** 24);
  for (let index = 0; index < wordCount;) {
    const start = index * SLOT_BYTES;
    const length = drawLength(index + 1, random);
    let hash = 0;
    for (let i = 0; i < length; i++) {
      const letter = LETTERS.charCodeAt(random.below(LETTERS.length));
      slots[start + i] = letter;
      hash = Math.imul(hash ^ letter, 0x9e3779b1);
    }
    if (taken[hash >>> 8]) {
      slots.fill(' ', start, start + length);
      continue;
    }
    taken[hash >>> 8] = 1;
    slots[start + LENGTH_OFFSET] = length;
    index++;
  }
  return slots;
}

/** About one letter more for each tenfold rank, with a tail of long words that widens likewise. */
function drawLength(rank: number, random: SeededRandom): number {
  const decades = Math.log10(rank);
  const tail = -Math.log(1 - random.fraction());
  return Math.min(MAX_LETTERS, Math.round(2.1 + decades * (0.64 + 0.3 * tail)));
}

const RANKS_PER_BAND_WIDTH = 256;
const CERTAIN = 2 ** 31 - 1;

/**
 * Draws ranks that follow Zipf's law, in constant time, from an alias table (Vose's method).
 *
 * A table with a column for each of a million ranks would miss the cache on every draw. So a column stands
 * for a band of neighbouring ranks, whose weights differ by at most 0.4%, and a draw is uniform in its band.
 */
class ZipfRanks {
  /** Each band's first rank, counted from 0, and after them the number of ranks. */
  readonly #bandStarts: Int32Array;
  /** The chance, out of 2^31, that a column gives its own band and not its alias. */
  readonly #keepChances: Int32Array;
  readonly #aliases: Int32Array;

  constructor(rankCount: number, exponent: number) {
    const starts = [0];
    const weights: number[] = [];
    for (let start = 0; start < rankCount;) {
      const end = Math.min(rankCount, start + Math.max(1, Math.floor(start / RANKS_PER_BAND_WIDTH)));
      weights.push((end - start) * ((start + end + 1) / 2) ** -exponent);
      starts.push(end);
      start = end;
    }
    this.#bandStarts = Int32Array.from(starts);
    this.#keepChances = new Int32Array(weights.length).fill(CERTAIN);
    this.#aliases = Int32Array.from(weights.keys());
    this.#levelColumns(weights);
  }

  /** Fills `ranks` with independent draws; 0 is the commonest rank. */
  fill(ranks: Int32Array, random: SeededRandom): void {
    const starts = this.#bandStarts;
    const keepChances = this.#keepChances;
    const aliases = this.#aliases;
    const columnScale = aliases.length / 2 ** 31;
    const bits = new Int32Array(2 * ranks.length);
    random.fill(bits);
    for (let i = 0; i < ranks.length; i++) {
      // The whole part picks the column, and the fraction is the coin between its two bands.
      const point = (bits[2 * i]! >>> 1) * columnScale;
      const column = point | 0;
      // All ones or all zeros: a branch here would be mispredicted too often.
      const keep = ((((point - column) * CERTAIN) | 0) - keepChances[column]!) >> 31;
      const band = (column & keep) | (aliases[column]! & ~keep);
      const start = starts[band]!;
      ranks[i] = start + (Math.imul(bits[2 * i + 1]! >>> 14, starts[band + 1]! - start) >>> 18);
    }
  }

  /** Tops up each column that is lighter than the mean from one that is heavier, its alias. */
  #levelColumns(weights: number[]): void {
    const mean = weights.reduce((sum, weight) => sum + weight) / weights.length;
    const heights = weights.map((weight) => weight / mean);
    const short: number[] = [];
    const tall: number[] = [];
    heights.forEach((height, column) => (height < 1 ? short : tall).push(column));
    while (short.length > 0 && tall.length > 0) {
      const taker = short.pop()!;
      const giver = tall.pop()!;
      this.#keepChances[taker] = heights[taker]! * CERTAIN;
      this.#aliases[taker] = giver;
      heights[giver]! -= 1 - heights[taker]!;
      (heights[giver]! < 1 ? short : tall).push(giver);
    }
  }
}

const EXPONENT = 1.05;
const DISTINCT_WORDS = 1_000_000;
const MIN_LINE_WORDS = 8;
const MAX_LINE_WORDS = 16;
const BATCH_WORDS = 16_384;
const LINE_FEED = 0x0a;

export interface TextSize {
  bytes: number;
  words: number;
}

/** Writes as many whole lines as fit in `sizeBytes`. For one seed, a shorter text is a prefix of a longer. */
export function writeZipfText(path: string, sizeBytes: number, seed: number): TextSize {
  const random = new SeededRandom(seed);
  const vocabulary = viewOf(inventVocabulary(DISTINCT_WORDS));
  const zipf = new ZipfRanks(DISTINCT_WORDS, EXPONENT);
  const ranks = new Int32Array(BATCH_WORDS);
  const text = Buffer.alloc(BATCH_WORDS * SLOT_BYTES);
  const written: TextSize = { bytes: 0, words: 0 };
  const file = openSync(path, 'w');
  try {
    for (;;) {
      zipf.fill(ranks, random);
      const batch = spellLines(ranks, vocabulary, random, viewOf(text), sizeBytes - written.bytes);
      writeFileSync(file, text.subarray(0, batch.bytes));
      written.bytes += batch.bytes;
      written.words += batch.words;
      if (batch.isLast) return written;
    }
  } finally {
    closeSync(file);
  }
}

/** Spells `ranks` into `text` as whole lines, until they run out or the next line would pass `roomBytes`. */
function spellLines(
  ranks: Int32Array,
  vocabulary: DataView,
  random: SeededRandom,
  text: DataView,
  roomBytes: number,
): TextSize & { isLast: boolean } {
  let bytes = 0;
  let words = 0;
  while (words + MAX_LINE_WORDS <= ranks.length) {
    const lineWords = MIN_LINE_WORDS + random.below(MAX_LINE_WORDS - MIN_LINE_WORDS + 1);
    let end = bytes;
    for (let i = words; i < words + lineWords; i++) {
      // Copying the whole slot needs no loop over letters; the next word overwrites the excess.
      const slot = ranks[i]! * SLOT_BYTES;
      text.setBigInt64(end, vocabulary.getBigInt64(slot, true), true);
      text.setBigInt64(end + 8, vocabulary.getBigInt64(slot + 8, true), true);
      end += vocabulary.getUint8(slot + LENGTH_OFFSET) + 1;
    }
    if (end > roomBytes) return { bytes, words, isLast: true };
    text.setUint8(end - 1, LINE_FEED);
    bytes = end;
    words += lineWords;
  }
  return { bytes, words, isLast: false };
}

function viewOf(buffer: Buffer): DataView {
  return new DataView(buffer.buffer, buffer.byteOffset, buffer.length);
}
