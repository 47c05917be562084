// Tells the master how files must be read, before it cuts them into splits.

import { buffer } from 'node:stream/consumers';
import { Semaphore } from '../../base/index.ts';
import { isRpcError } from '../../net/index.ts';
import { Download, type Cluster } from '../../sdfs/index.ts';
import { FORMAT_MARK_BYTES, formatOf, refusalOf } from '../../workers/index.ts';
import { HOLDER_MAX_WAIT_MS, type InputFormat, type ProbedFile } from './methods.ts';
import { locateNearby } from './stored-input.ts';

const READS_AT_ONCE = 8;

export async function probeFormats(
  cluster: Cluster,
  inputs: ProbedFile[],
  encoding: string | undefined,
  signal: AbortSignal,
): Promise<(InputFormat | null)[]> {
  const files = await locateNearby(
    cluster,
    inputs.map(({ fileId }) => fileId),
    signal,
  );
  const download = new Download(cluster, { signal, maxWaitMs: HOLDER_MAX_WAIT_MS });
  const probe = async ({ fileId, name }: ProbedFile): Promise<InputFormat | null> => {
    const file = files.get(fileId);
    try {
      const head = file ? await buffer(download.read(file, 0, FORMAT_MARK_BYTES)) : Buffer.alloc(0);
      return refusalOf(name, head) === undefined ? formatOf(head, encoding, name) : null;
    } catch (error) {
      if (isRpcError(error, 'unreadable')) return null;
      throw error;
    }
  };
  const reads = new Semaphore(READS_AT_ONCE);
  return Promise.all(inputs.map((input) => reads.run(() => probe(input)))).finally(() => download.close());
}
