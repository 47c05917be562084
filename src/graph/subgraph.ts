// One partition's share of the graph: its own nodes, and every edge that touches one.
//
// The far end of an edge is kept as a foreign node, for as long as it has an edge here. So removing a node
// needs only its id in every partition, however many neighbours it has.

import { randomInt } from 'node:crypto';
import { freeBuffer } from '../net/buffers.ts';
import { IdList, partitionOf } from './ids.ts';
import type { ServerPosition } from './layout.ts';

const IDS_PER_CHUNK = 32_768;

export type Share = Pick<ServerPosition, 'partition' | 'partitionCount'>;

export class Subgraph {
  nodeCount = 0;
  /** Counts only the edges whose lower id is this partition's, so that the partitions' counts add up. */
  edgeCount = 0;
  readonly #share: Share;
  readonly #ids = new IdTable();
  readonly #neighbors = new NeighborSets();
  /** By slot: 1 for a node of this partition. */
  #isOwn = new Uint8Array(64);

  constructor(share: Share) {
    this.#share = share;
  }

  get sizeBytes(): number {
    return this.#ids.sizeBytes + this.#neighbors.sizeBytes + this.#isOwn.length;
  }

  owns(id: bigint): boolean {
    return partitionOf(id, this.#share.partitionCount) === this.#share.partition;
  }

  /** Only a node of this partition counts. */
  hasNode(id: bigint): boolean {
    return this.#isOwn[this.#ids.slotOf(id)] === 1;
  }

  hasEdge(a: bigint, b: bigint): boolean {
    const slotB = this.#ids.slotOf(b);
    return slotB !== 0 && this.#neighbors.has(this.#ids.slotOf(a), slotB);
  }

  /** In no order. */
  neighborsOf(id: bigint): BigUint64Array {
    const slot = this.#ids.slotOf(id);
    const neighbors = new BigUint64Array(this.#neighbors.sizeOf(slot));
    let count = 0;
    for (const cell of this.#neighbors.cellsOf(slot))
      if (cell !== 0) neighbors[count++] = this.#ids.idAt(cell);
    return neighbors;
  }

  /** In no order. */
  nodes(): BigUint64Array {
    // `filter` would hold every id as an object first, at several times the memory of the whole graph.
    const nodes = new BigUint64Array(this.nodeCount);
    for (let slot = 1, count = 0; count < nodes.length; slot++)
      if (this.#isOwn[slot] === 1) nodes[count++] = this.#ids.idAt(slot);
    return nodes;
  }

  addNode(id: bigint): void {
    this.#intern(id);
  }

  /** Creates the nodes too. Says whether the edge is new. */
  addEdge(a: bigint, b: bigint): boolean {
    const slotA = this.#intern(a);
    const slotB = this.#intern(b);
    if (this.#neighbors.has(slotA, slotB)) return false;
    this.#neighbors.add(slotA, slotB);
    this.#neighbors.add(slotB, slotA);
    this.edgeCount += this.#isOwn[a < b ? slotA : slotB]!;
    return true;
  }

  /** Two ids for each edge; a node paired with itself is just a node. Returns the number of new edges. */
  addPairs(pairs: BigUint64Array): number {
    let newCount = 0;
    for (let index = 0; index < pairs.length; index += 2) {
      const a = pairs[index]!;
      const b = pairs[index + 1]!;
      if (a === b) this.addNode(a);
      else if (this.addEdge(a, b)) newCount++;
    }
    return newCount;
  }

  removeEdge(a: bigint, b: bigint): void {
    if (!this.hasEdge(a, b)) return;
    const slotA = this.#ids.slotOf(a);
    const slotB = this.#ids.slotOf(b);
    this.edgeCount -= this.#isOwn[a < b ? slotA : slotB]!;
    this.#unlink(slotA, slotB);
    this.#unlink(slotB, slotA);
  }

  /** For a foreign node, it removes the edges that it has here. */
  removeNode(id: bigint): void {
    const slot = this.#ids.slotOf(id);
    if (slot === 0) return;
    for (const neighbor of this.#neighbors.cellsOf(slot).slice()) {
      if (neighbor === 0) continue;
      this.edgeCount -= this.#isOwn[id < this.#ids.idAt(neighbor) ? slot : neighbor]!;
      this.#unlink(neighbor, slot);
    }
    this.#neighbors.clear(slot);
    this.nodeCount -= this.#isOwn[slot]!;
    this.#isOwn[slot] = 0;
    this.#ids.free(slot);
  }

  /**
   * Returns the graph as it is at the call, in chunks for `addPairs`. The graph may change while they are read. Each
   * chunk is valid until the next is read.
   */
  snapshot(): Iterable<BigUint64Array> {
    return pairsOf(this.#ids.copyIds(), this.#isOwn.slice(), this.#neighbors.freeze());
  }

  #intern(id: bigint): number {
    const known = this.#ids.slotOf(id);
    if (known !== 0) return known;
    const slot = this.#ids.insert(id);
    if (slot === this.#isOwn.length) {
      const larger = new Uint8Array(2 * slot);
      larger.set(this.#isOwn);
      this.#isOwn = larger;
    }
    this.#isOwn[slot] = Number(this.owns(id));
    this.nodeCount += this.#isOwn[slot]!;
    return slot;
  }

  #unlink(slot: number, neighbor: number): void {
    this.#neighbors.remove(slot, neighbor);
    if (this.#isOwn[slot] === 0 && this.#neighbors.sizeOf(slot) === 0) this.#ids.free(slot);
  }
}

function* pairsOf(
  ids: BigUint64Array,
  isOwn: Uint8Array,
  neighbors: NeighborSets,
): Generator<BigUint64Array> {
  const chunk = new IdList();
  for (let slot = 1; slot < ids.length; slot++) {
    if (isOwn[slot] === 0) continue;
    for (const other of neighbors.sizeOf(slot) === 0 ? [slot] : neighbors.cellsOf(slot)) {
      // An edge between two nodes of this partition is written once.
      if (other === 0 || (other < slot && isOwn[other] === 1)) continue;
      chunk.push(ids[slot]!);
      chunk.push(ids[other]!);
      if (chunk.length < IDS_PER_CHUNK) continue;
      yield chunk.view();
      chunk.length = 0;
    }
  }
  yield chunk.view();
}

// A set of 64-bit ids, each with a small number, its slot. Slots start at 1, and freed ones are used again.
//
// One array holds the ids by slot. Hash tables of slots find them: several, so that growing one is brief.

const SHARD_BITS = 6;
const MAX_SHARD_LOAD = 0.75;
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
  /** A view of the same memory. The first word of a freed slot is the number of the next freed slot. */
  #words = new Uint32Array(this.#ids.buffer);
  #freedSlot = 0;
  readonly #shards: (Shard | undefined)[] = new Array<undefined>(2 ** SHARD_BITS).fill(undefined);

  get sizeBytes(): number {
    return this.#shards.reduce((sum, shard) => sum + (shard?.cells.byteLength ?? 0), this.#ids.byteLength);
  }

  idAt(slot: number): bigint {
    return this.#ids[slot]!;
  }

  /** Returns the ids by slot. The values at freed slots mean nothing. */
  copyIds(): BigUint64Array {
    return this.#ids.slice(0, this.slotEnd);
  }

  /** Returns 0 if the id is not there. */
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

  /** The id must not be there yet. Returns its slot. */
  insert(id: bigint): number {
    const slot = this.#takeSlot();
    this.#ids[slot] = id;
    const shard = (this.#shards[this.#hashAt(slot) >>> -SHARD_BITS] ??= {
      cells: new Uint32Array(8),
      size: 0,
    });
    if (++shard.size > shard.cells.length * MAX_SHARD_LOAD) {
      const larger = new Uint32Array(2 * shard.cells.length);
      for (const each of shard.cells) if (each !== 0) this.#position(larger, each);
      shard.cells = larger;
    }
    this.#position(shard.cells, slot);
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

  #position(cells: Uint32Array, slot: number): void {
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

// For each slot, the set of its neighbours' slots. Any operation on one neighbour takes constant time.
//
// A page has the sets of 1,024 slots, as hash tables of 4-byte cells that lie end to end in one array. A table
// that grows or shrinks moves to the end. When that is full, the page is packed into a new array. A frozen copy
// shares the pages, and a page is copied before its next change.

const PAGE_BITS = 10;
const PAGE_SLOTS = 2 ** PAGE_BITS;
const ROW_MASK = PAGE_SLOTS - 1;
/** A table this small may be full: searching all of it is as quick as hashing. */
const SMALL_CAPACITY = 8;
const MAX_SET_LOAD = 0.8;
const MIN_SET_LOAD = 0.125;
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

  /** The value must not be there yet, and the table must have room. */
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

class NeighborSets {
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

  /** The slot's neighbours in no order, with zeros between them. The view is valid until any set changes. */
  cellsOf(slot: number): Uint32Array {
    const page = this.#read(slot);
    const start = page.starts[slot & ROW_MASK]!;
    return page.cells.subarray(start, start + page.capacityOf(slot & ROW_MASK));
  }

  /** The neighbour must not be there yet. */
  add(slot: number, neighbor: number): void {
    const page = this.#write(slot);
    const row = slot & ROW_MASK;
    const capacity = page.capacityOf(row);
    const limit = capacity <= SMALL_CAPACITY ? capacity : capacity * MAX_SET_LOAD;
    if (++page.sizes[row]! > limit) page.resize(row, page.orders[row]! + 1);
    page.put(row, neighbor);
  }

  /** The neighbour must be there. */
  remove(slot: number, neighbor: number): void {
    const page = this.#write(slot);
    const row = slot & ROW_MASK;
    const capacity = page.capacityOf(row);
    vacate(page.cells, page.starts[row]!, capacity - 1, page.seek(row, neighbor), mix);
    const size = --page.sizes[row]!;
    if (size < capacity * MIN_SET_LOAD) page.resize(row, size === 0 ? 0 : page.orders[row]! - 1);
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
    const copy = page.copy();
    this.#pages[slot >>> PAGE_BITS] = copy;
    return copy;
  }
}

// What the hash tables share. They are open-addressed with linear probing, and 0 marks an empty cell.

/** The seed is random so that no choice of ids is always slow. Nothing that is stored or answered depends on it. */
const SEED = randomInt(2 ** 31);

/** MurmurHash3's finalizer. */
function mix(word: number): number {
  word ^= SEED;
  word = Math.imul(word ^ (word >>> 16), 0x85ebca6b);
  word = Math.imul(word ^ (word >>> 13), 0xc2b2ae35);
  return word ^ (word >>> 16);
}

/** Empties a cell of the table at `start`, and moves back the later values that could no longer be found. */
function vacate(
  cells: Uint32Array,
  start: number,
  mask: number,
  gap: number,
  hashOf: (value: number) => number,
): void {
  cells[start + gap] = 0;
  for (let at = (gap + 1) & mask; cells[start + at] !== 0; at = (at + 1) & mask) {
    const value = cells[start + at]!;
    if (((at - hashOf(value)) & mask) < ((at - gap) & mask)) continue;
    cells[start + gap] = value;
    cells[start + at] = 0;
    gap = at;
  }
}
