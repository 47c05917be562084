// One replica as a pure state machine: events and the time go in, effects come out. This file routes
// events to the current role and makes the transitions between roles, terms and epochs.

import { causeOf, OperationError } from '../base/index.ts';
import { Compaction } from './compaction.ts';
import { type ConsensusOptions, Core } from './core.ts';
import { Election } from './election.ts';
import { NotLeaderError } from './errors.ts';
import { Follower } from './follower.ts';
import { Handover } from './handover.ts';
import { Leader } from './leader.ts';
import type { Body, Lineage, Message } from './messages.ts';
import type { Effects, Event, Request, Write } from './protocol.ts';
import type { RaftPeer, RaftStatus } from './types.ts';
import { WaitingRoom } from './waiting-room.ts';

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
