// The nodes that take work, and how many of their slots are free.

import type { Reputation } from './reputation.ts';

export class Slots {
  /** The nodes that may be given work, busy or not. */
  usable: ReadonlySet<string> = new Set();
  /** Those that would take work, whatever the job thinks of them. */
  willing: readonly string[] = [];
  /** Of the usable nodes together. */
  total = 0;
  readonly #reputation: Reputation;
  #slots: ReadonlyMap<string, number> = new Map();
  readonly #busy = new Map<string, number>();
  /** The usable nodes with a free slot, and since when. */
  readonly #idleSinceMs = new Map<string, number>();

  constructor(reputation: Reputation) {
    this.#reputation = reputation;
  }

  /** Decides again which nodes are usable. If tasks fail on all of them, the fault is not theirs. */
  review(nowMs: number, slots: ReadonlyMap<string, number> = this.#slots): void {
    this.#slots = slots;
    this.willing = [...slots.keys()].filter((node) => slots.get(node) !== 0);
    const roomy = this.willing.filter((node) => !this.#reputation.isFull(node, nowMs));
    const candidates = roomy.length > 0 ? roomy : this.willing;
    const sound = candidates.filter((node) => !this.#reputation.keepsFailing(node, nowMs));
    this.usable = new Set(sound.length > 0 ? sound : candidates);
    this.total = [...this.usable].reduce((total, node) => total + (slots.get(node) ?? 0), 0);
    for (const node of [...this.#idleSinceMs.keys(), ...this.usable]) this.occupy(node, 0, nowMs);
  }

  /** A negative count frees slots. */
  occupy(node: string, count: number, nowMs: number): void {
    const busy = (this.#busy.get(node) ?? 0) + count;
    this.#busy.set(node, busy);
    if (!this.usable.has(node) || busy >= (this.#slots.get(node) ?? 0)) this.#idleSinceMs.delete(node);
    else if (!this.#idleSinceMs.has(node)) this.#idleSinceMs.set(node, nowMs);
  }

  idleMs(node: string, nowMs: number): number {
    return nowMs - (this.#idleSinceMs.get(node) ?? nowMs);
  }

  /** Offers free slots, one to each node in turn and slow nodes last, until `fill` takes no more. */
  offer(fill: (node: string) => boolean): void {
    for (const isSlow of [false, true]) {
      let takers = [...this.#idleSinceMs.keys()].filter((node) => this.#reputation.isSlow(node) === isSlow);
      while (takers.length > 0) takers = takers.filter((node) => fill(node) && this.#idleSinceMs.has(node));
    }
  }
}
