// Repeats a call whose failure will pass, as during an election.

import { setTimeout as sleep } from 'node:timers/promises';
import { isRpcError } from './method.ts';

const RETRY_INTERVAL_MS = 100;

export interface RetryOptions {
  /** Counted from the first failure. */
  maxWaitMs: number;
  signal: AbortSignal | undefined;
  /** By default, only the lack of a master passes. */
  isPassing?: (error: unknown) => boolean;
}

function isNoMaster(error: unknown): boolean {
  return isRpcError(error, 'no-master');
}

/** When patience ends, a missing master is the cause to report, if any attempt met that. */
export async function retry<Result>(
  { maxWaitMs, signal, isPassing = isNoMaster }: RetryOptions,
  attempt: () => Promise<Result>,
): Promise<Result> {
  let deadlineMs: number | undefined;
  let noMaster: unknown;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!isPassing(error)) throw error;
      if (isNoMaster(error)) noMaster = error;
      deadlineMs ??= performance.now() + maxWaitMs;
      if (performance.now() >= deadlineMs) throw noMaster ?? error;
    }
    await sleep(RETRY_INTERVAL_MS);
    signal?.throwIfAborted();
  }
}
