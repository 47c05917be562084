// `versions`, `get-versions` and `restore`.

import { randomUUID } from 'node:crypto';
import { UsageError, formatCount, formatSize, readWholeNumber } from '../../base/index.ts';
import { readVersions, saveBytes } from '../../client/index.ts';
import { actorOf, folderName, listVersions, restore, type Restored } from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { alignColumns, report, reportDone, writeOutput } from '../output.ts';
import { printWarning } from '../terminal.ts';
import {
  FOLDER_TIMEOUT_MS,
  describeFiles,
  describeRemoval,
  restoreCommand,
  shownTime,
  versionOf,
  withDisplay,
} from './display.ts';

export async function versions({ cluster, operands: [name = ''], flags }: ClusterInvocation): Promise<void> {
  const listed = await cluster.call(listVersions, { name, stale: flags.stale === true });
  const value = listed.map(({ version, sizeBytes, modifiedMs, removal }) => ({
    version,
    size: sizeBytes,
    modified: new Date(modifiedMs).toISOString(),
    current: removal === undefined,
  }));
  const rows = listed.map(({ version, sizeBytes, modifiedMs, removal }) => [
    String(version),
    formatSize(sizeBytes),
    shownTime(modifiedMs),
    removal ? describeRemoval(removal) : 'current',
  ]);
  await report(flags, value, alignColumns(rows));
}

export async function getVersions({ cluster, operands, flags, signal }: ClusterInvocation): Promise<void> {
  const [from = '', count = '', local = ''] = operands;
  const maxCount = readWholeNumber('N', count, 1, Number.MAX_SAFE_INTEGER);
  const options = { stale: flags.stale === true, signal };
  if (local === '-') {
    for await (const piece of (await readVersions(cluster, from, maxCount, options)).bytes)
      await writeOutput(piece);
    return;
  }
  const { name, path, sizeBytes, numbers } = await withDisplay('get', signal, async (display) => {
    const found = await readVersions(cluster, from, maxCount, { ...options, ...display });
    return {
      ...(await saveBytes(found, local, signal)),
      numbers: found.versions.map(({ version }) => version),
    };
  });
  await reportDone(
    flags,
    { name, path, size: sizeBytes, versions: numbers },
    `Fetched ${formatCount(numbers.length, 'version')} of ${name} (${formatSize(sizeBytes)}) into ${path}.`,
  );
}

function describeRestored(name: string, restored: Restored): string {
  const { version, fileCount, sizeBytes, undone } = restored;
  if (undone)
    return `Restored ${describeFiles(restored)} in ${name}/, which ${undone.by} removed at ${shownTime(undone.atMs)}.`;
  return fileCount === 0
    ? `Version ${version} of ${name} is the current one already.`
    : `Restored version ${version} of ${name} (${formatSize(sizeBytes)}).`;
}

export async function restoreName({
  cluster,
  operands: [text = ''],
  flags,
}: ClusterInvocation): Promise<void> {
  const name = folderName(text);
  const changeId = flags.change as string | undefined;
  if (changeId === '') throw new UsageError('--change is empty. Is a shell variable not set?');
  const request = {
    changeId,
    requestId: randomUUID(),
    name,
    version: versionOf(flags),
    force: flags.force === true,
    by: actorOf(cluster),
  };
  const restored = await cluster.call(restore, request, { timeoutMs: FOLDER_TIMEOUT_MS });
  const { fileCount, sizeBytes, version, skippedCount } = restored;
  await reportDone(
    flags,
    { files: fileCount, size: sizeBytes, skipped: skippedCount, version },
    describeRestored(name, restored),
  );
  if (skippedCount === 0 || flags.json) return;
  printWarning(
    `Left ${formatCount(skippedCount, 'file')} in the trash, because their names have been written since. ` +
      `\`${restoreCommand(name, changeId)} --force\` replaces the newer files, and keeps them as old versions.`,
  );
}
