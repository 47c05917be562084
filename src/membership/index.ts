// What other folders may use of membership: the driver, and the machine for simulations.

export { bindGossip, type Gossip } from './gossip-driver.ts';
export { MembershipMachine } from './gossip.ts';
export { isLive, type Identity, type Member, type MemberState } from './member.ts';
