// Fetches the result of a job that has no output on the cluster.

import { RESULT_GRACE_MS, keepResult, type Destination, type JobView } from '../../jobs/index.ts';
import { readRanges, type Cluster, type TransferOptions } from '../../sdfs/index.ts';
import { OUTAGE_PATIENCE_MS } from './follow.ts';

const KEEP_INTERVAL_MS = RESULT_GRACE_MS / 6;

export async function fetchResult(
  cluster: Cluster,
  { id, result = [], isFolder }: JobView,
  destination: Destination,
  { signal, onProgress }: TransferOptions & { signal: AbortSignal },
): Promise<void> {
  const totalBytes = result.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  let doneBytes = 0;
  async function* chunks(files: typeof result): AsyncGenerator<Buffer> {
    const ranges = files.filter(({ sizeBytes }) => sizeBytes > 0).map(({ fileId }) => ({ id: fileId }));
    for await (const { bytes } of readRanges(cluster, ranges, { signal, patienceMs: OUTAGE_PATIENCE_MS })) {
      doneBytes += bytes.length;
      onProgress?.({ doneBytes, totalBytes, doneFiles: 0, totalFiles: 1 });
      yield bytes;
    }
  }
  // If a reminder is lost, the next will do.
  const remind = (): void => void cluster.call(keepResult, { id }).catch(() => undefined);
  const reminders = setInterval(remind, KEEP_INTERVAL_MS);
  try {
    if (isFolder) for (const file of result) await destination.add(chunks([file]), signal, file.name);
    else await destination.add(chunks(result), signal);
    await destination.publish(signal);
  } finally {
    clearInterval(reminders);
  }
}
