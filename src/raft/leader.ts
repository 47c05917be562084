// Leading for one term: feeding the followers, committing, and changing the voters.

import { OperationError, formatSize } from '../base/index.ts';
import type { Compaction } from './compaction.ts';
import type { Core } from './core.ts';
import { NotLeaderError } from './errors.ts';
import type { BodyOf, Entry } from './messages.ts';
import type { Request, CallResult } from './protocol.ts';
import { byPrecedence, mayBeLeader, nextVoterChange, type PeerStatus } from './voter-policy.ts';

export class Leader implements Source {
  readonly core: Core;
  readonly compaction: Compaction;
  /** The first entry of this term. */
  readonly startIndex: number;
  readonly #progress = new Map<string, Progress>();
  #serial = 0;
  #heartbeatAtMs = 0;
  #slowHeartbeatAtMs = 0;
  #reviewVotersAtMs = 0;
  /** The next set of voters, while its members are asked whether they are there. */
  #votersToConfirm: { voters: string; serial: number } | undefined;
  /** When a step first began with all earlier terms applied, so that the owner had seen them. */
  #earlierTermsAppliedAtMs: number | undefined;

  constructor(core: Core, compaction: Compaction) {
    this.core = core;
    this.compaction = compaction;
    this.startIndex = core.append({ kind: 'no-op', term: core.state.term });
    this.updateProgress();
  }

  get announcedCommitIndex(): number {
    const { commitIndex } = this.core.state;
    return commitIndex >= this.startIndex ? commitIndex : 0;
  }

  /** The list of peers comes out of the applied log, so a new leader's may be out of date. */
  get knowsPeers(): boolean {
    return this.#earlierTermsAppliedAtMs !== undefined;
  }

  get hasQuorum(): boolean {
    return this.#isMajority((progress) => !progress.isLost);
  }

  get isFollowerCatchingUp(): boolean {
    return [...this.#progress.values()].some((progress) => !progress.isLost && !progress.isCaughtUp);
  }

  nextSerial(): number {
    return ++this.#serial;
  }

  /** Sends the voters a heartbeat in this step. Answers to it carry at least the serial returned. */
  requestHeartbeat(): number {
    this.#heartbeatAtMs = 0;
    return this.#serial + 1;
  }

  isConfirmedSince(serial: number, voters = this.core.voters): boolean {
    return this.#isMajority((progress) => progress.answeredSerial >= serial, voters);
  }

  /** Whether `copies` live nodes have fsynced the entry, or all of them if they are fewer. */
  hasCopies(index: number, copies: number): boolean {
    const live = this.#nodeIds().filter((id) => id === this.core.selfId || this.core.peer(id).isLive);
    const holders = live.filter((id) => this.matchIndexOf(id) >= index);
    return this.knowsPeers && holders.length >= Math.min(copies, live.length);
  }

  matchIndexOf(id: string): number {
    return id === this.core.selfId
      ? this.core.writeBuffer.durableIndex
      : (this.#progress.get(id)?.matchIndex ?? 0);
  }

  peerStatuses(): PeerStatus[] {
    const { peers, voters, selfId, settings } = this.core;
    return this.#nodeIds().map((id) => {
      const peer = this.core.peer(id);
      const progress = this.#progress.get(id);
      const isVoter = voters.includes(id);
      const maxWaitMs = isVoter ? settings.stickinessMs : settings.slowHeartbeatMs + settings.stickinessMs;
      return {
        ...peer,
        isLive: peer.isLive || id === selfId,
        mayVote: peer.mayVote && peers.has(id),
        isVoter,
        isReady: !progress || (progress.isCaughtUp && progress.silenceMs < maxWaitMs),
        isGone: !peer.isLive && progress?.isLost === true,
      };
    });
  }

  /** Whether the list of peers can be trusted, absences included. */
  get isSettled(): boolean {
    const { peers, clockMs, settings } = this.core;
    return peers.size > 0 && clockMs - (this.#earlierTermsAppliedAtMs ?? clockMs) >= settings.settleMs;
  }

  receive(from: string, reply: Reply): void {
    this.#progress.get(from)?.receive(reply);
  }

  /** Runs before this step's entries are applied. */
  maybeCommit(): void {
    const { voters, log, state, applier, clockMs } = this.core;
    if (applier.appliedIndex >= this.startIndex) this.#earlierTermsAppliedAtMs ??= clockMs;
    const matched = voters.map((id) => this.matchIndexOf(id)).sort((a, b) => b - a);
    const majorityIndex = matched[Math.floor(voters.length / 2)] ?? 0;
    // An entry from an earlier term can still be overwritten even when a majority holds it,
    // so it commits only behind one of ours.
    if (log.termAt(majorityIndex) === state.term) this.core.commitTo(majorityIndex);
  }

  maybeChangeVoters(successorId: string | undefined): void {
    const core = this.core;
    // Majorities of two sets overlap only if the sets differ by one voter. A settled leader has
    // committed in its own term, which rules out a rival change from an earlier one.
    if (!this.isSettled || core.log.configuration.index > core.state.commitIndex) return;
    if (core.clockMs < this.#reviewVotersAtMs) return;
    const group = { nodes: this.peerStatuses(), leaderId: core.selfId, successorId };
    const change = nextVoterChange(group, core.settings);
    if (!change) {
      this.#reviewVotersAtMs = core.clockMs + core.settings.tickMs;
      this.#votersToConfirm = undefined;
      return;
    }
    const isAdded = change.action === 'add';
    const voters = isAdded ? [...core.voters, change.id] : core.voters.filter((id) => id !== change.id);
    // A voter may have died a moment ago. Unnoticed, that could leave the new set without a majority.
    if (this.#votersToConfirm?.voters !== voters.join()) {
      this.#votersToConfirm = { voters: voters.join(), serial: this.requestHeartbeat() };
      if (isAdded) this.#slowHeartbeatAtMs = 0;
    }
    if (!this.isConfirmedSince(this.#votersToConfirm.serial, voters)) return;
    this.#votersToConfirm = undefined;
    core.append({ kind: 'voters', term: core.state.term, voters });
    this.updateProgress();
    const action = isAdded ? 'Giving a vote to' : 'Taking the vote from';
    core.logLine(
      `${action} ${core.nameOf(change.id)}. The voters are ${voters.map(core.nameOf).join(', ')}.`,
    );
  }

  replicate(): void {
    const { clockMs, settings, voters } = this.core;
    const isDue = clockMs >= this.#heartbeatAtMs;
    const isSlowDue = clockMs >= this.#slowHeartbeatAtMs;
    if (isDue) this.#heartbeatAtMs = clockMs + settings.heartbeatMs;
    if (isSlowDue) this.#slowHeartbeatAtMs = clockMs + settings.slowHeartbeatMs;
    for (const [id, progress] of this.#progress) {
      // Heartbeats also discover a lost batch, and a write may be waiting for this copy.
      const isUrgent = voters.includes(id) || (progress.isAwaitingAnswer && this.core.peer(id).isLive);
      progress.send(isUrgent ? isDue : isSlowDue);
    }
  }

  #nodeIds(): string[] {
    return [this.core.selfId, ...this.#progress.keys()];
  }

  #isMajority(isCounted: (progress: Progress) => boolean, voters = this.core.voters): boolean {
    return this.core.hasMajority((id) => {
      const progress = this.#progress.get(id);
      return progress ? isCounted(progress) : id === this.core.selfId;
    }, voters);
  }

  /** Gives a progress to every peer and voter, and to nobody else. */
  updateProgress(): void {
    const { peers, voters, selfId } = this.core;
    for (const id of this.#progress.keys()) {
      if (!peers.has(id) && !voters.includes(id)) this.#progress.delete(id);
    }
    for (const id of [...peers.keys(), ...voters]) {
      if (id !== selfId && !this.#progress.has(id)) this.#progress.set(id, new Progress(this, id));
    }
  }
}

// A leader's supply of one follower. One batch or piece is under way at a time, so reordering costs
// nothing and a slow follower gets bigger batches instead of a longer queue.

export type Reply = BodyOf<'stored' | 'mismatch' | 'piece-wanted'>;

/** What the feeds of one leader share. */
export interface Source {
  readonly core: Core;
  readonly compaction: Compaction;
  /** 0 until an entry of this term commits: before that the leader may know less than its followers. */
  readonly announcedCommitIndex: number;
  nextSerial(): number;
}

export class Progress {
  /** The follower has fsynced the leader's log up to here. */
  matchIndex = 0;
  answeredSerial = 0;
  readonly #id: string;
  readonly #source: Source;
  readonly #core: Core;
  #nextIndex: number;
  #heardAtMs: number;
  #sentCommitIndex = 0;
  #inFlight: { serial: number; lastIndex: number; resendAtMs: number } | undefined;
  #resendMs: number;
  #needsSnapshot = false;
  #upload: { snapshotId: number; number: number } | undefined;

  constructor(source: Source, id: string) {
    this.#id = id;
    this.#source = source;
    this.#core = source.core;
    // The last entry goes out at once, and the answer tells where the follower stands.
    this.#nextIndex = Math.max(this.#core.log.lastIndex, this.#core.log.baseIndex + 1);
    this.#heardAtMs = this.#core.clockMs;
    this.#resendMs = this.#core.settings.resendMs;
  }

  get silenceMs(): number {
    return this.#core.clockMs - this.#heardAtMs;
  }

  get isLost(): boolean {
    return this.silenceMs > this.#core.settings.lostMs;
  }

  get isAwaitingAnswer(): boolean {
    return this.#inFlight !== undefined;
  }

  /** Answering, and within one batch of the commit index. */
  get isCaughtUp(): boolean {
    const { log, state, settings } = this.#core;
    if (this.isLost || this.matchIndex === 0 || this.matchIndex < log.baseIndex) return false;
    return log.bytesBetween(this.matchIndex, state.commitIndex) <= settings.batchBytes;
  }

  receive(reply: Reply): void {
    this.#heardAtMs = this.#core.clockMs;
    if (reply.serial < this.answeredSerial) return;
    this.answeredSerial = reply.serial;
    if (reply.type === 'stored') this.#onStored(reply.index);
    else if (reply.type === 'mismatch') this.#onMismatch(reply);
    else if (this.#upload?.snapshotId === reply.snapshotId && this.#upload.number !== reply.number) {
      this.#upload.number = reply.number;
      this.#clearInFlight();
    }
  }

  send(isHeartbeatDue: boolean): void {
    const { log, clockMs, settings } = this.#core;
    // Only an answer to a later message shows a loss. A dead follower thus gets nothing but heartbeats.
    if (
      this.#inFlight &&
      this.answeredSerial > this.#inFlight.serial &&
      clockMs >= this.#inFlight.resendAtMs
    ) {
      this.#inFlight = undefined;
      this.#resendMs = Math.min(this.#resendMs * 2, settings.maxResendMs);
    }
    if (this.#needsSnapshot || this.#nextIndex <= log.baseIndex) {
      if (!this.#inFlight) this.#sendPiece();
    } else if (!this.#inFlight && this.#nextIndex <= log.lastIndex) {
      this.#sendBatch();
    }
    const isCommitNews = Math.min(this.#source.announcedCommitIndex, this.matchIndex) > this.#sentCommitIndex;
    if (isHeartbeatDue || isCommitNews) this.#sendAppend([], isHeartbeatDue);
  }

  #onStored(index: number): void {
    this.matchIndex = Math.max(this.matchIndex, index);
    this.#nextIndex = Math.max(this.#nextIndex, index + 1);
    if (!this.#inFlight || index < this.#inFlight.lastIndex) return;
    this.#needsSnapshot = false;
    this.#upload = undefined;
    this.#clearInFlight();
  }

  #onMismatch({ previousIndex, retryIndex }: BodyOf<'mismatch'>): void {
    if (previousIndex !== this.#previousIndex() || this.#upload) return;
    // The follower has lost what it reported, as it would if its disk were put back from a backup.
    if (previousIndex <= this.matchIndex) this.matchIndex = 0;
    if (retryIndex === undefined) this.#needsSnapshot = true;
    else this.#nextIndex = Math.min(retryIndex, previousIndex);
    this.#clearInFlight();
  }

  #clearInFlight(): void {
    this.#inFlight = undefined;
    this.#resendMs = this.#core.settings.resendMs;
  }

  #previousIndex(): number {
    return Math.max(this.#nextIndex - 1, this.#core.log.baseIndex);
  }

  #sendBatch(): void {
    const { log, settings } = this.#core;
    const entries = log.slice(this.#nextIndex, log.lastIndex, settings.batchBytes);
    this.#upload = undefined;
    this.#markInFlight(this.#sendAppend(entries, true), this.#nextIndex + entries.length - 1);
  }

  #sendAppend(entries: Entry[], wantsReply: boolean): number {
    const previousIndex = this.#previousIndex();
    const previousTerm = this.#core.log.termAt(previousIndex) ?? 0;
    const serial = this.#source.nextSerial();
    const commitIndex = this.#source.announcedCommitIndex;
    this.#sentCommitIndex = Math.min(commitIndex, previousIndex + entries.length);
    const body = { serial, previousIndex, previousTerm, entries, commitIndex, wantsReply };
    this.#core.send(this.#id, { type: 'append', ...body });
    return serial;
  }

  #sendPiece(): void {
    const core = this.#core;
    const { snapshot } = core;
    // One from before a recovery would give the follower back its old vote.
    if (!snapshot || snapshot.epoch !== core.state.lineage?.epoch)
      return this.#source.compaction.requestForFollower();
    if (this.#upload?.snapshotId !== snapshot.id) {
      this.#upload = { snapshotId: snapshot.id, number: 0 };
      core.logLine(`Sending a snapshot of ${formatSize(snapshot.sizeBytes)} to ${core.nameOf(this.#id)}.`);
    }
    const serial = this.#source.nextSerial();
    core.sendPiece(this.#id, { type: 'piece', serial, snapshot, number: this.#upload.number });
    this.#markInFlight(serial, snapshot.index);
  }

  #markInFlight(serial: number, lastIndex: number): void {
    this.#inFlight = { serial, lastIndex, resendAtMs: this.#core.clockMs + this.#resendMs };
  }
}

// A leader's unanswered proposals and reads, and the conditions on which each is answered.

interface Proposal {
  callId: number;
  copies?: number;
  callResult?: CallResult;
}

export class PendingRequests {
  readonly #core: Core;
  /** By index, in order. */
  readonly #proposals = new Map<number, Proposal>();
  #reads: { callId: number; serial: number; index: number }[] = [];

  constructor(core: Core) {
    this.#core = core;
  }

  get hasProposals(): boolean {
    return this.#proposals.size > 0;
  }

  propose({ callId, json, requestId, copies }: Extract<Request, { type: 'propose' }>): void {
    const core = this.#core;
    const refusal = this.#refusal(json);
    if (refusal) return core.settle(callId, { error: new OperationError(refusal) });
    const index = core.append({ kind: 'command', term: core.state.term, json, requestId });
    this.#proposals.set(index, { callId, copies });
  }

  awaitEntry(callId: number, index: number): void {
    this.#proposals.set(index, { callId });
  }

  confirm(callId: number, leader: Leader): void {
    const index = Math.max(this.#core.state.commitIndex, leader.startIndex);
    this.#reads.push({ callId, serial: leader.requestHeartbeat(), index });
  }

  noteApplied(index: number, callResult: CallResult): void {
    const proposal = this.#proposals.get(index);
    if (proposal) proposal.callResult = callResult;
  }

  answer(leader: Leader): void {
    const core = this.#core;
    /** A later entry has no more copies than an earlier one. */
    let unmetCopies = Infinity;
    for (const [index, { callId, copies = 0, callResult }] of this.#proposals) {
      if (!callResult) break;
      if (copies > 0 && copies < unmetCopies && !leader.hasCopies(index, copies)) unmetCopies = copies;
      if (copies >= unmetCopies) continue;
      core.settle(callId, callResult);
      this.#proposals.delete(index);
    }
    const unready = this.#reads.findIndex(
      ({ serial, index }) => index > core.applier.appliedIndex || !leader.isConfirmedSince(serial),
    );
    const ready = this.#reads.splice(0, unready < 0 ? Infinity : unready);
    for (const { callId } of ready) core.settle(callId, { result: undefined });
  }

  failAll(error: Error): void {
    for (const { callId } of [...this.#proposals.values(), ...this.#reads])
      this.#core.settle(callId, { error });
    this.#proposals.clear();
    this.#reads = [];
  }

  #refusal(json: string): string | undefined {
    const { log, state, settings, writeBuffer } = this.#core;
    if (Buffer.byteLength(json) > settings.maxCommandBytes) {
      return `One change may take up to ${formatSize(settings.maxCommandBytes)} in the log. Split this one.`;
    }
    const safeIndex = Math.min(state.commitIndex, writeBuffer.durableIndex);
    if (log.bytesBetween(safeIndex, log.lastIndex) > settings.maxUncommittedBytes) {
      return 'The master has more changes waiting than it can hold. Try again in a moment.';
    }
    return undefined;
  }
}

// Passing leadership on, on request or because this node should not have it. The successor catches up
// and gets a vote, proposals pause, and then it is told to stand at once.

interface Attempt {
  to: string;
  callIds: number[];
  deadlineMs: number;
  pausedAtMs?: number;
  tellAtMs: number;
}

export class LeadershipTransfer {
  readonly #core: Core;
  #attempt: Attempt | undefined;
  #unaskedAtMs = 0;

  constructor(core: Core) {
    this.#core = core;
  }

  get successorId(): string | undefined {
    return this.#attempt?.to;
  }

  get isPausingProposals(): boolean {
    return this.#attempt?.pausedAtMs !== undefined;
  }

  request(callId: number, leader: Leader, wanted: string | undefined): void {
    const core = this.#core;
    const to = wanted ?? this.successorId ?? this.#successors(leader)[0]?.id;
    const refuse = (reason: string): void => core.settle(callId, { error: new OperationError(reason) });
    if (to === core.selfId) return core.settle(callId, { result: undefined });
    if (to === undefined) return refuse('No other node can be the master now. Start one, or wait for it.');
    if (!core.peers.get(to)?.mayVote)
      return refuse(`${core.nameOf(to)} is not a member that may be the master.`);
    const attempt = this.#attempt ?? this.#start(to);
    if (attempt.to === to) attempt.callIds.push(callId);
    else refuse(`${core.nameOf(attempt.to)} is just becoming the master. Try again in a moment.`);
  }

  lead(leader: Leader, hasProposals: boolean): void {
    const core = this.#core;
    const { clockMs, settings, log, state } = core;
    const attempt = this.#attempt ?? this.#maybeStartUnasked(leader);
    if (!attempt || !core.voters.includes(attempt.to)) return;
    if (leader.peerStatuses().some(({ id, isReady }) => id === attempt.to && isReady))
      attempt.pausedAtMs ??= clockMs;
    if (attempt.pausedAtMs === undefined || clockMs < attempt.tellAtMs) return;
    const pausedMs = clockMs - attempt.pausedAtMs;
    if (pausedMs > settings.transferPauseMs) return this.#fail(attempt);
    // Proposals under way get some time to finish, so that their callers need not repeat them.
    if (hasProposals && pausedMs < settings.transferPauseMs / 2) return;
    if (Math.min(leader.matchIndexOf(attempt.to), state.commitIndex) < log.lastIndex) return;
    core.send(attempt.to, { type: 'timeout-now' });
    attempt.tellAtMs = clockMs + settings.heartbeatMs;
  }

  /** Ends the attempt once its result is known, which is after this node has stepped down. */
  observe(leaderId: string | undefined): void {
    const attempt = this.#attempt;
    if (!attempt) return;
    if (leaderId === attempt.to) this.#end(attempt, { result: undefined });
    else if (leaderId !== undefined && leaderId !== this.#core.selfId) {
      this.#end(attempt, { error: new NotLeaderError(leaderId) });
    } else if (this.#core.clockMs > attempt.deadlineMs) this.#fail(attempt);
  }

  #successors(leader: Leader): PeerStatus[] {
    return leader
      .peerStatuses()
      .filter((node) => node.id !== this.#core.selfId && node.mayVote && node.isLive && node.isReady)
      .sort(
        (a, b) =>
          Number(b.mayLead) - Number(a.mayLead) ||
          Number(b.isVoter) - Number(a.isVoter) ||
          byPrecedence(a, b),
      );
  }

  #maybeStartUnasked(leader: Leader): Attempt | undefined {
    const { selfId, peers, voters, clockMs } = this.#core;
    const self = peers.get(selfId);
    const mustGo = !self?.mayVote || !voters.includes(selfId);
    if ((!mustGo && self.mayLead) || !leader.isSettled || clockMs < this.#unaskedAtMs) return undefined;
    const successor = this.#successors(leader).find((node) => mustGo || mayBeLeader(node));
    return successor && this.#start(successor.id);
  }

  #start(to: string): Attempt {
    const core = this.#core;
    core.logLine(`Asking ${core.nameOf(to)} to take over as master.`);
    this.#attempt = { to, callIds: [], deadlineMs: core.clockMs + core.settings.transferMs, tellAtMs: 0 };
    return this.#attempt;
  }

  #fail(attempt: Attempt): void {
    const core = this.#core;
    const text = `${core.nameOf(attempt.to)} did not take over as master in time.`;
    core.logLine(text, 'warn');
    // Each attempt pauses proposals, so one that keeps failing must leave time for work.
    this.#unaskedAtMs = core.clockMs + core.settings.transferMs;
    this.#end(attempt, { error: new OperationError(`${text} Check that it is running, and try again.`) });
  }

  #end(attempt: Attempt, callResult: CallResult): void {
    for (const callId of attempt.callIds) this.#core.settle(callId, callResult);
    this.#attempt = undefined;
  }
}
