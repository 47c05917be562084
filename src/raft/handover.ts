// Passing leadership on, on request or because this node should not have it. The successor catches up
// and gets a vote, proposals pause, and then it is told to stand at once.

import { OperationError } from '../base/index.ts';
import type { Core } from './core.ts';
import { NotLeaderError } from './errors.ts';
import type { Leader } from './leader.ts';
import type { Verdict } from './protocol.ts';
import { byPrecedence, isWilling } from './ranking.ts';
import type { Standing } from './voter-policy.ts';

interface Attempt {
  to: string;
  tickets: number[];
  deadlineMs: number;
  pausedAtMs?: number;
  tellAtMs: number;
}

export class Handover {
  readonly #core: Core;
  #attempt: Attempt | undefined;
  #volunteerAtMs = 0;

  constructor(core: Core) {
    this.#core = core;
  }

  get successorId(): string | undefined {
    return this.#attempt?.to;
  }

  get isPausingProposals(): boolean {
    return this.#attempt?.pausedAtMs !== undefined;
  }

  request(ticket: number, leader: Leader, wanted: string | undefined): void {
    const core = this.#core;
    const to = wanted ?? this.successorId ?? this.#successors(leader)[0]?.id;
    const refuse = (reason: string): void => core.settle(ticket, { error: new OperationError(reason) });
    if (to === core.selfId) return core.settle(ticket, { result: undefined });
    if (to === undefined) return refuse('No other node can be the master now. Start one, or wait for it.');
    if (!core.peers.get(to)?.mayVote)
      return refuse(`${core.nameOf(to)} is not a member that may be the master.`);
    const attempt = this.#attempt ?? this.#start(to);
    if (attempt.to === to) attempt.tickets.push(ticket);
    else refuse(`${core.nameOf(attempt.to)} is just becoming the master. Try again in a moment.`);
  }

  lead(leader: Leader, hasProposals: boolean): void {
    const core = this.#core;
    const { clockMs, settings, log, state } = core;
    const attempt = this.#attempt ?? this.#volunteer(leader);
    if (!attempt || !core.voters.includes(attempt.to)) return;
    if (leader.standings().some(({ id, isReady }) => id === attempt.to && isReady))
      attempt.pausedAtMs ??= clockMs;
    if (attempt.pausedAtMs === undefined || clockMs < attempt.tellAtMs) return;
    const pausedMs = clockMs - attempt.pausedAtMs;
    if (pausedMs > settings.takeOverMs) return this.#fail(attempt);
    // Proposals under way get some time to finish, so that their callers need not repeat them.
    if (hasProposals && pausedMs < settings.takeOverMs / 2) return;
    if (Math.min(leader.matchIndexOf(attempt.to), state.commitIndex) < log.lastIndex) return;
    core.send(attempt.to, { type: 'take-over' });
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

  #successors(leader: Leader): Standing[] {
    return leader
      .standings()
      .filter((node) => node.id !== this.#core.selfId && node.mayVote && node.isLive && node.isReady)
      .sort(
        (a, b) =>
          Number(b.mayLead) - Number(a.mayLead) ||
          Number(b.isVoter) - Number(a.isVoter) ||
          byPrecedence(a, b),
      );
  }

  #volunteer(leader: Leader): Attempt | undefined {
    const { selfId, peers, voters, clockMs } = this.#core;
    const self = peers.get(selfId);
    const mustGo = !self?.mayVote || !voters.includes(selfId);
    if ((!mustGo && self.mayLead) || !leader.isSettled || clockMs < this.#volunteerAtMs) return undefined;
    const successor = this.#successors(leader).find((node) => mustGo || isWilling(node));
    return successor && this.#start(successor.id);
  }

  #start(to: string): Attempt {
    const core = this.#core;
    core.note(`Asking ${core.nameOf(to)} to take over as master.`);
    this.#attempt = { to, tickets: [], deadlineMs: core.clockMs + core.settings.handoverMs, tellAtMs: 0 };
    return this.#attempt;
  }

  #fail(attempt: Attempt): void {
    const core = this.#core;
    const text = `${core.nameOf(attempt.to)} did not take over as master in time.`;
    core.note(text, 'warn');
    // Each attempt pauses proposals, so one that keeps failing must leave time for work.
    this.#volunteerAtMs = core.clockMs + core.settings.handoverMs;
    this.#end(attempt, { error: new OperationError(`${text} Check that it is running, and try again.`) });
  }

  #end(attempt: Attempt, verdict: Verdict): void {
    for (const ticket of attempt.tickets) this.#core.settle(ticket, verdict);
    this.#attempt = undefined;
  }
}
