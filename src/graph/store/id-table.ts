// A set of 64-bit ids, each with a small number, its slot. Slots start at 1, and freed ones are used again.
//
// One array holds the ids by slot. Hash tables of slots find them: several, so that growing one is brief.

import { freeBuffer } from '../../net/index.ts';
import { mix, vacate } from './probing.ts';

const SHARD_BITS = 6;
const MAX_LOAD = 0.75;
const GROWTH = 1.25;

const sought = new BigUint64Array(1);
const soughtWords = new Uint32Array(sought.buffer);

interface Shard {
  cells: Uint32Array;
  size: number;
}

export class IdTable {
  /** One more than the highest slot ever used. */
  slotEnd = 1;
  #ids = new BigUint64Array(8);
  /** The same memory. A freed slot's first word is the next freed slot. */
  #words = new Uint32Array(this.#ids.buffer);
  #freedSlot = 0;
  readonly #shards: (Shard | undefined)[] = new Array<undefined>(2 ** SHARD_BITS).fill(undefined);

  get sizeBytes(): number {
    return this.#shards.reduce((sum, shard) => sum + (shard?.cells.byteLength ?? 0), this.#ids.byteLength);
  }

  idAt(slot: number): bigint {
    return this.#ids[slot]!;
  }

  /** By slot. Those of freed slots mean nothing. */
  copyIds(): BigUint64Array {
    return this.#ids.slice(0, this.slotEnd);
  }

  /** 0 if the id is not there. */
  slotOf(id: bigint): number {
    sought[0] = id;
    const low = soughtWords[0]!;
    const high = soughtWords[1]!;
    const hash = mix(low ^ mix(high));
    const cells = this.#shards[hash >>> -SHARD_BITS]?.cells;
    if (!cells) return 0;
    const words = this.#words;
    const mask = cells.length - 1;
    for (let at = hash & mask; ; at = (at + 1) & mask) {
      const slot = cells[at]!;
      if (slot === 0 || (words[2 * slot] === low && words[2 * slot + 1] === high)) return slot;
    }
  }

  /** For an id that is not there. Returns its slot. */
  insert(id: bigint): number {
    const slot = this.#takeSlot();
    this.#ids[slot] = id;
    const shard = (this.#shards[this.#hashAt(slot) >>> -SHARD_BITS] ??= {
      cells: new Uint32Array(8),
      size: 0,
    });
    if (++shard.size > shard.cells.length * MAX_LOAD) {
      const larger = new Uint32Array(2 * shard.cells.length);
      for (const each of shard.cells) if (each !== 0) this.#place(larger, each);
      shard.cells = larger;
    }
    this.#place(shard.cells, slot);
    return slot;
  }

  free(slot: number): void {
    const hash = this.#hashAt(slot);
    const shard = this.#shards[hash >>> -SHARD_BITS]!;
    const mask = shard.cells.length - 1;
    let at = hash & mask;
    while (shard.cells[at] !== slot) at = (at + 1) & mask;
    vacate(shard.cells, 0, mask, at, (each) => this.#hashAt(each));
    shard.size--;
    this.#words[2 * slot] = this.#freedSlot;
    this.#freedSlot = slot;
  }

  #hashAt(slot: number): number {
    return mix(this.#words[2 * slot]! ^ mix(this.#words[2 * slot + 1]!));
  }

  #place(cells: Uint32Array, slot: number): void {
    const mask = cells.length - 1;
    let at = this.#hashAt(slot) & mask;
    while (cells[at] !== 0) at = (at + 1) & mask;
    cells[at] = slot;
  }

  #takeSlot(): number {
    const freed = this.#freedSlot;
    if (freed !== 0) {
      this.#freedSlot = this.#words[2 * freed]!;
      return freed;
    }
    if (this.slotEnd === this.#ids.length) {
      const larger = new BigUint64Array(Math.ceil(this.slotEnd * GROWTH) + 64);
      larger.set(this.#ids);
      freeBuffer(this.#ids);
      this.#ids = larger;
      this.#words = new Uint32Array(larger.buffer);
    }
    return this.slotEnd++;
  }
}
