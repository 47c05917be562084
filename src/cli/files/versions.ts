// `versions`, `get-versions`, `restore`, `trash`, and `settings`, which says how much the trash keeps.

import { randomUUID } from 'node:crypto';
import {
  UsageError,
  formatCount,
  formatPeriod,
  formatSize,
  parsePeriod,
  quote,
  readWholeNumber,
} from '../../base/index.ts';
import { readVersions, saveBytes } from '../../client/files/get-file.ts';
import { allPages } from '../../sdfs/batches.ts';
import {
  MAX_KEEP_MS,
  MAX_VERSIONS,
  emptyTrash,
  listTrash,
  listVersions,
  readRetention,
  restore,
  setRetention,
  trashTotal,
  type FileCount,
  type KeptVersion,
  type Restored,
} from '../../sdfs/methods.ts';
import { folderName } from '../../sdfs/names.ts';
import { actorOf } from '../../sdfs/transfer/transfer.ts';
import { getConsent } from '../confirm.ts';
import { alignColumns, printLine, printWarning, report, reportDone, writeOutput } from '../terminal.ts';
import {
  FOLDER_TIMEOUT_MS,
  describeFiles,
  describeOldVersions,
  describeRemoval,
  restoreCommand,
  shownTime,
  versionOf,
  withDisplay,
  type FileInvocation,
} from './display.ts';
import { SIZE_WIDTH, printListing } from './listings.ts';

export async function versions({ cluster, operands: [name = ''], flags }: FileInvocation): Promise<void> {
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

export async function getVersions({ cluster, operands, flags, signal }: FileInvocation): Promise<void> {
  const [from = '', count = '', local = ''] = operands;
  const maxCount = readWholeNumber('N', count, 1, Number.MAX_SAFE_INTEGER);
  const options = { stale: flags.stale === true, signal };
  if (local === '-') {
    for await (const buffer of (await readVersions(cluster, from, maxCount, options)).bytes)
      await writeOutput(buffer);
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

export async function restoreName({ cluster, operands: [text = ''], flags }: FileInvocation): Promise<void> {
  const name = folderName(text);
  const changeId = flags.change;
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

function toJson({ name, version, sizeBytes, modifiedMs, removal }: KeptVersion): object {
  const [modified, removed, expires] = [modifiedMs, removal.atMs, Date.now() + removal.remainingMs].map(
    (ms) => new Date(ms).toISOString(),
  );
  return {
    name,
    version,
    size: sizeBytes,
    modified,
    reason: removal.reason,
    by: removal.by,
    change: removal.changeId,
    removed,
    expires,
  };
}

async function empty(invocation: FileInvocation, name: string): Promise<void> {
  const { cluster, flags } = invocation;
  const { lastSerial, ...total } = await cluster.call(trashTotal, { name });
  let dropped: FileCount = total;
  if (total.fileCount > 0) {
    const scope = name === '' ? "The whole cluster's trash" : `The trash of ${quote(name)}`;
    await getConsent(
      invocation,
      `${scope} holds ${describeOldVersions(total)}. Emptying it cannot be undone.`,
      'Empty it?',
    );
    const request = { requestId: randomUUID(), name, lastSerial, by: actorOf(cluster) };
    dropped = await cluster.call(emptyTrash, request, { timeoutMs: FOLDER_TIMEOUT_MS });
  }
  await reportDone(
    flags,
    { files: dropped.fileCount, size: dropped.sizeBytes },
    `Removed ${describeOldVersions(dropped)} for good.`,
  );
}

export async function trash(invocation: FileInvocation): Promise<void> {
  const { cluster, operands, flags } = invocation;
  const name = folderName(operands[0] ?? '');
  if (flags.empty) return empty(invocation, name);
  const stale = flags.stale === true;
  await printListing(flags.json === true, {
    pages: allPages((after) => cluster.call(listTrash, { name, after, stale })),
    toJson,
    toLine: (old) =>
      `${formatSize(old.sizeBytes).padStart(SIZE_WIDTH)}  ${old.name}  version ${old.version}, ${describeRemoval(old.removal)}`,
  });
  if (flags.json) return;
  const total = await cluster.call(trashTotal, { name, stale });
  printLine(
    total.fileCount === 0
      ? 'Nothing is kept.'
      : `${describeOldVersions(total)}. \`restore NAME\` brings one back.`,
  );
}

function readKeepMs(text: string): number {
  const keepMs = parsePeriod(text);
  if (keepMs !== undefined && keepMs <= MAX_KEEP_MS) return keepMs;
  throw new UsageError(
    `--trash-time must be 0, or a time such as 7d, 12h or 30m, up to ${formatPeriod(MAX_KEEP_MS)}. It is ${quote(text)}.`,
  );
}

async function changeSettings(
  invocation: FileInvocation,
  time: string | undefined,
  count: string | undefined,
): Promise<void> {
  const { cluster } = invocation;
  const keepMs = time === undefined ? undefined : readKeepMs(time);
  const maxVersions =
    count === undefined ? undefined : readWholeNumber('--trash-versions', count, 1, MAX_VERSIONS);
  const [old, total] = await Promise.all([
    cluster.call(readRetention, {}),
    cluster.call(trashTotal, { name: '' }),
  ]);
  const isLowered = (keepMs ?? Infinity) < old.keepMs || (maxVersions ?? Infinity) < old.maxVersions;
  if (isLowered && total.fileCount > 0) {
    const risk = `The trash holds ${describeOldVersions(total)}. Those beyond the new limits are removed for good.`;
    await getConsent(invocation, risk, 'Lower the limits?');
  }
  await cluster.call(setRetention, {
    requestId: randomUUID(),
    retention: { keepMs, maxVersions },
    by: actorOf(cluster),
  });
}

export async function settings(invocation: FileInvocation): Promise<void> {
  const { cluster, flags } = invocation;
  const { trashTime, trashVersions } = flags;
  if ((trashTime ?? trashVersions) !== undefined) await changeSettings(invocation, trashTime, trashVersions);
  const { keepMs, maxVersions, maxCount } = await cluster.call(readRetention, {});
  const rows = [
    ['--trash-time', keepMs === 0 ? '0, so nothing is kept' : formatPeriod(keepMs)],
    ['--trash-versions', `${maxVersions} of each name, and ${formatCount(maxCount, 'version')} in all`],
  ];
  await report(
    flags,
    { trashSeconds: keepMs / 1000, trashVersions: maxVersions, trashLimit: maxCount },
    alignColumns(rows),
  );
}
