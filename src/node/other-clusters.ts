// A member watches the addresses of its configuration for nodes of another cluster. Two clusters on one list
// each take writes, and a command sees the files of whichever it reaches.

import { HOW_TO_MERGE, describeOtherClusters, type OutsideNode } from '../client/index.ts';
import type { Seat } from './seat.ts';
import { survey } from './survey.ts';

const LOOK_INTERVAL_MS = 1000;

export function watchForOtherClusters(seat: Seat): void {
  const { node, view } = seat;
  // The list may give names where the roster has addresses, so members are told by the ids that they answered with.
  const idsByAddress = new Map<string, string>();
  const isLiveMember = (address: string): boolean =>
    view.get(idsByAddress.get(address) ?? '')?.state === 'alive';
  seat.every(LOOK_INTERVAL_MS, async () => {
    const outsiders: OutsideNode[] = [];
    for (const { address, node: seen } of await survey(
      node,
      node.config.join.filter((each) => !isLiveMember(each)),
    )) {
      if (!seen?.cluster) continue;
      idsByAddress.set(address, seen.nodeId);
      if (seen.cluster.id !== seat.admission.clusterId)
        outsiders.push({ address, clusterId: seen.cluster.id });
    }
    if (seat.signal.aborted) return;
    if (outsiders.length > 0 && seat.otherClusters.length === 0)
      node.announce(`${describeOtherClusters(outsiders)} ${HOW_TO_MERGE}`, 'warn');
    seat.otherClusters = outsiders;
  });
}
