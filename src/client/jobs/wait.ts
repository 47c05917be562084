// The calls for a job that a cluster has accepted: wait for its end, fetch its result, and read its task logs.

import { text } from 'node:stream/consumers';
import { readAttemptLog } from '../../jobs/executor/methods.ts';
import {
  hasEnded,
  locateLogs,
  watchJob,
  type AttemptLocation,
  type JobView,
  type Retry,
  type Setback,
} from '../../jobs/methods.ts';
import { isRpcError } from '../../net/method.ts';
import { retry, type RetryOptions } from '../../net/retry.ts';
import { readRanges } from '../../sdfs/transfer/download.ts';
import type { Cluster, TransferOptions } from '../../sdfs/transfer/transfer.ts';
import { recompress } from '../../storage/compression.ts';
import type { Destination } from '../../storage/storage.ts';
import type { OutputFile } from '../../workers/task.ts';

/** A silent cluster is waited for long enough for its machines to boot again. */
const OUTAGE_MAX_WAIT_MS = 5 * 60_000;
const OUTAGE_CODES = ['unreachable', 'no-master', 'wrong-node', 'not-member'];
const RETRY_INTERVAL_MS = 500;
const LOG_TIMEOUT_MS = 5000;

export interface WaitOptions {
  signal: AbortSignal;
  /** How often `onView` is called. The end is learned at once, whatever this is. */
  intervalMs: number;
  /** Whether the cluster has answered already. If it has not, silence is no outage but a wrong address. */
  isReached: boolean;
  maxWaitMs?: number;
  onView: (view: JobView) => void;
  onRetry: (retry: Retry) => void;
  onSetback?: (setback: Setback) => void;
  onOutage: () => void;
}

/**
 * Waits through changes of master, and through a restart of the whole cluster. After an outage of `maxWaitMs` it
 * throws the last error, whose exit status is 3.
 */
export async function waitForJob(cluster: Cluster, id: string, options: WaitOptions): Promise<JobView> {
  const { signal, intervalMs: waitMs, maxWaitMs = OUTAGE_MAX_WAIT_MS } = options;
  let { isReached } = options;
  let retriesSeen = 0;
  const throughOutage: RetryOptions = {
    maxWaitMs,
    signal,
    intervalMs: RETRY_INTERVAL_MS,
    isPassing: (error) => !signal.aborted && isReached && isRpcError(error, ...OUTAGE_CODES),
    onFailure: (_error, isFirst): void => {
      if (isFirst) options.onOutage();
    },
  };
  for (;;) {
    const { retries, retryCount, setbacks, ...view } = await retry(throughOutage, () =>
      cluster.call(watchJob, { id, retriesSeen, waitMs }, { signal }),
    ).catch((error: unknown) => {
      signal.throwIfAborted();
      throw error;
    });
    isReached = true;
    retriesSeen = retryCount;
    options.onView(view);
    for (const each of retries) options.onRetry(each);
    for (const each of setbacks) options.onSetback?.(each);
    if (hasEnded(view)) return view;
  }
}

interface FetchOptions extends TransferOptions {
  signal: AbortSignal;
  /** How the destination is to be compressed, whatever the job's own result is. */
  compression: JobView['compression'];
  /** The name under which a result that is one file goes into a folder. */
  partName?: string | undefined;
}

async function readFileList(chunks: AsyncIterable<Buffer>): Promise<OutputFile[]> {
  const lines = (await text(chunks)).split('\n').slice(0, -1);
  return lines.map((line) => JSON.parse(line) as OutputFile);
}

/** Fetches the result of a job that has no output in SDFS. It resolves with false if the reader left early, as `head` does. */
export async function fetchResult(
  cluster: Cluster,
  { result: objects = [], isFolder, folder, compression }: JobView,
  destination: Destination,
  { signal, onProgress, compression: wanted, partName }: FetchOptions,
): Promise<boolean> {
  const result = objects.filter(({ isList }) => !isList);
  const totalBytes = result.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  let doneBytes = 0;
  async function* read(files: typeof result): AsyncGenerator<Buffer> {
    const ranges = files.filter(({ sizeBytes }) => sizeBytes > 0).map(({ fileId }) => ({ id: fileId }));
    for await (const { bytes } of readRanges(cluster, ranges, { signal, maxWaitMs: OUTAGE_MAX_WAIT_MS }))
      yield bytes;
  }
  async function* chunks(files: typeof result): AsyncGenerator<Buffer> {
    for await (const bytes of read(files)) {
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
  const hasNamedObjects = isFolder && folder === undefined;
  const files = folder ? await readFileList(read(objects.filter(({ isList }) => isList))) : partName;
  if (hasNamedObjects) for (const file of result) await destination.add(chunks([file]), signal, file.name);
  else await destination.add(joined(), signal, files);
  await destination.commit(signal);
  return hasNamedObjects ? doneBytes === totalBytes : isWhole;
}

export interface AttemptLog extends Omit<AttemptLocation, 'nodeId' | 'attemptId'> {
  /** It is null if the attempt's node does not answer, or no longer has it. */
  log: string | null;
}

/** Reads the task log of each attempt from the node that ran it. */
export async function* readLogs(
  cluster: Cluster,
  request: { id: string; task?: string },
  signal: AbortSignal,
): AsyncGenerator<AttemptLog> {
  const { id: job, attempts } = await cluster.call(locateLogs, request, { signal });
  const silentIds = new Set<string>();
  for (const { nodeId, attemptId, ...attempt } of attempts) {
    let log: string | null = null;
    try {
      const peer = { id: nodeId, address: attempt.node };
      const options = { signal, timeoutMs: LOG_TIMEOUT_MS };
      if (!silentIds.has(nodeId))
        log = await cluster.rpc.call(peer, readAttemptLog, { job, id: attemptId }, options);
    } catch (error) {
      if (!isRpcError(error, 'unreachable', 'wrong-node', 'not-member')) throw error;
      silentIds.add(nodeId);
    }
    yield { ...attempt, log };
  }
}
