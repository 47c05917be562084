// What the hash tables share. They are open-addressed with linear probing, and 0 marks an empty cell.

import { randomInt } from 'node:crypto';

/** So that no choice of ids is always slow. Nothing that is stored or answered depends on it. */
const SEED = randomInt(2 ** 31);

/** MurmurHash3's finalizer. */
export function mix(word: number): number {
  word ^= SEED;
  word = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  word = Math.imul(word ^ (word >>> 13), 0xc2b2ae35);
  return word ^ (word >>> 16);
}

/** Empties a cell of the table at `start`, and moves back the later values that could no longer be found. */
export function vacate(
  cells: Uint32Array,
  start: number,
  mask: number,
  gap: number,
  hashOf: (value: number) => number,
): void {
  cells[start + gap] = 0;
  for (let at = (gap + 1) & mask, value; (value = cells[start + at]!) !== 0; at = (at + 1) & mask) {
    if (((at - hashOf(value)) & mask) < ((at - gap) & mask)) continue;
    cells[start + gap] = value;
    cells[start + at] = 0;
    gap = at;
  }
}
