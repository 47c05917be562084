// The whole graph, as any server offers it: each request goes to the partitions that it concerns. The two requests
// that cover all partitions, the shortest path and the export, follow the `Graph` class.

import { randomBytes } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { KIB, allOf } from '../base/index.ts';
import { isRpcError } from '../net/method.ts';
import type { Change, Outcome } from './changes.ts';
import { IdList, packIds, partitionOf, unpackIds } from './ids.ts';
import { TRANSACTION_EDGES } from './limits.ts';
import * as methods from './methods.ts';
import { expand, listEdges, type EdgePage, type RequestOf } from './methods.ts';
import type { PartitionClient } from './partition-client.ts';
import { IDS_PER_TURN } from './reader.ts';
import { IdTable } from './subgraph.ts';

/** The numbers of this server's requests to one partition. */
interface RequestNumbers {
  last: number;
  /** The numbers of the requests that are still under way, in ascending order. */
  open: Set<number>;
}

function ascending(partitions: number[]): number[] {
  return [...new Set(partitions)].sort((a, b) => a - b);
}

export class Graph {
  /** One for each partition, in order. */
  readonly clients: PartitionClient[];
  readonly #session = randomBytes(9).toString('base64url');
  readonly #requestNumbers: RequestNumbers[];

  constructor(clients: PartitionClient[]) {
    this.clients = clients;
    this.#requestNumbers = clients.map(() => ({ last: 0, open: new Set() }));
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

  /** The two nodes must differ. */
  changeEdge(kind: 'add-edge' | 'remove-edge', a: bigint, b: bigint): Promise<Outcome> {
    return this.#change({ kind, a: String(a), b: String(b) }, this.#partitionsOf(a, b));
  }

  /**
   * Adds edges and their nodes, in one transaction for each pair of partitions. A node paired with itself is just a
   * node. Resolves with the number of edges that are new.
   */
  async addPairs(pairs: BigUint64Array): Promise<number> {
    const count = this.clients.length;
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
    return this.#clientOfLowest(id).call(methods.hasNode, { id: String(id) });
  }

  hasEdge(a: bigint, b: bigint): Promise<boolean | { missing: string }> {
    return this.#clientOfLowest(a, b).call(methods.hasEdge, { a: String(a), b: String(b) });
  }

  /** Gives the neighbours in ascending order and joined by commas, or null if there is no such node. */
  listNeighbors(id: bigint): Promise<string | null> {
    return this.#clientOfLowest(id).call(methods.listNeighbors, { id: String(id) });
  }

  /** Compacts the log of every server. A replica that is down is passed over, but not a whole partition. */
  async checkpoint(): Promise<void> {
    const compact = async ({ partition, replicas }: PartitionClient): Promise<void> => {
      const results = await Promise.allSettled(replicas.map((each) => each.call(methods.checkpoint, {})));
      const errors = results.flatMap((result) =>
        result.status === 'rejected' ? [result.reason as Error] : [],
      );
      const refusal = errors.find((error) => !isRpcError(error, 'unreachable'));
      if (refusal) throw refusal;
      if (errors.length === replicas.length)
        throw methods.unavailable(`Partition ${partition} cannot be reached. ${errors[0]!.message}`);
    };
    await allOf(this.clients.map(compact));
  }

  #partitionsOf(a: bigint, b = a): number[] {
    const first = partitionOf(a, this.clients.length);
    const second = partitionOf(b, this.clients.length);
    return first === second ? [first] : [Math.min(first, second), Math.max(first, second)];
  }

  #clientOfLowest(a: bigint, b = a): PartitionClient {
    return this.clients[this.#partitionsOf(a, b)[0]! - 1]!;
  }

  async #change(change: Change, partitions: number[]): Promise<Outcome> {
    const client = this.clients[partitions[0]! - 1]!;
    const numbers = this.#requestNumbers[partitions[0]! - 1]!;
    const number = ++numbers.last;
    numbers.open.add(number);
    try {
      return await client.retry((isRepeat) => {
        const [floor = number] = numbers.open;
        const ticket = { session: this.#session, number, floor };
        return client.callOnce(methods.coordinate, { ticket, isRepeat, change, partitions });
      });
    } finally {
      numbers.open.delete(number);
    }
  }
}

// The distance between two nodes, by a search from both ends. Each step takes the end with the smaller frontier one
// level further, with one request to each partition that holds some of it.

class SearchSide {
  readonly reached = new IdTable();
  frontierSize = 0;
  readonly #clients: PartitionClient[];
  #frontier = new Map<PartitionClient, IdList>();

  constructor(clients: PartitionClient[], start: bigint) {
    this.#clients = clients;
    this.reach(start);
  }

  reach(id: bigint): void {
    if (this.reached.slotOf(id) !== 0) return;
    this.reached.insert(id);
    const client = this.#clients[partitionOf(id, this.#clients.length) - 1]!;
    (this.#frontier.get(client) ?? this.#frontier.set(client, new IdList()).get(client)!).push(id);
    this.frontierSize++;
  }

  /** Empties the frontier, and asks for its neighbours. */
  expand(): Promise<PromiseSettledResult<string>[]> {
    const calls = [...this.#frontier].map(([client, ids]) =>
      client.call(expand, { ids: packIds(ids.view()) }),
    );
    this.#frontier = new Map();
    this.frontierSize = 0;
    return Promise.allSettled(calls);
  }
}

/** Both nodes must exist. Resolves with undefined if no path joins them, or once nobody wants the answer. */
export async function distanceBetween(
  clients: PartitionClient[],
  [a, b]: [bigint, bigint],
  isWanted: () => boolean,
): Promise<number | undefined> {
  if (a === b) return 0;
  let near = new SearchSide(clients, a);
  let far = new SearchSide(clients, b);
  for (let distance = 1, workCount = 0; near.frontierSize > 0 && isWanted(); distance++) {
    if (far.frontierSize < near.frontierSize) [near, far] = [far, near];
    const answers = await near.expand();
    for (const answer of answers) {
      for (const id of answer.status === 'fulfilled' ? unpackIds(answer.value) : []) {
        if (far.reached.slotOf(id) !== 0) return distance;
        near.reach(id);
        if (++workCount % IDS_PER_TURN === 0) await nextTurn();
      }
    }
    // Any meeting at this level gives the distance, so a partition that is down matters only if there was none.
    for (const answer of answers) if (answer.status === 'rejected') throw answer.reason;
  }
  return undefined;
}

// All edges as `a b` lines with a < b, in ascending order: the same bytes for any number of partitions.

const CHUNK_CHARACTERS = 256 * KIB;

export type ExportOptions = Omit<RequestOf<typeof listEdges>, 'after'>;

/** Goes through the nodes of one partition, a page at a time. */
class Cursor {
  /** The node whose lines are next. It is absent when the page is used up. */
  id: bigint | undefined;
  readonly #client: PartitionClient;
  readonly #options: ExportOptions;
  #page: EdgePage | undefined;
  #position = 0;

  constructor(client: PartitionClient, options: ExportOptions) {
    this.#client = client;
    this.#options = options;
  }

  take(): string {
    const lines = this.#page!.nodes[this.#position]!;
    this.#moveTo(this.#position + 1);
    return lines;
  }

  /** Leaves `id` absent only at the partition's end. */
  async turnPage(): Promise<void> {
    while (this.id === undefined && (!this.#page || this.#page.next !== undefined)) {
      const request = { after: this.#page?.next, ...this.#options };
      this.#page = await this.#client.call(listEdges, request);
      this.#moveTo(0);
    }
  }

  #moveTo(position: number): void {
    this.#position = position;
    const lines = this.#page!.nodes[position];
    this.id = lines === undefined ? undefined : BigInt(lines.slice(0, lines.indexOf(' ')));
  }
}

async function* merge(cursors: Cursor[]): AsyncGenerator<string> {
  let text = '';
  for (;;) {
    let lowest: Cursor | undefined;
    for (const cursor of cursors)
      if (cursor.id !== undefined && (!lowest || cursor.id < lowest.id!)) lowest = cursor;
    if (!lowest) break;
    text += lowest.take();
    if (lowest.id === undefined) await lowest.turnPage();
    if (text.length < CHUNK_CHARACTERS) continue;
    yield text;
    text = '';
  }
  yield text;
}

/** Resolves once every partition has answered. With `withIsolated`, a node with no edge is the line `a a`. */
export async function exportEdges(
  clients: PartitionClient[],
  options: ExportOptions,
): Promise<AsyncIterable<string>> {
  const cursors = clients.map((client) => new Cursor(client, options));
  await Promise.all(cursors.map((cursor) => cursor.turnPage()));
  return merge(cursors);
}
