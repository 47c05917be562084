// Answers `status`, `fsck` and the holders' reports, and works out how safe the blocks are from the namespace and the
// members' states.

import { formatSize } from '../../base/index.ts';
import { isLive } from '../../membership/member.ts';
import { describeUsage } from '../block-event-log.ts';
import { blockSpace, releaseBlocks } from '../blocks/methods.ts';
import {
  callLiveMembers,
  holderOf,
  membersById,
  nodeViews,
  replicaGoalAmong,
  type SdfsContext,
} from '../context.ts';
import { checkPage } from '../master/fsck.ts';
import type { NodeView } from '../master/placement.ts';
import { SPACE_TIMEOUT_MS } from '../master/sdfs-master.ts';
import { fsckPage, releaseAside, storeStatus, type Health } from '../methods.ts';
import { DISK_WORK_TIMEOUT_MS, readPosition, reportReplicas } from '../peer-methods.ts';
import type { Namespace } from '../state/namespace.ts';

export function serveHealth(context: SdfsContext): void {
  const { namespace } = context;

  context.handleOnMaster(fsckPage, ({ from }, { signal }) => checkPage(context, from, signal));

  context.handleOnMaster(releaseAside, async (_request, { signal }) => {
    const answers = await callLiveMembers(context, releaseBlocks, {
      signal,
      timeoutMs: DISK_WORK_TIMEOUT_MS,
    });
    const released = { blockCount: 0, sizeBytes: 0 };
    for (const { blockCount, sizeBytes } of answers.values()) {
      released.blockCount += blockCount;
      released.sizeBytes += sizeBytes;
    }
    context.log.info(`Released the replicas that were set aside: ${describeUsage(released)}.`);
    const silent = context.members().filter((member) => isLive(member) && !answers.has(member.id));
    return { ...released, silentAddresses: silent.map(({ address }) => address) };
  });

  context.handle(storeStatus, async (_request, { signal }) => {
    const spaces = await callLiveMembers(context, blockSpace, { signal, timeoutMs: SPACE_TIMEOUT_MS });
    const nodes = context.members().map((member) => ({
      ...holderOf(member),
      ...(spaces.get(member.id) ?? { stored: namespace.blocks.usageOf(member.id) }),
    }));
    return {
      ...healthOf(namespace, nodeViews(context)),
      nodes,
      keptBytes: await context.keptWork?.sizeBytes(),
    };
  });

  context.handleOnMaster(reportReplicas, async (report) => {
    if (membersById(context).has(report.nodeId)) await context.commit({ type: 'sdfs.replicas', ...report });
    return namespace.position;
  });

  context.handleOnMaster(readPosition, () => context.confirmMaster().then(() => namespace.position));
}

export function healthOf(namespace: Namespace, nodes: readonly NodeView[]): Health {
  const upIds = new Set(nodes.filter(isLive).map(({ id }) => id));
  const goalOf = replicaGoalAmong(nodes);
  const { objectTotal } = namespace.holds;
  const kept = namespace.holds.keptObjects();
  const health: Health = {
    ...namespace.files.total,
    blockCount: namespace.blocks.count,
    trash: { ...namespace.trash.total },
    scratch: {
      fileCount: objectTotal.fileCount - kept.length,
      sizeBytes: kept.reduce((rest, { sizeBytes }) => rest - sizeBytes, objectTotal.sizeBytes),
    },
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
  const goalOf = replicaGoalAmong(nodes);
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
  const receivers = new Set<NodeView>();
  for (const { holderIds, replicas, sizeBytes } of groups) {
    const lacking = others.filter(({ id }) => !holderIds.includes(id));
    const shortCount = Math.min(replicas, others.length) - (others.length - lacking.length);
    if (shortCount <= 0) continue;
    neededBytes += shortCount * sizeBytes;
    for (const node of lacking) receivers.add(node);
  }
  const freeBytes = [...receivers].reduce((sum, node) => sum + node.freeBytes, 0);
  if (neededBytes <= freeBytes) return undefined;
  return (
    `Leaving would lose replicas: ${formatSize(neededBytes)} must be handed over, and the nodes that could ` +
    `take it have room for ${formatSize(freeBytes)}. Add a node or delete files first.`
  );
}
