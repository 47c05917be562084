// The graph's limits and timings, with what goes wrong if one is set badly.

import { KIB, MIB } from '../base/index.ts';

export const MAX_BODY_BYTES = 64 * KIB;
export const MAX_BULK_BODY_BYTES = 4 * MIB;
/** The edges in one request of an import. With more, parsing them makes the server's heap grow. */
export const BULK_EDGES = 16_384;
/** With the longest ids, this many still fit one entry of the log. */
export const TRANSACTION_EDGES = 16_384;
/** With the longest ids, a node's lines of an export still fit one string. */
export const MAX_LISTED_NEIGHBORS = 10_000_000;
/** Each lock request is compared with those before it, so their number needs a bound. */
export const MAX_OPEN_REQUESTS = 4096;

export const TIMINGS = {
  /** How long a request waits for a leader or a lock before it gets 503. If it is shorter, clients notice elections. */
  maxWaitMs: 8000,
  /** The wait between two attempts at a request. */
  retryMs: 40,
  /** How often a leader follows up unfinished transactions. If it is longer, locks are held longer after a crash. */
  sweepMs: 200,
};

export type Timings = typeof TIMINGS;
