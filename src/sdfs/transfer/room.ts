// What a writer does when too many nodes are full: it asks the master for room, and otherwise gives up.

import { setTimeout as sleep } from 'node:timers/promises';
import { KIB, OperationError, Semaphore, formatCount } from '../../base/index.ts';
import { isOverQuota } from '../blocks/faults.ts';
import { blame } from '../blocks/replica-reader.ts';
import { majorityOf, makeRoom, type RoomRequest } from '../room-methods.ts';
import type { Replicas, Replication } from './replication.ts';
import type { Cluster } from './transfer.ts';

const ASK_AGAIN_MS = 200;
/** Other writers can take the room that was made for this one, so it asks again for this long. */
const MAX_WAIT_MS = 120_000;
/** The master answers once the nodes have deleted the replicas, and their disks show it. */
const SILENCE_MS = 30_000;
/** Disks give out whole pages, and the log entries that make the room take some of it. */
const SLACK_BYTES = 32 * KIB;

/** Whether the nodes have the room now. */
export async function askForRoom(
  cluster: Cluster,
  request: Omit<RoomRequest, 'waitedMs'>,
  signal: AbortSignal,
): Promise<boolean> {
  if (request.nodeIds.length < request.neededCount) return false;
  const startMs = performance.now();
  const sizeBytes = request.sizeBytes + SLACK_BYTES;
  for (let waitedMs = 0; waitedMs < MAX_WAIT_MS; waitedMs = performance.now() - startMs) {
    const answer = await cluster.call(
      makeRoom,
      { ...request, sizeBytes, waitedMs },
      { signal, timeoutMs: SILENCE_MS },
    );
    if (answer !== 'wait') return answer === 'made';
    await sleep(ASK_AGAIN_MS, undefined, { signal });
  }
  return false;
}

function shortfallOf({ stored, wantedCount }: Replicas): number {
  return majorityOf(wantedCount) - stored.length;
}

function noRoom({ stored, wantedCount, full }: Replicas): OperationError {
  const reasons = full.map(({ holder, error }) => blame(holder, error)).join(' ');
  const fewer = stored.length > 0 ? ', ask for fewer --replicas' : '';
  return new OperationError(
    `Cannot write to ${formatCount(majorityOf(wantedCount), 'node')}. ${reasons} ` +
      `Delete files, free some space there${fewer}, or add a node.`,
  );
}

/** Gets each batch of one upload onto most of the nodes that should have it. */
export class UploadRoom {
  readonly #cluster: Cluster;
  readonly #signal: AbortSignal;
  readonly #turns = new Semaphore(1);
  readonly #running = new Set<Promise<Replicas>>();
  readonly #storedBytes: Record<string, number> = {};
  /** The master checks once that the whole upload can fit, as that may take a look at the whole trash. */
  #uncheckedBytes: number | undefined;

  constructor(cluster: Cluster, signal: AbortSignal, totalBytes: number | undefined) {
    this.#cluster = cluster;
    this.#signal = signal;
    this.#uncheckedBytes = totalBytes;
  }

  noteStored(nodeId: string, sizeBytes: number): void {
    this.#storedBytes[nodeId] = (this.#storedBytes[nodeId] ?? 0) + sizeBytes;
  }

  async replicate(replication: Replication): Promise<Replicas> {
    const replicas = await this.#run(replication);
    if (shortfallOf(replicas) <= 0) return replicas;
    return this.#turns.run(() => this.#retryWithRoom(replication, replicas));
  }

  #run(replication: Replication): Promise<Replicas> {
    const running = replication.run().finally(() => this.#running.delete(running));
    this.#running.add(running);
    return running;
  }

  async #retryWithRoom(replication: Replication, first: Replicas): Promise<Replicas> {
    const endMs = performance.now() + MAX_WAIT_MS;
    let replicas = first;
    for (let count = 0; shortfallOf(replicas) > 0; count++) {
      await sleep(count === 0 ? 0 : Math.random() * ASK_AGAIN_MS, undefined, { signal: this.#signal });
      // The other batches must end first, or one that is half written would count as taken room and as still to come.
      while (this.#running.size > 0) await Promise.allSettled(this.#running);
      if (performance.now() > endMs || !(await this.#ask(replicas, replication.sizeBytes)))
        throw noRoom(replicas);
      this.#uncheckedBytes = undefined;
      replicas = await this.#run(replication);
    }
    return replicas;
  }

  #ask(replicas: Replicas, sizeBytes: number): Promise<boolean> {
    // Nobody can tell how much room a node lacks when a quota refuses its writes.
    const nodeIds = replicas.full.filter(({ error }) => !isOverQuota(error)).map(({ holder }) => holder.id);
    const whole =
      this.#uncheckedBytes === undefined
        ? undefined
        : { sizeBytes: this.#uncheckedBytes, replicas: replicas.wantedCount, storedBytes: this.#storedBytes };
    const request = { nodeIds, neededCount: shortfallOf(replicas), sizeBytes, leastBytes: sizeBytes, whole };
    return askForRoom(this.#cluster, request, this.#signal);
  }
}
