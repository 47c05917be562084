// The calls between the master and its shard servers.

import { z } from 'zod';
import type { StoredDocument } from '../../exe_src/index.ts';
import { MAX_PORT } from '../net/address.ts';
import { defineMethod, defineStream } from '../net/method.ts';
import { MAX_SHARDS, SHARD_ROLES, indexSummarySchema, type ShardRole } from './index-files.ts';

/** A shard server registers this often, which is also how a master that has restarted finds it. */
export const HEARTBEAT_INTERVAL_MS = 500;

export const PAGE_RESULTS = 10;

/** The settings that choose the port for these calls. An error about that port names them. */
export const SERVICE_PORT_OPTIONS = { port: 'MACE_PORT', bind: '--bind' };

/** The code of the error with which the master turns a server away. */
export const REFUSED = 'other-index';

const registration = z.object({
  index: indexSummarySchema,
  role: z.enum(SHARD_ROLES),
  shard: z.int().min(0).lt(MAX_SHARDS),
  /** If it is left out, the master uses the address that the call came from. */
  host: z.string().max(255).optional(),
  port: z.int().min(1).max(MAX_PORT),
  /** How many requests the server has answered since it started. */
  requests: z.int().min(0),
  isLeaving: z.boolean(),
  /** Whether this master or an earlier one has accepted the server. If so, it keeps registering when refused. */
  wasAccepted: z.boolean().optional(),
});

export type Registration = z.infer<typeof registration>;

export const register = defineMethod<null>()('search.register', registration);

export const ping = defineMethod<null>()('search.ping', z.object({}));

/** The reply has a field of bytes for each word: its postings, as they are stored. */
export const readPostings = defineStream('search.postings', z.object({ words: z.array(z.string()) }));

export const readDocuments = defineMethod<StoredDocument[]>()(
  'search.documents',
  z.object({ ids: z.array(z.int().min(0)).max(PAGE_RESULTS) }),
);

/** Every call to a shard server carries this id, so that another server which has taken over its port cannot answer. */
export function recipientOf(indexId: string, role: ShardRole, shard: number): string {
  return `${indexId}/${role}/${shard}`;
}
