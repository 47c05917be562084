// `delete`, `deletedir`, `rename` and `cp`.

import { randomUUID } from 'node:crypto';
import { posix } from 'node:path';
import { OperationError, quote, shellWord } from '../../base/index.ts';
import { findKeyViews } from '../../client/index.ts';
import { isRpcError } from '../../net/index.ts';
import {
  actorOf,
  copyFiles,
  deleteFiles,
  deleteFolder,
  describeName,
  fileName,
  foldersAbove,
  rename,
  type Deleted,
  type FileCount,
} from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { reportDone } from '../output.ts';
import { FOLDER_TIMEOUT_MS, describeFiles, describeOldVersions, versionOf } from './display.ts';

function reportChange(flags: ClusterInvocation['flags'], verb: string, count: FileCount): Promise<void> {
  return reportDone(
    flags,
    { files: count.fileCount, size: count.sizeBytes },
    `${verb} ${describeFiles(count)}.`,
  );
}

/** `PREFIX_K` reads as a file, so to hear only that there is none would puzzle. */
async function explainAbsence(
  cluster: ClusterInvocation['cluster'],
  [name = '', ...others]: string[],
  error: unknown,
): Promise<never> {
  const [view] =
    isRpcError(error, 'not-found') && others.length === 0 ? await findKeyViews(cluster, name) : [];
  if (!view) throw error;
  throw new OperationError(
    `${quote(name)} is not stored on its own: the keys of a maple stay together. Name ${quote(view.prefix)} for all of them.`,
  );
}

/** `undoName` is what `restore` takes to undo it. */
function reportDeletion(
  flags: ClusterInvocation['flags'],
  deleted: Deleted,
  undoName: string,
): Promise<void> {
  const { fileCount, sizeBytes, isKept, purged } = deleted;
  const sentences = [
    `Deleted ${describeFiles(deleted)}${isKept ? '' : ' for good'}.`,
    ...(isKept ? [`To undo it: maplejuice restore ${undoName}`] : []),
    ...(purged?.fileCount ? [`Removed ${describeOldVersions(purged)}.`] : []),
  ];
  return reportDone(flags, { files: fileCount, size: sizeBytes }, sentences.join(' '));
}

/** One deletion of several files is undone through a folder that holds them all. */
function undoNameOf([first = '', ...others]: string[]): string {
  const name = fileName(first);
  const names = others.map(fileName).filter((other) => other !== name);
  const folder = [...foldersAbove(name)].findLast((each) =>
    names.every((other) => other.startsWith(`${each}/`)),
  );
  const undoName = names.length === 0 ? name : (folder ?? '/');
  return shellWord(undoName.startsWith('-') ? `./${undoName}` : undoName);
}

export async function deleteNames({ cluster, operands: names, flags }: ClusterInvocation): Promise<void> {
  const deleted = await cluster
    .call(deleteFiles, { requestId: randomUUID(), names, purge: flags.purge === true, by: actorOf(cluster) })
    .catch((error: unknown) => explainAbsence(cluster, names, error));
  await reportDeletion(flags, deleted, undoNameOf(names));
}

export async function deletedir({
  cluster,
  operands: [folder = ''],
  flags,
}: ClusterInvocation): Promise<void> {
  const request = { requestId: randomUUID(), folder, purge: flags.purge === true, by: actorOf(cluster) };
  const deleted = await cluster.call(deleteFolder, request, { timeoutMs: FOLDER_TIMEOUT_MS });
  await reportDeletion(flags, deleted, undoNameOf([folder]));
}

export async function renameName({ cluster, operands, flags }: ClusterInvocation): Promise<void> {
  const [from = '', to = ''] = operands;
  const request = { requestId: randomUUID(), from, to, force: flags.force === true, by: actorOf(cluster) };
  const renamed = await cluster
    .call(rename, request)
    .catch((error: unknown) => explainAbsence(cluster, [from], error));
  await reportChange(flags, 'Renamed', renamed);
}

export async function cp({
  cluster,
  operands: [from = '', target = ''],
  flags,
}: ClusterInvocation): Promise<void> {
  const goesInto =
    target.endsWith('/') && (await cluster.call(describeName, { name: from }))?.kind !== 'folder';
  const to = goesInto ? target + posix.basename(from) : target;
  const request = {
    requestId: randomUUID(),
    from,
    to,
    version: versionOf(flags),
    force: flags.force === true,
    by: actorOf(cluster),
  };
  const copied = await cluster
    .call(copyFiles, request)
    .catch((error: unknown) => explainAbsence(cluster, [from], error));
  await reportChange(flags, 'Copied', copied);
}
