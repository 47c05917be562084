// This node as a member of one cluster, from joining until leaving. `LocalMember` holds its copy of the Raft log,
// `MemberView` its list of the members, and `MasterCalls` its way to the master.

import { causeOf, pause } from '../base/index.ts';
import type { OutsideNode } from '../client/cluster-methods.ts';
import type { Gossip } from '../membership/gossip-driver.ts';
import { isLive, type Identity, type Member } from '../membership/member.ts';
import { Channel } from '../net/channel.ts';
import { RpcError, isRpcError, type Method } from '../net/method.ts';
import { Router, responseOf, type CallContext, type Handler } from '../net/rpc-server.ts';
import { NotLeaderError } from '../raft/errors.ts';
import { RaftNode } from '../raft/raft-node.ts';
import { RaftTransport } from '../raft/transport.ts';
import type { RaftStatus } from '../raft/types.ts';
import {
  ClusterState,
  type ClusterCommand,
  type ClusterResult,
  type Roster,
  type RosterEntry,
} from './cluster-state.ts';
import type { Admission } from './data-folder.ts';
import type { NodeContext } from './node.ts';
import { forward, openRaftChannel } from './peer-methods.ts';

/** With this many copies of each entry, any three failures leave one. */
const LOG_COPIES = 4;
/** After this much silence, Raft's messages to a node go over a new connection. */
const RAFT_SILENCE_MS = 5000;
/**
 * A report of a newer epoch expires, because the recovered nodes may fail too. Gossip repeats a true one each second.
 */
const NEWER_EPOCH_TTL_MS = 5000;

export function noMaster(cause: string): RpcError {
  return new RpcError('no-master', `The cluster has no master: ${cause}.`);
}

export class LocalMember {
  readonly router = new Router();
  readonly id: string;
  readonly node: NodeContext;
  readonly state: ClusterState;
  readonly view: MemberView;
  readonly raft: RaftNode<ClusterCommand, ClusterResult>;
  admission: Admission;
  /** While it is true nothing is committed, because this cluster of one node is about to be given up. */
  isFrozen = false;
  /** While it is true, the node does not ask to be admitted again when the roster drops it. */
  isLeaving = false;
  /** The nodes in this node's configuration that belong to another cluster. */
  otherClusters: OutsideNode[] = [];
  readonly #ending = new AbortController();
  readonly #transport: RaftTransport;
  readonly #listeners = new Set<() => void>();
  #membersKnownToRaft: readonly ClusterMember[] | undefined;
  #isChangePending = false;
  #pendingCommitCount = 0;
  #newerEpoch: { epoch: number; address: string; heardAtMs: number } | undefined;

  static async open(node: NodeContext, admission: Admission): Promise<LocalMember> {
    const state = new ClusterState();
    const view = new MemberView(state.roster, node.gossip);
    const identity = { id: node.folder.id, address: node.address };
    const transport = new RaftTransport({
      self: identity,
      addressOf: (id) => view.addressOf(id),
      connect: (peer) =>
        new Channel({
          address: peer.address,
          open: (options) => node.rpc.open(peer, openRaftChannel, {}, options),
          maxSilenceMs: RAFT_SILENCE_MS,
        }),
    });
    const opened: { self?: LocalMember } = {};
    const raft = await RaftNode.open({
      path: node.folder.logPath,
      selfId: identity.id,
      machine: state,
      send: (to, message) => transport.send(to, message),
      log: node.log,
      nameOf: (id) => view.addressOf(id) ?? id,
      onChange: () => opened.self && opened.self.#notifyChange(),
      onFatal: (error) => node.fail(error),
    });
    opened.self = new LocalMember(node, admission, { state, view, raft, transport });
    return opened.self;
  }

  private constructor(
    node: NodeContext,
    admission: Admission,
    parts: Pick<LocalMember, 'state' | 'view' | 'raft'> & { transport: RaftTransport },
  ) {
    ({ state: this.state, view: this.view, raft: this.raft } = parts);
    this.id = node.folder.id;
    this.node = node;
    this.admission = admission;
    this.#transport = parts.transport;
    this.#transport.serve(this.router, (from, message) => {
      this.view.noteAddress(from);
      this.raft.receive(from.id, message);
    });
  }

  /** Aborts when the node leaves or stops. */
  get signal(): AbortSignal {
    return this.#ending.signal;
  }

  get status(): RaftStatus {
    return this.raft.status();
  }

  get isMaster(): boolean {
    return this.status.role === 'leader';
  }

  /** This node's entry in its own copy of the roster. */
  get entry(): RosterEntry | undefined {
    return this.state.roster.get(this.id);
  }

  /** Whether every entry that this node has proposed or received is applied. */
  get isQuiescent(): boolean {
    const { isCurrent, lastIndex, appliedIndex } = this.status;
    return isCurrent && appliedIndex === lastIndex && this.#pendingCommitCount === 0;
  }

  /** The address of a member that has been through a `recover` that this node has missed. */
  get newerEpochAddress(): string | undefined {
    const report = this.#newerEpoch;
    const isFresh = report && performance.now() - report.heardAtMs < NEWER_EPOCH_TTL_MS;
    return isFresh && report.epoch > this.status.epoch ? report.address : undefined;
  }

  /** It is undefined if the last master is known to have failed, or a recovery has replaced it. */
  get master(): ClusterMember | undefined {
    const master = this.view.get(this.status.leaderId ?? '');
    return master && isLive(master) && !this.newerEpochAddress ? master : undefined;
  }

  /** Call it again when the admission has changed. */
  startGossip(): void {
    const { gossip, address } = this.node;
    const { clusterId, number, peers } = this.admission;
    const { entries } = this.state.roster;
    // A node that has received only the start of the Raft log knows more members from its admission.
    const known = entries.some(({ id }) => id === this.id) ? entries : peers;
    for (const peer of [...known, { id: this.id, address }]) this.view.noteAddress(peer);
    gossip.stop();
    gossip.start({
      clusterId,
      epoch: Math.max(this.status.epoch, 1),
      self: { id: this.id, number, address },
      known: known.filter(({ id }) => id !== this.id),
      onChange: (member) => {
        this.view.gossipChanged(member);
        this.#notifyChange();
      },
      onNewerEpoch: (epoch, heardFrom) => {
        this.#newerEpoch = { epoch, address: heardFrom, heardAtMs: performance.now() };
      },
    });
    this.#notifyChange();
  }

  /**
   * Only the master may call it. It resolves once the entry is applied here, and durable on `copies` nodes or all
   * live ones.
   */
  async commit(command: ClusterCommand, requestId?: string, copies = LOG_COPIES): Promise<ClusterResult> {
    if (this.isFrozen) throw noMaster('this node is joining another cluster');
    this.#pendingCommitCount++;
    try {
      return await this.asMaster(() => this.raft.propose(command, { requestId, copies }));
    } finally {
      this.#pendingCommitCount--;
    }
  }

  async asMaster<Result>(action: () => Promise<Result>): Promise<Result> {
    if (this.newerEpochAddress) throw noMaster('it was recovered, and this node has yet to rejoin it');
    try {
      return await action();
    } catch (error) {
      if (error instanceof NotLeaderError) throw noMaster('it changed during the request');
      // A master whose own disk has failed is replaced like any other, so the caller should wait for that.
      throw this.isMaster
        ? error
        : new RpcError('no-master', `${this.node.address} is master no more. ${causeOf(error)}`);
    }
  }

  /** The listener hears of any change of the members, the master or the applied entries. The result unsubscribes it. */
  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return (): void => {
      this.#listeners.delete(listener);
    };
  }

  /** Whether the condition came true in time. */
  async waitUntil(condition: () => boolean, timeoutMs: number): Promise<boolean> {
    const met = new AbortController();
    const stopListening = this.onChange(() => condition() && met.abort());
    const signal = AbortSignal.any([met.signal, this.signal]);
    if (!condition()) await pause(timeoutMs, signal);
    stopListening();
    return condition();
  }

  /**
   * Repeats a task until the node leaves or stops. A failed call to another node is not logged, as the next round
   * repeats it.
   */
  repeat(intervalMs: number, task: () => void | Promise<void>): void {
    const repeat = async (): Promise<void> => {
      while (await pause(intervalMs, this.signal)) {
        try {
          await task();
        } catch (error) {
          if (!(error instanceof RpcError || this.signal.aborted)) this.node.log.error(causeOf(error));
        }
      }
    };
    void repeat();
  }

  async close(): Promise<void> {
    this.#ending.abort();
    this.#listeners.clear();
    await this.raft.close().finally(() => this.#transport.close());
  }

  /**
   * Listeners run after the current call has returned, so that no part is re-entered by a change that it made itself.
   */
  #notifyChange(): void {
    if (this.#isChangePending) return;
    this.#isChangePending = true;
    queueMicrotask(() => {
      this.#isChangePending = false;
      if (this.signal.aborted) return;
      this.#updateRaftPeers();
      this.node.gossip.setEpoch(Math.max(this.status.epoch, 1));
      for (const listener of this.#listeners) listener();
    });
  }

  #updateRaftPeers(): void {
    const members = this.view.members();
    if (members === this.#membersKnownToRaft) return;
    this.#membersKnownToRaft = members;
    this.raft.setPeers(
      members.map((member) => ({
        id: member.id,
        rank: member.number,
        isLive: isLive(member),
        mayVote: !member.isLeaving,
        mayLead: !member.isLeaving,
      })),
    );
  }
}

/** How long `ml` still shows a node that has left. */
const LEFT_LISTED_MS = 10 * 60_000;

export interface ClusterMember extends RosterEntry, Pick<Member, 'state' | 'sinceMs'> {}

/** Joins the roster, which says who belongs, with gossip, which says who is alive. It tells gossip of the roster's changes. */
export class MemberView {
  readonly #roster: Roster;
  readonly #gossip: Gossip;
  readonly #removed = new Map<string, { entry: RosterEntry; atMs: number }>();
  /**
   * The latest address from any source, because Raft's messages must reach a node whose address in the roster is
   * outdated.
   */
  readonly #addresses = new Map<string, string>();
  #seenEntries: readonly RosterEntry[] = [];
  #members: ClusterMember[] | undefined;

  constructor(roster: Roster, gossip: Gossip) {
    this.#roster = roster;
    this.#gossip = gossip;
  }

  /** The roster's members, in order of admission. The array is the same one until something changes. */
  members(): readonly ClusterMember[] {
    if (this.#roster.entries !== this.#seenEntries) this.#syncWithRoster();
    this.#members ??= this.#withStates(this.#seenEntries);
    return this.#members;
  }

  get(id: string): ClusterMember | undefined {
    return this.members().find((member) => member.id === id);
  }

  /**
   * The list that users see. It adds members that have just left, and omits dead ones whose address a later member
   * has.
   */
  listed(): ClusterMember[] {
    const members = this.members();
    const removed = this.#withStates([...this.#removed.values()].map(({ entry }) => entry));
    const all = [
      ...members,
      ...removed.map((member) => ({ ...member, state: 'left' as const, isLeaving: false })),
    ];
    const isGone = ({ state }: ClusterMember): boolean => state === 'failed' || state === 'left';
    const isReplaced = (member: ClusterMember): boolean =>
      isGone(member) &&
      all.some(
        (other) => other.address === member.address && (!isGone(other) || other.number > member.number),
      );
    return all.filter((member) => !isReplaced(member)).sort((one, other) => one.number - other.number);
  }

  addressOf(id: string): string | undefined {
    return this.#addresses.get(id);
  }

  noteAddress({ id, address }: Pick<Identity, 'id' | 'address'>): void {
    this.#addresses.set(id, address);
  }

  gossipChanged(member: Member): void {
    this.noteAddress(member);
    this.#members = undefined;
  }

  forgetExpired(): void {
    for (const [id, { atMs }] of this.#removed) if (Date.now() - atMs > LEFT_LISTED_MS) this.#forget(id);
  }

  #forget(id: string): void {
    this.#removed.delete(id);
    this.#addresses.delete(id);
    this.#gossip.forget(id);
  }

  #syncWithRoster(): void {
    const before = this.#seenEntries;
    this.#seenEntries = this.#roster.entries;
    this.#members = undefined;
    for (const entry of this.#seenEntries.filter((each) => !before.includes(each))) {
      this.#removed.delete(entry.id);
      if (!this.#addresses.has(entry.id)) this.noteAddress(entry);
      this.#gossip.introduce(entry);
    }
    for (const entry of before.filter(({ id }) => !this.#roster.get(id))) {
      if (entry.isLeaving) this.#removed.set(entry.id, { entry, atMs: Date.now() });
      else this.#forget(entry.id);
    }
  }

  #withStates(entries: readonly RosterEntry[]): ClusterMember[] {
    const gossiped = new Map(this.#gossip.members().map((member) => [member.id, member]));
    return entries.map((entry) => {
      const { address = entry.address, state = 'alive', sinceMs = Date.now() } = gossiped.get(entry.id) ?? {};
      return { ...entry, address, state, sinceMs };
    });
  }
}

/** Any node takes any command, so a call that only the master can answer is forwarded to it. */
export class MasterCalls {
  readonly #self: LocalMember;
  readonly #onMaster = new Router();

  constructor(self: LocalMember) {
    this.#self = self;
    self.router.handle(forward, ({ name, json }, context) => this.#answer(name, json, context));
  }

  handle<Request, Response>(method: Method<Request, Response>, handler: Handler<Request, Response>): void {
    this.#onMaster.handle(method, handler);
    this.#self.router.handle(method, (request, context) =>
      this.#self.isMaster ? handler(request, context) : this.call(method, request, context.signal),
    );
  }

  async call<Request, Response>(
    { name }: Method<Request, Response>,
    request: Request,
    signal: AbortSignal = this.#self.signal,
  ): Promise<Response> {
    const json = JSON.stringify(request);
    const answer = this.#self.isMaster
      ? this.#answer(name, json, { signal })
      : this.#forward(name, json, signal);
    return (await answer) as Response;
  }

  async #answer(name: string, json: string, context: CallContext): Promise<unknown> {
    if (!this.#self.isMaster) throw noMaster('an election is under way');
    return responseOf(await this.#onMaster.dispatch(name, json, context));
  }

  /** The wait has no time-out of its own: it ends when the master fails or is replaced. */
  async #forward(name: string, json: string, signal: AbortSignal): Promise<unknown> {
    const self = this.#self;
    const { master } = self;
    if (!master) throw this.#explainNoMaster();
    const masterChanged = new AbortController();
    const stopListening = self.onChange(() => {
      if (self.master?.id !== master.id) masterChanged.abort(noMaster('it changed during the request'));
    });
    try {
      const options = { signal: AbortSignal.any([signal, masterChanged.signal]), timeoutMs: 0 };
      return await self.node.rpc.call(master, forward, { name, json }, options);
    } catch (error) {
      const isGone = isRpcError(
        error,
        'unreachable',
        'wrong-node',
        'wrong-secret',
        'wrong-protocol',
        'not-member',
      );
      throw isGone ? noMaster(`the last one, ${master.address}, does not answer`) : error;
    } finally {
      stopListening();
    }
  }

  #explainNoMaster(): RpcError {
    const { view, status } = this.#self;
    const lost = status.voters.filter((id) => view.get(id)?.state === 'failed');
    if (lost.length === 0 || lost.length * 2 < status.voters.length)
      return noMaster('an election is under way');
    const addresses = lost.map((id) => view.addressOf(id)).join(', ');
    return noMaster(
      `${lost.length} of its ${status.voters.length} voters are down or cut off (${addresses}). Bring them back. ` +
        'Until then files can be read with --stale. If they are lost for good, run `recover`',
    );
  }
}
