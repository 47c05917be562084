// One replica as a pure state machine: events and the time go in, effects come out. This file routes
// events to the current role and makes the transitions between roles, terms and epochs.

import { OperationError, causeOf, formatSize } from '../base/index.ts';
import type { PieceRestoration } from './applier.ts';
import { Compaction } from './compaction.ts';
import { Core, EntryLog, type ConsensusOptions } from './core.ts';
import { NotLeaderError } from './errors.ts';
import { Handover, Leader, WaitingRoom } from './leader.ts';
import {
  requireKnownKind,
  type Body,
  type BodyOf,
  type Lineage,
  type Message,
  type Snapshot,
} from './messages.ts';
import type { Effects, Event, Request, Write } from './protocol.ts';
import { byPrecedence, compareLogs } from './voter-policy.ts';
import type { RaftPeer, RaftStatus } from './types.ts';

export class Consensus {
  readonly #core: Core;
  readonly #election: Election;
  readonly #compaction: Compaction;
  readonly #handover: Handover;
  readonly #waiting: WaitingRoom;
  #leader: Leader | undefined;
  #follower: Follower | undefined;
  #lastStepAtMs: number | undefined;
  #commitSaveAtMs = Infinity;
  /** The highest commit index that a leader has announced since the start; 0 if none has. */
  #announcedIndex = 0;

  constructor(options: ConsensusOptions) {
    this.#core = new Core(options);
    this.#election = new Election(this.#core);
    this.#compaction = new Compaction(this.#core);
    this.#handover = new Handover(this.#core);
    this.#waiting = new WaitingRoom(this.#core);
  }

  /** Events given together share writes and messages. */
  step(events: Event[], nowMs: number): Effects {
    const core = this.#core;
    core.clockMs += Math.min(nowMs - (this.#lastStepAtMs ?? nowMs), core.settings.heartbeatMs);
    this.#lastStepAtMs = nowMs;
    for (const event of events) this.#handle(event);

    if (this.#leader && !this.#leader.hasQuorum) this.#stepDown('a majority of the voters is not answering');
    if (!this.#leader && this.#election.advance()) this.#becomeLeader();
    this.#leader?.maybeCommit();
    const hasBacklog = this.applyCommitted();
    if (this.#leader) this.#lead(this.#leader);
    if (this.#follower?.term !== core.state.term) this.#follower = undefined;
    this.#follower?.reply();
    this.#handover.observe(this.#election.leaderId);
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
      const verdict = applier.applyNext(entry, log.configurationAt(index).epoch);
      if ('error' in verdict)
        core.note(`Entry ${index} could not be applied: ${causeOf(verdict.error)}`, 'error');
      this.#waiting.noteApplied(index, verdict);
    }
    return applier.appliedIndex < state.commitIndex;
  }

  /** What is left to save at a clean stop, once the write under way has ended. No step may follow. */
  lastWrite(): Write | undefined {
    this.#core.journal.finishWrite();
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
    else if (event.type === 'written') this.#core.journal.finishWrite();
    else if (event.type === 'peers') this.#setPeers(event.peers);
    else if (event.type === 'begin') this.#beginEpoch(event);
    else if (event.type === 'compact') this.#compaction.request(event.ticket);
    else if (!this.#leader)
      this.#core.settle(event.ticket, { error: new NotLeaderError(this.#election.leaderId) });
    else if (event.type === 'confirm') this.#waiting.confirm(event.ticket, this.#leader);
    else if (event.type === 'transfer') this.#handover.request(event.ticket, this.#leader, event.to);
    else if (this.#handover.isPausingProposals)
      this.#core.settle(event.ticket, { error: new NotLeaderError() });
    else this.#waiting.propose(event);
  }

  #setPeers(peers: RaftPeer[]): void {
    const core = this.#core;
    const leaderId = this.#election.leaderId;
    const isLeaderLive = (): boolean => leaderId !== undefined && core.peer(leaderId).isLive;
    const wasLeaderLive = isLeaderLive();
    core.peers = new Map(peers.map((peer) => [peer.id, peer]));
    if (this.#leader) this.#leader.updateFeeds();
    // Only the news counts: a leader that goes on writing to us is alive, whatever the list says.
    else if (wasLeaderLive && !isLeaderLive()) this.#election.giveUpOnLeader();
  }

  #receive(from: string, { lineage, term, body }: Message): void {
    const core = this.#core;
    if (!this.#acceptLineage(lineage, body)) return;
    if (body.type === 'vote' && !body.isHandover && this.#election.isLoyal()) return;
    // A canvass raises nobody's term, so its answers may come from an earlier one.
    if (term < core.state.term && body.type !== 'pre-vote-reply') {
      const isRequest = ['pre-vote', 'vote', 'append', 'piece'].includes(body.type);
      if (isRequest) core.send(from, { type: 'newer-term' });
      return;
    }
    if (body.type === 'pre-vote') return this.#election.answerCanvass(from, body);
    if (term > core.state.term) {
      this.#stepDown(`${core.nameOf(from)} is in the later term ${term}`);
      core.changeState({ term, votedFor: undefined });
    }
    this.#dispatch(from, body);
  }

  #dispatch(from: string, body: Body): void {
    switch (body.type) {
      case 'pre-vote-reply':
        return this.#election.countAnswer(from, body);
      case 'vote':
        return this.#election.answerBallot(from, body);
      case 'vote-granted':
        return this.#election.countVote(from);
      case 'take-over':
        return this.#election.stand(true);
      case 'append':
        this.#announcedIndex = Math.max(this.#announcedIndex, body.commitIndex);
        return this.#follow(from).append(body);
      case 'piece':
        return this.#follow(from).takePiece(body);
      case 'stored':
      case 'mismatch':
      case 'piece-wanted':
        return this.#leader?.receive(from, body);
      default:
        return undefined;
    }
  }

  /** Two recoveries may pick one number. Their nonces tell them apart, and everywhere pick the same winner. */
  #acceptLineage(theirs: Lineage, body: Body): boolean {
    const core = this.#core;
    const ours = core.state.lineage;
    if (ours) {
      if (theirs.group !== ours.group || theirs.epoch < ours.epoch) return false;
      if (theirs.epoch === ours.epoch && theirs.nonce <= ours.nonce) return theirs.nonce === ours.nonce;
      const cause = theirs.epoch === ours.epoch ? 'recovered twice, and the other won,' : 'recovered';
      core.note(
        `The cluster was ${cause} as epoch ${theirs.epoch}. This node's log will be replaced.`,
        'warn',
      );
    } else if (body.type !== 'append') return false;
    this.#stepDown('the cluster was recovered');
    // The old log stays until its replacement is complete: it has the addresses, and may be the last copy.
    core.changeState({ lineage: theirs, term: 0, votedFor: undefined, isFilled: false });
    this.#announcedIndex = 0;
    return true;
  }

  #beginEpoch({ ticket, epoch, nonce, commands }: Extract<Request, { type: 'begin' }>): void {
    const core = this.#core;
    const refusal = this.#refusalOfEpoch(epoch);
    if (refusal) return core.settle(ticket, { error: new OperationError(refusal) });
    this.#stepDown('the cluster is being recovered');
    const lineage = { group: core.state.lineage?.group ?? nonce, epoch: epoch ?? 1, nonce };
    const term = Math.max(core.state.term, core.log.lastTerm) + 1;
    if (epoch !== undefined)
      core.note(`Recovering as epoch ${epoch} from ${core.log.lastIndex} entries.`, 'warn');
    core.changeState({ lineage, term, votedFor: core.selfId, isFilled: true });
    core.append({ kind: 'epoch', term, epoch: lineage.epoch, voters: [core.selfId] });
    for (const json of commands) core.append({ kind: 'command', term, json });
    this.#announcedIndex = 0;
    this.#waiting.awaitEntry(ticket, this.#becomeLeader().startIndex);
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
    core.note(`This node was elected master for term ${core.state.term}.`);
    this.#leader = new Leader(core, this.#compaction);
    return this.#leader;
  }

  #follow(leaderId: string): Follower {
    const core = this.#core;
    this.#election.acceptLeader(leaderId);
    if (this.#follower?.term !== core.state.term) {
      this.#follower = new Follower(core, this.#compaction, leaderId);
      core.note(`${core.nameOf(leaderId)} was elected master for term ${core.state.term}.`);
    }
    return this.#follower;
  }

  #stepDown(reason: string): void {
    if (this.#leader) this.#core.note(`This node is no longer the master: ${reason}.`);
    this.#leader = undefined;
    this.#follower = undefined;
    this.#election.reset();
    this.#waiting.failAll(new NotLeaderError());
  }

  #lead(leader: Leader): void {
    this.#announcedIndex = Math.max(this.#announcedIndex, leader.announcedCommitIndex);
    this.#waiting.answer(leader);
    this.#handover.lead(leader, this.#waiting.hasProposals);
    if (!this.#handover.isPausingProposals) leader.maybeChangeVoters(this.#handover.successorId);
    leader.feedFollowers();
  }

  #takeWrite(): Write | undefined {
    const { journal, state, log, clockMs, settings } = this.#core;
    if (journal.savedCommitIndex === state.commitIndex) this.#commitSaveAtMs = Infinity;
    else this.#commitSaveAtMs = Math.min(this.#commitSaveAtMs, clockMs + settings.commitSaveMs);
    return journal.takeWrite(state, log.lastIndex, clockMs >= this.#commitSaveAtMs);
  }
}

// Standing and voting. A would-be candidate first canvasses (Raft's pre-vote), which changes no term.
// The bully rule lives in that round: with a majority in hand it still waits for its superiors.

/** An answer counts for this many rounds of asking, so that one lost message undoes nothing. */
const ANSWER_ROUNDS = 4;
const MAX_BACKOFF = 8;

interface Canvass {
  stage: 'canvass';
  answers: Map<string, BodyOf<'pre-vote-reply'> & { atMs: number }>;
  majoritySinceMs?: number;
}

interface Ballot {
  stage: 'ballot';
  votes: Set<string>;
  isHandover: boolean;
  deadlineMs: number;
}

export class Election {
  leaderId: string | undefined;
  readonly #core: Core;
  #campaign: Canvass | Ballot | undefined;
  #formerLeaderId: string | undefined;
  #heardAtMs = 0;
  #standAtMs: number;
  #askAtMs = 0;
  #failedBallots = 0;

  constructor(core: Core) {
    this.#core = core;
    this.#standAtMs = core.otherVoters.length > 0 ? core.settings.electionMs : 0;
  }

  get isCandidate(): boolean {
    return this.#campaign !== undefined;
  }

  /** Starts the wait for a leader afresh, as in a new term. */
  reset(): void {
    this.#formerLeaderId = this.leaderId ?? this.#formerLeaderId;
    this.leaderId = undefined;
    this.#campaign = undefined;
    this.#standAtMs = this.#core.clockMs + this.#core.settings.electionMs;
  }

  acceptLeader(id: string): void {
    this.reset();
    this.leaderId = id;
    this.#heardAtMs = this.#core.clockMs;
    this.#failedBallots = 0;
  }

  giveUpOnLeader(): void {
    this.reset();
    this.#standAtMs = this.#core.clockMs;
  }

  /** Moves the campaign on, and says whether it is won. Not for a leader. */
  advance(): boolean {
    const { clockMs, settings, journal } = this.#core;
    if (!this.#mayStand()) {
      if (this.#campaign || clockMs - this.#heardAtMs > settings.lostMs) this.reset();
      return false;
    }
    // Time spent waiting for our own disk says nothing about the others.
    if (!journal.isStateDurable) this.#restartTimers();
    else if (!this.#campaign && clockMs >= this.#standAtMs) this.#canvass();
    if (this.#campaign?.stage === 'canvass' && this.#isOurTurn(this.#campaign)) this.stand(false);
    if (this.#campaign?.stage === 'ballot' && journal.isStateDurable) {
      const { votes, deadlineMs } = this.#campaign;
      if (this.#core.hasMajority((id) => votes.has(id))) return true;
      if (clockMs >= deadlineMs) {
        this.#failedBallots++;
        this.#canvass();
      }
    }
    if (clockMs >= this.#askAtMs) this.#ask();
    return false;
  }

  stand(isHandover: boolean): void {
    if (!this.#mayStand()) return;
    const { selfId, state } = this.#core;
    this.reset();
    this.#core.changeState({ term: state.term + 1, votedFor: selfId });
    this.#campaign = { stage: 'ballot', votes: new Set([selfId]), isHandover, deadlineMs: 0 };
    this.#restartTimers();
    this.#core.note(`Standing for election as master in term ${state.term}.`);
    this.#ask();
  }

  /** Whether a rival is to be refused because the leader is working. */
  isLoyal(): boolean {
    const { selfId, clockMs, settings } = this.#core;
    if (this.leaderId === undefined) return false;
    return this.leaderId === selfId || clockMs - this.#heardAtMs < settings.loyaltyMs;
  }

  answerCanvass(from: string, request: BodyOf<'pre-vote'>): void {
    const core = this.#core;
    const lead = compareLogs(core.log, request);
    const isOpen = core.state.isFilled && !this.isLoyal();
    const isContender = this.#mayStand() && lead >= 0 && !this.#isSuperior(from);
    core.send(from, { type: 'pre-vote-reply', isGranted: isOpen && lead <= 0, isContender });
    if (isOpen && isContender && !this.#campaign) this.#standAtMs = core.clockMs;
  }

  answerBallot(from: string, request: BodyOf<'vote'>): void {
    const core = this.#core;
    const { isFilled, votedFor } = core.state;
    if (!isFilled || (votedFor ?? from) !== from || compareLogs(core.log, request) > 0) return;
    if (votedFor === undefined) {
      core.changeState({ votedFor: from });
      this.reset();
    }
    core.send(from, { type: 'vote-granted' });
  }

  countAnswer(from: string, answer: BodyOf<'pre-vote-reply'>): void {
    if (this.#campaign?.stage !== 'canvass') return;
    this.#campaign.answers.set(from, { ...answer, atMs: this.#core.clockMs });
  }

  countVote(from: string): void {
    if (this.#campaign?.stage === 'ballot') this.#campaign.votes.add(from);
  }

  #mayStand(): boolean {
    const { selfId, state, log, voters } = this.#core;
    // Until its removal commits, a voter may hold the only log that the others can elect.
    const committedVoters = log.configurationAt(state.commitIndex).voters;
    return state.isFilled && (voters.includes(selfId) || committedVoters.includes(selfId));
  }

  #isSuperior(id: string): boolean {
    return byPrecedence(this.#core.peer(id), this.#core.peer(this.#core.selfId)) < 0;
  }

  #restartTimers(): void {
    const { clockMs, settings, random } = this.#core;
    if (this.#core.otherVoters.length > 0) this.#standAtMs = clockMs + settings.electionMs;
    if (this.#campaign?.stage !== 'ballot') return;
    // Chance ends a tie, and the growth outlasts voters with slow disks.
    const backoff = Math.min(this.#failedBallots + 1, MAX_BACKOFF);
    this.#campaign.deadlineMs = clockMs + ((settings.electionMs * (1 + random())) / 2) * backoff;
  }

  #canvass(): void {
    this.reset();
    this.#campaign = { stage: 'canvass', answers: new Map() };
    this.#ask();
  }

  #isOurTurn(canvass: Canvass): boolean {
    const core = this.#core;
    const { clockMs, settings } = core;
    for (const [id, { atMs }] of canvass.answers) {
      if (clockMs - atMs > ANSWER_ROUNDS * settings.heartbeatMs) canvass.answers.delete(id);
    }
    if (!core.hasMajority((id) => id === core.selfId || canvass.answers.get(id)?.isGranted === true)) {
      canvass.majoritySinceMs = undefined;
      return false;
    }
    canvass.majoritySinceMs ??= clockMs;
    let maxWaitMs = 0;
    for (const id of core.otherVoters.filter((voter) => this.#isSuperior(voter))) {
      const answer = canvass.answers.get(id);
      if (answer) maxWaitMs += answer.isContender ? settings.contendingSuperiorMs : 0;
      else if (core.peer(id).isLive && id !== this.#formerLeaderId) maxWaitMs += settings.silentSuperiorMs;
    }
    return clockMs - canvass.majoritySinceMs >= maxWaitMs;
  }

  #ask(): void {
    const core = this.#core;
    const campaign = this.#campaign;
    if (!campaign) return;
    this.#askAtMs = core.clockMs + core.settings.heartbeatMs;
    const { lastTerm, lastIndex } = core.log;
    for (const id of core.otherVoters) {
      if (campaign.stage === 'canvass') core.send(id, { type: 'pre-vote', lastTerm, lastIndex });
      else core.send(id, { type: 'vote', lastTerm, lastIndex, isHandover: campaign.isHandover });
    }
  }
}

// Following one leader for one term: taking its entries and snapshots, and reporting what is on disk.

interface Transfer {
  snapshot: Snapshot;
  restoration: PieceRestoration;
  nextNumber: number;
}

export class Follower {
  readonly leaderId: string;
  readonly term: number;
  readonly #core: Core;
  readonly #compaction: Compaction;
  #serial = 0;
  /** The log is known to equal the leader's up to here. */
  #verifiedIndex = 0;
  #reportedIndex = 0;
  #owesReply = false;
  #transfer: Transfer | undefined;
  #owesPieceRequest = false;

  constructor(core: Core, compaction: Compaction, leaderId: string) {
    this.#core = core;
    this.#compaction = compaction;
    this.leaderId = leaderId;
    this.term = core.state.term;
  }

  get isReceivingSnapshot(): boolean {
    return this.#transfer !== undefined;
  }

  append({ serial, previousIndex, previousTerm, entries, commitIndex, wantsReply }: BodyOf<'append'>): void {
    const core = this.#core;
    this.#serial = Math.max(this.#serial, serial);
    if (!this.#holds(previousIndex, previousTerm)) return this.#reportMismatch(previousIndex);
    let index = previousIndex;
    for (const entry of entries) {
      // A late or repeated message must not cut off what came after it.
      if (this.#holds(++index, entry.term)) continue;
      // An entry of an unknown kind may change the voters before it is committed, so it is not even stored.
      requireKnownKind(entry);
      if (index <= core.log.lastIndex) core.truncateFrom(index);
      core.append(entry);
    }
    // New entries are answered when they are on disk.
    if (wantsReply && (entries.length === 0 || index <= this.#reportedIndex)) this.#owesReply = true;
    this.#verifyTo(index);
    core.commitTo(Math.min(commitIndex, this.#verifiedIndex));
  }

  takePiece({ serial, snapshot, number, text }: BodyOf<'piece'>): void {
    const core = this.#core;
    this.#serial = Math.max(this.#serial, serial);
    if (this.#holds(snapshot.index, snapshot.term)) {
      this.#verifyTo(snapshot.index);
      this.#owesReply = true;
      return;
    }
    if (this.#transfer && this.#transfer.snapshot.id > snapshot.id) return;
    if (this.#transfer?.snapshot.id !== snapshot.id) {
      this.#compaction.abandon();
      this.#transfer = { snapshot, restoration: core.applier.startRestore(), nextNumber: 0 };
    }
    const transfer = this.#transfer;
    this.#owesPieceRequest = true;
    if (number !== transfer.nextNumber) return;
    const snapshotId = this.#compaction.nextSnapshotId;
    core.journal.add({ type: 'piece', snapshotId, number, text });
    transfer.restoration.add(text);
    if (++transfer.nextNumber === snapshot.pieceCount)
      this.#install({ ...snapshot, id: snapshotId }, transfer);
  }

  /** Sends what this step's messages and finished writes call for. */
  reply(): void {
    const core = this.#core;
    const serial = this.#serial;
    const index = Math.min(this.#verifiedIndex, core.journal.durableIndex);
    if (this.#owesReply || index > this.#reportedIndex)
      core.send(this.leaderId, { type: 'stored', serial, index });
    this.#owesReply = false;
    this.#reportedIndex = index;
    if (this.#transfer && this.#owesPieceRequest && !core.journal.hasUnwrittenPiece) {
      const { snapshot, nextNumber } = this.#transfer;
      core.send(this.leaderId, { type: 'piece-wanted', serial, snapshotId: snapshot.id, number: nextNumber });
      this.#owesPieceRequest = false;
    }
  }

  /** What is compacted was committed, so every leader of this epoch has the same. */
  #holds(index: number, term: number): boolean {
    const { log, state } = this.#core;
    return state.isFilled && (index < log.baseIndex || log.termAt(index) === term);
  }

  #verifyTo(index: number): void {
    this.#verifiedIndex = Math.max(this.#verifiedIndex, index);
    if (this.#transfer && this.#transfer.snapshot.index <= index) this.#transfer = undefined;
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

  #install(snapshot: Snapshot, { restoration }: Transfer): void {
    const core = this.#core;
    restoration.finish(snapshot);
    core.snapshot = snapshot;
    core.log = new EntryLog(snapshot);
    core.journal.truncateFrom(1);
    core.journal.add({ type: 'snapshot', snapshot });
    core.changeState({ isFilled: true, commitIndex: snapshot.index });
    this.#verifyTo(snapshot.index);
    const size = formatSize(snapshot.sizeBytes);
    core.note(
      `Installed a snapshot of ${size}, up to entry ${snapshot.index}, from ${core.nameOf(this.leaderId)}.`,
    );
  }
}
