// What a Raft leader does in one term. Read from the top, `Leader` commits entries and changes the voters; `Progress`
// replicates the log to one follower; `PendingRequests` answers proposals and reads; and `LeadershipTransfer` hands
// the leadership to another node.

import { OperationError, formatSize } from '../base/index.ts';
import type { Compaction } from './compaction.ts';
import type { Core } from './core.ts';
import { NotLeaderError } from './errors.ts';
import type { BodyOf, Entry } from './messages.ts';
import type { Request, CallResult } from './protocol.ts';
import { byPrecedence, mayBeLeader, nextVoterChange, type PeerStatus } from './voter-policy.ts';

export class Leader implements ProgressContext {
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
  /** The time of the first step that began with all earlier terms applied. By then the owner had seen their entries. */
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

  /** The list of peers comes out of the applied log, so a new leader's list is out of date until this is true. */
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

  /** Makes this step send the voters a heartbeat. Replies to it carry at least the serial that is returned. */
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

  /** Whether the list of peers is so current that a node which is missing from it has really left. */
  get isSettled(): boolean {
    const { peers, clockMs, settings } = this.core;
    return peers.size > 0 && clockMs - (this.#earlierTermsAppliedAtMs ?? clockMs) >= settings.settleMs;
  }

  receive(from: string, reply: Reply): void {
    this.#progress.get(from)?.receive(reply);
  }

  /** Commits what a majority of the voters has stored. It runs before this step's entries are applied. */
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
    // A majority of the new set must answer first. Otherwise a voter that died a moment ago could leave it without
    // one.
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
      // A non-voter with a batch in flight gets the faster heartbeat too: its reply reveals a lost batch, and a
      // proposal may be waiting for its copy.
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

  /** Tracks the progress of every peer and voter, and of nobody else. */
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

type Reply = BodyOf<'stored' | 'mismatch' | 'piece-wanted'>;

/** What each `Progress` needs from its leader. */
interface ProgressContext {
  readonly core: Core;
  readonly compaction: Compaction;
  /** It is 0 until an entry of this term commits, because until then the leader may know less than its followers. */
  readonly announcedCommitIndex: number;
  nextSerial(): number;
}

/**
 * A leader's view of one follower, and the sending of what that follower lacks. One batch or piece is in flight at a
 * time, so reordering costs nothing, and a slow follower gets bigger batches instead of a longer queue.
 */
class Progress {
  /** The follower has fsynced the leader's log up to here. */
  matchIndex = 0;
  answeredSerial = 0;
  readonly #id: string;
  readonly #leader: ProgressContext;
  readonly #core: Core;
  #nextIndex: number;
  #heardAtMs: number;
  #sentCommitIndex = 0;
  #inFlight: { serial: number; lastIndex: number; resendAtMs: number } | undefined;
  #resendMs: number;
  #needsSnapshot = false;
  #upload: { snapshotId: number; number: number } | undefined;

  constructor(leader: ProgressContext, id: string) {
    this.#id = id;
    this.#leader = leader;
    this.#core = leader.core;
    // The last entry is sent at once, and the reply tells how far the follower's log goes.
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

  /** Whether the follower is answering, and is within one batch of the commit index. */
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
    // A batch counts as lost only once a later message is answered, so a dead follower gets nothing but heartbeats.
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
    const isCommitNews = Math.min(this.#leader.announcedCommitIndex, this.matchIndex) > this.#sentCommitIndex;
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
    const serial = this.#leader.nextSerial();
    const commitIndex = this.#leader.announcedCommitIndex;
    this.#sentCommitIndex = Math.min(commitIndex, previousIndex + entries.length);
    const body = { serial, previousIndex, previousTerm, entries, commitIndex, wantsReply };
    this.#core.send(this.#id, { type: 'append', ...body });
    return serial;
  }

  #sendPiece(): void {
    const core = this.#core;
    const { snapshot } = core;
    // A snapshot from before a recovery must not be sent, because it would give the follower back its old vote.
    if (!snapshot || snapshot.epoch !== core.state.lineage?.epoch)
      return this.#leader.compaction.requestForFollower();
    if (this.#upload?.snapshotId !== snapshot.id) {
      this.#upload = { snapshotId: snapshot.id, number: 0 };
      core.logLine(`Sending a snapshot of ${formatSize(snapshot.sizeBytes)} to ${core.nameOf(this.#id)}.`);
    }
    const serial = this.#leader.nextSerial();
    core.sendPiece(this.#id, { type: 'piece', serial, snapshot, number: this.#upload.number });
    this.#markInFlight(serial, snapshot.index);
  }

  #markInFlight(serial: number, lastIndex: number): void {
    this.#inFlight = { serial, lastIndex, resendAtMs: this.#core.clockMs + this.#resendMs };
  }
}

interface Proposal {
  callId: number;
  copies?: number;
  callResult?: CallResult;
}

/** A leader's unanswered proposals and reads, and the conditions on which each is answered. */
export class PendingRequests {
  readonly #core: Core;
  /** The keys are log indexes, in rising order. */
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
    /** Once an entry lacks some number of copies, every later entry lacks them too, and need not be checked. */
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

interface Transfer {
  to: string;
  callIds: number[];
  deadlineMs: number;
  pausedAtMs?: number;
  timeoutNowAtMs: number;
}

/**
 * Passes the leadership on, on request or because this node should not have it. The successor catches up and gets a
 * vote, proposals pause, and then a `timeout-now` message tells the successor to campaign at once.
 */
export class LeadershipTransfer {
  readonly #core: Core;
  #transfer: Transfer | undefined;
  #unaskedAtMs = 0;

  constructor(core: Core) {
    this.#core = core;
  }

  get successorId(): string | undefined {
    return this.#transfer?.to;
  }

  get isPausingProposals(): boolean {
    return this.#transfer?.pausedAtMs !== undefined;
  }

  request(callId: number, leader: Leader, wanted: string | undefined): void {
    const core = this.#core;
    const to = wanted ?? this.successorId ?? this.#successors(leader)[0]?.id;
    const refuse = (reason: string): void => core.settle(callId, { error: new OperationError(reason) });
    if (to === core.selfId) return core.settle(callId, { result: undefined });
    if (to === undefined) return refuse('No other node can be the master now. Start one, or wait for it.');
    if (!core.peers.get(to)?.mayVote)
      return refuse(`${core.nameOf(to)} is not a member that may be the master.`);
    const transfer = this.#transfer ?? this.#start(to);
    if (transfer.to === to) transfer.callIds.push(callId);
    else refuse(`${core.nameOf(transfer.to)} is just becoming the master. Try again in a moment.`);
  }

  lead(leader: Leader, hasProposals: boolean): void {
    const core = this.#core;
    const { clockMs, settings, log, state } = core;
    const transfer = this.#transfer ?? this.#maybeStartUnasked(leader);
    if (!transfer || !core.voters.includes(transfer.to)) return;
    if (leader.peerStatuses().some(({ id, isReady }) => id === transfer.to && isReady))
      transfer.pausedAtMs ??= clockMs;
    if (transfer.pausedAtMs === undefined || clockMs < transfer.timeoutNowAtMs) return;
    const pausedMs = clockMs - transfer.pausedAtMs;
    if (pausedMs > settings.transferPauseMs) return this.#fail(transfer);
    // Proposals under way get some time to finish, so that their callers need not repeat them.
    if (hasProposals && pausedMs < settings.transferPauseMs / 2) return;
    if (Math.min(leader.matchIndexOf(transfer.to), state.commitIndex) < log.lastIndex) return;
    core.send(transfer.to, { type: 'timeout-now' });
    transfer.timeoutNowAtMs = clockMs + settings.heartbeatMs;
  }

  /** Ends the attempt once its result is known, which is after this node has stepped down. */
  observe(leaderId: string | undefined): void {
    const transfer = this.#transfer;
    if (!transfer) return;
    if (leaderId === transfer.to) this.#end(transfer, { result: undefined });
    else if (leaderId !== undefined && leaderId !== this.#core.selfId) {
      this.#end(transfer, { error: new NotLeaderError(leaderId) });
    } else if (this.#core.clockMs > transfer.deadlineMs) this.#fail(transfer);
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

  #maybeStartUnasked(leader: Leader): Transfer | undefined {
    const { selfId, peers, voters, clockMs } = this.#core;
    const self = peers.get(selfId);
    const mustGo = !self?.mayVote || !voters.includes(selfId);
    if ((!mustGo && self.mayLead) || !leader.isSettled || clockMs < this.#unaskedAtMs) return undefined;
    const successor = this.#successors(leader).find((node) => mustGo || mayBeLeader(node));
    return successor && this.#start(successor.id);
  }

  #start(to: string): Transfer {
    const core = this.#core;
    core.logLine(`Asking ${core.nameOf(to)} to take over as master.`);
    this.#transfer = {
      to,
      callIds: [],
      deadlineMs: core.clockMs + core.settings.transferMs,
      timeoutNowAtMs: 0,
    };
    return this.#transfer;
  }

  #fail(transfer: Transfer): void {
    const core = this.#core;
    const text = `${core.nameOf(transfer.to)} did not take over as master in time.`;
    core.logLine(text, 'warn');
    // Each attempt pauses proposals, so one that keeps failing must leave time for work.
    this.#unaskedAtMs = core.clockMs + core.settings.transferMs;
    this.#end(transfer, { error: new OperationError(`${text} Check that it is running, and try again.`) });
  }

  #end(transfer: Transfer, callResult: CallResult): void {
    for (const callId of transfer.callIds) this.#core.settle(callId, callResult);
    this.#transfer = undefined;
  }
}
