// `delete`, `deletedir` and `rename`.

import { randomUUID } from 'node:crypto';
import { deleteFiles, deleteFolder, rename, type FileCount } from '../../sdfs/index.ts';
import type { ClusterInvocation } from '../cluster/entry.ts';
import { describeFiles, reportDone } from './display.ts';

function reportChange(flags: ClusterInvocation['flags'], verb: string, count: FileCount): Promise<void> {
  return reportDone(
    flags,
    { files: count.fileCount, size: count.sizeBytes },
    `${verb} ${describeFiles(count)}.`,
  );
}

export async function deleteNames({ cluster, operands: names, flags }: ClusterInvocation): Promise<void> {
  await reportChange(flags, 'Deleted', await cluster.call(deleteFiles, { requestId: randomUUID(), names }));
}

export async function deletedir({
  cluster,
  operands: [folder = ''],
  flags,
}: ClusterInvocation): Promise<void> {
  await reportChange(flags, 'Deleted', await cluster.call(deleteFolder, { requestId: randomUUID(), folder }));
}

export async function renameName({ cluster, operands, flags }: ClusterInvocation): Promise<void> {
  const [from = '', to = ''] = operands;
  const request = { requestId: randomUUID(), from, to, force: flags.force === true };
  await reportChange(flags, 'Renamed', await cluster.call(rename, request));
}
