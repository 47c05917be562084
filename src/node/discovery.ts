// Asks addresses which node is there, and acts on the answers: it refuses a copied identity, brings a member that has
// lost touch back into its cluster, and warns of a second cluster.

import { USAGE_STATUS, UsageError, rateLimited } from '../base/index.ts';
import {
  HOW_TO_MERGE,
  describeOtherClusters,
  identify,
  type NodeDescription,
  type OutsideNode,
} from '../client/cluster-methods.ts';
import type { Identity } from '../membership/member.ts';
import { RpcError, isRpcError, type Peer } from '../net/method.ts';
import type { LocalMember } from './local-member.ts';
import type { NodeContext } from './node.ts';
import { admit } from './peer-methods.ts';

const PROBE_TIMEOUT_MS = 2000;
const REJOIN_INTERVAL_MS = 1500;
const OTHER_CLUSTERS_INTERVAL_MS = 1000;
const WARNING_INTERVAL_MS = 10 * 60_000;

export interface ProbeResult {
  address: string;
  node?: NodeDescription;
  error?: unknown;
}

/** All addresses are asked at once, so that dead machines cost one time-out and not one each. */
export function probePeers({ rpc }: NodeContext, addresses: Iterable<string>): Promise<ProbeResult[]> {
  return Promise.all(
    [...new Set(addresses)].map((address) =>
      rpc.call({ address }, identify, {}, { timeoutMs: PROBE_TIMEOUT_MS }).then(
        (node): ProbeResult => ({ address, node }),
        (error: unknown): ProbeResult => ({ address, error }),
      ),
    ),
  );
}

/** A cloned machine has the id of a member. Two nodes with one id would vote twice, and count as one replica. */
export async function refuseDuplicateId(
  node: NodeContext,
  { id, address }: Pick<Identity, 'id' | 'address'>,
  formerAddress: string | undefined,
): Promise<void> {
  if (formerAddress === undefined || formerAddress === address) return;
  const [probe] = await probePeers(node, [formerAddress]);
  if (probe?.node?.nodeId !== id || probe.node.address === address) return;
  const message =
    `The node at ${formerAddress} has the same identity as the one at ${address}, so a data folder was copied. ` +
    `Empty the data folder of ${address}, and it will join as a new member.`;
  throw new RpcError('same-id', message, { exitStatus: USAGE_STATUS });
}

type Warn = (message: string) => void;

/** Finds the members of this cluster that answer at any known address, and tells gossip where they are. */
export async function findClusterPeers(self: LocalMember, warn?: Warn): Promise<Peer[]> {
  const { node, id, admission, view } = self;
  const remembered = [...view.members(), ...admission.peers].map(({ address }) => address);
  const addresses = [self.newerEpochAddress ?? [], remembered, node.config.join].flat();
  const peers: Peer[] = [];
  for (const { address, node: seen, error } of await probePeers(node, addresses)) {
    if (isRpcError(error, 'wrong-protocol')) warn?.(error.message);
    if (!seen?.cluster) continue;
    if (seen.cluster.id !== admission.clusterId) {
      warn?.(`The node at ${address} belongs to another cluster, ${seen.cluster.id}, so the two stay apart.`);
      continue;
    }
    peers.push({ id: seen.nodeId, address });
    if (seen.nodeId === id || self.signal.aborted) continue;
    view.noteAddress({ id: seen.nodeId, address: seen.address });
    node.gossip.introduce({ id: seen.nodeId, number: seen.cluster.number, address: seen.address });
  }
  return peers;
}

/**
 * A member that hears no master, or whose entry in the roster is wrong, looks for its cluster and asks to be admitted
 * again. That covers a new address, a removal during a long absence, and a `recover` that went on without it.
 */
async function rejoinIfNeeded(self: LocalMember, warn: Warn): Promise<void> {
  const { node, id, admission, entry, signal } = self;
  const isRecorded = entry?.address === node.address && entry.number === admission.number;
  if (self.isLeaving || (isRecorded && self.master)) return;
  const request = { id, address: node.address, clusterId: admission.clusterId };
  for (const peer of await findClusterPeers(self, warn)) {
    if (self.isLeaving) return;
    try {
      const renewed = await node.rpc.call(peer, admit, request, { signal });
      signal.throwIfAborted();
      self.admission = renewed;
      node.folder.saveAdmission(renewed);
      if (renewed.number !== admission.number) self.startGossip();
      return;
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      if (error.code === 'same-id') return node.fail(new UsageError(error.message));
      if (error.code === 'failed') return warn(error.message);
    }
  }
}

export function keepRejoining(self: LocalMember): void {
  const warn = rateLimited((message) => self.node.announce(message, 'warn'), WARNING_INTERVAL_MS);
  self.repeat(REJOIN_INTERVAL_MS, () => rejoinIfNeeded(self, warn));
}

/**
 * Watches the configured addresses for nodes of another cluster. Two clusters on one list would each take writes, and a
 * command would see the files of whichever it reached.
 */
export function watchForOtherClusters(self: LocalMember): void {
  const { node, view } = self;
  // The configuration may have host names where the roster has IP addresses, so members are recognised by their ids.
  const idsByAddress = new Map<string, string>();
  const isLiveMember = (address: string): boolean =>
    view.get(idsByAddress.get(address) ?? '')?.state === 'alive';
  self.repeat(OTHER_CLUSTERS_INTERVAL_MS, async () => {
    const outsiders: OutsideNode[] = [];
    for (const { address, node: seen } of await probePeers(
      node,
      node.config.join.filter((each) => !isLiveMember(each)),
    )) {
      if (!seen?.cluster) continue;
      idsByAddress.set(address, seen.nodeId);
      if (seen.cluster.id !== self.admission.clusterId)
        outsiders.push({ address, clusterId: seen.cluster.id });
    }
    if (self.signal.aborted) return;
    if (outsiders.length > 0 && self.otherClusters.length === 0)
      node.announce(`${describeOtherClusters(outsiders)} ${HOW_TO_MERGE}`, 'warn');
    self.otherClusters = outsiders;
  });
}
