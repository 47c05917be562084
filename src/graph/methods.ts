// What graph servers ask of each other, and the ways in which that fails.

import * as z from 'zod';
import { RpcError, defineMethod, defineStream } from '../net/method.ts';
import {
  changeSchema,
  idSchema,
  partitionIdentitySchema,
  requestIdSchema,
  type Outcome,
  type Refusal,
} from './changes.ts';
import { positionSchema } from './layout.ts';

const nothing = z.object({});
const transactionIds = z.array(z.string());
/** The partitions that take part in a change, in ascending order. */
const partitions = z.array(z.int().min(1)).min(1);
/** The recipient's identity, if the caller has shared a change with it before. */
const identity = z.string().optional();

/** Carries all the other calls. The request is the position that the caller expects the server to have. */
export const openChannel = defineStream('graph.channel', positionSchema);

export const ping = defineMethod<null>()('graph.ping', nothing);

export const checkpoint = defineMethod<null>()('graph.checkpoint', nothing);

export interface ReplicaInfo {
  id: string;
  /** Whether the replica has ever been part of its partition's log. */
  hasLog: boolean;
  hasRoom: boolean;
}

/** The replicas of one partition ask this of each other. */
export const describeReplica = defineMethod<ReplicaInfo>()('graph.describe-replica', nothing);

// The rest are for a partition's leader.

/** It goes to the lowest of the partitions. `isRepeat` says that an earlier attempt may still be on its way. */
export const coordinate = defineMethod<Outcome>()(
  'graph.coordinate',
  z.object({ ticket: requestIdSchema, isRepeat: z.boolean(), change: changeSchema, partitions }),
);

export type Vote = Refusal | { kind: 'prepared'; identity: string };

/** It is sent once for an `id`, so that a finished transaction can never be prepared again. */
export const prepare = defineMethod<Vote>()(
  'graph.prepare',
  z.object({
    id: z.string(),
    coordinator: partitionIdentitySchema,
    change: changeSchema,
    partitions,
    identity,
  }),
);

const outcomes = z.object({ committed: transactionIds, aborted: transactionIds });

export type TransactionOutcomes = z.infer<typeof outcomes>;

export const finish = defineMethod<null>()('graph.finish', outcomes.extend({ identity }));

/** Asks the coordinator. A transaction that is still under way is in neither list. */
export const inquire = defineMethod<TransactionOutcomes>()(
  'graph.inquire',
  z.object({ ids: transactionIds, identity }),
);

/** The identity by which the recipient knows this partition, or null if they have shared no change. */
export const lookUpIdentity = defineMethod<string | null>()(
  'graph.look-up-identity',
  z.object({ partition: z.int().min(1) }),
);

export const hasNode = defineMethod<boolean>()('graph.has-node', z.object({ id: idSchema }));

/** It goes to the lower of the two nodes' partitions. */
export const hasEdge = defineMethod<boolean | { missing: string }>()(
  'graph.has-edge',
  z.object({ a: idSchema, b: idSchema }),
);

/** Gives the neighbours in ascending order and joined by commas, or null if there is no such node. */
export const listNeighbors = defineMethod<string | null>()(
  'graph.list-neighbors',
  z.object({ id: idSchema }),
);

/** The neighbours of all these nodes, each once. Both lists are packed. */
export const expand = defineMethod<string>()('graph.expand', z.object({ ids: z.string() }));

export interface EdgePage {
  /** For each node, ascending, an `a b` line for each of its neighbours with a higher id. */
  nodes: string[];
  /** The id after which the next page begins. It is absent on the last page. */
  next?: string;
}

/** With `isSalvage`, a partition that has lost its data answers too. */
export const listEdges = defineMethod<EdgePage>()(
  'graph.list-edges',
  z.object({ after: idSchema.optional(), withIsolated: z.boolean(), isSalvage: z.boolean() }),
);

export type RequestOf<Defined extends { request: z.ZodType }> = z.infer<Defined['request']>;

/** The caller should ask another replica: `leader`, if it is known. What was proposed may still be applied. */
export function notLeader(cause: string, leader?: number): RpcError {
  return new RpcError('not-leader', cause, { data: leader });
}

/** The caller should send the same request again. */
export function tryAgain(message: string): RpcError {
  return new RpcError('again', message);
}

/** The caller should give up, because waiting will not help. */
export function unavailable(message: string): RpcError {
  return new RpcError('unavailable', message);
}

export function diskFull(message: string): RpcError {
  return new RpcError('disk-full', message);
}

export function lostData(partition: number): Error {
  return unavailable(
    `Partition ${partition} does not have the data that the others know it by: its folder was emptied, or ` +
      'belongs to another graph. Restore the folder, or move what is left to a new graph with graph export --salvage.',
  );
}
