// The search master. It has a port for shard servers, which it admits, and a port for clients, whose queries it
// answers from those servers. It holds none of the index itself.

import { isIPv4 } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { KIB, formatCount, rateLimited, type Log } from '../base/index.ts';
import { formatAddress, type HostAndPort } from '../net/address.ts';
import { HttpError, createHttpApp, listenHttp } from '../net/http-app.ts';
import { RpcError } from '../net/method.ts';
import { RpcClient } from '../net/rpc-client.ts';
import { Router, listen } from '../net/rpc-server.ts';
import type { ClusterKeys } from '../net/secret.ts';
import type { IndexSummary, ShardRole } from './index-files.ts';
import {
  HEARTBEAT_INTERVAL_MS,
  REFUSED,
  SERVICE_PORT_OPTIONS,
  ping,
  register,
  type Registration,
} from './protocol.ts';
import type { Answer, Query } from './query.ts';
import { HEDGE_AFTER_MS, ReplicaTable, isSuspect, type ShardName } from './replicas.ts';
import { addRoutes } from './routes.ts';
import { answerQuery } from './searcher.ts';

/** The longest query fits in this even if every byte is written as an XML entity. */
const MAX_BODY_BYTES = 64 * KIB;

export interface MasterOptions extends CoordinatorOptions {
  service: HostAndPort;
  http: HostAndPort;
  /** What clients may call this machine, beside its own name and its addresses. */
  hostNames?: string[];
  keys: Pick<ClusterKeys, 'tls'>;
}

export interface Master {
  port: number;
  httpPort: number;
  stop(): Promise<void>;
}

/** A socket that takes both kinds of address spells an IPv4 one as IPv6. */
function plainHost(host: string): string {
  const inner = host.replace(/^::ffff:/, '');
  return isIPv4(inner) ? inner : host;
}

export async function startMaster(options: MasterOptions): Promise<Master> {
  const { service, http, hostNames = [], keys, log } = options;
  const app = await createHttpApp({
    bodyLimitBytes: MAX_BODY_BYTES,
    hostNames: [http.host, ...hostNames],
    log,
  });
  const rpc = new RpcClient(keys);
  const coordinator = new Coordinator(rpc, options);
  const router = new Router();
  router.handle(register, async (registration, { callerHost = '' }) => {
    const { host = plainHost(callerHost), port } = registration;
    await coordinator.admit(formatAddress({ host, port }), registration);
    return null;
  });
  addRoutes(app, coordinator);
  const listener = await listen({ ...service, keys, router, log, portOptions: SERVICE_PORT_OPTIONS });
  const stop = async (): Promise<void> => {
    coordinator.close();
    await Promise.all([app.close(), listener.close()]);
    rpc.close();
  };
  try {
    const httpPort = await listenHttp(app, http, { port: 'HTTP_PORT or --http-port', bind: '--http-bind' });
    return { port: listener.port, httpPort, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** Every live server registers within this time of the master's start. Until then, a query waits for missing shards. */
const STARTING_MS = 4 * HEARTBEAT_INTERVAL_MS;
const STARTING_POLL_MS = 20;
const PING_TIMEOUT_MS = 2000;
const REFUSAL_LOG_INTERVAL_MS = 10_000;
const MAX_QUERIES_AT_ONCE = 1024;
const NO_LOG: Log = { info() {}, warn() {}, error() {} };

export interface CoordinatorOptions {
  /** If it is given, any server whose index has another number of shards is refused, even the first to register. */
  shards?: number | undefined;
  hedgeAfterMs?: number;
  log: Log;
}

export interface Status {
  /** Whether every shard has a replica. */
  ready: boolean;
  index: Pick<IndexSummary, 'id' | 'shards' | 'documents'> | null;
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
  /** The servers that were refused and keep registering, by the id of their index. */
  readonly #waitingIndexes = new Map<string, ReplicaTable>();
  #replicaTable: ReplicaTable | undefined;
  /** Whether every shard of the index has had a replica at one time. */
  #wasReady = false;
  #queriesInFlight = 0;

  constructor(rpc: RpcClient, options: CoordinatorOptions) {
    this.#rpc = rpc;
    this.#options = options;
    this.#logRefusal = rateLimited((message) => options.log.warn(message), REFUSAL_LOG_INTERVAL_MS);
  }

  /** The master switches to another index only when no server of the present one answers. */
  async admit(address: string, registration: Registration): Promise<void> {
    const { index, isLeaving } = registration;
    const { shards = index.shards, log } = this.#options;
    if (shards !== index.shards)
      this.#refuse(
        address,
        `its index has ${formatCount(index.shards, 'shard')}, and the master has GCAShards=${shards}`,
      );
    while (this.#replicaTable?.index.id !== index.id) {
      if (isLeaving) return;
      const replicaTable = this.#replicaTable;
      if (
        replicaTable &&
        !this.#shouldSwitchIndex(address, registration) &&
        (await this.#isAnyAlive(replicaTable))
      ) {
        const describe = ({ id, shards: count }: IndexSummary): string =>
          `index ${id}, of ${formatCount(count, 'shard')}`;
        this.#refuse(
          address,
          `it has ${describe(index)}, and the other servers have ${describe(replicaTable.index)}`,
        );
      }
      // Another registration may have switched the index while the servers were pinged.
      if (this.#replicaTable !== replicaTable) continue;
      this.#replicaTable = new ReplicaTable(index, log);
      this.#wasReady = false;
      this.#waitingIndexes.clear();
      log.info(
        `Serving index ${index.id}: ${formatCount(index.documents, 'document')} in ${formatCount(index.shards, 'shard')}.`,
      );
    }
    this.#replicaTable?.recordHeartbeat(address, registration);
    this.#wasReady ||= this.#replicaTable?.missing.length === 0;
  }

  async search(query: Query): Promise<Answer> {
    if (this.#queriesInFlight >= MAX_QUERIES_AT_ONCE)
      throw new HttpError(503, `The master is busy with ${MAX_QUERIES_AT_ONCE} queries. Try again.`);
    this.#queriesInFlight++;
    try {
      while (performance.now() - this.#startedMs < STARTING_MS && this.#replicaTable?.missing.length !== 0)
        await sleep(STARTING_POLL_MS);
      const replicaTable = this.#replicaTable;
      if (replicaTable === undefined)
        throw new HttpError(
          503,
          'No shard server has registered with this master. Start them with GCAMaster set to its MACE_PORT.',
        );
      const { hedgeAfterMs = HEDGE_AFTER_MS } = this.#options;
      return await answerQuery({ replicaTable, rpc: this.#rpc, hedgeAfterMs }, query);
    } finally {
      this.#queriesInFlight--;
    }
  }

  status(): Status {
    if (this.#replicaTable === undefined) return { ready: false, index: null, missing: [], servers: [] };
    const {
      index: { id, shards, documents },
      missing,
      replicas,
    } = this.#replicaTable;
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
    for (const replicaTable of [this.#replicaTable, ...this.#waitingIndexes.values()]) replicaTable?.tick();
  }

  /**
   * After a restart, the first server to call may be a stray one, and it must not keep the service down. So an index
   * that was never ready gives way to one that has a waiting server for every shard.
   */
  #shouldSwitchIndex(address: string, registration: Registration): boolean {
    const { index, wasAccepted } = registration;
    if (this.#wasReady || !wasAccepted) return false;
    const waiting = this.#waitingIndexes.get(index.id) ?? new ReplicaTable(index, NO_LOG);
    this.#waitingIndexes.set(index.id, waiting);
    waiting.recordHeartbeat(address, registration);
    return waiting.missing.length === 0;
  }

  #isAnyAlive({ replicas }: ReplicaTable): Promise<boolean> {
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
