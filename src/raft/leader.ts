// Leading for one term: feeding the followers, committing, and changing the voters.

import type { Compaction } from './compaction.ts';
import type { Core } from './core.ts';
import { Feed, type Reply, type Source } from './feed.ts';
import { nextVoterChange, type Standing } from './voter-policy.ts';

export class Leader implements Source {
  readonly core: Core;
  readonly compaction: Compaction;
  /** The first entry of this term. */
  readonly startIndex: number;
  readonly #feeds = new Map<string, Feed>();
  #serial = 0;
  #heartbeatAtMs = 0;
  #slowHeartbeatAtMs = 0;
  #reviewAtMs = 0;
  /** The next set of voters, while its members are asked whether they are there. */
  #plan: { voters: string; serial: number } | undefined;
  /** When a step first began with all earlier terms applied, so that the owner had seen them. */
  #informedAtMs: number | undefined;

  constructor(core: Core, compaction: Compaction) {
    this.core = core;
    this.compaction = compaction;
    this.startIndex = core.append({ kind: 'no-op', term: core.state.term });
    this.updateFeeds();
  }

  get announcedCommitIndex(): number {
    const { commitIndex } = this.core.state;
    return commitIndex >= this.startIndex ? commitIndex : 0;
  }

  /** The list of peers comes out of the applied log, so a new leader's may be out of date. */
  get knowsPeers(): boolean {
    return this.#informedAtMs !== undefined;
  }

  get hasQuorum(): boolean {
    return this.#isMajority((feed) => !feed.isLost);
  }

  get isFollowerCatchingUp(): boolean {
    return [...this.#feeds.values()].some((feed) => !feed.isLost && !feed.isCaughtUp);
  }

  nextSerial(): number {
    return ++this.#serial;
  }

  /** Sends the voters a heartbeat in this step. Answers to it carry at least the serial returned. */
  callRoll(): number {
    this.#heartbeatAtMs = 0;
    return this.#serial + 1;
  }

  isConfirmedSince(serial: number, voters = this.core.voters): boolean {
    return this.#isMajority((feed) => feed.answeredSerial >= serial, voters);
  }

  /** Whether `copies` live nodes have fsynced the entry, or all of them if they are fewer. */
  hasCopies(index: number, copies: number): boolean {
    const live = this.#nodeIds().filter((id) => id === this.core.selfId || this.core.peer(id).isLive);
    const holders = live.filter((id) => this.matchIndexOf(id) >= index);
    return this.knowsPeers && holders.length >= Math.min(copies, live.length);
  }

  matchIndexOf(id: string): number {
    return id === this.core.selfId ? this.core.journal.durableIndex : (this.#feeds.get(id)?.matchIndex ?? 0);
  }

  standings(): Standing[] {
    const { peers, voters, selfId, settings } = this.core;
    return this.#nodeIds().map((id) => {
      const peer = this.core.peer(id);
      const feed = this.#feeds.get(id);
      const isVoter = voters.includes(id);
      const maxWaitMs = isVoter ? settings.loyaltyMs : settings.slowHeartbeatMs + settings.loyaltyMs;
      return {
        ...peer,
        isLive: peer.isLive || id === selfId,
        mayVote: peer.mayVote && peers.has(id),
        isVoter,
        isReady: !feed || (feed.isCaughtUp && feed.silenceMs < maxWaitMs),
        isGone: !peer.isLive && feed?.isLost === true,
      };
    });
  }

  /** Whether the list of peers can be trusted, absences included. */
  get isSettled(): boolean {
    const { peers, clockMs, settings } = this.core;
    return peers.size > 0 && clockMs - (this.#informedAtMs ?? clockMs) >= settings.settleMs;
  }

  receive(from: string, reply: Reply): void {
    this.#feeds.get(from)?.receive(reply);
  }

  /** Runs before this step's entries are applied. */
  maybeCommit(): void {
    const { voters, log, state, applier, clockMs } = this.core;
    if (applier.appliedIndex >= this.startIndex) this.#informedAtMs ??= clockMs;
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
    if (core.clockMs < this.#reviewAtMs) return;
    const situation = { nodes: this.standings(), leaderId: core.selfId, successorId };
    const change = nextVoterChange(situation, core.settings);
    if (!change) {
      this.#reviewAtMs = core.clockMs + core.settings.tickMs;
      this.#plan = undefined;
      return;
    }
    const isAdded = change.action === 'add';
    const voters = isAdded ? [...core.voters, change.id] : core.voters.filter((id) => id !== change.id);
    // A voter may have died a moment ago. Unnoticed, that could leave the new set without a majority.
    if (this.#plan?.voters !== voters.join()) {
      this.#plan = { voters: voters.join(), serial: this.callRoll() };
      if (isAdded) this.#slowHeartbeatAtMs = 0;
    }
    if (!this.isConfirmedSince(this.#plan.serial, voters)) return;
    this.#plan = undefined;
    core.append({ kind: 'voters', term: core.state.term, voters });
    this.updateFeeds();
    const deed = isAdded ? 'Giving a vote to' : 'Taking the vote from';
    core.note(`${deed} ${core.nameOf(change.id)}. The voters are ${voters.map(core.nameOf).join(', ')}.`);
  }

  feedFollowers(): void {
    const { clockMs, settings, voters } = this.core;
    const isDue = clockMs >= this.#heartbeatAtMs;
    const isSlowDue = clockMs >= this.#slowHeartbeatAtMs;
    if (isDue) this.#heartbeatAtMs = clockMs + settings.heartbeatMs;
    if (isSlowDue) this.#slowHeartbeatAtMs = clockMs + settings.slowHeartbeatMs;
    for (const [id, feed] of this.#feeds) {
      // Heartbeats also discover a lost batch, and a write may be waiting for this copy.
      const isUrgent = voters.includes(id) || (feed.isAwaitingAnswer && this.core.peer(id).isLive);
      feed.send(isUrgent ? isDue : isSlowDue);
    }
  }

  #nodeIds(): string[] {
    return [this.core.selfId, ...this.#feeds.keys()];
  }

  #isMajority(isCounted: (feed: Feed) => boolean, voters = this.core.voters): boolean {
    return this.core.hasMajority((id) => {
      const feed = this.#feeds.get(id);
      return feed ? isCounted(feed) : id === this.core.selfId;
    }, voters);
  }

  /** Gives a feed to every peer and voter, and to nobody else. */
  updateFeeds(): void {
    const { peers, voters, selfId } = this.core;
    for (const id of this.#feeds.keys()) {
      if (!peers.has(id) && !voters.includes(id)) this.#feeds.delete(id);
    }
    for (const id of [...peers.keys(), ...voters]) {
      if (id !== selfId && !this.#feeds.has(id)) this.#feeds.set(id, new Feed(this, id));
    }
  }
}
