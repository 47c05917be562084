// A command's line to the cluster. It waits out elections, and outlives the node that it began with.

import {
  RpcClient,
  isRpcError,
  normalizeAddress,
  persist,
  type CallOptions,
  type ClusterKeys,
  type Method,
  type Peer,
} from '../net/index.ts';
import { members } from './cluster-methods.ts';

export const ELECTION_PATIENCE_MS = 15_000;
/** Long enough for a write that waits until a dead holder is noticed. */
const SILENCE_MS = 10_000;
/** A command may wait for hours, while nodes come back, join and are replaced. */
const RELEARN_AFTER_MS = 30_000;

export interface ConnectOptions {
  address: string;
  keys: Pick<ClusterKeys, 'tls'>;
  signal?: AbortSignal;
}

export class Connection {
  readonly rpc: RpcClient;
  /** Of the node that the user named. */
  readonly address: string;
  readonly keys: ConnectOptions['keys'];
  readonly #signal: AbortSignal | undefined;
  /** The first is the one in use. */
  #peers: Peer[];
  #hasAnswered = false;
  #nextLearningMs = 0;

  constructor({ address, keys, signal }: ConnectOptions) {
    this.address = normalizeAddress(address);
    this.rpc = new RpcClient(keys);
    this.keys = keys;
    this.#signal = signal;
    this.#peers = [{ address: this.address }];
  }

  /** Any member may answer, and more than one may be asked, so the request must be safe to repeat. */
  call<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    options: CallOptions = {},
  ): Promise<Response> {
    const { signal = this.#signal, timeoutMs = SILENCE_MS } = options;
    const isPassing = (error: unknown): boolean =>
      isRpcError(error, 'no-master') ||
      (this.#hasAnswered && isRpcError(error, 'unreachable', 'wrong-node', 'not-member'));
    return persist({ patienceMs: ELECTION_PATIENCE_MS, signal, isPassing }, async () => {
      const [peer = { address: this.address }] = this.#peers;
      try {
        const response = await this.rpc.call(peer, method, request, { signal, timeoutMs });
        this.#learnMembers(peer);
        return response;
      } catch (error) {
        if (isRpcError(error, 'no-master')) this.#learnMembers(peer);
        // A node that knows no master may be the one that is cut off.
        if (isPassing(error) && this.#peers[0] === peer) this.#peers = [...this.#peers.slice(1), peer];
        throw error;
      }
    });
  }

  /** Only the node that the user named may answer. */
  callNode<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    options: CallOptions = {},
  ): Promise<Response> {
    const { signal = this.#signal, timeoutMs = SILENCE_MS } = options;
    return persist({ patienceMs: ELECTION_PATIENCE_MS, signal }, () =>
      this.rpc.call({ address: this.address }, method, request, { signal, timeoutMs }),
    );
  }

  close(): void {
    this.rpc.close();
  }

  #learnMembers(peer: Peer): void {
    this.#hasAnswered = true;
    if (performance.now() < this.#nextLearningMs) return;
    this.#nextLearningMs = performance.now() + RELEARN_AFTER_MS;
    this.rpc.call(peer, members, {}).then(
      // None is forgotten, since the node that was asked may be the one that is cut off.
      (listed) => {
        for (const { nodeId: id, address } of listed.filter(({ state }) => state === 'alive')) {
          const known = this.#peers.find((other) => other.address === address);
          if (!known) this.#peers.push({ id, address });
          else if (known.id !== undefined) known.id = id;
        }
      },
      // The others are only spares.
      () => undefined,
    );
  }
}

export function connect(options: ConnectOptions): Connection {
  return new Connection(options);
}
