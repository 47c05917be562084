// Lets a node's other threads make transfers, as a client of their own node.

import { setTimeout as sleep } from 'node:timers/promises';
import { isRpcError, type Peer, type RpcClient } from '../../net/index.ts';
import type { Cluster } from './transfer.ts';

/** A task has more to lose than a command has, and no one waiting at a prompt. */
const ELECTION_PATIENCE_MS = 60_000;
const RETRY_INTERVAL_MS = 100;
const SILENCE_MS = 30_000;

/** Its calls wait out an election. */
export function clusterThrough(rpc: RpcClient, node: Peer): Cluster {
  return {
    rpc,
    call: async (method, request, { signal, timeoutMs = SILENCE_MS } = {}) => {
      for (const deadlineMs = performance.now() + ELECTION_PATIENCE_MS; ;) {
        try {
          return await rpc.call(node, method, request, { signal, timeoutMs });
        } catch (error) {
          if (!isRpcError(error, 'no-master') || performance.now() > deadlineMs) throw error;
        }
        await sleep(RETRY_INTERVAL_MS);
        signal?.throwIfAborted();
      }
    },
  };
}
