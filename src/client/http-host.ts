// What a service on a node's HTTP port is given.

import type { Log } from '../base/index.ts';
import type { HttpTokens } from '../net/index.ts';
import type { Cluster } from '../sdfs/index.ts';

export interface HttpHost {
  /** Asks this node, and waits out an election. */
  readonly cluster: Cluster;
  /** Where `cluster.rpc` reaches this node, for calls that must not wait. */
  readonly address: string;
  /** The port checks no token by itself: each service asks `accessOf(tokens, request.raw)`. */
  readonly tokens: HttpTokens;
  readonly log: Log;
}
