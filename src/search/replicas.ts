// The shard servers that the master knows, all of one index, and how it gets an answer from a shard's replicas.
// The table counts ticks and reads no clock, so a master that was itself stalled drops no server for that time.

import { causeOf, type Log } from '../base/index.ts';
import { HttpError } from '../net/http-app.ts';
import type { Peer } from '../net/method.ts';
import { SHARD_ROLES, type IndexSummary, type ShardRole } from './index-files.ts';
import { recipientOf, type Registration } from './protocol.ts';

/** Both limits count missed heartbeats. */
const SUSPECT_AFTER = 3;
const DROP_AFTER = 10;

export interface Replica extends Peer {
  role: ShardRole;
  shard: number;
  silentTicks: number;
  /** Whether a call to it has failed, or was so late that another replica was asked, since its last heartbeat. */
  wasLateOrFailed: boolean;
  callsInFlight: number;
  /** When it was last chosen, by the table's count of choices. */
  lastChosen: number;
  requests: number;
}

export interface ShardName {
  role: ShardRole;
  shard: number;
}

export function describeShard({ role, shard }: ShardName): string {
  return `${role} shard ${shard}`;
}

export function isSuspect({ wasLateOrFailed: wasLateOrFailed, silentTicks }: Replica): boolean {
  return wasLateOrFailed || silentTicks >= SUSPECT_AFTER;
}

function byPreference(a: Replica, b: Replica): number {
  return (
    Number(isSuspect(a)) - Number(isSuspect(b)) ||
    a.callsInFlight - b.callsInFlight ||
    a.lastChosen - b.lastChosen
  );
}

export class ReplicaTable {
  readonly index: IndexSummary;
  readonly #log: Log;
  readonly #byAddress = new Map<string, Replica>();
  readonly #byShard: Record<ShardRole, Set<Replica>[]>;
  #choiceCount = 0;

  constructor(index: IndexSummary, log: Log) {
    const noReplicas = (): Set<Replica>[] => Array.from({ length: index.shards }, () => new Set());
    this.index = index;
    this.#log = log;
    this.#byShard = { index: noReplicas(), document: noReplicas() };
  }

  get replicas(): Replica[] {
    return SHARD_ROLES.flatMap((role) => this.#byShard[role].flatMap((replicas) => [...replicas]));
  }

  get missing(): ShardName[] {
    return SHARD_ROLES.flatMap((role) =>
      this.#byShard[role].flatMap(({ size }, shard) => (size === 0 ? [{ role, shard }] : [])),
    );
  }

  recordHeartbeat(address: string, { role, shard, requests, isLeaving }: Registration): void {
    const id = recipientOf(this.index.id, role, shard);
    const known = this.#byAddress.get(address);
    if (known && (isLeaving || known.id !== id)) this.#drop(known, 'has left');
    if (isLeaving) return;
    const news = { silentTicks: 0, wasLateOrFailed: false, requests };
    if (known?.id === id) {
      Object.assign(known, news);
      return;
    }
    const replica = { address, id, role, shard, callsInFlight: 0, lastChosen: 0, ...news };
    this.#byAddress.set(address, replica);
    this.#byShard[role][shard]?.add(replica);
    this.#log.info(`${address} serves ${describeShard(replica)}.`);
  }

  /** Call it once for each heartbeat that is due. */
  tick(): void {
    for (const replica of this.#byAddress.values())
      if (++replica.silentTicks >= DROP_AFTER) this.#drop(replica, 'has gone silent');
  }

  /** Picks the least busy replica, and of equals the one that was chosen longest ago. Suspects come last. */
  choose({ role, shard }: ShardName, tried: ReadonlySet<Replica>): Replica | undefined {
    const [best] = [...(this.#byShard[role][shard] ?? [])]
      .filter((each) => !tried.has(each))
      .sort(byPreference);
    if (best) best.lastChosen = ++this.#choiceCount;
    return best;
  }

  #drop(replica: Replica, how: string): void {
    const others = this.#byShard[replica.role][replica.shard];
    this.#byAddress.delete(replica.address);
    others?.delete(replica);
    const left = others?.size ? '' : ' It was the last replica.';
    this.#log.warn(`${replica.address}, of ${describeShard(replica)}, ${how}.${left}`);
  }
}

/** This is far longer than an answer takes, yet a query that waits so long in both steps ends within half a second. */
export const HEDGE_AFTER_MS = 150;

function unavailable(name: ShardName, cause?: unknown): HttpError {
  const remedy = `Start a server with GCARole=${name.role} and GCAShardID=${name.shard}.`;
  const detail = cause === undefined ? '' : ` ${causeOf(cause)}`;
  return new HttpError(503, `No replica of ${describeShard(name)} answers. ${remedy}${detail}`);
}

/**
 * Asks one replica, and another as soon as that one fails or is late. The first answer wins. `call` must limit its own
 * time, because the other calls are left to end by themselves: aborting one closes its connection, and under overload
 * the new handshakes would make every call later still.
 */
export function askShard<Answer>(
  replicaTable: ReplicaTable,
  name: ShardName,
  hedgeAfterMs: number,
  call: (replica: Replica) => Promise<Answer>,
): Promise<Answer> {
  const tried = new Set<Replica>();
  const pending = new Set<Replica>();
  let timer: NodeJS.Timeout | undefined;
  let isAnswered = false;
  return new Promise((resolve, reject) => {
    const attempt = async (replica: Replica): Promise<void> => {
      pending.add(replica);
      replica.callsInFlight++;
      try {
        resolve(await call(replica));
        isAnswered = true;
        clearTimeout(timer);
      } catch (error) {
        pending.delete(replica);
        replica.wasLateOrFailed = true;
        if (!isAnswered) askNext(error);
      } finally {
        replica.callsInFlight--;
      }
    };
    const askNext = (cause?: unknown): void => {
      clearTimeout(timer);
      const replica = replicaTable.choose(name, tried);
      if (replica === undefined && pending.size === 0) return reject(unavailable(name, cause));
      // The timer is set even if no replica is left to ask, because another may register in the meantime.
      timer = setTimeout(() => {
        for (const late of pending) late.wasLateOrFailed = true;
        askNext();
      }, hedgeAfterMs);
      if (replica === undefined) return;
      tried.add(replica);
      void attempt(replica);
    };
    askNext();
  });
}
