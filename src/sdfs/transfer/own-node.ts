// Lets a node's other threads make transfers, as a client of their own node.

import { retry, type Peer, type RpcClient } from '../../net/index.ts';
import type { Cluster } from './transfer.ts';

/** A task has more to lose than a command has, and no one waiting at a prompt. */
const ELECTION_MAX_WAIT_MS = 60_000;
const SILENCE_MS = 30_000;

/** Its calls wait out an election. */
export function clusterThrough(rpc: RpcClient, node: Peer): Cluster {
  return {
    rpc,
    call: (method, request, { signal, timeoutMs = SILENCE_MS } = {}) =>
      retry({ maxWaitMs: ELECTION_MAX_WAIT_MS, signal }, () =>
        rpc.call(node, method, request, { signal, timeoutMs }),
      ),
  };
}
