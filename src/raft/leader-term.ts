// The lifecycle of work that a node does only while it is the leader. What a leader keeps in memory is not in the Raft
// log, so it is built afresh for each term and thrown away when the term ends.

import { setMaxListeners } from 'node:events';
import { BackgroundTasks, type Log } from '../base/index.ts';

/** Grows with each election. A recovery begins a new epoch, which outranks every term of the earlier ones. */
export function termNumberOf({ epoch, term }: { epoch: number; term: number }): number {
  return epoch * 2 ** 32 + term;
}

export function epochOf(termNumber: number): number {
  return Math.floor(termNumber / 2 ** 32);
}

/** One unbroken stretch of time in which this node leads. */
export interface LeaderTerm {
  /** Other nodes compare it to tell the current leader from one that was deposed. */
  readonly number: number;
  /** Aborts when the term ends, with the "not leader" error as its reason. */
  readonly signal: AbortSignal;
  /** These tasks are stopped when the term ends. */
  readonly background: BackgroundTasks;
}

export interface LeadershipOptions<Leader> {
  log: Log;
  /** The number of the term in which this node leads now, or undefined if it does not lead. */
  leadingTerm(): number | undefined;
  /** Builds what the leader keeps for one term. It must not call back into the `Leadership`. */
  begin(term: LeaderTerm): Leader;
  /** The error for a caller that needs the leader when this node is not it. */
  notLeader(): Error;
}

/** Keeps one `Leader` object for as long as this node leads in one term, and none at other times. */
export class Leadership<Leader extends { end(): void }> {
  readonly #options: LeadershipOptions<Leader>;
  #active: { leader: Leader; term: LeaderTerm; ending: AbortController } | undefined;
  #isStopped = false;

  constructor(options: LeadershipOptions<Leader>) {
    this.#options = options;
  }

  /** The leader as of the last `update`. */
  get current(): Leader | undefined {
    return this.#active?.leader;
  }

  /** Call it whenever the answer of `leadingTerm` may have changed. Returns the leader, if this node is it. */
  update(): Leader | undefined {
    const number = this.#isStopped ? undefined : this.#options.leadingTerm();
    if (number === this.#active?.term.number) return this.current;
    this.resign();
    if (number !== undefined) this.#begin(number);
    return this.current;
  }

  /** Updates first, because a request can arrive before the news of a change does. */
  require(): Leader {
    const leader = this.update();
    if (!leader) throw this.#options.notLeader();
    return leader;
  }

  /** Ends the current leader, if there is one. The next `update` may begin another, even in the same term. */
  resign(): void {
    if (!this.#active) return;
    const { leader, term, ending } = this.#active;
    this.#active = undefined;
    term.background.stop();
    ending.abort(this.#options.notLeader());
    leader.end();
  }

  /** Ends the current leader, and begins no other. */
  stop(): void {
    this.#isStopped = true;
    this.resign();
  }

  #begin(number: number): void {
    const ending = new AbortController();
    setMaxListeners(0, ending.signal);
    const term = { number, signal: ending.signal, background: new BackgroundTasks(this.#options.log) };
    this.#active = { leader: this.#options.begin(term), term, ending };
  }
}
