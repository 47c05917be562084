// What other folders may use of membership: the driver, and the machine for simulations.

export { bindGossip, type Gossip } from './gossip.ts';
export { MembershipMachine } from './machine.ts';
export { isLive, type Identity, type Member, type MemberState } from './member.ts';
