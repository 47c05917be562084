// Standing and voting. A would-be candidate first canvasses (Raft's pre-vote), which changes no term.
// The bully rule lives in that round: with a majority in hand it still waits for its superiors.

import type { Core } from './core.ts';
import type { BodyOf } from './messages.ts';
import { byPrecedence, compareLogs } from './ranking.ts';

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
