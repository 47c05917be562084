// What is known about one member, and which of two claims about it is the later.

export type MemberState = 'alive' | 'suspect' | 'failed' | 'left';

export interface Identity {
  /** The id is kept in the node's data folder, so it outlasts an address. */
  readonly id: string;
  /** The order of admission, which is the order of the ring. */
  readonly number: number;
  /** `host:port`, or `[host]:port` for IPv6. */
  readonly address: string;
}

/** A claim about a member. Only the member itself raises its incarnation. */
export interface Claim extends Identity {
  readonly incarnation: number;
  readonly state: MemberState;
}

export interface Member extends Claim {
  /** When this node saw the member enter its state, on the clock of `Date.now()`. */
  readonly sinceMs: number;
}

/** Within one incarnation, a member's state only moves towards the end of this list. */
export const STATES = ['alive', 'suspect', 'failed', 'left'] as const;

export function supersedes(claim: Claim, other: Claim): boolean {
  if (claim.incarnation !== other.incarnation) return claim.incarnation > other.incarnation;
  return STATES.indexOf(claim.state) > STATES.indexOf(other.state);
}

/** A suspect member is still live: most suspicions are refuted. */
export function isLive({ state }: { state: MemberState }): boolean {
  return state === 'alive' || state === 'suspect';
}

export function hasSameAddressAndNumber(one: Identity, other: Identity): boolean {
  return one.address === other.address && one.number === other.number;
}

export function presumedAlive({ id, number, address }: Identity, incarnation = 0): Claim {
  return { id, number, address, incarnation, state: 'alive' };
}

/** Two epochs can give out the same number, so the id settles a tie. */
export function byRingOrder(one: Identity, other: Identity): number {
  return one.number - other.number || (one.id < other.id ? -1 : Number(one.id > other.id));
}
