// The whole graph, as any server offers it: each request goes to the partitions that it concerns.

import { randomBytes } from 'node:crypto';
import { allOf } from '../../base/index.ts';
import { isRpcError } from '../../net/index.ts';
import type { Change, Outcome } from '../changes.ts';
import { IdList, packIds, partitionOf } from '../ids.ts';
import { TRANSACTION_EDGES } from '../limits.ts';
import * as methods from '../methods.ts';
import type { Link } from '../peers/link.ts';

/** The numbers of this server's requests to one partition. */
interface Numbering {
  last: number;
  /** Ascending. */
  open: Set<number>;
}

function ascending(partitions: number[]): number[] {
  return [...new Set(partitions)].sort((a, b) => a - b);
}

export class Graph {
  /** In order of partition. */
  readonly links: Link[];
  readonly #session = randomBytes(9).toString('base64url');
  readonly #numberings: Numbering[];

  constructor(links: Link[]) {
    this.links = links;
    this.#numberings = links.map(() => ({ last: 0, open: new Set() }));
  }

  addNode(id: bigint): Promise<Outcome> {
    return this.#change({ kind: 'add-node', a: String(id) }, this.#partitionsOf(id));
  }

  /**
   * Which partitions hold the node's edges is only certain under its lock, and the lower ones must be locked
   * before it. So the removal is refused, and tried again more widely, until it has asked them all.
   */
  async removeNode(id: bigint): Promise<Outcome> {
    for (let partitions = this.#partitionsOf(id); ;) {
      const outcome = await this.#change({ kind: 'remove-node', a: String(id) }, partitions);
      if (outcome.kind !== 'spreads') return outcome;
      partitions = ascending(outcome.partitions);
    }
  }

  /** For two different nodes. */
  changeEdge(kind: 'add-edge' | 'remove-edge', a: bigint, b: bigint): Promise<Outcome> {
    return this.#change({ kind, a: String(a), b: String(b) }, this.#partitionsOf(a, b));
  }

  /**
   * Adds edges and their nodes, in one transaction for each pair of partitions. A node paired with itself is just a
   * node. Resolves with the number of edges that are new.
   */
  async addPairs(pairs: BigUint64Array): Promise<number> {
    const count = this.links.length;
    const groups = new Map<number, IdList>();
    for (let index = 0; index < pairs.length; index += 2) {
      const a = pairs[index]!;
      const b = pairs[index + 1]!;
      const first = partitionOf(a, count);
      const second = partitionOf(b, count);
      const key = Math.min(first, second) * count + Math.max(first, second);
      const group = groups.get(key) ?? groups.set(key, new IdList()).get(key)!;
      group.push(a);
      group.push(b);
    }
    const outcomes: Promise<Outcome>[] = [];
    for (const group of groups.values()) {
      const ids = group.view();
      for (let start = 0; start < ids.length; start += 2 * TRANSACTION_EDGES) {
        const packed = packIds(ids.subarray(start, start + 2 * TRANSACTION_EDGES));
        outcomes.push(
          this.#change({ kind: 'add-pairs', pairs: packed }, this.#partitionsOf(ids[0]!, ids[1]!)),
        );
      }
    }
    const newCountOf = (outcome: Outcome): number => (outcome.kind === 'done' && outcome.newEdgeCount) || 0;
    return (await allOf(outcomes)).reduce((sum, outcome) => sum + newCountOf(outcome), 0);
  }

  hasNode(id: bigint): Promise<boolean> {
    return this.#lowestLink(id).call(methods.hasNode, { id: String(id) });
  }

  hasEdge(a: bigint, b: bigint): Promise<boolean | { missing: string }> {
    return this.#lowestLink(a, b).call(methods.hasEdge, { a: String(a), b: String(b) });
  }

  /** Ascending and joined by commas, or null if there is no such node. */
  listNeighbors(id: bigint): Promise<string | null> {
    return this.#lowestLink(id).call(methods.listNeighbors, { id: String(id) });
  }

  /** Compacts the log of every server. A replica that is down is passed over, but not a whole partition. */
  async checkpoint(): Promise<void> {
    const compact = async ({ partition, replicas }: Link): Promise<void> => {
      const results = await Promise.allSettled(replicas.map((each) => each.call(methods.checkpoint, {})));
      const errors = results.flatMap((result) =>
        result.status === 'rejected' ? [result.reason as Error] : [],
      );
      const refusal = errors.find((error) => !isRpcError(error, 'unreachable'));
      if (refusal) throw refusal;
      if (errors.length === replicas.length)
        throw methods.unavailable(`Partition ${partition} cannot be reached. ${errors[0]!.message}`);
    };
    await allOf(this.links.map(compact));
  }

  #partitionsOf(a: bigint, b = a): number[] {
    const first = partitionOf(a, this.links.length);
    const second = partitionOf(b, this.links.length);
    return first === second ? [first] : [Math.min(first, second), Math.max(first, second)];
  }

  #lowestLink(a: bigint, b = a): Link {
    return this.links[this.#partitionsOf(a, b)[0]! - 1]!;
  }

  async #change(change: Change, partitions: number[]): Promise<Outcome> {
    const link = this.links[partitions[0]! - 1]!;
    const numbering = this.#numberings[partitions[0]! - 1]!;
    const number = ++numbering.last;
    numbering.open.add(number);
    try {
      return await link.retry((isRepeat) => {
        const [floor = number] = numbering.open;
        const ticket = { session: this.#session, number, floor };
        return link.callOnce(methods.coordinate, { ticket, isRepeat, change, partitions });
      });
    } finally {
      numbering.open.delete(number);
    }
  }
}
