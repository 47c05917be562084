// The client through which the web routes call their own node. Unlike a command's client it never retries, because a
// page should say that there is no master rather than wait for one.

import { readOverview, status } from '../client/cluster-methods.ts';
import type { HttpServiceContext } from '../client/connection.ts';
import { isRpcError, type Method } from '../net/method.ts';
import type { Cluster } from '../sdfs/transfer/transfer.ts';

const CALL_TIMEOUT_MS = 5000;

export interface NodeClient extends Cluster {
  /** Identical calls that overlap share one answer, so that many open pages cost no more than one. */
  callShared<Request, Response>(method: Method<Request, Response>, request: Request): Promise<Response>;
}

export function createNodeClient({ cluster: { rpc }, address }: HttpServiceContext): NodeClient {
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

/** Gives undefined if the node or the master cannot answer. Use it for a part that a page can do without. */
export function unlessUnavailable<Value>(answer: Promise<Value>): Promise<Value | undefined> {
  return answer.catch((error: unknown) => {
    if (isRpcError(error, 'unreachable', 'wrong-node', 'no-master', 'not-member', 'bad-request'))
      return undefined;
    throw error;
  });
}

/** Says why the node cannot serve commands now, if it cannot. It names no address, because `/readyz` needs no token. */
export async function whyNotReady(node: NodeClient): Promise<string | undefined> {
  try {
    const [{ master, otherClusters }, { isCurrent }] = await Promise.all([
      node.callShared(status, {}),
      node.callShared(readOverview, {}),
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
