// An elected leader and a replicated log (Raft), generic over the state that the log drives.

export { DamagedLogError, NotLeaderError } from './errors.ts';
export { type Message, messageSchema } from './messages.ts';
export { Replica } from './replica.ts';
export { voterCountFor } from './voter-policy.ts';
export type * from './types.ts';
