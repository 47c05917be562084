// A leader's locks. A request waits for the earlier requests that it conflicts with, and for nothing else. A
// transaction makes one request in each partition, in increasing order of partition, so no wait can be circular.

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
  /** It is set while the change's coordinator is down, when waiting for this lock is pointless. */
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

  /** It is empty for a bulk change, which has too many nodes to go through. */
  get nodes(): bigint[] {
    return typeof this.#source === 'string' ? [] : this.#source;
  }

  get ended(): Promise<void> {
    this.#ending ??= Promise.withResolvers();
    return this.#ending.promise;
  }

  end(): void {
    this.#ending?.resolve();
  }

  names(id: bigint): boolean {
    if (typeof this.#source !== 'string') return this.#source[0] === id || this.#source[1] === id;
    this.#pairIds ??= new Set(unpackIds(this.#source));
    return this.#pairIds.has(id);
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
  // Two bulk changes never conflict, since `nodes` is empty for both. That is right, because they only add, so their
  // order does not matter.
  if (isWide(a) || isWide(b)) return a.nodes.some((id) => b.names(id)) || b.nodes.some((id) => a.names(id));
  const isAlike = isOnEdge(a) ? isOnEdge(b) : a.kind === 'add-node' && b.kind === 'add-node';
  return isAlike && a.nodes.every((id) => b.names(id));
}

export class Locks {
  /** The requests that are granted or waiting, oldest first. */
  readonly #lockRequests = new Set<LockRequest>();
  readonly #graph: Subgraph;
  readonly #timings: Timings;

  constructor(graph: Subgraph, timings: Timings) {
    this.#graph = graph;
    this.#timings = timings;
  }

  /** The caller must release the request afterwards, even if this fails. */
  async acquire(lockRequest: LockRequest): Promise<void> {
    this.#lockRequests.add(lockRequest);
    // What a removal affects can grow while it waits, so the conflicts are checked again after each wait.
    for (let blocker = this.#blockerOf(lockRequest); blocker; blocker = this.#blockerOf(lockRequest))
      await this.waitFor(blocker);
  }

  release(lockRequest: LockRequest): void {
    this.#lockRequests.delete(lockRequest);
    lockRequest.end();
  }

  releaseAll(): void {
    for (const lockRequest of this.#lockRequests) this.release(lockRequest);
  }

  /** Even a lock whose coordinator is down is waited for during a few sweeps, because it may have just come back. */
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

  /** Gives the latest request that conflicts, so that each request in a queue of like ones is woken only once. */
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
