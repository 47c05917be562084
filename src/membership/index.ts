// What other folders may use of membership.

export type { Gossip, GossipOptions } from './gossip.ts';
export { isLive, type Identity, type Member, type MemberState } from './member.ts';
