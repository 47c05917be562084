// The driver's interface: what a node asks of membership.

import type { Identity, Member } from './member.ts';

export interface GossipOptions {
  clusterId: string;
  epoch: number;
  self: Identity;
  /** The members in this node's log. They count as alive until they are found silent. */
  known: readonly Identity[];
  /** Another member is new, or its state, address or number changed. Never called from within `start`. */
  onChange(member: Member): void;
  /** The member at `address` is in a later epoch. Repeats, once a second at most, until `setEpoch`. */
  onNewerEpoch(epoch: number, address: string): void;
}

export interface Gossip {
  readonly port: number;
  start(options: GossipOptions): void;
  /** The log admitted this member. Repeating it is harmless. */
  introduce(member: Identity): void;
  /** The log removed this member: it is unlisted, and ignored until it is introduced again. */
  forget(id: string): void;
  /** In ring order, this node included. Empty while stopped. */
  members(): Member[];
  setEpoch(epoch: number): void;
  /** Tells the others that this node has left, then stops. */
  leave(): Promise<void>;
  /** Lets the others mark this node failed at once, then stops. */
  announceStop(): void;
  /** Falls silent. `start` may follow. */
  stop(): void;
  /** Stops, and frees the port once all that was sent is on its way. */
  close(): Promise<void>;
}
