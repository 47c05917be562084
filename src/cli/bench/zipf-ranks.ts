// Draws ranks that follow Zipf's law, in constant time, from an alias table (Vose's method).
//
// A table with a column for each of a million ranks would miss the cache on every draw. So a column stands
// for a band of neighbouring ranks, whose weights differ by at most 0.4%, and a draw is uniform in its band.

import type { SeededRandom } from './seeded-random.ts';

const RANKS_PER_BAND_WIDTH = 256;
const CERTAIN = 2 ** 31 - 1;

export class ZipfRanks {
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
