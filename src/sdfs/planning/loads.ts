// How much each node holds, counting what is on its way there or about to go.

import { KIB } from '../../base/index.ts';
import type { Namespace } from '../state/namespace.ts';

/** What a block costs beyond its bytes, so that tiny files spread too. */
const BLOCK_OVERHEAD_BYTES = 4 * KIB;

export interface NodeView {
  id: string;
  state: 'alive' | 'suspect' | 'failed';
  isLeaving: boolean;
  /** Infinite until the node has said. */
  freeBytes: number;
}

export function weightOf(sizeBytes: number): number {
  return sizeBytes + BLOCK_OVERHEAD_BYTES;
}

export class Loads {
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

  /** Negative for bytes that are about to go, and to take back an earlier call. */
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
