// One node's view of the cluster, and the rules by which a claim changes it.

import { Detector } from './detector.ts';
import type { Effect } from './effects.ts';
import { isLive, isSamePlace, supersedes, type Claim } from './member.ts';
import { News } from './news.ts';
import { Roster } from './roster.ts';
import { RECLAIM_PAUSE_MS, suspicionTimeoutMs } from './timings.ts';

/** Gossip adds no member past this many. */
export const MAX_MEMBERS = 4096;

export class View {
  readonly roster: Roster;
  readonly news = new News();
  readonly detector = new Detector();
  readonly forgotten = new Set<string>();
  readonly #emit: (effect: Effect) => void;
  #mayReclaimAtMs = -Infinity;

  constructor(self: Claim, random: () => number, emit: (effect: Effect) => void) {
    this.roster = new Roster(self, random);
    this.#emit = emit;
  }

  /** Takes in a member's claim about itself, or this node's own finding. */
  accept(claim: Claim, nowMs: number): void {
    if (this.#isNews(claim)) this.news.add(this.record(claim, nowMs));
  }

  /**
   * Takes in one member's claim about another. Hearsay fails nobody: its teller may have been cut off, so
   * the accused becomes suspect and gets its time to refute here too.
   */
  hear(claim: Claim, nowMs: number, shouldSpread: boolean): void {
    const known = this.roster.get(claim.id);
    const isAccusation = claim.state === 'failed' && known !== undefined && isLive(known);
    const believed: Claim = isAccusation ? { ...claim, state: 'suspect' } : claim;
    if (!this.#isNews(believed)) return;
    this.record(believed, nowMs);
    if (shouldSpread) this.news.add(believed);
  }

  /** Answers a claim about this node with a higher incarnation, if it is wrong and not yet outdated. */
  refute(claim: Claim, nowMs: number): 'unneeded' | 'refuted' | 'contested' {
    const { self } = this.roster;
    const isElsewhere = !isSamePlace(claim, self);
    if (claim.incarnation < self.incarnation || !(isElsewhere || supersedes(claim, self))) return 'unneeded';
    if (isElsewhere && claim.state === 'alive') {
      if (nowMs < this.#mayReclaimAtMs) return 'contested';
      this.#mayReclaimAtMs = nowMs + RECLAIM_PAUSE_MS;
    }
    this.roster.set({ ...self, incarnation: claim.incarnation + 1 });
    this.news.add(this.roster.self);
    this.#emit({ kind: 'refuted', claim });
    return 'refuted';
  }

  record(claim: Claim, nowMs: number): Claim {
    this.#emit({ kind: 'change', claim, previous: this.roster.get(claim.id) });
    this.roster.set(claim);
    this.#dropPending(claim.id);
    if (claim.state === 'suspect')
      this.detector.suspect(claim.id, nowMs + suspicionTimeoutMs(this.roster.size));
    return claim;
  }

  forget(id: string): void {
    const claim = this.roster.get(id);
    if (claim) this.#emit({ kind: 'forgot', claim });
    this.forgotten.add(id);
    this.roster.delete(id);
    this.#dropPending(id);
  }

  #dropPending(id: string): void {
    this.detector.dismiss(id);
    this.news.delete(id);
  }

  #isNews(claim: Claim): boolean {
    const known = this.roster.get(claim.id);
    // A member that was admitted again is not bound by what was said of its earlier term of membership.
    if (known?.incarnation === claim.incarnation && claim.number < known.number) return false;
    if (known) return supersedes(claim, known);
    // An unknown member that is not alive may have been removed before this node's last start.
    return claim.state === 'alive' && !this.forgotten.has(claim.id) && this.roster.size < MAX_MEMBERS;
  }
}
