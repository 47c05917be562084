// Writes seeded text whose word frequencies follow Zipf's law, as the input of word count benchmarks.

import { closeSync, openSync, writeFileSync } from 'node:fs';
import { SeededRandom } from './seeded-random.ts';
import { inventVocabulary, LENGTH_OFFSET, SLOT_BYTES } from './vocabulary.ts';
import { ZipfRanks } from './zipf-ranks.ts';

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
