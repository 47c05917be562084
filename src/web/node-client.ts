// How the web routes ask their node. A page would rather say that there is no master than wait for one.

import { readOutlook, status, type HttpHost } from '../client/index.ts';
import { isRpcError, type Method } from '../net/index.ts';
import type { Cluster } from '../sdfs/index.ts';

const CALL_TIMEOUT_MS = 5000;

export interface NodeClient extends Cluster {
  /** Callers who ask the same at once share one answer, so that many open pages cost no more than one. */
  callShared<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response>;
}

export function createNodeClient({ cluster: { rpc }, address }: HttpHost): NodeClient {
  const pending = new Map<string, Promise<unknown>>();
  const call: Cluster['call'] = (method, request, options) =>
    rpc.call({ address }, method, request, { timeoutMs: CALL_TIMEOUT_MS, ...options });
  return {
    rpc,
    call,
    callShared: <Request, Response>(
      method: Method<Request, Response>,
      request: Request,
    ): Promise<Response> => {
      const key = JSON.stringify([method.name, request]);
      const answer = pending.get(key) ?? call(method, request).finally(() => pending.delete(key));
      pending.set(key, answer);
      return answer as Promise<Response>;
    },
  };
}

/** For a part that an answer can do without, such as the figures of a node that has just died. */
export function unlessUnavailable<Value>(answer: Promise<Value>): Promise<Value | undefined> {
  return answer.catch((error: unknown) => {
    if (isRpcError(error, 'unreachable', 'wrong-node', 'no-master', 'not-member', 'bad-request'))
      return undefined;
    throw error;
  });
}

/** Why the node cannot serve commands now. It names no address, as `/readyz` tells it to anyone. */
export async function whyNotReady(node: NodeClient): Promise<string | undefined> {
  try {
    const [{ master, otherClusters }, { isCurrent }] = await Promise.all([
      node.callShared(status, {}),
      node.callShared(readOutlook, {}),
    ]);
    if (otherClusters.length > 0)
      return 'Two clusters share one list: a listed node is in another cluster. `status` says how to merge them.';
    if (master === null) return 'The cluster has no master, so jobs and writes wait.';
    return isCurrent ? undefined : 'This node is catching up with the cluster.';
  } catch (error) {
    if (isRpcError(error, 'no-master', 'not-member')) {
      const { isWaitingToFound = false } = (error.data ?? {}) as { isWaitingToFound?: boolean };
      return isWaitingToFound
        ? 'This node is in no cluster. It founds one only when every node on its list has answered as new.'
        : 'This node is in no cluster.';
    }
    if (isRpcError(error, 'unreachable')) return 'This node does not answer.';
    throw error;
  }
}
