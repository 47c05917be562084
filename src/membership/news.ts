// The claims that a node still has to pass on: at most one about each member.

import type { Claim } from './member.ts';

export class News {
  readonly #items = new Map<string, { claim: Claim; sends: number }>();

  get isEmpty(): boolean {
    return this.#items.size === 0;
  }

  add(claim: Claim): void {
    this.#items.set(claim.id, { claim, sends: 0 });
  }

  delete(id: string): void {
    this.#items.delete(id);
  }

  clear(): void {
    this.#items.clear();
  }

  /** The least told come first, so that a backlog does not hold up a refutation. */
  pending(): Claim[] {
    return [...this.#items.values()].sort((one, other) => one.sends - other.sends).map(({ claim }) => claim);
  }

  markSent(claims: readonly Claim[], maxSends: number): void {
    for (const { id } of claims) {
      const item = this.#items.get(id);
      if (item && ++item.sends >= maxSends) this.#items.delete(id);
    }
  }
}
