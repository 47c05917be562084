// One partition's share of the graph: its own nodes, and every edge that touches one.
//
// The far end of an edge is kept as a foreign node, for as long as it has an edge here. So removing a node
// needs only its id in every partition, however many neighbours it has.

import { IdList, partitionOf } from '../ids.ts';
import type { Place } from '../layout.ts';
import { IdTable } from './id-table.ts';
import { NeighborSets } from './neighbor-sets.ts';

const IDS_PER_CHUNK = 32_768;

export type Share = Pick<Place, 'partition' | 'partitionCount'>;

export class Subgraph {
  nodeCount = 0;
  /** Of the edges whose lower id is this partition's, so that the partitions' counts add up. */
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

  /** The graph as it is at the call, in chunks for `addPairs`. It may change while they are read. Each holds until the next. */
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
    this.nodeCount += this.#isOwn[slot] = Number(this.owns(id));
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
