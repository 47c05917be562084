// A leader's unanswered proposals and reads, and the conditions on which each is answered.

import { formatSize, OperationError } from '../base/index.ts';
import type { Core } from './core.ts';
import type { Leader } from './leader.ts';
import type { Request, Verdict } from './protocol.ts';

interface Proposal {
  ticket: number;
  copies?: number;
  verdict?: Verdict;
}

export class WaitingRoom {
  readonly #core: Core;
  /** By index, in order. */
  readonly #proposals = new Map<number, Proposal>();
  #reads: { ticket: number; serial: number; index: number }[] = [];

  constructor(core: Core) {
    this.#core = core;
  }

  get hasProposals(): boolean {
    return this.#proposals.size > 0;
  }

  propose({ ticket, json, requestId, copies }: Extract<Request, { type: 'propose' }>): void {
    const core = this.#core;
    const refusal = this.#refusal(json);
    if (refusal) return core.settle(ticket, { error: new OperationError(refusal) });
    const index = core.append({ kind: 'command', term: core.state.term, json, requestId });
    this.#proposals.set(index, { ticket, copies });
  }

  awaitEntry(ticket: number, index: number): void {
    this.#proposals.set(index, { ticket });
  }

  confirm(ticket: number, leader: Leader): void {
    const index = Math.max(this.#core.state.commitIndex, leader.startIndex);
    this.#reads.push({ ticket, serial: leader.callRoll(), index });
  }

  noteApplied(index: number, verdict: Verdict): void {
    const proposal = this.#proposals.get(index);
    if (proposal) proposal.verdict = verdict;
  }

  answer(leader: Leader): void {
    const core = this.#core;
    /** A later entry has no more copies than an earlier one. */
    let unmetCopies = Infinity;
    for (const [index, { ticket, copies = 0, verdict }] of this.#proposals) {
      if (!verdict) break;
      if (copies > 0 && copies < unmetCopies && !leader.hasCopies(index, copies)) unmetCopies = copies;
      if (copies >= unmetCopies) continue;
      core.settle(ticket, verdict);
      this.#proposals.delete(index);
    }
    const unready = this.#reads.findIndex(
      ({ serial, index }) => index > core.applier.appliedIndex || !leader.isConfirmedSince(serial),
    );
    const ready = this.#reads.splice(0, unready < 0 ? Infinity : unready);
    for (const { ticket } of ready) core.settle(ticket, { result: undefined });
  }

  failAll(error: Error): void {
    for (const { ticket } of [...this.#proposals.values(), ...this.#reads])
      this.#core.settle(ticket, { error });
    this.#proposals.clear();
    this.#reads = [];
  }

  #refusal(json: string): string | undefined {
    const { log, state, settings, journal } = this.#core;
    if (Buffer.byteLength(json) > settings.maxCommandBytes) {
      return `One change may take up to ${formatSize(settings.maxCommandBytes)} in the log. Split this one.`;
    }
    const safeIndex = Math.min(state.commitIndex, journal.durableIndex);
    if (log.bytesBetween(safeIndex, log.lastIndex) > settings.maxUncommittedBytes) {
      return 'The master has more changes waiting than it can hold. Try again in a moment.';
    }
    return undefined;
  }
}
