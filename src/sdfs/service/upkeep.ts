// Answers the operator's questions on the store, and the holders' reports.

import { isLive } from '../../membership/index.ts';
import { blockSpace, releaseBlocks } from '../blocks/methods.ts';
import type { SdfsHost } from '../host.ts';
import { describeUsage } from '../journal.ts';
import { checkPage } from '../master/fsck.ts';
import { SPACE_TIMEOUT_MS } from '../master/sdfs-master.ts';
import { askEveryone, holderOf, membersById, nodeViews } from '../members.ts';
import { fsckPage, releaseAside, storeStatus } from '../methods.ts';
import { DISK_WORK_TIMEOUT_MS, readPosition, reportReplicas } from '../peer-methods.ts';
import { healthOf } from '../planning/health.ts';

export function serveUpkeep(host: SdfsHost): void {
  const { namespace } = host;

  host.handleOnMaster(fsckPage, ({ from }, { signal }) => checkPage(host, from, signal));

  host.handleOnMaster(releaseAside, async (_request, { signal }) => {
    const answers = await askEveryone(host, releaseBlocks, { signal, timeoutMs: DISK_WORK_TIMEOUT_MS });
    const released = { blockCount: 0, sizeBytes: 0 };
    for (const { blockCount, sizeBytes } of answers.values()) {
      released.blockCount += blockCount;
      released.sizeBytes += sizeBytes;
    }
    host.log.info(`Released the replicas that were set aside: ${describeUsage(released)}.`);
    const silent = host.members().filter((member) => isLive(member) && !answers.has(member.id));
    return { ...released, silentAddresses: silent.map(({ address }) => address) };
  });

  host.handle(storeStatus, async (_request, { signal }) => {
    const spaces = await askEveryone(host, blockSpace, { signal, timeoutMs: SPACE_TIMEOUT_MS });
    const nodes = host.members().map((member) => ({
      ...holderOf(member),
      ...(spaces.get(member.id) ?? { stored: namespace.blocks.usageOf(member.id) }),
    }));
    return { ...healthOf(namespace, nodeViews(host)), nodes };
  });

  host.handleOnMaster(reportReplicas, async (report) => {
    if (membersById(host).has(report.nodeId)) await host.commit({ type: 'sdfs.replicas', ...report });
    return namespace.position;
  });

  host.handleOnMaster(readPosition, () => host.confirmMaster().then(() => namespace.position));
}
