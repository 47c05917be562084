// An index server or a document server: it answers the master from one shard, and keeps itself registered.

import {
  FieldWriter,
  blockOfDocument,
  blockOfWord,
  findPostings,
  unpackDocuments,
  type StoredDocument,
} from '../../exe_src/index.ts';
import { OperationError, UsageError, causeOf, pause, type Log } from '../base/index.ts';
import type { HostAndPort } from '../net/address.ts';
import { isRpcError } from '../net/method.ts';
import { RpcClient } from '../net/rpc-client.ts';
import { Router, listen } from '../net/rpc-server.ts';
import type { ClusterKeys } from '../net/secret.ts';
import type { IndexSummary, Shard, ShardRole } from './index-files.ts';
import {
  HEARTBEAT_INTERVAL_MS,
  REFUSED,
  SERVICE_PORT_OPTIONS,
  ping,
  readDocuments,
  readPostings,
  recipientOf,
  register,
  type Registration,
} from './protocol.ts';
import { forEachYielding } from './query.ts';

const REGISTER_TIMEOUT_MS = 5000;
const LEAVE_TIMEOUT_MS = 500;

export interface ShardServerOptions {
  role: ShardRole;
  shard: number;
  index: IndexSummary;
  /** The server closes the file when it stops. */
  file: Shard;
  master: string;
  service: HostAndPort;
  advertise?: string | undefined;
  keys: Pick<ClusterKeys, 'tls'>;
  log: Log;
}

async function postingsOf(
  { file, index }: ShardServerOptions,
  words: string[],
  signal: AbortSignal,
): Promise<Buffer> {
  const reply = new FieldWriter();
  const add = (word: string): void =>
    reply.bytes(findPostings(file.block(blockOfWord(word, index).block), word));
  await forEachYielding(words, add, signal);
  return reply.take();
}

function documentsOf({ file, index }: ShardServerOptions, ids: number[]): StoredDocument[] {
  const blocks = new Set(ids.map((id) => blockOfDocument(id, index.shards).block));
  const found = new Map([...blocks].flatMap((block) => [...unpackDocuments(file.block(block), ids)]));
  return ids.map((id) => {
    const document = found.get(id);
    if (document === undefined) throw new OperationError(`Document ${id} is not in this shard.`);
    return document;
  });
}

export class ShardServer {
  port = 0;
  /** How many requests the server has answered, and how many words or documents they asked for. */
  readonly served = { requests: 0, items: 0 };
  readonly #options: ShardServerOptions;
  readonly #rpc: RpcClient;
  readonly #stopping = new AbortController();
  #closeListener = (): Promise<void> => Promise.resolve();
  #ended: Promise<void> = Promise.resolve();
  #wasAccepted = false;

  private constructor(options: ShardServerOptions) {
    this.#options = options;
    this.#rpc = new RpcClient(options.keys);
  }

  static async start(options: ShardServerOptions): Promise<ShardServer> {
    const { role, shard, index, service, keys, log } = options;
    const server = new ShardServer(options);
    const id = recipientOf(index.id, role, shard);
    const router = server.#router();
    const listener = await listen({
      ...service,
      keys,
      router,
      log,
      id: () => id,
      portOptions: SERVICE_PORT_OPTIONS,
    });
    server.port = listener.port;
    server.#closeListener = () => listener.close();
    server.#ended = server.#keepRegistered();
    server.#ended.catch(() => undefined);
    return server;
  }

  /** Resolves when the server has been told to stop, and rejects if the master refuses it. */
  get ended(): Promise<void> {
    return this.#ended;
  }

  async stop(): Promise<void> {
    if (this.#stopping.signal.aborted) return;
    this.#stopping.abort();
    await this.#register(true, AbortSignal.timeout(LEAVE_TIMEOUT_MS)).catch(() => undefined);
    this.#rpc.close();
    await this.#closeListener();
    this.#options.file.close();
  }

  #router(): Router {
    const options = this.#options;
    const router = new Router();
    const counted = <Reply>(items: unknown[], reply: Reply): Reply => {
      this.served.requests++;
      this.served.items += items.length;
      return reply;
    };
    router.handle(ping, () => null);
    if (options.role === 'index')
      router.handleStream(readPostings, async ({ words }, _body, { signal }) =>
        counted(words, await postingsOf(options, words, signal)),
      );
    else router.handle(readDocuments, ({ ids }) => counted(ids, documentsOf(options, ids)));
    return router;
  }

  #register(isLeaving: boolean, signal: AbortSignal): Promise<null> {
    const {
      index: { id, shards, wordBlocks, idLimit, documents },
      role,
      shard,
      advertise,
      master,
    } = this.#options;
    const request: Registration = {
      index: { id, shards, wordBlocks, idLimit, documents },
      role,
      shard,
      host: advertise,
      port: this.port,
      requests: this.served.requests,
      isLeaving,
      wasAccepted: this.#wasAccepted,
    };
    return this.#rpc.call({ address: master }, register, request, { signal, timeoutMs: REGISTER_TIMEOUT_MS });
  }

  /**
   * A refusal ends only a server that was never accepted. After a restart the master may hear a stray server
   * first, and that must not end all the others.
   */
  async #keepRegistered(): Promise<void> {
    const { master, log } = this.#options;
    const { signal } = this.#stopping;
    let lastState: unknown;
    while (!signal.aborted) {
      try {
        await this.#register(false, signal);
        if (lastState !== 'accepted') log.info(`Registered with the master at ${master}.`);
        this.#wasAccepted = true;
        lastState = 'accepted';
      } catch (error) {
        if (signal.aborted) return;
        if (!this.#wasAccepted && isRpcError(error, REFUSED, 'wrong-secret'))
          throw new UsageError(error.message);
        const state = isRpcError(error, REFUSED) ? 'refused' : 'waiting';
        if (state !== lastState) log.warn(`Waiting for the master at ${master}. ${causeOf(error)}`);
        lastState = state;
      }
      await pause(HEARTBEAT_INTERVAL_MS, signal);
    }
  }
}
