// An elected leader and a replicated log (Raft), generic over the state that the log drives.

export { DamagedLogError, NotLeaderError } from './errors.ts';
export { type LeaderTerm, Leadership, termNumberOf } from './leader-term.ts';
export { type Message, messageSchema } from './messages.ts';
export { RaftNode } from './raft-node.ts';
export { RaftTransport } from './transport.ts';
export { voterCountFor } from './voter-policy.ts';
export type * from './types.ts';
