// This server's replica of its partition. It keeps the Raft log open, through a full disk too, and has a
// `PartitionLeader` for as long as it leads.

import { randomBytes } from 'node:crypto';
import { causeOf, isDiskFull, type Log } from '../base/index.ts';
import type { Caller } from '../net/channel.ts';
import { isRpcError } from '../net/method.ts';
import type { Router } from '../net/rpc-server.ts';
import { DamagedLogError, NotLeaderError } from '../raft/errors.ts';
import { Leadership, termNumberOf, type LeaderTerm } from '../raft/leader-term.ts';
import { RaftNode } from '../raft/raft-node.ts';
import type { RaftTransport } from '../raft/transport.ts';
import type { RaftPeer } from '../raft/types.ts';
import { voterCountFor } from '../raft/voter-policy.ts';
import type { Command, Outcome } from './changes.ts';
import { replicaNumberOf, type DataFolder } from './data-folder.ts';
import type { ServerPosition } from './layout.ts';
import { TIMINGS } from './limits.ts';
import { checkpoint, describeReplica, diskFull, notLeader, type ReplicaInfo } from './methods.ts';
import type { PartitionClient } from './partition-client.ts';
import { PartitionLeader, routeToLeader, type LeaderLog } from './partition-leader.ts';
import { PartitionState } from './partition-state.ts';

const TICK_MS = 100;
const TICKS_BETWEEN_PROBES = 10;
/** The log begins with one voter. Until it has this many, one death could stop it. */
const FIRST_VOTERS = 3;
/** This many voters are left while a replica with an empty folder is refilled. Each change is still on two disks. */
const FEWEST_VOTERS = 2;
const FOUNDING_TERM = 1;
const SQLITE_BUSY = 5;
/** SQLITE_FULL, and SQLITE_IOERR_WRITE, which is how a quota or a limit on the size of files shows. */
const SQLITE_REFUSED_WRITES = [13, 778];

export interface ReplicaOptions {
  position: ServerPosition;
  folder: DataFolder;
  peers: Peers;
  transport: RaftTransport;
  clientOf(partition: number): PartitionClient;
  log: Log;
}

interface OpenLog {
  raft: RaftNode<Command, Outcome>;
  state: PartitionState;
  /** It is set once a write has failed for want of space. The log is then opened afresh when there is some. */
  isFull: boolean;
  isFounded: boolean;
  toldPeers: string;
}

function sqliteCodeOf(error: unknown): number {
  return ((error as Error).cause as { errcode?: number } | undefined)?.errcode ?? 0;
}

export class PartitionReplica {
  readonly #options: ReplicaOptions;
  readonly #failure = Promise.withResolvers<never>();
  /** Resolves when it first leads, or finds that its disk is too full to. */
  readonly #started = Promise.withResolvers<void>();
  readonly #leadership: Leadership<PartitionLeader>;
  #open!: OpenLog;
  #timer: NodeJS.Timeout | undefined;
  #tickCount = 0;
  #hasRoom = true;
  #reopening: Promise<void> | undefined;

  /** A partition's only replica is ready when this resolves. Several need each other first. */
  static async start(options: ReplicaOptions): Promise<PartitionReplica> {
    const { folder } = options;
    const replica = new PartitionReplica(options);
    await replica.#openLog().catch((error: unknown) => {
      if (error instanceof DamagedLogError)
        throw folder.damaged(`log.sqlite cannot be read (${causeOf(error.cause)})`);
      throw sqliteCodeOf(error) === SQLITE_BUSY ? folder.unusable('another server is using it') : error;
    });
    try {
      folder.adopt(replica.#open.raft.status().epoch === 0);
      replica.#timer = setInterval(() => replica.#tick(), TICK_MS);
      replica.#tick();
      if (options.position.replicaCount === 1)
        await Promise.race([replica.#started.promise, replica.failure]);
    } catch (error) {
      await replica.close();
      throw error;
    }
    return replica;
  }

  private constructor(options: ReplicaOptions) {
    this.#options = options;
    this.#leadership = new Leadership({
      log: options.log,
      leadingTerm: () => this.#leadingTerm(),
      begin: (term) => this.#beginLeading(term),
      notLeader: () => this.#refusal(),
    });
    this.#failure.promise.catch(() => undefined);
  }

  /** Rejects when the log has failed for good. */
  get failure(): Promise<never> {
    return this.#failure.promise;
  }

  get state(): PartitionState {
    return this.#open.state;
  }

  get isLeader(): boolean {
    return this.#leadership.current !== undefined;
  }

  get isVoter(): boolean {
    return this.#open.raft.status().voters.includes(this.#options.folder.id);
  }

  get isDiskFull(): boolean {
    return this.#open.isFull || !this.#hasRoom;
  }

  route(router: Router): void {
    routeToLeader(router, () => this.#leadership.require());
    router.handle(describeReplica, () => this.#info());
    this.#options.transport.serve(router, (from, message) => this.#open.raft.receive(from.id, message));
    router.handle(checkpoint, async () => {
      const open = this.#open;
      if (this.isDiskFull) throw this.#diskFull();
      await open.raft.compact().catch((error: unknown) => {
        throw open.isFull ? this.#diskFull() : error;
      });
      return null;
    });
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.#reopening;
    this.#leadership.stop();
    await this.#open.raft.close();
  }

  async #openLog(): Promise<void> {
    const { position, folder, transport, log } = this.#options;
    const state = new PartitionState(position);
    const raft = await RaftNode.open({
      path: folder.logPath,
      selfId: folder.id,
      machine: state,
      send: (to, message) => transport.send(to, message),
      log,
      nameOf: (id) => `replica ${replicaNumberOf(id)}`,
      onChange: () => this.#leadership.update(),
      onFatal: (error) => this.#onLogFailure(error),
    });
    this.#leadership.resign();
    this.#open = { raft, state, isFull: false, isFounded: false, toldPeers: '' };
  }

  #info(): ReplicaInfo {
    const { raft, isFounded } = this.#open;
    return {
      id: this.#options.folder.id,
      hasLog: isFounded || raft.status().epoch > 0,
      hasRoom: !this.isDiskFull,
    };
  }

  #tick(): void {
    const { position, folder, peers } = this.#options;
    const open = this.#open;
    try {
      this.#hasRoom = folder.hasRoom();
      if (open.isFull && ++this.#tickCount % TICKS_BETWEEN_PROBES === 0) this.#reopenIfPossible();
    } catch (error) {
      return this.#failure.reject(folder.unusable(causeOf(error)));
    }
    peers.poll();
    const own = this.#info();
    if (position.replica === 1 && !own.hasLog && peers.areAllNew) {
      open.isFounded = true;
      // Only a failure of the log makes it fail, and that is reported by itself.
      open.raft
        .found([{ type: 'found', identity: randomBytes(9).toString('base64url') }])
        .catch(() => undefined);
    }
    const raftPeers = peers.forRaft(own, open.raft.status().voters);
    if (JSON.stringify(raftPeers) === open.toldPeers) return;
    open.toldPeers = JSON.stringify(raftPeers);
    open.raft.setPeers(raftPeers);
  }

  #leadingTerm(): number | undefined {
    const { replicaCount } = this.#options.position;
    const currentNumber = this.#leadership.current?.term.number;
    // With no other replica to take over, what is in memory stays true while the disk is full, and can still be read.
    if (this.#open.isFull) return replicaCount === 1 ? currentNumber : undefined;
    const status = this.#open.raft.status();
    const isFounding = status.term === FOUNDING_TERM && currentNumber === undefined;
    const neededVoters = Math.min(isFounding ? FIRST_VOTERS : FEWEST_VOTERS, voterCountFor(replicaCount));
    if (status.role !== 'leader' || !status.isCurrent || status.voters.length < neededVoters)
      return undefined;
    const number = termNumberOf(status);
    // One Raft term can have a second `PartitionLeader`, which must wait until all that the first proposed is applied.
    return number === currentNumber || status.appliedIndex >= status.lastIndex ? number : undefined;
  }

  #beginLeading(term: LeaderTerm): PartitionLeader {
    const { state } = this.#open;
    const { clientOf } = this.#options;
    this.#started.resolve();
    return new PartitionLeader({ term, state, log: this.#leaderLog(this.#open), clientOf, timings: TIMINGS });
  }

  #leaderLog(open: OpenLog): LeaderLog {
    const explain = (error: unknown): never => {
      throw open.isFull || error instanceof NotLeaderError ? this.#refusal() : error;
    };
    return {
      propose: (command) => open.raft.propose(command).catch(explain),
      confirm: () =>
        open.raft.confirmLeadership().catch((error) => (open.isFull ? undefined : explain(error))),
      checkRoom: () => {
        if (this.isDiskFull) throw this.#diskFull();
      },
      isWritable: () => !open.isFull,
    };
  }

  #onLogFailure(error: Error): void {
    if (!SQLITE_REFUSED_WRITES.includes(sqliteCodeOf(error)) && !isDiskFull(error.cause)) {
      this.#leadership.stop();
      return this.#failure.reject(error);
    }
    this.#open.isFull = true;
    this.#started.resolve();
    this.#options.log.error(`${error.message} This server takes no changes until its disk has room.`);
    this.#leadership.update();
  }

  #reopenIfPossible(): void {
    if (this.#reopening || !this.#hasRoom || !this.#options.folder.canLogGrow()) return;
    this.#options.log.info('The disk has room again.');
    this.#reopening = this.#open.raft
      .close()
      .then(() => this.#openLog())
      .catch((error: Error) => this.#onLogFailure(error))
      .finally(() => {
        this.#reopening = undefined;
      });
  }

  #refusal(): Error {
    const { replicaCount } = this.#options.position;
    if (this.#open.isFull && replicaCount === 1) return this.#diskFull();
    if (this.#open.isFull) return notLeader('the disk of a replica is full');
    const { epoch, leaderId } = this.#open.raft.status();
    if (epoch === 0) return notLeader(`a new partition begins when all its ${replicaCount} replicas are up`);
    const leader = leaderId === undefined ? undefined : replicaNumberOf(leaderId);
    return notLeader('it has no leader, which takes a majority of its replicas', leader);
  }

  #diskFull(): Error {
    const { position, folder } = this.#options;
    return diskFull(
      `The disk of partition ${position.partition} is full. Free some space for ${folder.path}.`,
    );
  }
}

interface Peer {
  number: number;
  channel: Caller;
  /** Its latest answer since this server started. */
  info?: ReplicaInfo;
  /** It is unknown until the peer has been asked. */
  isLive?: boolean;
  isAsked: boolean;
}

/** The other replicas of this partition: the id of each, and whether it answers. */
export class Peers {
  readonly #peers: Peer[];
  readonly #log: Log;

  /**
   * The channels are by replica number. They carry nothing else, so that no large answer makes a peer seem to be
   * away.
   */
  constructor(channels: Map<number, Caller>, log: Log) {
    this.#peers = [...channels].map(([number, channel]) => ({ number, channel, isAsked: false }));
    this.#log = log;
  }

  /** A replica that is away may hold the partition's data, so a new log begins only when all say that they have none. */
  get areAllNew(): boolean {
    return this.#peers.every(({ isLive, info }) => isLive && info?.hasLog === false);
  }

  /** A replica that has come back with an empty folder has a new id, and its old one is left out. */
  forRaft(own: ReplicaInfo, voters: string[]): RaftPeer[] {
    const peerOf = (id: string, isLive: boolean, mayLead: boolean): RaftPeer => ({
      id,
      rank: -replicaNumberOf(id),
      isLive,
      mayVote: true,
      mayLead,
    });
    const others = this.#peers.flatMap(({ number, info, isLive = true }) => {
      const ids = info ? [info.id] : voters.filter((id) => replicaNumberOf(id) === number);
      return ids.map((id) => peerOf(id, isLive, info?.hasRoom ?? true));
    });
    return [peerOf(own.id, true, own.hasRoom), ...others];
  }

  poll(): void {
    for (const peer of this.#peers) if (!peer.isAsked) void this.#ask(peer);
  }

  async #ask(peer: Peer): Promise<void> {
    peer.isAsked = true;
    try {
      peer.info = await peer.channel.call(describeReplica, {});
      if (!peer.isLive) this.#log.info(`Replica ${peer.number} answers.`);
      peer.isLive = true;
    } catch (error) {
      const cause = error instanceof Error ? error.message : String(error);
      const level = isRpcError(error, 'unreachable') && peer.isLive === undefined ? 'info' : 'warn';
      if (peer.isLive !== false) this.#log[level](`Replica ${peer.number} is away. ${cause}`);
      peer.isLive = false;
    }
    peer.isAsked = false;
  }
}
