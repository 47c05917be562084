// Chooses the nodes for new blocks: the asked node first, and then the emptiest. `NodeLoads` says how full each is.

import { KIB, MIB } from '../../base/index.ts';
import type { Namespace } from '../state/namespace.ts';

/** The asked node is not preferred above this load. Otherwise a node that takes every `put` would hold every block. */
function isFarAboveMean(loadBytes: number, meanBytes: number): boolean {
  return loadBytes > 1.1 * meanBytes + 64 * MIB;
}

export interface PlacementRequest {
  uploadId: string;
  replicas: number;
  sizeBytes: number;
  askedId: string;
}

export class Placement {
  readonly #loads: NodeLoads;
  /** The bytes that were placed and are not in the namespace yet, by upload and node. */
  readonly #promisedBytes = new Map<string, Map<string, number>>();

  constructor(namespace: Namespace) {
    this.#loads = new NodeLoads(namespace);
  }

  /**
   * Returns the node ids, best first. Suspect and full nodes come last rather than not at all: if every node is
   * needed, the writer then tries them, and its error can name the node and the cause.
   */
  rank(nodes: readonly NodeView[], { uploadId, replicas, sizeBytes, askedId }: PlacementRequest): string[] {
    const loads = this.#loads;
    const candidates = nodes.filter(({ state, isLeaving }) => state !== 'failed' && !isLeaving);
    const meanBytes = loads.meanOf(candidates);
    const tierOf = (node: NodeView): number => {
      if (!loads.hasRoom(node, sizeBytes)) return 3;
      if (node.state === 'suspect') return 2;
      return node.id === askedId && !isFarAboveMean(loads.of(node.id), meanBytes) ? 0 : 1;
    };
    const ranking = candidates
      .map((node) => ({ id: node.id, tier: tierOf(node), loadBytes: loads.of(node.id) }))
      .sort((a, b) => a.tier - b.tier || a.loadBytes - b.loadBytes)
      .map(({ id }) => id);
    const promised = this.#promisedBytes.get(uploadId) ?? new Map<string, number>();
    this.#promisedBytes.set(uploadId, promised);
    for (const id of ranking.slice(0, replicas)) {
      promised.set(id, (promised.get(id) ?? 0) + weightOf(sizeBytes));
      loads.expect(id, weightOf(sizeBytes));
    }
    return ranking;
  }

  /** Forgets the upload's placements, because what it has written is in the namespace now or never will be. */
  settle(uploadId: string): void {
    for (const [id, bytes] of this.#promisedBytes.get(uploadId) ?? []) this.#loads.expect(id, -bytes);
    this.#promisedBytes.delete(uploadId);
  }
}

/** Each block weighs this much more than its bytes, so that tiny files spread over the nodes too. */
const BLOCK_OVERHEAD_BYTES = 4 * KIB;

export interface NodeView {
  id: string;
  state: 'alive' | 'suspect' | 'failed';
  isLeaving: boolean;
  /** This is Infinity until the node has reported its space. */
  freeBytes: number;
}

export function weightOf(sizeBytes: number): number {
  return sizeBytes + BLOCK_OVERHEAD_BYTES;
}

/** Tells how much each node holds, counting what is on its way there or about to go. */
export class NodeLoads {
  readonly #namespace: Namespace;
  readonly #pendingBytes = new Map<string, number>();

  constructor(namespace: Namespace) {
    this.#namespace = namespace;
  }

  of(nodeId: string): number {
    const { sizeBytes, blockCount } = this.#namespace.blocks.usageOf(nodeId);
    return sizeBytes + blockCount * BLOCK_OVERHEAD_BYTES + (this.#pendingBytes.get(nodeId) ?? 0);
  }

  meanOf(nodes: readonly NodeView[]): number {
    return nodes.reduce((sum, { id }) => sum + this.of(id), 0) / nodes.length;
  }

  /**
   * Counts bytes that are on their way to the node. A negative weight is for bytes about to go, or undoes an earlier
   * call.
   */
  expect(nodeId: string, weightBytes: number): void {
    const pendingBytes = (this.#pendingBytes.get(nodeId) ?? 0) + weightBytes;
    if (pendingBytes === 0) this.#pendingBytes.delete(nodeId);
    else this.#pendingBytes.set(nodeId, pendingBytes);
  }

  hasRoom({ id, freeBytes }: NodeView, sizeBytes: number): boolean {
    return freeBytes - Math.max(0, this.#pendingBytes.get(id) ?? 0) >= sizeBytes;
  }

  fullest(nodeIds: readonly string[]): string {
    return nodeIds.reduce((best, id) => (this.of(id) > this.of(best) ? id : best));
  }

  emptiest(nodes: readonly NodeView[]): NodeView {
    return nodes.reduce((best, node) => (this.of(node.id) < this.of(best.id) ? node : best));
  }
}
