// One node's list of members, itself included, with the ring and the digest that follow from it.

import { crc32 } from 'node:zlib';
import { byRingOrder, isLive, type Claim } from './member.ts';
import { NEIGHBOURS } from './timings.ts';

interface Views {
  /** The other live members in ring order, from this node's successor round to its predecessor. */
  ring: Claim[];
  failed: Claim[];
}

/** Members that are not live add nothing: a node that never knew them has no need to hear of them. */
function hashOf(claim: Claim | undefined): number {
  if (!claim || !isLive(claim)) return 0;
  const checksum = crc32(`${claim.id} ${claim.number} ${claim.address} ${claim.incarnation} ${claim.state}`);
  // A CRC is linear, so without the multiplication two like changes would cancel each other.
  return Math.imul(checksum ^ (checksum >>> 15), 0x9e3779b1);
}

export class Roster {
  readonly #selfId: string;
  readonly #claims = new Map<string, Claim>();
  readonly #random: () => number;
  #digest = 0;
  #views: Views | undefined;

  constructor(self: Claim, random: () => number) {
    this.#selfId = self.id;
    this.#random = random;
    this.set(self);
  }

  get self(): Claim {
    return this.#claims.get(this.#selfId)!;
  }

  get size(): number {
    return this.#claims.size;
  }

  /** Equal on two nodes that agree about the live members. */
  get digest(): number {
    return this.#digest >>> 0;
  }

  get(id: string): Claim | undefined {
    return this.#claims.get(id);
  }

  set(claim: Claim): void {
    this.#account(this.#claims.get(claim.id), claim);
    this.#claims.set(claim.id, claim);
  }

  delete(id: string): void {
    this.#account(this.#claims.get(id), undefined);
    this.#claims.delete(id);
  }

  all(): Claim[] {
    return [...this.#claims.values()].sort(byRingOrder);
  }

  liveOthers(): readonly Claim[] {
    return this.#currentViews().ring;
  }

  /** The members that this node sends heartbeats to. A suspect gets them, but does not count. */
  successors(): Claim[] {
    const ring = this.liveOthers();
    let alive = 0;
    const end = ring.findIndex(({ state }) => state === 'alive' && ++alive === NEIGHBOURS);
    return ring.slice(0, end === -1 ? undefined : end + 1);
  }

  /**
   * The members that this node expects to hear from. Each suspect among them widens the watch, so that a
   * long dead stretch of the ring is crossed in a few steps, not three members at a time.
   */
  predecessors(): Claim[] {
    const ring = this.liveOthers();
    const watched: Claim[] = [];
    let wanted = NEIGHBOURS;
    for (let i = ring.length - 1; i >= 0 && watched.length < wanted; i--) {
      if (ring[i]!.state === 'alive') watched.push(ring[i]!);
      else wanted += NEIGHBOURS;
    }
    return watched;
  }

  someLive(count: number): Claim[] {
    return this.#sample(this.liveOthers(), count);
  }

  someFailed(count: number): Claim[] {
    return this.#sample(this.#currentViews().failed, count);
  }

  #sample(claims: readonly Claim[], count: number): Claim[] {
    if (claims.length <= count) return [...claims];
    const chosen = new Set<Claim>();
    // Floyd's algorithm: one draw for each choice.
    for (let last = claims.length - count; last < claims.length; last++) {
      const drawn = claims[Math.floor(this.#random() * (last + 1))]!;
      chosen.add(chosen.has(drawn) ? claims[last]! : drawn);
    }
    return [...chosen];
  }

  #account(before: Claim | undefined, after: Claim | undefined): void {
    this.#digest = (this.#digest - hashOf(before) + hashOf(after)) | 0;
    this.#views = undefined;
  }

  #currentViews(): Views {
    if (this.#views) return this.#views;
    const all = this.all();
    const position = all.indexOf(this.self);
    const others = [...all.slice(position + 1), ...all.slice(0, position)];
    this.#views = { ring: others.filter(isLive), failed: others.filter(({ state }) => state === 'failed') };
    return this.#views;
  }
}
