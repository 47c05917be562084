// Raft's rules, as a pure state machine: events and the time go in, and effects come out. Read from the top,
// `Consensus` routes each event and moves between roles, terms and epochs; `Election` campaigns and votes; and
// `Follower` takes a leader's entries and snapshots. What a leader does is in leader.ts.

import { OperationError, causeOf, formatSize } from '../base/index.ts';
import type { PieceRestoration } from './applier.ts';
import { Compaction } from './compaction.ts';
import { Core, EntryLog, type ConsensusOptions } from './core.ts';
import { NotLeaderError } from './errors.ts';
import { LeadershipTransfer, Leader, PendingRequests } from './leader.ts';
import {
  requireKnownKind,
  type Body,
  type BodyOf,
  type Lineage,
  type Message,
  type Snapshot,
} from './messages.ts';
import type { Effects, Event, Request, Write } from './protocol.ts';
import { byPrecedence } from './voter-policy.ts';
import type { RaftPeer, RaftStatus } from './types.ts';

export class Consensus {
  readonly #core: Core;
  readonly #election: Election;
  readonly #compaction: Compaction;
  readonly #leadershipTransfer: LeadershipTransfer;
  readonly #pending: PendingRequests;
  #leader: Leader | undefined;
  #follower: Follower | undefined;
  #lastStepAtMs: number | undefined;
  #commitSaveAtMs = Infinity;
  /** The highest commit index that a leader has announced since this replica started, or 0 if none has. */
  #announcedIndex = 0;

  constructor(options: ConsensusOptions) {
    this.#core = new Core(options);
    this.#election = new Election(this.#core);
    this.#compaction = new Compaction(this.#core);
    this.#leadershipTransfer = new LeadershipTransfer(this.#core);
    this.#pending = new PendingRequests(this.#core);
  }

  /** Events that are given in one step share their disk write and their messages. */
  step(events: Event[], nowMs: number): Effects {
    const core = this.#core;
    core.clockMs += Math.min(nowMs - (this.#lastStepAtMs ?? nowMs), core.settings.heartbeatMs);
    this.#lastStepAtMs = nowMs;
    for (const event of events) this.#handle(event);

    if (this.#leader && !this.#leader.hasQuorum)
      this.#becomeFollower('a majority of the voters is not answering');
    if (!this.#leader && this.#election.advance()) this.#becomeLeader();
    this.#leader?.maybeCommit();
    const hasBacklog = this.applyCommitted();
    if (this.#leader) this.#lead(this.#leader);
    if (this.#follower?.term !== core.state.term) this.#follower = undefined;
    this.#follower?.reply();
    this.#leadershipTransfer.observe(this.#election.leaderId);
    if (!this.#follower?.isReceivingSnapshot)
      this.#compaction.advance(this.#leader?.isFollowerCatchingUp ?? false);
    const write = this.#takeWrite();
    return { ...core.takeOutput(), write, wakeAfterMs: hasBacklog ? 0 : core.settings.tickMs };
  }

  /** Applies one batch, and says whether more waits. A driver calls it before the first step, until it is false. */
  applyCommitted(): boolean {
    const core = this.#core;
    const { applier, log, state, settings } = core;
    for (const entry of log.slice(applier.appliedIndex + 1, state.commitIndex, settings.batchBytes)) {
      const index = applier.appliedIndex + 1;
      const callResult = applier.applyNext(entry, log.configurationAt(index).epoch);
      if ('error' in callResult)
        core.logLine(`Entry ${index} could not be applied: ${causeOf(callResult.error)}`, 'error');
      this.#pending.noteApplied(index, callResult);
    }
    return applier.appliedIndex < state.commitIndex;
  }

  /** What is left to save at a clean stop, once the write under way has ended. No step may follow. */
  lastWrite(): Write | undefined {
    this.#core.writeBuffer.finishWrite();
    this.#commitSaveAtMs = 0;
    return this.#takeWrite();
  }

  status(): RaftStatus {
    const { state, log, voters, applier } = this.#core;
    const currentIndex = this.#leader?.startIndex ?? this.#announcedIndex;
    return {
      role: this.#leader ? 'leader' : this.#election.isCandidate ? 'candidate' : 'follower',
      leaderId: this.#election.leaderId,
      term: state.term,
      epoch: state.lineage?.epoch ?? 0,
      voters: [...voters],
      logEpoch: log.configuration.epoch,
      lastTerm: log.lastTerm,
      lastIndex: log.lastIndex,
      commitIndex: state.commitIndex,
      appliedIndex: applier.appliedIndex,
      isCurrent: state.isFilled && currentIndex > 0 && applier.appliedIndex >= currentIndex,
    };
  }

  #handle(event: Event): void {
    if (event.type === 'message') this.#receive(event.from, event.message);
    else if (event.type === 'written') this.#core.writeBuffer.finishWrite();
    else if (event.type === 'peers') this.#setPeers(event.peers);
    else if (event.type === 'begin') this.#beginEpoch(event);
    else if (event.type === 'compact') this.#compaction.request(event.callId);
    else if (!this.#leader)
      this.#core.settle(event.callId, { error: new NotLeaderError(this.#election.leaderId) });
    else if (event.type === 'confirm') this.#pending.confirm(event.callId, this.#leader);
    else if (event.type === 'transfer')
      this.#leadershipTransfer.request(event.callId, this.#leader, event.to);
    else if (this.#leadershipTransfer.isPausingProposals)
      this.#core.settle(event.callId, { error: new NotLeaderError() });
    else this.#pending.propose(event);
  }

  #setPeers(peers: RaftPeer[]): void {
    const core = this.#core;
    const leaderId = this.#election.leaderId;
    const isLeaderLive = (): boolean => leaderId !== undefined && core.peer(leaderId).isLive;
    const wasLeaderLive = isLeaderLive();
    core.peers = new Map(peers.map((peer) => [peer.id, peer]));
    if (this.#leader) this.#leader.updateProgress();
    // Only the change from live to failed starts an election. A leader that goes on sending is alive, whatever the
    // list of peers says.
    else if (wasLeaderLive && !isLeaderLive()) this.#election.giveUpOnLeader();
  }

  #receive(from: string, { lineage, term, body }: Message): void {
    const core = this.#core;
    if (!this.#acceptLineage(lineage, body)) return;
    if (body.type === 'vote' && !body.isTransfer && this.#election.hasRecentLeader()) return;
    // A pre-vote raises nobody's term, so its replies may come from an earlier one.
    if (term < core.state.term && body.type !== 'pre-vote-reply') {
      const isRequest = ['pre-vote', 'vote', 'append', 'piece'].includes(body.type);
      if (isRequest) core.send(from, { type: 'newer-term' });
      return;
    }
    if (body.type === 'pre-vote') return this.#election.handlePreVote(from, body);
    if (term > core.state.term) {
      this.#becomeFollower(`${core.nameOf(from)} is in the later term ${term}`);
      core.changeState({ term, votedFor: undefined });
    }
    this.#dispatch(from, body);
  }

  #dispatch(from: string, body: Body): void {
    switch (body.type) {
      case 'pre-vote-reply':
        return this.#election.handlePreVoteReply(from, body);
      case 'vote':
        return this.#election.handleVote(from, body);
      case 'vote-granted':
        return this.#election.handleVoteGranted(from);
      case 'timeout-now':
        return this.#election.becomeCandidate(true);
      case 'append':
        this.#announcedIndex = Math.max(this.#announcedIndex, body.commitIndex);
        return this.#follow(from).handleAppend(body);
      case 'piece':
        return this.#follow(from).handleSnapshotPiece(body);
      case 'stored':
      case 'mismatch':
      case 'piece-wanted':
        return this.#leader?.receive(from, body);
      default:
        return undefined;
    }
  }

  /**
   * Says whether a message belongs to this replica's group and epoch, and moves to its epoch if that is newer. Two
   * recoveries may pick the same epoch number. The higher nonce then wins, so that every node picks the same one.
   */
  #acceptLineage(theirs: Lineage, body: Body): boolean {
    const core = this.#core;
    const ours = core.state.lineage;
    if (ours) {
      if (theirs.group !== ours.group || theirs.epoch < ours.epoch) return false;
      if (theirs.epoch === ours.epoch && theirs.nonce <= ours.nonce) return theirs.nonce === ours.nonce;
      const cause = theirs.epoch === ours.epoch ? 'recovered twice, and the other won,' : 'recovered';
      core.logLine(
        `The cluster was ${cause} as epoch ${theirs.epoch}. This node's log will be replaced.`,
        'warn',
      );
    } else if (body.type !== 'append') return false;
    this.#becomeFollower('the cluster was recovered');
    // The old log stays until its replacement is complete, because it has the peers' addresses and may be the last
    // copy.
    core.changeState({ lineage: theirs, term: 0, votedFor: undefined, isFilled: false });
    this.#announcedIndex = 0;
    return true;
  }

  #beginEpoch({ callId, epoch, nonce, commands }: Extract<Request, { type: 'begin' }>): void {
    const core = this.#core;
    const refusal = this.#refusalOfEpoch(epoch);
    if (refusal) return core.settle(callId, { error: new OperationError(refusal) });
    this.#becomeFollower('the cluster is being recovered');
    const lineage = { group: core.state.lineage?.group ?? nonce, epoch: epoch ?? 1, nonce };
    const term = Math.max(core.state.term, core.log.lastTerm) + 1;
    if (epoch !== undefined)
      core.logLine(`Recovering as epoch ${epoch} from ${core.log.lastIndex} entries.`, 'warn');
    core.changeState({ lineage, term, votedFor: core.selfId, isFilled: true });
    core.append({ kind: 'epoch', term, epoch: lineage.epoch, voters: [core.selfId] });
    for (const json of commands) core.append({ kind: 'command', term, json });
    this.#announcedIndex = 0;
    this.#pending.awaitEntry(callId, this.#becomeLeader().startIndex);
  }

  #refusalOfEpoch(epoch: number | undefined): string | undefined {
    const { state, log } = this.#core;
    if (epoch === undefined) return state.lineage && 'This node already belongs to a cluster.';
    if (!state.lineage || log.lastIndex === 0)
      return 'This node has no log to recover from. Use another node.';
    return epoch > state.lineage.epoch
      ? undefined
      : `The cluster is already in epoch ${state.lineage.epoch}.`;
  }

  #becomeLeader(): Leader {
    const core = this.#core;
    this.#follower = undefined;
    this.#election.acceptLeader(core.selfId);
    core.logLine(`This node was elected master for term ${core.state.term}.`);
    this.#leader = new Leader(core, this.#compaction);
    return this.#leader;
  }

  #follow(leaderId: string): Follower {
    const core = this.#core;
    this.#election.acceptLeader(leaderId);
    if (this.#follower?.term !== core.state.term) {
      this.#follower = new Follower(core, this.#compaction, leaderId);
      core.logLine(`${core.nameOf(leaderId)} was elected master for term ${core.state.term}.`);
    }
    return this.#follower;
  }

  #becomeFollower(reason: string): void {
    if (this.#leader) this.#core.logLine(`This node is no longer the master: ${reason}.`);
    this.#leader = undefined;
    this.#follower = undefined;
    this.#election.reset();
    this.#pending.failAll(new NotLeaderError());
  }

  #lead(leader: Leader): void {
    this.#announcedIndex = Math.max(this.#announcedIndex, leader.announcedCommitIndex);
    this.#pending.answer(leader);
    this.#leadershipTransfer.lead(leader, this.#pending.hasProposals);
    if (!this.#leadershipTransfer.isPausingProposals)
      leader.maybeChangeVoters(this.#leadershipTransfer.successorId);
    leader.replicate();
  }

  #takeWrite(): Write | undefined {
    const { writeBuffer, state, log, clockMs, settings } = this.#core;
    if (writeBuffer.savedCommitIndex === state.commitIndex) this.#commitSaveAtMs = Infinity;
    else this.#commitSaveAtMs = Math.min(this.#commitSaveAtMs, clockMs + settings.commitSaveMs);
    return writeBuffer.takeWrite(state, log.lastIndex, clockMs >= this.#commitSaveAtMs);
  }
}

/** A reply to a pre-vote counts for this many heartbeats, so that one lost message does not undo a majority. */
const PRE_VOTE_LIFETIME_HEARTBEATS = 4;
const MAX_BACKOFF = 8;

interface PreCandidate {
  stage: 'pre-vote';
  answers: Map<string, BodyOf<'pre-vote-reply'> & { atMs: number }>;
  majoritySinceMs?: number;
}

interface Candidate {
  stage: 'vote';
  votes: Set<string>;
  isTransfer: boolean;
  deadlineMs: number;
}

interface LogEnd {
  lastTerm: number;
  lastIndex: number;
}

/** Positive if `a` is the more current log of one epoch. */
function compareLogs(a: LogEnd, b: LogEnd): number {
  return a.lastTerm - b.lastTerm || a.lastIndex - b.lastIndex;
}

/**
 * Campaigning and voting. A node first asks for pre-votes, which change no term, and becomes a candidate only with a
 * majority of them. The bully rule applies in that round: the node also waits for voters of higher rank to campaign.
 */
class Election {
  leaderId: string | undefined;
  readonly #core: Core;
  #campaign: PreCandidate | Candidate | undefined;
  #formerLeaderId: string | undefined;
  #heardAtMs = 0;
  #campaignAtMs: number;
  #requestVotesAtMs = 0;
  #failedElectionCount = 0;

  constructor(core: Core) {
    this.#core = core;
    this.#campaignAtMs = core.otherVoters.length > 0 ? core.settings.electionMs : 0;
  }

  get isCandidate(): boolean {
    return this.#campaign !== undefined;
  }

  /** Starts the wait for a leader afresh, as in a new term. */
  reset(): void {
    this.#formerLeaderId = this.leaderId ?? this.#formerLeaderId;
    this.leaderId = undefined;
    this.#campaign = undefined;
    this.#campaignAtMs = this.#core.clockMs + this.#core.settings.electionMs;
  }

  acceptLeader(id: string): void {
    this.reset();
    this.leaderId = id;
    this.#heardAtMs = this.#core.clockMs;
    this.#failedElectionCount = 0;
  }

  giveUpOnLeader(): void {
    this.reset();
    this.#campaignAtMs = this.#core.clockMs;
  }

  /** Moves the campaign on, and says whether it is won. It must not be called on a leader. */
  advance(): boolean {
    const { clockMs, settings, writeBuffer } = this.#core;
    if (!this.#mayCampaign()) {
      if (this.#campaign || clockMs - this.#heardAtMs > settings.lostMs) this.reset();
      return false;
    }
    // The timers do not run while this node waits for its own disk, because that delay says nothing about the others.
    if (!writeBuffer.isStateDurable) this.#restartTimers();
    else if (!this.#campaign && clockMs >= this.#campaignAtMs) this.#becomePreCandidate();
    if (this.#campaign?.stage === 'pre-vote' && this.#hasWonPreVote(this.#campaign))
      this.becomeCandidate(false);
    if (this.#campaign?.stage === 'vote' && writeBuffer.isStateDurable) {
      const { votes, deadlineMs } = this.#campaign;
      if (this.#core.hasMajority((id) => votes.has(id))) return true;
      if (clockMs >= deadlineMs) {
        this.#failedElectionCount++;
        this.#becomePreCandidate();
      }
    }
    if (clockMs >= this.#requestVotesAtMs) this.#requestVotes();
    return false;
  }

  becomeCandidate(isTransfer: boolean): void {
    if (!this.#mayCampaign()) return;
    const { selfId, state } = this.#core;
    this.reset();
    this.#core.changeState({ term: state.term + 1, votedFor: selfId });
    this.#campaign = { stage: 'vote', votes: new Set([selfId]), isTransfer, deadlineMs: 0 };
    this.#restartTimers();
    this.#core.logLine(`Standing for election as master in term ${state.term}.`);
    this.#requestVotes();
  }

  /**
   * Whether a working leader was heard lately. Candidates are then refused, so that a node that returns deposes
   * nobody.
   */
  hasRecentLeader(): boolean {
    const { selfId, clockMs, settings } = this.#core;
    if (this.leaderId === undefined) return false;
    return this.leaderId === selfId || clockMs - this.#heardAtMs < settings.stickinessMs;
  }

  handlePreVote(from: string, request: BodyOf<'pre-vote'>): void {
    const core = this.#core;
    const lead = compareLogs(core.log, request);
    const isOpen = core.state.isFilled && !this.hasRecentLeader();
    const isContender = this.#mayCampaign() && lead >= 0 && !this.#isHigherRanked(from);
    core.send(from, { type: 'pre-vote-reply', isGranted: isOpen && lead <= 0, isContender });
    if (isOpen && isContender && !this.#campaign) this.#campaignAtMs = core.clockMs;
  }

  handleVote(from: string, request: BodyOf<'vote'>): void {
    const core = this.#core;
    const { isFilled, votedFor } = core.state;
    if (!isFilled || (votedFor ?? from) !== from || compareLogs(core.log, request) > 0) return;
    if (votedFor === undefined) {
      core.changeState({ votedFor: from });
      this.reset();
    }
    core.send(from, { type: 'vote-granted' });
  }

  handlePreVoteReply(from: string, answer: BodyOf<'pre-vote-reply'>): void {
    if (this.#campaign?.stage !== 'pre-vote') return;
    this.#campaign.answers.set(from, { ...answer, atMs: this.#core.clockMs });
  }

  handleVoteGranted(from: string): void {
    if (this.#campaign?.stage === 'vote') this.#campaign.votes.add(from);
  }

  #mayCampaign(): boolean {
    const { selfId, state, log, voters } = this.#core;
    // A removed voter may campaign until its removal commits, because it may hold the only log that the others can
    // elect.
    const committedVoters = log.configurationAt(state.commitIndex).voters;
    return state.isFilled && (voters.includes(selfId) || committedVoters.includes(selfId));
  }

  #isHigherRanked(id: string): boolean {
    return byPrecedence(this.#core.peer(id), this.#core.peer(this.#core.selfId)) < 0;
  }

  #restartTimers(): void {
    const { clockMs, settings, random } = this.#core;
    if (this.#core.otherVoters.length > 0) this.#campaignAtMs = clockMs + settings.electionMs;
    if (this.#campaign?.stage !== 'vote') return;
    // The random part breaks ties. The timeout grows with each failure, so that voters with slow disks can answer in
    // time.
    const backoff = Math.min(this.#failedElectionCount + 1, MAX_BACKOFF);
    this.#campaign.deadlineMs = clockMs + ((settings.electionMs * (1 + random())) / 2) * backoff;
  }

  #becomePreCandidate(): void {
    this.reset();
    this.#campaign = { stage: 'pre-vote', answers: new Map() };
    this.#requestVotes();
  }

  #hasWonPreVote(campaign: PreCandidate): boolean {
    const core = this.#core;
    const { clockMs, settings } = core;
    for (const [id, { atMs }] of campaign.answers) {
      if (clockMs - atMs > PRE_VOTE_LIFETIME_HEARTBEATS * settings.heartbeatMs) campaign.answers.delete(id);
    }
    if (!core.hasMajority((id) => id === core.selfId || campaign.answers.get(id)?.isGranted === true)) {
      campaign.majoritySinceMs = undefined;
      return false;
    }
    campaign.majoritySinceMs ??= clockMs;
    let maxWaitMs = 0;
    for (const id of core.otherVoters.filter((voter) => this.#isHigherRanked(voter))) {
      const answer = campaign.answers.get(id);
      if (answer) maxWaitMs += answer.isContender ? settings.contendingHigherRankMs : 0;
      else if (core.peer(id).isLive && id !== this.#formerLeaderId) maxWaitMs += settings.silentHigherRankMs;
    }
    return clockMs - campaign.majoritySinceMs >= maxWaitMs;
  }

  #requestVotes(): void {
    const core = this.#core;
    const campaign = this.#campaign;
    if (!campaign) return;
    this.#requestVotesAtMs = core.clockMs + core.settings.heartbeatMs;
    const { lastTerm, lastIndex } = core.log;
    for (const id of core.otherVoters) {
      if (campaign.stage === 'pre-vote') core.send(id, { type: 'pre-vote', lastTerm, lastIndex });
      else core.send(id, { type: 'vote', lastTerm, lastIndex, isTransfer: campaign.isTransfer });
    }
  }
}

interface SnapshotDownload {
  snapshot: Snapshot;
  restoration: PieceRestoration;
  nextNumber: number;
}

/** Follows one leader for one term: it takes that leader's entries and snapshots, and reports what is on disk. */
class Follower {
  readonly leaderId: string;
  readonly term: number;
  readonly #core: Core;
  readonly #compaction: Compaction;
  #serial = 0;
  /** The log is known to equal the leader's up to here. */
  #verifiedIndex = 0;
  #reportedIndex = 0;
  #owesReply = false;
  #download: SnapshotDownload | undefined;
  #owesPieceRequest = false;

  constructor(core: Core, compaction: Compaction, leaderId: string) {
    this.#core = core;
    this.#compaction = compaction;
    this.leaderId = leaderId;
    this.term = core.state.term;
  }

  get isReceivingSnapshot(): boolean {
    return this.#download !== undefined;
  }

  handleAppend({
    serial,
    previousIndex,
    previousTerm,
    entries,
    commitIndex,
    wantsReply,
  }: BodyOf<'append'>): void {
    const core = this.#core;
    this.#serial = Math.max(this.#serial, serial);
    if (!this.#hasEntry(previousIndex, previousTerm)) return this.#reportMismatch(previousIndex);
    let index = previousIndex;
    for (const entry of entries) {
      // A late or repeated message must not cut off what came after it.
      if (this.#hasEntry(++index, entry.term)) continue;
      // An entry of an unknown kind may change the voters before it is committed, so it is not even stored.
      requireKnownKind(entry);
      if (index <= core.log.lastIndex) core.truncateFrom(index);
      core.append(entry);
    }
    // A message that brought new entries is answered later, once they are on disk.
    if (wantsReply && (entries.length === 0 || index <= this.#reportedIndex)) this.#owesReply = true;
    this.#verifyTo(index);
    core.commitTo(Math.min(commitIndex, this.#verifiedIndex));
  }

  handleSnapshotPiece({ serial, snapshot, number, text }: BodyOf<'piece'>): void {
    const core = this.#core;
    this.#serial = Math.max(this.#serial, serial);
    if (this.#hasEntry(snapshot.index, snapshot.term)) {
      this.#verifyTo(snapshot.index);
      this.#owesReply = true;
      return;
    }
    if (this.#download && this.#download.snapshot.id > snapshot.id) return;
    if (this.#download?.snapshot.id !== snapshot.id) {
      this.#compaction.abandon();
      this.#download = { snapshot, restoration: core.applier.startRestore(), nextNumber: 0 };
    }
    const download = this.#download;
    this.#owesPieceRequest = true;
    if (number !== download.nextNumber) return;
    const snapshotId = this.#compaction.nextSnapshotId;
    core.writeBuffer.add({ type: 'piece', snapshotId, number, text });
    download.restoration.add(text);
    if (++download.nextNumber === snapshot.pieceCount)
      this.#install({ ...snapshot, id: snapshotId }, download);
  }

  /** Sends what this step's messages and finished writes call for. */
  reply(): void {
    const core = this.#core;
    const serial = this.#serial;
    const index = Math.min(this.#verifiedIndex, core.writeBuffer.durableIndex);
    if (this.#owesReply || index > this.#reportedIndex)
      core.send(this.leaderId, { type: 'stored', serial, index });
    this.#owesReply = false;
    this.#reportedIndex = index;
    if (this.#download && this.#owesPieceRequest && !core.writeBuffer.hasUnwrittenPiece) {
      const { snapshot, nextNumber } = this.#download;
      core.send(this.leaderId, { type: 'piece-wanted', serial, snapshotId: snapshot.id, number: nextNumber });
      this.#owesPieceRequest = false;
    }
  }

  /**
   * An entry before the snapshot counts as a match: it was committed, so every leader of this epoch has the same one.
   */
  #hasEntry(index: number, term: number): boolean {
    const { log, state } = this.#core;
    return state.isFilled && (index < log.baseIndex || log.termAt(index) === term);
  }

  #verifyTo(index: number): void {
    this.#verifiedIndex = Math.max(this.#verifiedIndex, index);
    if (this.#download && this.#download.snapshot.index <= index) this.#download = undefined;
  }

  #reportMismatch(previousIndex: number): void {
    const { log, state } = this.#core;
    const retryIndex = (previousIndex > log.lastIndex ? log.lastIndex : state.commitIndex) + 1;
    this.#core.send(this.leaderId, {
      type: 'mismatch',
      serial: this.#serial,
      previousIndex,
      retryIndex: state.isFilled ? retryIndex : undefined,
    });
  }

  #install(snapshot: Snapshot, { restoration }: SnapshotDownload): void {
    const core = this.#core;
    restoration.finish(snapshot);
    core.snapshot = snapshot;
    core.log = new EntryLog(snapshot);
    core.writeBuffer.truncateFrom(1);
    core.writeBuffer.add({ type: 'snapshot', snapshot });
    core.changeState({ isFilled: true, commitIndex: snapshot.index });
    this.#verifyTo(snapshot.index);
    const size = formatSize(snapshot.sizeBytes);
    core.logLine(
      `Installed a snapshot of ${size}, up to entry ${snapshot.index}, from ${core.nameOf(this.leaderId)}.`,
    );
  }
}
