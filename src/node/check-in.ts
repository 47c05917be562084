// A member that hears no master, or that the log has wrong, looks for its cluster and has itself recorded again.
// That covers a new address, a removal during a long absence, and a `recover` that went on without it.

import { UsageError, rateLimited } from '../base/index.ts';
import { RpcError, isRpcError, type Peer } from '../net/index.ts';
import { admit } from './peer-methods.ts';
import type { Seat } from './seat.ts';
import { survey } from './survey.ts';

const CHECK_INTERVAL_MS = 1500;
const WARNING_INTERVAL_MS = 10 * 60_000;

type Warn = (message: string) => void;

/** The members that answer at an address that this node knows of. Gossip is told where they are. */
export async function findFellows(seat: Seat, warn?: Warn): Promise<Peer[]> {
  const { node, id, admission, view } = seat;
  const remembered = [...view.members(), ...admission.peers].map(({ address }) => address);
  const addresses = [seat.newerEpochAddress ?? [], remembered, node.config.join].flat();
  const fellows: Peer[] = [];
  for (const { address, node: seen, error } of await survey(node, addresses)) {
    if (isRpcError(error, 'wrong-protocol')) warn?.(error.message);
    if (!seen?.cluster) continue;
    if (seen.cluster.id !== admission.clusterId) {
      warn?.(`The node at ${address} belongs to another cluster, ${seen.cluster.id}, so the two stay apart.`);
      continue;
    }
    fellows.push({ id: seen.nodeId, address });
    if (seen.nodeId === id || seat.signal.aborted) continue;
    view.heardAt({ id: seen.nodeId, address: seen.address });
    node.gossip.introduce({ id: seen.nodeId, number: seen.cluster.number, address: seen.address });
  }
  return fellows;
}

async function checkIn(seat: Seat, warn: Warn): Promise<void> {
  const { node, id, admission, entry, signal } = seat;
  const isRecorded = entry?.address === node.address && entry.number === admission.number;
  if (seat.isLeaving || (isRecorded && seat.master)) return;
  const request = { id, address: node.address, clusterId: admission.clusterId };
  for (const fellow of await findFellows(seat, warn)) {
    if (seat.isLeaving) return;
    try {
      const renewed = await node.rpc.call(fellow, admit, request, { signal });
      signal.throwIfAborted();
      node.folder.saveAdmission((seat.admission = renewed));
      if (renewed.number !== admission.number) seat.startGossip();
      return;
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      if (error.code === 'same-id') return node.fail(new UsageError(error.message));
      if (error.code === 'failed') return warn(error.message);
    }
  }
}

export function keepCheckingIn(seat: Seat): void {
  const warn = rateLimited((message) => seat.node.announce(message, 'warn'), WARNING_INTERVAL_MS);
  seat.every(CHECK_INTERVAL_MS, () => checkIn(seat, warn));
}
