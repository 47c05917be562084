// `delete`, `deletedir` and `rename`.

import { randomUUID } from 'node:crypto';
import { OperationError, quote } from '../../base/index.ts';
import { findKeyViews } from '../../client/index.ts';
import { isRpcError } from '../../net/index.ts';
import { deleteFiles, deleteFolder, rename, type FileCount } from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { reportDone } from '../output.ts';
import { describeFiles } from './display.ts';

/** A large folder goes in steps, and the answer comes after the last. */
const FOLDER_TIMEOUT_MS = 60_000;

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

export async function deleteNames({ cluster, operands: names, flags }: ClusterInvocation): Promise<void> {
  const deleted = await cluster
    .call(deleteFiles, { requestId: randomUUID(), names })
    .catch((error: unknown) => explainAbsence(cluster, names, error));
  await reportChange(flags, 'Deleted', deleted);
}

export async function deletedir({
  cluster,
  operands: [folder = ''],
  flags,
}: ClusterInvocation): Promise<void> {
  const request = { requestId: randomUUID(), folder };
  await reportChange(
    flags,
    'Deleted',
    await cluster.call(deleteFolder, request, { timeoutMs: FOLDER_TIMEOUT_MS }),
  );
}

export async function renameName({ cluster, operands, flags }: ClusterInvocation): Promise<void> {
  const [from = '', to = ''] = operands;
  const request = { requestId: randomUUID(), from, to, force: flags.force === true };
  const renamed = await cluster
    .call(rename, request)
    .catch((error: unknown) => explainAbsence(cluster, [from], error));
  await reportChange(flags, 'Renamed', renamed);
}
