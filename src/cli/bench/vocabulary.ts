// Invents distinct lower-case words, ranked by frequency: the frequent ones are short, as in real language.
//
// A word takes one slot of 16 bytes: its letters, then spaces, and in the last byte its length.

import { SeededRandom } from './seeded-random.ts';

export const SLOT_BYTES = 16;
export const LENGTH_OFFSET = SLOT_BYTES - 1;
const MAX_LETTERS = SLOT_BYTES - 2;

// Roughly the letter frequencies of English, so that words crowd under some prefixes as real ones do.
const LETTERS = 'eeeeeeetttttaaaaaoooooiiiinnnnssssrrrrhhhlllddccuummwfgypbvkjxqz';

// The few commonest words decide the mean word length, so the words do not vary with the text's seed.
const VOCABULARY_SEED = 1;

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
