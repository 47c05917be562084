// `put`, `append`, `putdir`, `get`, `getdir` and `cat`.

import { basename } from 'node:path';
import { UsageError, formatCount, formatSize, readWholeNumber } from '../../base/index.ts';
import type { PlannedChange } from '../../client/files/deletion.ts';
import { getFile, readName } from '../../client/files/get-file.ts';
import { getFolder } from '../../client/files/get-folder.ts';
import { filesMatching } from '../../client/files/matching.ts';
import { appendFile, putFile } from '../../client/files/put-file.ts';
import { putFolder, type StoredFolder } from '../../client/files/put-folder.ts';
import { isLocalFile } from '../../jobs/stages.ts';
import { MAX_REPLICAS, describeName, readRetention, type FileAttributes } from '../../sdfs/methods.ts';
import { fileName } from '../../sdfs/names.ts';
import type { WriteOptions } from '../../sdfs/transfer/transfer.ts';
import { canConfirm } from '../confirm.ts';
import { printWarning, reportDone, writeOutput } from '../terminal.ts';
import {
  describeFiles,
  reportDryRun,
  restoreCommand,
  versionOf,
  withDisplay,
  type FileInvocation,
} from './display.ts';

const STANDARD_STREAM = '-';

function writeOptions({ replicas, force }: { replicas?: string; force?: boolean }): WriteOptions {
  if (replicas === undefined) return { force };
  return { force, replicas: readWholeNumber('--replicas', replicas, 1, MAX_REPLICAS) };
}

function inputAndNameOf([local = '', to = '']: string[]): [
  from: string | AsyncIterable<Uint8Array>,
  to: string,
] {
  if (local === STANDARD_STREAM) return [process.stdin, to];
  return [local, to.endsWith('/') ? to + basename(local) : to];
}

/** A pipe has no mode. As with a shell's `>`, the file keeps the one that it had, so a private file stays private. */
async function existingModeOf(
  cluster: FileInvocation['cluster'],
  name: string,
): Promise<FileAttributes | undefined> {
  const mode = (await cluster.call(describeName, { name: fileName(name) }))?.attributes?.mode;
  return mode === undefined ? undefined : { mode };
}

export async function put({ cluster, operands, flags, signal }: FileInvocation): Promise<void> {
  const options = writeOptions(flags);
  const [from, to] = inputAndNameOf(operands);
  const attributes =
    typeof from === 'string' && isLocalFile(from) ? undefined : await existingModeOf(cluster, to);
  const { name, sizeBytes } = await withDisplay('put', signal, (display) =>
    putFile(cluster, from, to, { ...options, ...display, attributes }),
  );
  await reportDone(flags, { name, size: sizeBytes }, `Stored ${name} (${formatSize(sizeBytes)}).`);
}

export async function append({ cluster, operands, flags, signal }: FileInvocation): Promise<void> {
  const options = writeOptions(flags);
  const { name, sizeBytes } = await withDisplay('append', signal, (display) =>
    appendFile(cluster, ...inputAndNameOf(operands), { ...options, ...display }),
  );
  await reportDone(flags, { name, appended: sizeBytes }, `Appended ${formatSize(sizeBytes)} to ${name}.`);
}

function jsonOfFolder({ folder, stored, identical, updated, deleted }: StoredFolder): object {
  return {
    folder,
    stored: stored.fileCount,
    skipped: identical.fileCount,
    updated: updated.fileCount || undefined,
    deleted: deleted.fileCount,
    size: stored.sizeBytes,
  };
}

function describeFolder(
  { folder, stored, identical, updated, deleted }: StoredFolder,
  isDryRun: boolean,
): string {
  const [store, skip, update, remove] = isDryRun
    ? ['Would store', 'Would skip', 'Would update', 'Would delete']
    : ['Stored', 'Skipped', 'Updated', 'Deleted'];
  return [
    `${store} ${describeFiles(stored)} in ${folder}/.`,
    ...(identical.fileCount > 0 ? [`${skip} ${describeFiles(identical)} as identical.`] : []),
    ...(updated.fileCount > 0
      ? [`${update} the mode or time of ${formatCount(updated.fileCount, 'file')}.`]
      : []),
    ...(deleted.fileCount > 0 ? [`${remove} ${describeFiles(deleted)}.`] : []),
  ].join(' ');
}

export async function putdir({ cluster, operands, flags, signal }: FileInvocation): Promise<void> {
  const [local = '', prefix = ''] = operands;
  const options = { ...writeOptions(flags), deleteMissing: flags.delete === true };
  if (flags.dryRun) {
    const onDryRun = (changes: PlannedChange[], result: StoredFolder): Promise<void> =>
      reportDryRun(flags, changes, jsonOfFolder(result), describeFolder(result, true));
    const confirmOverwrite = async (): Promise<boolean> => {
      if (canConfirm())
        printWarning('putdir would ask before it replaces what was written in the last minute.');
      return canConfirm();
    };
    await putFolder(cluster, local, prefix, {
      ...options,
      signal,
      onWarning: printWarning,
      confirmOverwrite,
      onDryRun,
    });
    return;
  }
  const result = await withDisplay('putdir', signal, (display) =>
    putFolder(cluster, local, prefix, { ...options, ...display }),
  );
  const { folder, changeId } = result;
  const isKept = changeId !== undefined && (await cluster.call(readRetention, { stale: true })).keepMs > 0;
  const advice = isKept
    ? ` To bring back what it replaced or deleted: ${restoreCommand(folder, changeId)}`
    : '';
  await reportDone(flags, jsonOfFolder(result), describeFolder(result, false) + advice);
}

/** Every pattern is matched before anything is printed. */
async function namesMatching({ cluster, operands, flags, signal }: FileInvocation): Promise<string[]> {
  const names = [];
  for (const pattern of operands)
    for await (const files of filesMatching(cluster, pattern, { stale: flags.stale === true, signal }))
      names.push(...files.map(({ name }) => name));
  return names;
}

export async function cat(invocation: FileInvocation): Promise<void> {
  const { cluster, operands, flags, signal } = invocation;
  for (const name of flags.glob ? await namesMatching(invocation) : operands) {
    const { bytes } = await readName(cluster, name, {
      stale: flags.stale === true,
      version: versionOf(flags),
      signal,
    });
    for await (const buffer of bytes) await writeOutput(buffer);
  }
}

export async function get(invocation: FileInvocation): Promise<void> {
  const { cluster, operands, flags, signal } = invocation;
  const [from = '', local = ''] = operands;
  if (local === STANDARD_STREAM) return cat({ ...invocation, operands: [from] });
  const { name, path, sizeBytes } = await withDisplay('get', signal, (display) =>
    getFile(cluster, from, local, { stale: flags.stale === true, version: versionOf(flags), ...display }),
  );
  await reportDone(
    flags,
    { name, path, size: sizeBytes },
    `Fetched ${name} (${formatSize(sizeBytes)}) into ${path}.`,
  );
}

export async function getdir({ cluster, operands, flags, signal }: FileInvocation): Promise<void> {
  const [prefix = '', path = ''] = operands;
  if (/^\/+$/.test(path))
    throw new UsageError(
      'DIR is the root of this machine. Is a shell variable not set? If you mean it, write "/.".',
    );
  const fetched = await withDisplay('getdir', signal, (display) =>
    getFolder(cluster, prefix, path, { stale: flags.stale === true, ...display }),
  );
  await reportDone(
    flags,
    { path, files: fetched.fileCount, size: fetched.sizeBytes },
    `Fetched ${describeFiles(fetched)} into ${path}.`,
  );
}
