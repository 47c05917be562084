// Finds the words of UTF-8 bytes that come in chunks, and hashes each as it goes. It lowers ASCII letters only:
// the rest of folding is slow, so it is left for each distinct spelling.

import { MAX_WORD_BYTES, WORD_PATTERN } from './index-format.ts';

/** Folding shrinks a word to a third at most, so a longer spelling cannot give a word that is indexed. */
const MAX_SPELLING_BYTES = 4 * MAX_WORD_BYTES;

const CODE_POINTS = 0x110000;
/** The least code point for each length of a UTF-8 sequence. A lower one is an overlong encoding, which is invalid. */
const LEAST_CODE_POINTS = [0, 0, 0x80, 0x800, 0x10000];
const HASH_PRIME = 0x01000193;

/** The scanner reuses `word` after the call, so copy what must last. */
export type OnWord = (word: Uint8Array, length: number, hash: number) => void;

function isWordCharacter(codePoint: number): boolean {
  return String.fromCodePoint(codePoint).search(WORD_PATTERN) === 0;
}

export class WordScanner {
  readonly #onWord: OnWord;
  /** Maps each ASCII byte to its lower case, or to 0 if it ends a word. */
  readonly #ascii = Uint8Array.from({ length: 0x80 }, (_, byte) =>
    isWordCharacter(byte) ? String.fromCharCode(byte).toLowerCase().charCodeAt(0) : 0,
  );
  /** For each code point that has been met: 1 if words are made of it, and otherwise -1. */
  readonly #kinds = new Int8Array(CODE_POINTS);
  /** The current word. A typed array ignores writes past its end, and a word that long is dropped. */
  readonly #word = new Uint8Array(MAX_SPELLING_BYTES);
  /** The seed is random, so that nobody can write a text whose words all collide. */
  readonly #seed = (Math.random() * 2 ** 32) | 0;
  #length = 0;
  #hash = this.#seed;
  /** The first bytes of a character that the previous chunk cut in two. */
  #cutOff: Uint8Array | undefined;

  constructor(onWord: OnWord) {
    this.#onWord = onWord;
  }

  /** Bytes that are not UTF-8 separate words. */
  scan(chunk: Uint8Array): void {
    const bytes = this.#cutOff ? Buffer.concat([this.#cutOff, chunk]) : chunk;
    const [ascii, word] = [this.#ascii, this.#word];
    let [length, hash] = [this.#length, this.#hash];
    this.#cutOff = undefined;
    for (let at = 0; at < bytes.length;) {
      const byte = bytes[at]!;
      if (byte < 0x80) {
        const lowered = ascii[byte]!;
        at++;
        if (lowered !== 0) {
          word[length++] = lowered;
          hash = Math.imul(hash ^ lowered, HASH_PRIME);
          continue;
        }
      } else {
        const size = byte < 0xc0 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
        if (at + size > bytes.length) {
          this.#cutOff = Uint8Array.from(bytes.subarray(at));
          break;
        }
        if (this.#isWordAt(bytes, at, size)) {
          for (const end = at + size; at < end; at++) {
            const part = bytes[at]!;
            word[length++] = part;
            hash = Math.imul(hash ^ part, HASH_PRIME);
          }
          continue;
        }
        at++;
      }
      if (length === 0) continue;
      if (length <= MAX_SPELLING_BYTES) this.#onWord(word, length, hash ^ (hash >>> 15));
      length = 0;
      hash = this.#seed;
    }
    [this.#length, this.#hash] = [length, hash];
  }

  /** Ends the text, and with it the last word. The scanner can then start on another text. */
  finish(): void {
    // Three spaces are enough to end a character that was cut off, and then the word.
    this.scan(Uint8Array.of(32, 32, 32));
  }

  #isWordAt(bytes: Uint8Array, at: number, size: number): boolean {
    if (size === 1) return false;
    let codePoint = bytes[at]! & (0xff >> size);
    for (let next = at + 1; next < at + size; next++) {
      if ((bytes[next]! & 0xc0) !== 0x80) return false;
      codePoint = (codePoint << 6) | (bytes[next]! & 0x3f);
    }
    if (codePoint < LEAST_CODE_POINTS[size]! || codePoint >= CODE_POINTS) return false;
    let kind = this.#kinds[codePoint]!;
    if (kind === 0) {
      kind = isWordCharacter(codePoint) ? 1 : -1;
      this.#kinds[codePoint] = kind;
    }
    return kind > 0;
  }
}
