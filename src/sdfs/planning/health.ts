// How safe the blocks are, by the log and the members' states.

import { formatSize } from '../../base/index.ts';
import { isLive } from '../../membership/index.ts';
import type { Health } from '../methods.ts';
import type { Namespace } from '../state/namespace.ts';
import type { NodeView } from './loads.ts';

/** The replicas that a block should have now: no more than there are nodes to take them. */
export function goalAmong(nodes: readonly NodeView[]): (replicas: number) => number {
  const takerCount = nodes.filter((node) => isLive(node) && !node.isLeaving).length;
  return (replicas) => Math.min(replicas, takerCount);
}

export function healthOf(namespace: Namespace, nodes: readonly NodeView[]): Health {
  const upIds = new Set(nodes.filter(isLive).map(({ id }) => id));
  const goalOf = goalAmong(nodes);
  const health: Health = {
    ...namespace.files.total,
    blockCount: namespace.blocks.count,
    trash: { ...namespace.trash.total },
    scratch: { ...namespace.holds.objectTotal },
    pinnedCount: namespace.holds.pinnedCount,
    missing: 0,
    underReplicated: 0,
    fewestReplicas: null,
  };
  for (const { holderIds, replicas, blocks } of namespace.blocks.groups()) {
    const count = holderIds.filter((id) => upIds.has(id)).length;
    if (count === 0) health.missing += blocks.size;
    else if (count < goalOf(replicas)) health.underReplicated += blocks.size;
    health.fewestReplicas = Math.min(count, health.fewestReplicas ?? count);
  }
  return health;
}

/** Whether every block that a failed node held has all its replicas without it. */
export function isReplaced(namespace: Namespace, nodes: readonly NodeView[], failedId: string): boolean {
  const upIds = new Set(nodes.filter(isLive).map(({ id }) => id));
  const goalOf = goalAmong(nodes);
  return namespace.blocks
    .groupsOn(failedId)
    .every(
      ({ holderIds, replicas }) =>
        holderIds.filter((id) => upIds.has(id)).length >= Math.max(1, goalOf(replicas)),
    );
}

/** Why the node's replicas cannot all be handed over, if they cannot. */
export function leaveObstacleOf(
  namespace: Namespace,
  nodes: readonly NodeView[],
  leaverId: string,
): string | undefined {
  const others = nodes.filter((node) => node.id !== leaverId && isLive(node) && !node.isLeaving);
  const groups = namespace.blocks.groupsOn(leaverId);
  if (groups.length > 0 && others.length === 0) {
    return 'Leaving would lose data, since no other node is there to take it. Add a node first.';
  }
  let neededBytes = 0;
  const takers = new Set<NodeView>();
  for (const { holderIds, replicas, sizeBytes } of groups) {
    const lacking = others.filter(({ id }) => !holderIds.includes(id));
    const shortCount = Math.min(replicas, others.length) - (others.length - lacking.length);
    if (shortCount <= 0) continue;
    neededBytes += shortCount * sizeBytes;
    for (const node of lacking) takers.add(node);
  }
  const freeBytes = [...takers].reduce((sum, node) => sum + node.freeBytes, 0);
  if (neededBytes <= freeBytes) return undefined;
  return (
    `Leaving would lose replicas: ${formatSize(neededBytes)} must be handed over, and the nodes that could ` +
    `take it have room for ${formatSize(freeBytes)}. Add a node or delete files first.`
  );
}
