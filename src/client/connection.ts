// A client's connection to the cluster. It waits out elections, and switches to another member when a node fails.

import { setMaxListeners } from 'node:events';
import { formatCount, unlessAborted, type Log } from '../base/index.ts';
import { normalizeAddresses } from '../net/address.ts';
import type { HttpTokens } from '../net/http-app.ts';
import { RpcError, isRpcError, type Method, type Peer } from '../net/method.ts';
import { retry } from '../net/retry.ts';
import { RpcClient, type CallOptions } from '../net/rpc-client.ts';
import type { ClusterKeys } from '../net/secret.ts';
import type { Cluster } from '../sdfs/transfer/transfer.ts';
import { contacts, identify, type Contacts, type NodeDescription } from './cluster-methods.ts';
import { clusterAt, lastSeenMs, type KnownCluster, type KnownClusters } from './known-clusters.ts';

export const ELECTION_MAX_WAIT_MS = 15_000;

export interface ConnectOptions extends Pick<FinderOptions, 'known' | 'onSubstitute'> {
  /** One address, or several separated by commas. */
  address: string;
  keys: Pick<ClusterKeys, 'tls'>;
  signal?: AbortSignal;
  /** Makes every call a `callNode`. */
  staysWithNode?: boolean;
}

export class Connection {
  readonly rpc: RpcClient;
  /** All the addresses that the user named. */
  readonly addresses: string[];
  /** The first address that the user named. */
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
    let noMaster: unknown;
    const attempt = async (): Promise<Response> => {
      const peer = await this.member(signal);
      try {
        const response = await this.rpc.call(peer, method, request, { signal, timeoutMs });
        void finder.learnFrom(peer);
        return response;
      } catch (error) {
        if (isRpcError(error, 'no-master')) noMaster = error;
        if (isPassing(error)) finder.markFailed(peer);
        throw error;
      }
    };
    return retry({ maxWaitMs: ELECTION_MAX_WAIT_MS, signal, isPassing }, attempt).catch((error: unknown) => {
      // If any member said that there is no master, that explains the outage better than the last member's silence.
      throw isPassing(error) ? (noMaster ?? error) : error;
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
    // This is awaited because most such commands end now, and would close the connection while it is still asking.
    if (this.#options.known) await this.#finder.learnFrom(peer);
    return response;
  }

  /** Returns the member in use. This needs no master, and waits for none. */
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

// `MemberFinder` finds a member to ask: the node that is named first, or else another member of that node's cluster.
//
// A node is first asked who it is, which changes nothing, so several can be asked at once. Later calls carry the id
// that it gave, so a node that takes over its address refuses them.

/** This time-out is long enough for a write that waits until a dead holder is noticed. */
export const SILENCE_MS = 10_000;
/**
 * How long the first node has before others are asked too. If this is shorter, a distant or busy node is passed over.
 */
const HEAD_START_MS = 400;
/** The others are asked in waves, so that a large cluster costs a few connections. */
const WAVE_SIZE = 4;
const WAVE_INTERVAL_MS = 100;
/**
 * The time-out for the other nodes. If this is longer, a dead one delays the next try at a node that is about to join.
 */
const SPARE_SILENCE_MS = 3000;
/**
 * The members are asked for again this often, because a command may wait for hours while nodes join and are replaced.
 */
const RELEARN_AFTER_MS = 30_000;

/** Whether another node may do better. That includes `no-master`, as the asked node may be the one that is cut off. */
function isOutage(error: unknown): error is RpcError {
  return isRpcError(error, 'unreachable', 'wrong-node', 'not-member', 'no-master');
}

interface FinderOptions {
  rpc: RpcClient;
  /** The addresses that the user gave, in order. */
  named: string[];
  known?: KnownClusters | undefined;
  /** Called if the first member to answer is not the node that is named first. */
  onSubstitute?: ((address: string) => void) | undefined;
}

interface Answer {
  address: string;
  contacts: Contacts;
}

/**
 * Resolves with the first answer, or else with each address's error. An error that `isFinal` ends the search at once.
 */
function race(
  addresses: string[],
  headStartMs: number,
  isFinal: (address: string, error: unknown) => boolean,
  ask: (address: string, signal: AbortSignal) => Promise<Answer>,
): Promise<Answer | Map<string, unknown>> {
  const { promise, resolve } = Promise.withResolvers<Answer | Map<string, unknown>>();
  const errors = new Map<string, unknown>();
  const over = new AbortController();
  setMaxListeners(0, over.signal);
  let askedCount = 0;
  let nextWave: NodeJS.Timeout | undefined;

  const onError = (address: string, error: unknown): void => {
    if (over.signal.aborted) return;
    errors.set(address, error);
    if (errors.size === addresses.length || isFinal(address, error)) resolve(errors);
    else if (errors.size === askedCount) askWave(WAVE_SIZE, WAVE_INTERVAL_MS);
  };
  const askWave = (size: number, waitMs: number): void => {
    clearTimeout(nextWave);
    for (const address of addresses.slice(askedCount, askedCount + size)) {
      askedCount++;
      ask(address, over.signal).then(resolve, (error: unknown) => onError(address, error));
    }
    // Each wave is as large as all before it, so even 256 members are asked within a second.
    if (askedCount < addresses.length)
      nextWave = setTimeout(() => askWave(Math.max(WAVE_SIZE, askedCount), WAVE_INTERVAL_MS), waitMs);
  };

  askWave(1, headStartMs);
  return promise.finally(() => {
    clearTimeout(nextWave);
    over.abort();
  });
}

class MemberFinder {
  readonly #options: FinderOptions;
  readonly #first: string;
  readonly #closed = new AbortController();
  /** The known addresses, in the order in which to ask them. */
  #addresses: string[];
  #remembered: KnownCluster[] | undefined;
  /** Set by the first answer. From then on, members of another cluster or an earlier epoch are refused. */
  #cluster: Pick<Contacts, 'clusterId' | 'epoch'> | undefined;
  #member: Promise<Peer> | undefined;
  #peerInUse: Peer | undefined;
  #nextLearningMs = 0;

  constructor(options: FinderOptions) {
    this.#options = options;
    this.#first = options.named[0]!;
    this.#addresses = [...options.named];
  }

  get hasReachedCluster(): boolean {
    return this.#cluster !== undefined;
  }

  /** Returns the member in use. Calls that need one at the same time share the search. */
  find(): Promise<Peer> {
    this.#member ??= this.#search().catch((error: unknown) => {
      this.#member = undefined;
      throw error;
    });
    return this.#member;
  }

  /** Stops using the member. The next search begins with another one, and tries this one last. */
  markFailed(peer: Peer): void {
    if (peer !== this.#peerInUse) return;
    this.#peerInUse = undefined;
    this.#member = undefined;
    const at = this.#addresses.indexOf(peer.address) + 1;
    this.#addresses = [...this.#addresses.slice(at), ...this.#addresses.slice(0, at)];
  }

  /** Asks a node that has just answered for the members, unless they were learned lately. It never fails. */
  async learnFrom(peer: Peer): Promise<void> {
    if (performance.now() < this.#nextLearningMs) return;
    this.#nextLearningMs = performance.now() + RELEARN_AFTER_MS;
    const options = { signal: this.#closed.signal, timeoutMs: SPARE_SILENCE_MS };
    const answer = await this.#options.rpc.call(peer, contacts, {}, options).catch(() => undefined);
    if (answer && answer.clusterId === (this.#cluster ?? answer).clusterId)
      this.#learn({ address: peer.address, contacts: answer });
  }

  close(): void {
    this.#closed.abort();
  }

  async #search(): Promise<Peer> {
    const isFirstSearch = !this.hasReachedCluster;
    if (isFirstSearch) this.#addRemembered();
    const addresses = [...this.#addresses];
    const ask = async (address: string, over: AbortSignal): Promise<Answer> => {
      const signal = AbortSignal.any([over, this.#closed.signal]);
      const timeoutMs = address === addresses[0] ? SILENCE_MS : SPARE_SILENCE_MS;
      const answer = await this.#options.rpc.call({ address }, contacts, {}, { signal, timeoutMs });
      this.#checkSameCluster(address, answer);
      return { address, contacts: answer };
    };
    // A wrong secret or release at the first node is the user's mistake rather than an outage, so it ends the search.
    const isFinal = (address: string, error: unknown): boolean =>
      isFirstSearch && address === this.#first && !isOutage(error);
    const outcome = await race(addresses, isFirstSearch ? HEAD_START_MS : WAVE_INTERVAL_MS, isFinal, ask);
    if (outcome instanceof Map) throw this.#explain(outcome);
    this.#learn(outcome);
    const { address, contacts: found } = outcome;
    if (isFirstSearch && address !== this.#first) this.#options.onSubstitute?.(address);
    this.#peerInUse = { address, id: found.nodeId };
    return this.#peerInUse;
  }

  /** Finds the cluster that the user means, by the first of these addresses that is remembered. */
  #meantBy(addresses: string[]): { address: string; cluster: KnownCluster } | undefined {
    this.#remembered ??= this.#options.known?.read() ?? [];
    for (const address of addresses) {
      const cluster = clusterAt(this.#remembered, address);
      if (cluster) return { address, cluster };
    }
    return undefined;
  }

  #addRemembered(): void {
    const remembered = this.#meantBy(this.#options.named)?.cluster.addresses ?? [];
    this.#add(remembered.map(({ address }) => address));
  }

  #add(addresses: string[]): void {
    this.#addresses = [...new Set([...this.#addresses, ...addresses])];
  }

  /**
   * Returns the cluster that this address must belong to. Any cluster will do if the user named this node, and no node
   * named before it is known to be elsewhere.
   */
  #expectedAt(address: string, answer: Contacts): Pick<Contacts, 'clusterId' | 'epoch'> | undefined {
    if (this.#cluster) return this.#cluster;
    const { named } = this.#options;
    const isNamed = named.includes(address);
    const meant = this.#meantBy(isNamed ? named.slice(0, named.indexOf(address)) : named);
    if (meant === undefined) return undefined;
    const { id: clusterId, epoch } = meant.cluster;
    // The named machines may have been made a new cluster, which the node that is down joined after it was last seen.
    const hasMoved = answer.members.some(
      (member) =>
        member.address === meant.address && member.joinedMs > lastSeenMs(meant.cluster, meant.address),
    );
    return isNamed && answer.clusterId !== clusterId && hasMoved ? undefined : { clusterId, epoch };
  }

  #checkSameCluster(address: string, answer: Contacts): void {
    const expected = this.#expectedAt(address, answer) ?? answer;
    if (answer.clusterId !== expected.clusterId)
      throw new RpcError('wrong-node', `${address} answers, but it belongs to another cluster.`);
    // Nodes that `recover` gave up may still elect a master among themselves, and what they write will be dropped.
    if (answer.epoch < expected.epoch)
      throw new RpcError('wrong-node', `${address} answers, but it has missed the cluster's recovery.`);
  }

  /** No address is forgotten, since the node that was asked may be the one that is cut off. */
  #learn({ address, contacts: found }: Answer): void {
    this.#cluster = { clusterId: found.clusterId, epoch: Math.max(found.epoch, this.#cluster?.epoch ?? 0) };
    this.#nextLearningMs = performance.now() + RELEARN_AFTER_MS;
    this.#add(found.members.filter(({ isAlive }) => isAlive).map((member) => member.address));
    this.#options.known?.remember(found, address);
  }

  /**
   * Chooses the error to report. That of a named node still looking for its cluster goes first, as waiting may help.
   */
  #explain(errors: Map<string, unknown>): unknown {
    if (!this.hasReachedCluster && !isOutage(errors.get(this.#first))) return errors.get(this.#first);
    const awaited = this.#options.named.map((address) => errors.get(address));
    const error = awaited.find((each) => isRpcError(each, 'no-master')) ?? errors.get(this.#first);
    if (!isOutage(error)) return new RpcError('unreachable', 'No member of the cluster answers any more.');
    if (errors.size === 1) return error;
    const informative = [...errors.values()].find(
      (each) => each !== error && isRpcError(each, 'wrong-node', 'wrong-secret', 'wrong-protocol'),
    ) as RpcError | undefined;
    error.message += ` ${formatCount(errors.size - 1, 'other node')} could not stand in.`;
    if (informative) error.message += ` ${informative.message}`;
    return error;
  }
}

/** What a service on a node's HTTP port is given in place of a `Connection`. */
export interface HttpServiceContext {
  /** Calls this node, and waits out an election. */
  readonly cluster: Cluster;
  /** Where `cluster.rpc` reaches this node, for calls that must not wait. */
  readonly address: string;
  /** The port checks no token by itself: each service asks `accessOf(tokens, request.raw)`. */
  readonly tokens: HttpTokens;
  readonly log: Log;
}
