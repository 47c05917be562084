// Gets one batch of blocks onto enough nodes. `Replication` replaces a node that fails by the next of the ranking. If
// there is no next, it tries the node again until it answers or the cluster declares it failed. A full node is not
// tried again, and the blocks do without it if they have most of their replicas. If they do not, `FullDiskRetrier`
// asks the master to make room.

import { setTimeout as sleep } from 'node:timers/promises';
import { KIB, OperationError, Semaphore, formatCount } from '../../base/index.ts';
import { isRpcError } from '../../net/method.ts';
import { retry } from '../../net/retry.ts';
import type { RpcClient } from '../../net/rpc-client.ts';
import { isOverQuota, writeBlocks, type Holder } from '../blocks/methods.ts';
import { describeHolderError } from '../blocks/reading.ts';
import { recordBytes, type BlockRecord } from '../blocks/record.ts';
import { majorityOf, makeRoom, type RoomRequest } from '../methods.ts';
import type { Cluster } from './transfer.ts';

/** TLS encrypts a whole write at once, so a larger write would only overflow the processor's cache. */
const SLICE_BYTES = 256 * KIB;
/** A silent node is given up after the first time if another can take its place, and after the second if none can. */
const REPLACEABLE_SILENCE_MS = 10_000;
const NEEDED_SILENCE_MS = 60_000;
/**
 * The master is asked who is alive at the first interval while writes are merely slow, and at the second after a
 * failure.
 */
export const WATCH_INTERVAL_MS = 1000;
const RETRY_INTERVAL_MS = 100;
/** This is several times as long as the cluster needs to notice a dead node. */
export const FAILURE_MAX_WAIT_MS = 15_000;

export interface ReplicationContext {
  rpc: RpcClient;
  signal: AbortSignal;
  replicas: number;
  /**
   * Set for a job's data, which is read at once from any replica. Other files are cached only on their first holder.
   */
  isForJob: boolean;
  slowNodeIds: readonly string[];
  /** Nodes that have failed this upload before. They are tried last. */
  failedIds: Set<string>;
  /** Nodes that have had no room for some block of this upload. They are tried last too. */
  fullIds: Set<string>;
  /** Lists every node that accepts new replicas now. */
  liveNodes(): Promise<Holder[]>;
  onSent(bytes: number): void;
  onStored(nodeId: string, sizeBytes: number): void;
}

interface Failure {
  holder: Holder;
  error: unknown;
  sinceMs: number;
  mayRetry: boolean;
}

/** Where the blocks are, and why they are not on more nodes. */
export interface ReplicationResult {
  /** The nodes that have fsynced the blocks. */
  stored: Holder[];
  /** How many nodes should have stored the blocks. */
  wantedCount: number;
  /** The nodes that had no room, if the blocks are on fewer than they should be. */
  full: Pick<Failure, 'holder' | 'error'>[];
}

export function tooFewNodes(neededCount: number, reasons: string[]): OperationError {
  const causes = reasons.join(' ') || 'No node takes replicas.';
  return new OperationError(
    `Cannot write to ${formatCount(neededCount, 'node')}. ${causes} See \`status\`, or ask for fewer --replicas.`,
  );
}

function toSocketWrites(records: BlockRecord[]): Buffer[] {
  const [first] = records;
  const parts = records.flatMap(({ table, data }) => [table, data]);
  const whole =
    first && records.length === 1 && first.data.length > SLICE_BYTES ? parts : [Buffer.concat(parts)];
  return whole.flatMap((part) =>
    Array.from({ length: Math.ceil(part.length / SLICE_BYTES) }, (_, index) =>
      part.subarray(index * SLICE_BYTES, (index + 1) * SLICE_BYTES),
    ),
  );
}

/** Writes one batch of blocks to several nodes at once. */
export class Replication {
  /** The size of the blocks' records on a disk. */
  readonly sizeBytes: number;
  readonly #context: ReplicationContext;
  readonly #records: BlockRecord[];
  readonly #slices: Buffer[];
  readonly #stored: Holder[] = [];
  readonly #running = new Map<string, AbortController>();
  readonly #failures = new Map<string, Failure>();
  #ranking: Holder[];
  #wake = (): void => undefined;
  /** How many bytes the fastest node has been sent. It starts past the checksums, which do not count as progress. */
  #sentBytes: number;

  constructor(context: ReplicationContext, records: BlockRecord[], ranking: Holder[]) {
    this.#context = context;
    this.#records = records;
    this.sizeBytes = records.reduce((sum, { block }) => sum + recordBytes(block), 0);
    this.#slices = toSocketWrites(records);
    this.#ranking = ranking;
    this.#sentBytes = records.reduce((sum, { table }) => sum + table.length, 0);
  }

  /**
   * Resolves once the blocks are on enough nodes, or on all that have room. A second call tries the other nodes again.
   */
  async run(): Promise<ReplicationResult> {
    this.#failures.clear();
    try {
      for (let askedMs = performance.now(); !this.#advance();) {
        const intervalMs = this.#failures.size > 0 ? RETRY_INTERVAL_MS : WATCH_INTERVAL_MS;
        if (await this.#nextEvent(askedMs + intervalMs - performance.now())) continue;
        this.#ranking = await this.#context.liveNodes();
        askedMs = performance.now();
        for (const failure of this.#failures.values()) failure.mayRetry = isTransient(failure);
      }
      const lacking = this.#lacking();
      const neededCount = this.#neededCount(lacking);
      const full =
        neededCount > 0 ? lacking.flatMap(({ id }) => this.#failures.get(id) ?? []).filter(isFull) : [];
      return { stored: this.#stored, wantedCount: this.#stored.length + neededCount, full };
    } finally {
      for (const attempt of this.#running.values()) attempt.abort();
    }
  }

  #lacking(): Holder[] {
    return this.#ranking.filter(({ id }) => !this.#stored.some((holder) => holder.id === id));
  }

  #neededCount(lacking: Holder[]): number {
    return Math.max(Math.min(this.#context.replicas - this.#stored.length, lacking.length), 0);
  }

  /** Starts and stops writes to nodes. Returns true once there is nothing more to try. */
  #advance(): boolean {
    const { signal, failedIds, fullIds, slowNodeIds } = this.#context;
    signal.throwIfAborted();
    const lacking = this.#lacking();
    const neededCount = this.#neededCount(lacking);
    if (neededCount === 0 && this.#stored.length > 0) return true;
    for (const [id, attempt] of this.#running)
      if (!lacking.some((holder) => holder.id === id)) attempt.abort();

    const permanent = lacking
      .flatMap(({ id }) => this.#failures.get(id) ?? [])
      .filter((each) => !isTransient(each));
    const brokenCount = permanent.filter((each) => !isFull(each)).length;
    if (lacking.length - brokenCount < Math.max(neededCount, 1)) {
      const reasons = permanent.map(({ holder, error }) => describeHolderError(holder, error));
      throw tooFewNodes(Math.max(this.#stored.length + neededCount, 1), reasons);
    }
    if (permanent.length === lacking.length && this.#running.size === 0) return true;
    const penaltyOf = ({ id }: Holder): number =>
      failedIds.has(id) || fullIds.has(id) ? 2 : Number(slowNodeIds.includes(id));
    const idle = lacking
      .filter(({ id }) => !this.#running.has(id) && this.#failures.get(id)?.mayRetry !== false)
      .sort((a, b) => penaltyOf(a) - penaltyOf(b));
    const starting = idle.splice(0, Math.max(neededCount - this.#running.size, 0));
    const hasSpare = idle.some(({ id }) => !this.#failures.has(id));
    for (const holder of starting)
      void this.#send(holder, hasSpare ? REPLACEABLE_SILENCE_MS : NEEDED_SILENCE_MS);
    return false;
  }

  /** Resolves with true when a write ends, or with false after the time-out. */
  #nextEvent(timeoutMs: number): Promise<boolean> {
    return new Promise((resolve) => {
      const timer = setTimeout(() => resolve(false), Math.max(timeoutMs, 0));
      this.#wake = (): void => {
        clearTimeout(timer);
        resolve(true);
      };
    });
  }

  async #send(holder: Holder, timeoutMs: number): Promise<void> {
    const attempt = new AbortController();
    this.#running.set(holder.id, attempt);
    const signal = AbortSignal.any([this.#context.signal, attempt.signal]);
    const blocks = this.#records.map(({ block }) => block);
    try {
      const bodyBytes = this.#slices.reduce((sum, { length }) => sum + length, 0);
      const options = { body: this.#body(), bodyBytes, signal, timeoutMs };
      const isSoonRead = this.#context.isForJob || holder.id === this.#ranking[0]?.id;
      (await this.#context.rpc.open(holder, writeBlocks, { blocks, isSoonRead }, options))
        .on('error', () => undefined)
        .resume();
      this.#stored.push(holder);
      this.#context.onStored(holder.id, this.sizeBytes);
    } catch (error) {
      // A full node keeps nothing of a batch that it refuses, so it does not count as having left unlisted replicas.
      if (isRpcError(error, 'disk-full')) this.#context.fullIds.add(holder.id);
      else this.#context.failedIds.add(holder.id);
      const sinceMs = this.#failures.get(holder.id)?.sinceMs ?? performance.now();
      if (!signal.aborted) this.#failures.set(holder.id, { holder, error, sinceMs, mayRetry: false });
    }
    this.#running.delete(holder.id);
    this.#wake();
  }

  *#body(): Generator<Buffer> {
    let sentBytes = 0;
    for (const slice of this.#slices) {
      sentBytes += slice.length;
      if (sentBytes > this.#sentBytes) this.#context.onSent(sentBytes - this.#sentBytes);
      this.#sentBytes = Math.max(this.#sentBytes, sentBytes);
      yield slice;
    }
  }
}

function isFull({ error }: Failure): boolean {
  return isRpcError(error, 'disk-full');
}

/** Whether waiting can help, because the node may come back or be declared failed. A disk error leads to neither. */
function isTransient({ error, sinceMs }: Failure): boolean {
  return !isRpcError(error, 'disk-full', 'disk-failed') && performance.now() - sinceMs < FAILURE_MAX_WAIT_MS;
}

const ASK_AGAIN_MS = 200;
/** Other writers can take the room that was made for this one, so a writer goes on asking for this long. */
const MAX_WAIT_MS = 120_000;
/** This time-out is long because the master answers only once the nodes' disks show the freed space. */
const SILENCE_MS = 30_000;
/**
 * A writer asks for this much extra, because disks allot whole pages and the Raft entries that make room take some
 * too.
 */
const SLACK_BYTES = 32 * KIB;

/** Asks the master to make room, waits while it says so, and returns whether the nodes have the room now. */
export async function askForRoom(
  cluster: Cluster,
  request: Omit<RoomRequest, 'waitedMs'>,
  signal: AbortSignal,
): Promise<boolean> {
  if (request.nodeIds.length < request.neededCount) return false;
  const startMs = performance.now();
  const sizeBytes = request.sizeBytes + SLACK_BYTES;
  const ask = async (): Promise<string> => {
    const waitedMs = performance.now() - startMs;
    if (waitedMs >= MAX_WAIT_MS) return 'too late';
    return cluster.call(makeRoom, { ...request, sizeBytes, waitedMs }, { signal, timeoutMs: SILENCE_MS });
  };
  const until = (answer: string): boolean => answer !== 'wait';
  return (await retry({ maxWaitMs: Infinity, signal, intervalMs: ASK_AGAIN_MS, until }, ask)) === 'made';
}

function missingReplicaCount({ stored, wantedCount }: ReplicationResult): number {
  return majorityOf(wantedCount) - stored.length;
}

function noRoom({ stored, wantedCount, full }: ReplicationResult): OperationError {
  const reasons = full.map(({ holder, error }) => describeHolderError(holder, error)).join(' ');
  const fewer = stored.length > 0 ? ', ask for fewer --replicas' : '';
  return new OperationError(
    `Cannot write to ${formatCount(majorityOf(wantedCount), 'node')}. ${reasons} ` +
      `Delete files, free some space there${fewer}, or add a node.`,
  );
}

/**
 * Runs an upload's replications. If full disks leave one without most of its replicas, it asks for room and retries.
 */
export class FullDiskRetrier {
  readonly #cluster: Cluster;
  readonly #signal: AbortSignal;
  readonly #oneAtATime = new Semaphore(1);
  readonly #running = new Set<Promise<ReplicationResult>>();
  readonly #storedBytes: Record<string, number> = {};
  /**
   * The upload's size, until the master has checked that all of it can fit. That may scan the trash, so it is done
   * once.
   */
  #uncheckedBytes: number | undefined;

  constructor(cluster: Cluster, signal: AbortSignal, totalBytes: number | undefined) {
    this.#cluster = cluster;
    this.#signal = signal;
    this.#uncheckedBytes = totalBytes;
  }

  noteStored(nodeId: string, sizeBytes: number): void {
    this.#storedBytes[nodeId] = (this.#storedBytes[nodeId] ?? 0) + sizeBytes;
  }

  async replicate(replication: Replication): Promise<ReplicationResult> {
    const replicas = await this.#run(replication);
    if (missingReplicaCount(replicas) <= 0) return replicas;
    return this.#oneAtATime.run(() => this.#retryWithRoom(replication, replicas));
  }

  #run(replication: Replication): Promise<ReplicationResult> {
    const running = replication.run().finally(() => this.#running.delete(running));
    this.#running.add(running);
    return running;
  }

  async #retryWithRoom(replication: Replication, first: ReplicationResult): Promise<ReplicationResult> {
    const endMs = performance.now() + MAX_WAIT_MS;
    let replicas = first;
    for (let count = 0; missingReplicaCount(replicas) > 0; count++) {
      await sleep(count === 0 ? 0 : Math.random() * ASK_AGAIN_MS, undefined, { signal: this.#signal });
      // The other batches must end first, or a half-written one would count both as used space and as still to come.
      while (this.#running.size > 0) await Promise.allSettled(this.#running);
      if (performance.now() > endMs || !(await this.#ask(replicas, replication.sizeBytes)))
        throw noRoom(replicas);
      this.#uncheckedBytes = undefined;
      replicas = await this.#run(replication);
    }
    return replicas;
  }

  #ask(replicas: ReplicationResult, sizeBytes: number): Promise<boolean> {
    // Nodes that are over a quota are left out, because nobody can tell how much room they lack.
    const nodeIds = replicas.full.filter(({ error }) => !isOverQuota(error)).map(({ holder }) => holder.id);
    const whole =
      this.#uncheckedBytes === undefined
        ? undefined
        : { sizeBytes: this.#uncheckedBytes, replicas: replicas.wantedCount, storedBytes: this.#storedBytes };
    const request = {
      nodeIds,
      neededCount: missingReplicaCount(replicas),
      sizeBytes,
      leastBytes: sizeBytes,
      whole,
    };
    return askForRoom(this.#cluster, request, this.#signal);
  }
}
