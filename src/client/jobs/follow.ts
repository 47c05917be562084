// Waits for a job's end, through changes of master and a restart of the whole cluster.

import { setTimeout as sleep } from 'node:timers/promises';
import { hasEnded, watchJob, type JobView, type Retry } from '../../jobs/index.ts';
import { isRpcError } from '../../net/index.ts';
import type { Cluster } from '../../sdfs/index.ts';

/** Long enough for machines to boot again. */
export const OUTAGE_MAX_WAIT_MS = 5 * 60_000;
const OUTAGE_CODES = ['unreachable', 'no-master', 'wrong-node', 'not-member'];
const RETRY_INTERVAL_MS = 500;

export interface FollowOptions {
  signal: AbortSignal;
  /** How often `onView` is called. The end is learned at once, whatever this is. */
  intervalMs: number;
  /** Whether the cluster has answered already. If it has not, silence is no outage but a wrong address. */
  isReached: boolean;
  maxWaitMs?: number;
  onView: (view: JobView) => void;
  onRetry: (retry: Retry) => void;
  onOutage: () => void;
}

/** When it runs out of patience, it throws the last error, whose exit status is 3. */
export async function followJob(cluster: Cluster, id: string, options: FollowOptions): Promise<JobView> {
  const { signal, intervalMs: waitMs, maxWaitMs = OUTAGE_MAX_WAIT_MS } = options;
  let { isReached } = options;
  let retriesSeen = 0;
  let outageStartMs: number | undefined;
  for (;;) {
    try {
      const { retries, retryCount, ...view } = await cluster.call(
        watchJob,
        { id, retriesSeen, waitMs },
        { signal },
      );
      isReached = true;
      outageStartMs = undefined;
      retriesSeen = retryCount;
      options.onView(view);
      for (const retry of retries) options.onRetry(retry);
      if (hasEnded(view)) return view;
    } catch (error) {
      signal.throwIfAborted();
      if (!isReached || !isRpcError(error, ...OUTAGE_CODES)) throw error;
      if (outageStartMs === undefined) options.onOutage();
      outageStartMs ??= performance.now();
      if (performance.now() - outageStartMs >= maxWaitMs) throw error;
      await sleep(RETRY_INTERVAL_MS, undefined, { signal });
    }
  }
}
