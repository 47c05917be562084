// The changes that a graph takes, their outcomes, and the entries of a partition's Raft log that carry them. All of
// it is a stored format. Ids are decimal strings.

import * as z from 'zod';

export const idSchema = z.string().regex(/^\d{1,20}$/);

export const changeSchema = z.discriminatedUnion('kind', [
  z.object({ kind: z.enum(['add-node', 'remove-node']), a: idSchema }),
  z.object({ kind: z.enum(['add-edge', 'remove-edge']), a: idSchema, b: idSchema }),
  /** Packed ids, two for each edge. It creates their nodes, and a node paired with itself is just a node. */
  z.object({ kind: z.literal('add-pairs'), pairs: z.string() }),
]);

export type Change = z.infer<typeof changeSchema>;

export type Refusal =
  | { kind: 'exists' | 'no-edge' }
  | { kind: 'no-node'; id: string }
  /** The node to remove has neighbours in these partitions, and not all of them were asked. */
  | { kind: 'spreads'; partitions: number[] }
  /** Nobody waits for the request any more. */
  | { kind: 'abandoned' };

export type Outcome = Refusal | { kind: 'done'; newEdgeCount?: number };

/**
 * Names a request, so that repeating it is harmless. The session's requests with a number below `floor` are over. An
 * entry stores it in the field `ticket`.
 */
export const requestIdSchema = z.object({ session: z.string(), number: z.int(), floor: z.int() });

export type RequestId = z.infer<typeof requestIdSchema>;

/**
 * `identity` is drawn at random when a partition's log begins. It tells the partition from one that has lost its
 * data.
 */
export const partitionIdentitySchema = z.object({ partition: z.int().min(1), identity: z.string() });

export type PartitionIdentity = z.infer<typeof partitionIdentitySchema>;

export interface Prepared {
  id: string;
  coordinator: PartitionIdentity;
  change: Change;
}

export interface Decision {
  id: string;
  participants: PartitionIdentity[];
}

export type Command =
  | { type: 'found'; identity: string }
  | { type: 'commit'; ticket: RequestId; change: Change; decision?: Decision }
  | { type: 'refuse'; ticket: RequestId; refusal: Refusal }
  | ({ type: 'prepare' } & Prepared)
  | { type: 'finish'; committed: string[]; aborted: string[] }
  | { type: 'forget'; ids: string[] };
