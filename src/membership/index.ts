// What other folders may use of membership: the driver, and the machine for simulations.

export type { Effect as MembershipEffect, Event as MembershipEvent } from './effects.ts';
export { bindGossip, type Gossip, type GossipOptions } from './gossip.ts';
export { MembershipMachine } from './machine.ts';
export { isLive, type Identity, type Member, type MemberState } from './member.ts';
