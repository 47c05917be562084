// Reads the logs of a job's attempts, each from the node that ran it.

import { locateLogs, readAttemptLog, type AttemptLocation } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import type { Cluster } from '../../sdfs/index.ts';

const SILENCE_MS = 5000;

export interface AttemptLog extends Omit<AttemptLocation, 'nodeId' | 'attemptId'> {
  /** Null if its node does not answer, or no longer has it. */
  log: string | null;
}

export async function* readLogs(
  cluster: Cluster,
  request: { id: string; task?: string },
  signal: AbortSignal,
): AsyncGenerator<AttemptLog> {
  const { id: job, attempts } = await cluster.call(locateLogs, request, { signal });
  const silentIds = new Set<string>();
  for (const { nodeId, attemptId, ...attempt } of attempts) {
    let log: string | null = null;
    try {
      const peer = { id: nodeId, address: attempt.node };
      const options = { signal, timeoutMs: SILENCE_MS };
      if (!silentIds.has(nodeId))
        log = await cluster.rpc.call(peer, readAttemptLog, { job, id: attemptId }, options);
    } catch (error) {
      if (!isRpcError(error, 'unreachable', 'wrong-node', 'not-member')) throw error;
      silentIds.add(nodeId);
    }
    yield { ...attempt, log };
  }
}
