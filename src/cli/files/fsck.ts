// `maplejuice fsck`: has every replica read and checked.

import { OperationError, formatCount, formatSize } from '../../base/index.ts';
import { runFsck } from '../../sdfs/batches.ts';
import { describeFull, fsckPage, storeStatus, type Damage } from '../../sdfs/methods.ts';
import type { ClusterInvocation } from '../command-entry.ts';
import { report } from '../terminal.ts';
import { withDisplay } from './display.ts';

const PAGE_TIMEOUT_MS = 10 * 60_000;

function describeDamage({ missing, corrupt, underReplicated }: Damage): string {
  return `${missing} missing, ${corrupt} corrupt, ${underReplicated} under-replicated`;
}

function isDamaged({ missing, corrupt }: Damage): boolean {
  return missing + corrupt > 0;
}

export async function fsck({ cluster, flags, signal }: ClusterInvocation): Promise<void> {
  const { sizeBytes: totalBytes, nodes } = await cluster.call(storeStatus, {});
  const found = await withDisplay('fsck', signal, ({ onProgress }) =>
    runFsck(
      (from) => cluster.call(fsckPage, { from }, { timeoutMs: PAGE_TIMEOUT_MS }),
      ({ checked }) =>
        onProgress({
          doneBytes: Math.min(checked.sizeBytes, totalBytes),
          totalBytes,
          doneFiles: 0,
          totalFiles: 0,
        }),
    ),
  );
  const { checked, damagedFiles: files, silentAddresses, ...damage } = found;
  const damagedFiles = files.filter(isDamaged);
  await report(
    flags,
    {
      ...damage,
      blocks: checked.blockCount,
      size: checked.sizeBytes,
      damagedFiles,
      underReplicatedFiles: files.filter((file) => !isDamaged(file)),
      silentNodes: silentAddresses,
    },
    [
      ...files.map((file) => `${file.name}: ${describeDamage(file)}`),
      ...silentAddresses.map((address) => `${address} did not answer, so its replicas count as absent.`),
      `Checked ${formatCount(checked.blockCount, 'block')} (${formatSize(checked.sizeBytes)}): ${describeDamage(damage)}.`,
    ],
  );
  if (files.length === 0) return;
  const full = nodes.filter(({ isFull }) => isFull);
  const repair =
    full.length > 0
      ? `${describeFull(full)}, so repair may have to wait for room. Free some space there, or add a node.`
      : 'Repair is under way: run fsck again later.';
  if (damagedFiles.length === 0) {
    const subject = `${formatCount(files.length, 'file')} ${files.length === 1 ? 'has' : 'have'}`;
    throw new OperationError(`Every file can be read, but ${subject} too few replicas. ${repair}`);
  }
  const remedy =
    damage.missing > 0 ? 'Start the nodes that are down, or store the missing files again.' : repair;
  throw new OperationError(`Found damage in ${formatCount(damagedFiles.length, 'file')}. ${remedy}`);
}
