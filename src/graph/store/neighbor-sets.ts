// For each slot, the set of its neighbours' slots. Any operation on one neighbour takes constant time.
//
// A page has the sets of 1,024 slots, as hash tables of 4-byte cells that lie end to end in one array. A table
// that grows or shrinks moves to the end. When that is full, the page is packed into a new array. A frozen copy
// shares the pages, and a page is copied before its next change.

import { freeBuffer } from '../../net/index.ts';
import { mix, vacate } from './probing.ts';

const PAGE_BITS = 10;
const PAGE_SLOTS = 2 ** PAGE_BITS;
const ROW_MASK = PAGE_SLOTS - 1;
/** A table this small may be full: searching all of it is as quick as hashing. */
const SMALL_CAPACITY = 8;
const MAX_LOAD = 0.8;
const MIN_LOAD = 0.125;
const SLACK = 1.3;

class Page {
  starts = new Uint32Array(PAGE_SLOTS);
  sizes = new Uint32Array(PAGE_SLOTS);
  /** A table's capacity is `(1 << order) >>> 1`, so order 0 is no table. */
  orders = new Uint8Array(PAGE_SLOTS);
  cells = new Uint32Array(0);
  end = 0;
  liveCells = 0;
  isShared = false;

  capacityOf(row: number): number {
    return (1 << this.orders[row]!) >>> 1;
  }

  /** The position in the row's table of the value, or else of a free cell for it. -1 if there is neither. */
  seek(row: number, value: number): number {
    const { cells } = this;
    const start = this.starts[row]!;
    const mask = this.capacityOf(row) - 1;
    for (let step = 0, at = mix(value) & mask; step <= mask; step++, at = (at + 1) & mask) {
      const found = cells[start + at];
      if (found === value || found === 0) return at;
    }
    return -1;
  }

  has(row: number, value: number): boolean {
    const at = this.seek(row, value);
    return at >= 0 && this.cells[this.starts[row]! + at] === value;
  }

  /** For a value that is not there, when there is room. */
  put(row: number, value: number): void {
    this.cells[this.starts[row]! + this.seek(row, value)] = value;
  }

  resize(row: number, order: number): void {
    const old = this.cells;
    const oldStart = this.starts[row]!;
    const oldEnd = oldStart + this.capacityOf(row);
    const capacity = (1 << order) >>> 1;
    this.liveCells += capacity - (oldEnd - oldStart);
    this.orders[row] = 0;
    if (this.end + capacity > old.length || old.length > 4 * this.liveCells + PAGE_SLOTS) this.#pack();
    this.orders[row] = order;
    this.starts[row] = this.end;
    this.end += capacity;
    for (let at = oldStart; at < oldEnd && capacity > 0; at++) if (old[at] !== 0) this.put(row, old[at]!);
    if (old !== this.cells) freeBuffer(old);
  }

  copy(): Page {
    const copy = new Page();
    copy.starts.set(this.starts);
    copy.sizes.set(this.sizes);
    copy.orders.set(this.orders);
    copy.cells = this.cells.slice();
    copy.end = this.end;
    copy.liveCells = this.liveCells;
    return copy;
  }

  #pack(): void {
    const old = this.cells;
    const cells = new Uint32Array(Math.ceil(this.liveCells * SLACK) + PAGE_SLOTS / 4);
    let end = 0;
    for (let row = 0; row < PAGE_SLOTS; row++) {
      const start = this.starts[row]!;
      this.starts[row] = end;
      for (let at = start, stop = start + this.capacityOf(row); at < stop; at++) cells[end++] = old[at]!;
    }
    this.cells = cells;
    this.end = end;
  }
}

const EMPTY_PAGE = new Page();
EMPTY_PAGE.isShared = true;

export class NeighborSets {
  #pages: Page[] = [];

  get sizeBytes(): number {
    const bytesOf = ({ starts, sizes, orders, cells }: Page): number =>
      starts.byteLength + sizes.byteLength + orders.byteLength + cells.byteLength;
    return this.#pages.reduce((sum, page) => sum + bytesOf(page), 0);
  }

  sizeOf(slot: number): number {
    return this.#read(slot).sizes[slot & ROW_MASK]!;
  }

  has(slot: number, neighbor: number): boolean {
    return this.#read(slot).has(slot & ROW_MASK, neighbor);
  }

  /** The slot's neighbours in no order, with zeros between them. It holds until any set changes. */
  cellsOf(slot: number): Uint32Array {
    const page = this.#read(slot);
    const start = page.starts[slot & ROW_MASK]!;
    return page.cells.subarray(start, start + page.capacityOf(slot & ROW_MASK));
  }

  /** For a neighbour that is not there. */
  add(slot: number, neighbor: number): void {
    const page = this.#write(slot);
    const row = slot & ROW_MASK;
    const capacity = page.capacityOf(row);
    const limit = capacity <= SMALL_CAPACITY ? capacity : capacity * MAX_LOAD;
    if (++page.sizes[row]! > limit) page.resize(row, page.orders[row]! + 1);
    page.put(row, neighbor);
  }

  /** For a neighbour that is there. */
  remove(slot: number, neighbor: number): void {
    const page = this.#write(slot);
    const row = slot & ROW_MASK;
    const capacity = page.capacityOf(row);
    vacate(page.cells, page.starts[row]!, capacity - 1, page.seek(row, neighbor), mix);
    const size = --page.sizes[row]!;
    if (size < capacity * MIN_LOAD) page.resize(row, size === 0 ? 0 : page.orders[row]! - 1);
  }

  clear(slot: number): void {
    const page = this.#write(slot);
    page.sizes[slot & ROW_MASK] = 0;
    page.resize(slot & ROW_MASK, 0);
  }

  /** A copy that later changes leave alone. */
  freeze(): NeighborSets {
    for (const page of this.#pages) page.isShared = true;
    const frozen = new NeighborSets();
    frozen.#pages = [...this.#pages];
    return frozen;
  }

  #read(slot: number): Page {
    return this.#pages[slot >>> PAGE_BITS] ?? EMPTY_PAGE;
  }

  #write(slot: number): Page {
    const page = this.#read(slot);
    if (!page.isShared) return page;
    while (this.#pages.length < slot >>> PAGE_BITS) this.#pages.push(EMPTY_PAGE);
    return (this.#pages[slot >>> PAGE_BITS] = page.copy());
  }
}
