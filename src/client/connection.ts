// A command's line to the cluster. It waits out elections, and outlives any one node.

import { unlessAborted } from '../base/index.ts';
import {
  RpcClient,
  isRpcError,
  normalizeAddresses,
  retry,
  type CallOptions,
  type ClusterKeys,
  type Method,
  type Peer,
} from '../net/index.ts';
import { identify, type NodeDescription } from './cluster-methods.ts';
import { MemberFinder, SILENCE_MS, isOutage, type FinderOptions } from './member-finder.ts';

export const ELECTION_MAX_WAIT_MS = 15_000;

export interface ConnectOptions extends Pick<FinderOptions, 'known' | 'onSubstitute'> {
  /** One or more, with commas. */
  address: string;
  keys: Pick<ClusterKeys, 'tls'>;
  signal?: AbortSignal;
  /** Makes every call a `callNode`. */
  staysWithNode?: boolean;
}

export class Connection {
  readonly rpc: RpcClient;
  /** All that the user named. */
  readonly addresses: string[];
  /** The first of them. */
  readonly address: string;
  readonly keys: ConnectOptions['keys'];
  readonly #options: ConnectOptions;
  readonly #finder: MemberFinder;

  constructor(options: ConnectOptions) {
    const { address, keys, known, onSubstitute } = options;
    this.addresses = normalizeAddresses(address);
    this.address = this.addresses[0]!;
    this.rpc = new RpcClient(keys);
    this.keys = keys;
    this.#options = options;
    this.#finder = new MemberFinder({ rpc: this.rpc, named: this.addresses, known, onSubstitute });
  }

  /** Any member may answer, and more than one may be asked, so the request must be safe to repeat. */
  call<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    options: CallOptions = {},
  ): Promise<Response> {
    if (this.#options.staysWithNode) return this.callNode(method, request, options);
    const { signal = this.#options.signal, timeoutMs = SILENCE_MS } = options;
    const finder = this.#finder;
    // Until some member has answered, silence is more likely a wrong address than an outage.
    const isPassing = (error: unknown): boolean =>
      finder.hasReachedCluster
        ? isOutage(error) || isRpcError(error, 'wrong-secret')
        : isRpcError(error, 'no-master');
    return retry({ maxWaitMs: ELECTION_MAX_WAIT_MS, signal, isPassing }, async () => {
      const peer = await this.member(signal);
      try {
        const response = await this.rpc.call(peer, method, request, { signal, timeoutMs });
        void finder.learnFrom(peer);
        return response;
      } catch (error) {
        if (isPassing(error)) finder.passOver(peer);
        throw error;
      }
    });
  }

  /** Only the node that the user named first may answer. */
  async callNode<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    options: CallOptions = {},
  ): Promise<Response> {
    const { signal = this.#options.signal, timeoutMs = SILENCE_MS } = options;
    const peer = { address: this.address };
    const response = await retry({ maxWaitMs: ELECTION_MAX_WAIT_MS, signal }, () =>
      this.rpc.call(peer, method, request, { signal, timeoutMs }),
    );
    // Most such commands end with this answer, and would close the connection on a question that is under way.
    if (this.#options.known) await this.#finder.learnFrom(peer);
    return response;
  }

  /** The member in use. It needs no master, and waits for none. */
  member(signal: AbortSignal | undefined = this.#options.signal): Promise<Peer> {
    return unlessAborted(this.#finder.find(), signal);
  }

  /** Describes the member in use. If there is none, the named node will do even though it is in no cluster. */
  async identifyAny(): Promise<{ address: string; node: NodeDescription }> {
    const peer = await this.member().catch((error: unknown) => {
      if (isRpcError(error, 'not-member', 'no-master')) return { address: this.address };
      throw error;
    });
    const options = { signal: this.#options.signal, timeoutMs: SILENCE_MS };
    return { address: peer.address, node: await this.rpc.call(peer, identify, {}, options) };
  }

  close(): void {
    this.#finder.close();
    this.rpc.close();
  }
}

export function connect(options: ConnectOptions): Connection {
  return new Connection(options);
}
