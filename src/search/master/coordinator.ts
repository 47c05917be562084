// The master's own work: it admits shard servers, and answers queries from them. It holds none of the index.

import { setTimeout as sleep } from 'node:timers/promises';
import { formatCount, rateLimited, type Log } from '../../base/index.ts';
import { HttpError, RpcError, type RpcClient } from '../../net/index.ts';
import { HEARTBEAT_INTERVAL_MS, REFUSED, ping, type Registration } from '../protocol.ts';
import type { Outline, ShardRole } from '../store/manifest.ts';
import { HEDGE_AFTER_MS } from './hedging.ts';
import type { Answer, Query } from './query.ts';
import { Roster, isSuspect, type ShardName } from './roster.ts';
import { answerQuery } from './searcher.ts';

/** Every live server has registered by then. Until they have, a query waits. */
const STARTING_MS = 4 * HEARTBEAT_INTERVAL_MS;
const STARTING_POLL_MS = 20;
const PING_TIMEOUT_MS = 2000;
const REFUSAL_LOG_INTERVAL_MS = 10_000;
const MAX_QUERIES_AT_ONCE = 1024;
const NO_LOG: Log = { info() {}, warn() {}, error() {} };

export interface CoordinatorOptions {
  /** If it is given, a server with another number is refused, even the first. */
  shards?: number | undefined;
  hedgeAfterMs?: number;
  log: Log;
}

export interface Status {
  /** Whether every shard has a replica. */
  ready: boolean;
  index: Pick<Outline, 'id' | 'shards' | 'documents'> | null;
  missing: ShardName[];
  servers: {
    role: ShardRole;
    shard: number;
    address: string;
    state: 'alive' | 'suspect';
    requests: number;
  }[];
}

export class Coordinator {
  readonly #options: CoordinatorOptions;
  readonly #rpc: RpcClient;
  readonly #ticks = setInterval(() => this.#tick(), HEARTBEAT_INTERVAL_MS).unref();
  readonly #startedMs = performance.now();
  readonly #logRefusal: (message: string) => void;
  /** The servers that were refused and wait, by the id of their index. */
  readonly #rivals = new Map<string, Roster>();
  #roster: Roster | undefined;
  /** Whether every shard of the roster has had a replica at one time. */
  #wasReady = false;
  #queriesInFlight = 0;

  constructor(rpc: RpcClient, options: CoordinatorOptions) {
    this.#rpc = rpc;
    this.#options = options;
    this.#logRefusal = rateLimited((message) => options.log.warn(message), REFUSAL_LOG_INTERVAL_MS);
  }

  /** Another index is taken once no server of the present one answers. */
  async admit(address: string, registration: Registration): Promise<void> {
    const { index, isLeaving } = registration;
    const { shards = index.shards, log } = this.#options;
    if (shards !== index.shards)
      this.#refuse(
        address,
        `its index has ${formatCount(index.shards, 'shard')}, and the master has GCAShards=${shards}`,
      );
    for (let roster; (roster = this.#roster)?.index.id !== index.id;) {
      if (isLeaving) return;
      if (roster && !this.#displaces(address, registration) && (await this.#isAnyAlive(roster))) {
        const describe = ({ id, shards: count }: Outline): string =>
          `index ${id}, of ${formatCount(count, 'shard')}`;
        this.#refuse(
          address,
          `it has ${describe(index)}, and the other servers have ${describe(roster.index)}`,
        );
      }
      if (this.#roster !== roster) continue;
      this.#roster = new Roster(index, log);
      this.#wasReady = false;
      this.#rivals.clear();
      log.info(
        `Serving index ${index.id}: ${formatCount(index.documents, 'document')} in ${formatCount(index.shards, 'shard')}.`,
      );
    }
    this.#roster?.hear(address, registration);
    this.#wasReady ||= this.#roster?.missing.length === 0;
  }

  async search(query: Query): Promise<Answer> {
    if (this.#queriesInFlight >= MAX_QUERIES_AT_ONCE)
      throw new HttpError(503, `The master is busy with ${MAX_QUERIES_AT_ONCE} queries. Try again.`);
    this.#queriesInFlight++;
    try {
      while (performance.now() - this.#startedMs < STARTING_MS && this.#roster?.missing.length !== 0)
        await sleep(STARTING_POLL_MS);
      const roster = this.#roster;
      if (roster === undefined)
        throw new HttpError(
          503,
          'No shard server has registered with this master. Start them with GCAMaster set to its MACE_PORT.',
        );
      const { hedgeAfterMs = HEDGE_AFTER_MS } = this.#options;
      return await answerQuery({ roster, rpc: this.#rpc, hedgeAfterMs }, query);
    } finally {
      this.#queriesInFlight--;
    }
  }

  status(): Status {
    if (this.#roster === undefined) return { ready: false, index: null, missing: [], servers: [] };
    const {
      index: { id, shards, documents },
      missing,
      replicas,
    } = this.#roster;
    const servers = replicas.map((replica): Status['servers'][number] => {
      const { role, shard, address, requests } = replica;
      return { role, shard, address, state: isSuspect(replica) ? 'suspect' : 'alive', requests };
    });
    return { ready: missing.length === 0, index: { id, shards, documents }, missing, servers };
  }

  close(): void {
    clearInterval(this.#ticks);
  }

  #tick(): void {
    for (const roster of [this.#roster, ...this.#rivals.values()]) roster?.tick();
  }

  /**
   * After a restart, the first server to call may be a stray one, and it must not keep the service down. So an index
   * that was never ready gives way to one that has a waiting server for every shard.
   */
  #displaces(address: string, registration: Registration): boolean {
    const { index, wasAccepted } = registration;
    if (this.#wasReady || !wasAccepted) return false;
    const rival = this.#rivals.get(index.id) ?? new Roster(index, NO_LOG);
    this.#rivals.set(index.id, rival);
    rival.hear(address, registration);
    return rival.missing.length === 0;
  }

  #isAnyAlive({ replicas }: Roster): Promise<boolean> {
    const pings = replicas.map((replica) =>
      this.#rpc.call(replica, ping, {}, { timeoutMs: PING_TIMEOUT_MS }),
    );
    return Promise.any(pings).then(
      () => true,
      () => false,
    );
  }

  #refuse(address: string, reason: string): never {
    this.#logRefusal(`Refused ${address}: ${reason}.`);
    throw new RpcError(
      REFUSED,
      `The master refuses this server: ${reason}. Give every server the same index and GCAShards.`,
    );
  }
}
