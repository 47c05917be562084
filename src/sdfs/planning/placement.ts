// Chooses the nodes for new blocks: the asking node, then the emptiest.

import { MIB } from '../../base/index.ts';
import type { Namespace } from '../state/namespace.ts';
import { Loads, weightOf, type NodeView } from './loads.ts';

/** Past this, the asking node gets no preference. Otherwise one that takes every `put` would hold it all. */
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
  readonly #loads: Loads;
  /** By upload and node: what was placed and is not in the namespace yet. */
  readonly #promisedBytes = new Map<string, Map<string, number>>();

  constructor(namespace: Namespace) {
    this.#loads = new Loads(namespace);
  }

  /**
   * Suspect and full nodes come last instead of not at all. Where every node is needed, the writer then
   * tries them, and can name the node and the cause.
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

  /** What the upload has written so far is in the namespace now, or never will be. */
  settle(uploadId: string): void {
    for (const [id, bytes] of this.#promisedBytes.get(uploadId) ?? []) this.#loads.expect(id, -bytes);
    this.#promisedBytes.delete(uploadId);
  }
}
