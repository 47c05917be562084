// A member that hears no master, or that the log has wrong, looks for its cluster and has itself recorded again.
// That covers a new address, a removal during a long absence, and an admission that `recover` lost.

import { rateLimited } from '../base/index.ts';
import { RpcError } from '../net/index.ts';
import { admit } from './peer-methods.ts';
import type { Seat } from './seat.ts';
import { survey } from './survey.ts';

const CHECK_INTERVAL_MS = 1500;
const WARNING_INTERVAL_MS = 10 * 60_000;

async function checkIn(seat: Seat, warn: (message: string) => void): Promise<void> {
  const { node, id, admission, view } = seat;
  const entry = seat.state.roster.get(id);
  const isRecorded = entry?.address === node.address && entry.number === admission.number;
  if (entry?.isLeaving || (isRecorded && seat.master)) return;
  const remembered = [...view.members(), ...admission.peers].map(({ address }) => address);
  const fellows: string[] = [];
  for (const { address, node: seen } of await survey(node, [...remembered, ...node.config.join])) {
    if (!seen?.cluster) continue;
    if (seen.cluster.id !== admission.clusterId) {
      warn(`The node at ${address} belongs to another cluster, ${seen.cluster.id}, so the two stay apart.`);
      continue;
    }
    fellows.push(address);
    view.heardAt({ id: seen.nodeId, address: seen.address });
    if (seen.nodeId !== id)
      node.gossip.introduce({ id: seen.nodeId, number: seen.cluster.number, address: seen.address });
  }
  for (const address of fellows) {
    try {
      const renewed = await node.rpc.call(
        { address },
        admit,
        { id, address: node.address, clusterId: admission.clusterId },
        { signal: seat.signal },
      );
      seat.signal.throwIfAborted();
      node.folder.saveAdmission((seat.admission = renewed));
      if (renewed.number !== admission.number) seat.startGossip();
      return;
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      if (error.code === 'failed') return warn(error.message);
    }
  }
}

export function keepCheckingIn(seat: Seat): void {
  const warn = rateLimited((message) => seat.node.announce(message, 'warn'), WARNING_INTERVAL_MS);
  seat.every(CHECK_INTERVAL_MS, () => checkIn(seat, warn));
}
