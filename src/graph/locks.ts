// A leader's locks. A lockRequest waits for the earlier claims that it conflicts with, and for nothing else. A
// transaction makes one lockRequest in each partition, in increasing order of partition, so no wait can be circular.

import type { Change } from './changes.ts';
import { unpackIds } from './ids.ts';
import type { Timings } from './limits.ts';
import { unavailable } from './methods.ts';
import type { Subgraph } from './subgraph.ts';

const SWEEPS_PER_CHECK = 3;

export class LockRequest {
  /** `presence` reads whether nodes exist, and `neighbors` reads a node's edges. */
  readonly kind: Change['kind'] | 'presence' | 'neighbors';
  /** Its change may be committed elsewhere before it is made here, so readers must wait for it. */
  isPrepared = false;
  /** Set while its coordinator is down, when waiting for it is pointless. */
  coordinatorDownReason: string | undefined;
  readonly #source: bigint[] | string;
  #pairIds: Set<bigint> | undefined;
  #ending: PromiseWithResolvers<void> | undefined;

  /** `nodes` may be packed. */
  constructor(kind: LockRequest['kind'], nodes: bigint[] | string) {
    this.kind = kind;
    this.#source = nodes;
  }

  static on(change: Change): LockRequest {
    if (change.kind === 'add-pairs') return new LockRequest(change.kind, change.pairs);
    return new LockRequest(
      change.kind,
      'b' in change ? [BigInt(change.a), BigInt(change.b)] : [BigInt(change.a)],
    );
  }

  /** None for a bulk change, which has too many to go through. */
  get nodes(): bigint[] {
    return typeof this.#source === 'string' ? [] : this.#source;
  }

  get ended(): Promise<void> {
    return (this.#ending ??= Promise.withResolvers()).promise;
  }

  end(): void {
    this.#ending?.resolve();
  }

  names(id: bigint): boolean {
    if (typeof this.#source !== 'string') return this.#source[0] === id || this.#source[1] === id;
    return (this.#pairIds ??= new Set(unpackIds(this.#source))).has(id);
  }

  /** Whether its change would alter the node, or the node's neighbours. */
  affects(id: bigint, graph: Subgraph): boolean {
    return this.names(id) || (this.kind === 'remove-node' && graph.hasEdge(id, this.nodes[0]!));
  }
}

function isWide({ kind }: LockRequest): boolean {
  return kind === 'remove-node' || kind === 'add-pairs';
}

function isOnEdge({ kind }: LockRequest): boolean {
  return kind === 'add-edge' || kind === 'remove-edge';
}

function conflict(a: LockRequest, b: LockRequest, graph: Subgraph): boolean {
  if (a.kind === 'neighbors') return b.isPrepared && b.affects(a.nodes[0]!, graph);
  if (b.kind === 'neighbors') return conflict(b, a, graph);
  // Two bulk changes name no nodes to each other, and rightly: they only add, so their order does not matter.
  if (isWide(a) || isWide(b)) return a.nodes.some((id) => b.names(id)) || b.nodes.some((id) => a.names(id));
  const isAlike = isOnEdge(a) ? isOnEdge(b) : a.kind === 'add-node' && b.kind === 'add-node';
  return isAlike && a.nodes.every((id) => b.names(id));
}

export class Locks {
  /** Oldest first, whether granted or waiting. */
  readonly #lockRequests = new Set<LockRequest>();
  readonly #graph: Subgraph;
  readonly #timings: Timings;

  constructor(graph: Subgraph, timings: Timings) {
    this.#graph = graph;
    this.#timings = timings;
  }

  /** Release the lockRequest afterwards, even if this fails. */
  async acquire(lockRequest: LockRequest): Promise<void> {
    this.#lockRequests.add(lockRequest);
    // What a removal affects can grow while it waits, so each wait is followed by another look.
    for (let blocker; (blocker = this.#blockerOf(lockRequest));) await this.waitFor(blocker);
  }

  release(lockRequest: LockRequest): void {
    this.#lockRequests.delete(lockRequest);
    lockRequest.end();
  }

  releaseAll(): void {
    for (const lockRequest of this.#lockRequests) this.release(lockRequest);
  }

  /** Even a stranded lockRequest gets a few sweeps, as its coordinator may have just come back. */
  async waitFor(lockRequest: LockRequest): Promise<void> {
    if (!this.#lockRequests.has(lockRequest)) return;
    const { maxWaitMs, sweepMs } = this.#timings;
    const deadlineMs = performance.now() + maxWaitMs;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve, reject) => {
      timer = setInterval(() => {
        if (lockRequest.coordinatorDownReason) reject(unavailable(lockRequest.coordinatorDownReason));
        else if (performance.now() > deadlineMs)
          reject(unavailable('An earlier change to the same nodes is still waiting for another partition.'));
      }, SWEEPS_PER_CHECK * sweepMs);
      void lockRequest.ended.then(resolve);
    }).finally(() => clearInterval(timer));
  }

  /** The latest, so that each of a queue of like claims is woken once. */
  #blockerOf(lockRequest: LockRequest): LockRequest | undefined {
    if (!this.#lockRequests.has(lockRequest)) return undefined;
    let blocker: LockRequest | undefined;
    for (const earlier of this.#lockRequests) {
      if (earlier === lockRequest) break;
      if (!conflict(lockRequest, earlier, this.#graph)) continue;
      if (earlier.coordinatorDownReason) return earlier;
      blocker = earlier;
    }
    return blocker;
  }
}
