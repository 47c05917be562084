// `maplejuice fsck`: has every replica read and checked.

import { OperationError, formatCount, formatSize } from '../../base/index.ts';
import { fsckPage, runFsck, storeStatus, type Damage } from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { report } from '../output.ts';
import { withDisplay } from './display.ts';

const PAGE_TIMEOUT_MS = 10 * 60_000;

function describeDamage({ missing, corrupt, underReplicated }: Damage): string {
  return `${missing} missing, ${corrupt} corrupt, ${underReplicated} under-replicated`;
}

export async function fsck({ cluster, flags, signal }: ClusterInvocation): Promise<void> {
  const found = await withDisplay('fsck', signal, async ({ onProgress }) => {
    const { sizeBytes: totalBytes } = await cluster.call(storeStatus, {});
    return runFsck(
      (from) => cluster.call(fsckPage, { from }, { timeoutMs: PAGE_TIMEOUT_MS }),
      ({ checked }) =>
        onProgress({
          doneBytes: Math.min(checked.sizeBytes, totalBytes),
          totalBytes,
          doneFiles: 0,
          totalFiles: 0,
        }),
    );
  });
  const { checked, damagedFiles, silentAddresses, ...damage } = found;
  await report(
    flags,
    {
      ...damage,
      blocks: checked.blockCount,
      size: checked.sizeBytes,
      damagedFiles,
      silentNodes: silentAddresses,
    },
    [
      ...damagedFiles.map((file) => `${file.name}: ${describeDamage(file)}`),
      ...silentAddresses.map((address) => `${address} did not answer, so its replicas count as absent.`),
      `Checked ${formatCount(checked.blockCount, 'block')} (${formatSize(checked.sizeBytes)}): ${describeDamage(damage)}.`,
    ],
  );
  if (damagedFiles.length === 0) return;
  const remedy =
    damage.missing > 0
      ? 'Start the nodes that are down, or store the missing files again.'
      : 'Repair is under way: run fsck again later.';
  throw new OperationError(`Found damage in ${formatCount(damagedFiles.length, 'file')}. ${remedy}`);
}
