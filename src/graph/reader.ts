// A leader's answers to reads. No answer shows a graph that lacks a change which was acknowledged before the read.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { KIB } from '../base/index.ts';
import { IdList, packIds, partitionOf, unpackIds } from './ids.ts';
import { MAX_LISTED_NEIGHBORS } from './limits.ts';
import {
  hasNode,
  unavailable,
  type EdgePage,
  type RequestOf,
  type hasEdge,
  type listEdges,
} from './methods.ts';
import { IdTable } from './subgraph.ts';
import { LockRequest } from './locks.ts';
import type { Participant } from './two-phase-commit.ts';
import type { LeaderContext } from './partition-leader.ts';

/** A long search lets heartbeats and other requests in after this many ids. */
export const IDS_PER_TURN = 100_000;
const PAGE_CHARACTERS = 512 * KIB;
const ORDER_KEPT_MS = 30_000;

/** The first position in `sorted` whose id is above `id`. */
function positionAfter(sorted: BigUint64Array, id: bigint): number {
  let low = 0;
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >>> 1;
    if (sorted[middle]! <= id) low = middle + 1;
    else high = middle;
  }
  return low;
}

export class Reader {
  readonly #context: LeaderContext;
  readonly #participant: Participant;
  /** The nodes in order, as they were when the latest export began. */
  #order: BigUint64Array | undefined;
  #orderTimer: NodeJS.Timeout | undefined;

  constructor(context: LeaderContext, participant: Participant) {
    this.#context = context;
    this.#participant = participant;
  }

  hasNode(id: bigint): Promise<boolean> {
    return this.#read(new LockRequest('presence', [id]), () => this.#context.state.graph.hasNode(id));
  }

  /**
   * This partition coordinates every change of the edge. The lock keeps its own node in place while the other is
   * looked up.
   */
  hasEdge(request: RequestOf<typeof hasEdge>): Promise<boolean | { missing: string }> {
    const { graph, share } = this.#context.state;
    const ends = [BigInt(request.a), BigInt(request.b)] as const;
    return this.#read(new LockRequest('presence', [...ends]), async () => {
      if (graph.hasEdge(...ends)) return true;
      const missing = ends.find((id) => graph.owns(id) && !graph.hasNode(id));
      if (missing !== undefined) return { missing: String(missing) };
      const foreign = ends.find((id) => !graph.owns(id));
      if (foreign === undefined) return false;
      const client = this.#context.clientOf(partitionOf(foreign, share.partitionCount));
      return (await client.callOnce(hasNode, { id: String(foreign) })) ? false : { missing: String(foreign) };
    });
  }

  listNeighbors(id: bigint): Promise<string | null> {
    const { graph } = this.#context.state;
    const list = (): string | null => (graph.hasNode(id) ? this.#sortedNeighborsOf(id).join() : null);
    return this.#read(new LockRequest('neighbors', [id]), list);
  }

  async expand(packed: string): Promise<string> {
    const { graph } = this.#context.state;
    const ids = unpackIds(packed);
    let frontier: Set<bigint> | undefined;
    // Comparing a large frontier with each prepared change would cost more than waiting for them all.
    await this.#participant.waitForPrepared((lockRequest) => {
      if (ids.length > IDS_PER_TURN) return true;
      if (lockRequest.kind === 'add-pairs' || lockRequest.kind === 'remove-node')
        return ids.some((id) => lockRequest.affects(id, graph));
      frontier ??= new Set(ids);
      return lockRequest.nodes.some((id) => frontier!.has(id));
    });
    const seen = new IdTable();
    const found = new IdList();
    let workCount = 0;
    for (const id of ids) {
      const neighbors = graph.neighborsOf(id);
      for (const neighbor of neighbors) {
        if (seen.slotOf(neighbor) !== 0) continue;
        seen.insert(neighbor);
        found.push(neighbor);
      }
      workCount += 1 + neighbors.length;
      if (workCount < IDS_PER_TURN) continue;
      workCount = 0;
      await nextTurn();
    }
    return this.#context.confirmed(packIds(found.view()));
  }

  async listEdges({ after, withIsolated }: RequestOf<typeof listEdges>): Promise<EdgePage> {
    const { graph } = this.#context.state;
    await this.#participant.waitForPrepared(() => true);
    const order = this.#orderedNodes(after === undefined);
    const start = after === undefined ? 0 : positionAfter(order, BigInt(after));
    const nodes: string[] = [];
    let end = start;
    for (let cost = 0; end < order.length && cost < PAGE_CHARACTERS; end++) {
      const id = order[end]!;
      const neighbors = this.#sortedNeighborsOf(id);
      const isListedAlone = withIsolated && neighbors.length === 0 && graph.hasNode(id);
      const higher = isListedAlone ? [id] : neighbors.subarray(positionAfter(neighbors, id));
      const lines = higher.length > 0 ? `${id} ${higher.join(`\n${id} `)}\n` : '';
      if (lines) nodes.push(lines);
      cost += 1 + neighbors.length + lines.length;
    }
    return this.#context.confirmed({ nodes, next: end < order.length ? String(order[end - 1]) : undefined });
  }

  #sortedNeighborsOf(id: bigint): BigUint64Array {
    const neighbors = this.#context.state.graph.neighborsOf(id);
    if (neighbors.length <= MAX_LISTED_NEIGHBORS) return neighbors.sort();
    throw unavailable(
      `Node ${id} has ${neighbors.length} neighbours, and up to ${MAX_LISTED_NEIGHBORS} can be listed.`,
    );
  }

  #orderedNodes(isNewExport: boolean): BigUint64Array {
    if (isNewExport || !this.#order) this.#order = this.#context.state.graph.nodes().sort();
    clearTimeout(this.#orderTimer);
    this.#orderTimer = setTimeout(() => {
      this.#order = undefined;
    }, ORDER_KEPT_MS).unref();
    return this.#order;
  }

  async #read<Value>(lockRequest: LockRequest, look: () => Value | Promise<Value>): Promise<Value> {
    let value: Value;
    try {
      await this.#context.lock(lockRequest);
      value = await look();
    } finally {
      this.#context.locks.release(lockRequest);
    }
    return this.#context.confirmed(value);
  }
}
