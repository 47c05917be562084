// A fast source of random numbers that repeats for a seed, so that every machine generates the same input.

const POOL_DRAWS = 256;

/** The sfc32 generator: its 128 bits of state do not cycle within any input that fits on a disk. */
export class SeededRandom {
  readonly #state: Int32Array;
  readonly #pool = new Int32Array(POOL_DRAWS);
  #nextInPool = POOL_DRAWS;

  constructor(seed: number) {
    this.#state = Int32Array.of(0, seed, seed / 2 ** 32, 1);
    // Neighbouring seeds give similar numbers until the state has mixed, so the first ones are dropped.
    this.fill(this.#pool);
  }

  /** Fills `target` with random bits. */
  fill(target: Int32Array): void {
    const state = this.#state;
    let a = state[0]!;
    let b = state[1]!;
    let c = state[2]!;
    let counter = state[3]!;
    for (let i = 0; i < target.length; i++) {
      const result = (a + b + counter) | 0;
      a = b ^ (b >>> 9);
      b = (c + (c << 3)) | 0;
      c = (((c << 21) | (c >>> 11)) + result) | 0;
      counter = (counter + 1) | 0;
      target[i] = result;
    }
    state.set([a, b, c, counter]);
  }

  /** A number from 0 up to, but not including, 1. */
  fraction(): number {
    if (this.#nextInPool === POOL_DRAWS) {
      this.fill(this.#pool);
      this.#nextInPool = 0;
    }
    return (this.#pool[this.#nextInPool++]! >>> 0) / 2 ** 32;
  }

  /** An integer from 0 up to, but not including, `limit`. */
  below(limit: number): number {
    return Math.floor(this.fraction() * limit);
  }
}
