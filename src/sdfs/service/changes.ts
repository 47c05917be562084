// The master's side of `delete`, `deletedir` and `rename`.

import type { Applied, SdfsCommand } from '../commands.ts';
import type { SdfsHost } from '../host.ts';
import { deleteFiles, deleteFolder, rename, type FileCount } from '../methods.ts';
import { fileName } from '../names.ts';
import { refusal } from '../state/file-tree.ts';

export async function commitOrRefuse(
  host: SdfsHost,
  command: SdfsCommand,
  requestId: string,
): Promise<Applied> {
  const result = await host.commit(command, requestId);
  if ('refusal' in result) throw refusal(result.refusal, result.message, result.data);
  return result;
}

export function serveChanges(host: SdfsHost): void {
  async function change(command: SdfsCommand, requestId: string): Promise<FileCount> {
    const { fileCount = 0, sizeBytes = 0 } = await commitOrRefuse(host, command, requestId);
    return { fileCount, sizeBytes };
  }

  host.handleOnMaster(deleteFiles, ({ requestId, names, ignoreMissing = false }) =>
    change({ type: 'sdfs.delete', names: names.map(fileName), ignoreMissing }, requestId),
  );
  host.handleOnMaster(deleteFolder, ({ requestId, folder }) =>
    change({ type: 'sdfs.delete-folder', folder: fileName(folder) }, requestId),
  );
  host.handleOnMaster(rename, ({ requestId, from, to, force = false }) =>
    change({ type: 'sdfs.rename', from: fileName(from), to: fileName(to), force }, requestId),
  );
}
