// Tells the master how files must be read, before it cuts them into splits.

import { buffer } from 'node:stream/consumers';
import { Turns } from '../../base/index.ts';
import { isRpcError } from '../../net/index.ts';
import { Download, type Cluster, type LocatedFile } from '../../sdfs/index.ts';
import { FORMAT_MARK_BYTES, formatOf, refusalOf } from '../../workers/index.ts';
import { HOLDER_PATIENCE_MS, type InputFormat } from '../cluster/agent-methods.ts';
import { locateNearby } from './stored-input.ts';

const READS_AT_ONCE = 8;

export async function probeFormats(
  cluster: Cluster,
  fileIds: string[],
  encoding: string | undefined,
  signal: AbortSignal,
): Promise<(InputFormat | null)[]> {
  const files = await locateNearby(cluster, fileIds, signal);
  const download = new Download(cluster, { signal, patienceMs: HOLDER_PATIENCE_MS });
  const probe = async (file: LocatedFile | undefined): Promise<InputFormat | null> => {
    try {
      const head = file ? await buffer(download.read(file, 0, FORMAT_MARK_BYTES)) : Buffer.alloc(0);
      return refusalOf('', head) === undefined ? formatOf(head, encoding) : null;
    } catch (error) {
      if (isRpcError(error, 'unreadable')) return null;
      throw error;
    }
  };
  const reads = new Turns(READS_AT_ONCE);
  return Promise.all(fileIds.map((id) => reads.run(() => probe(files.get(id))))).finally(() =>
    download.close(),
  );
}
