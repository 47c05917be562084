// Fetches the result of a job that has no output on the cluster.

import { type JobView } from '../../jobs/index.ts';
import { readRanges, type Cluster, type TransferOptions } from '../../sdfs/index.ts';
import { recompress, type Destination } from '../../storage/index.ts';
import { OUTAGE_MAX_WAIT_MS } from './follow.ts';

/** `wanted` is how the destination is compressed. Resolves with false if its reader left early, as `head` does. */
export async function fetchResult(
  cluster: Cluster,
  { result = [], isFolder, compression }: JobView,
  destination: Destination,
  { signal, onProgress, wanted }: TransferOptions & { signal: AbortSignal; wanted?: JobView['compression'] },
): Promise<boolean> {
  const totalBytes = result.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  let doneBytes = 0;
  async function* chunks(files: typeof result): AsyncGenerator<Buffer> {
    const ranges = files.filter(({ sizeBytes }) => sizeBytes > 0).map(({ fileId }) => ({ id: fileId }));
    for await (const { bytes } of readRanges(cluster, ranges, { signal, maxWaitMs: OUTAGE_MAX_WAIT_MS })) {
      yield bytes;
      doneBytes += bytes.length;
      onProgress?.({ doneBytes, totalBytes, doneFiles: 0, totalFiles: 1 });
    }
  }
  let isWhole = false;
  async function* joined(): AsyncGenerator<Buffer> {
    yield* recompress(chunks(result), compression, wanted);
    isWhole = true;
  }
  if (isFolder) for (const file of result) await destination.add(chunks([file]), signal, file.name);
  else await destination.add(joined(), signal);
  await destination.commit(signal);
  return isFolder ? doneBytes === totalBytes : isWhole;
}
