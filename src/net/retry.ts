// Repeats an attempt whose failure will pass, as during an election, or whose answer is not yet the wanted one.

import { setTimeout as sleep } from 'node:timers/promises';
import { isRpcError } from './method.ts';

const DEFAULT_INTERVAL_MS = 100;

export interface RetryOptions<Result = unknown> {
  /** It is counted from the end of the first attempt, and may be Infinity. No attempt is cut short. */
  maxWaitMs: number;
  /** Ends the wait between two attempts, and `retry` then throws the signal's reason. */
  signal: AbortSignal | undefined;
  intervalMs?: number;
  /** Which errors are worth another attempt. The default is `no-master`, or none if `until` is given. */
  isPassing?: (error: unknown) => boolean;
  /** A result that fails this test is asked for again. */
  until?: (result: Result) => boolean;
  /** Hears of each error that passes. */
  onFailure?: (error: unknown, isFirst: boolean) => void;
  /** With false, the wait between attempts does not keep the process alive. */
  ref?: boolean;
}

function isNoMaster(error: unknown): boolean {
  return isRpcError(error, 'no-master');
}

/** When the time is up, the last attempt's result is returned, or its error is thrown. */
export async function retry<Result>(
  options: RetryOptions<Result>,
  attempt: () => Promise<Result>,
): Promise<Result> {
  const { maxWaitMs, signal, intervalMs = DEFAULT_INTERVAL_MS, until, onFailure, ref } = options;
  const { isPassing = until ? undefined : isNoMaster } = options;
  let deadlineMs: number | undefined;
  let failureCount = 0;
  const isTimeUp = (): boolean => {
    deadlineMs ??= performance.now() + maxWaitMs;
    return performance.now() >= deadlineMs;
  };
  for (;;) {
    try {
      const result = await attempt();
      if (!until || until(result) || isTimeUp()) return result;
    } catch (error) {
      if (!isPassing?.(error)) throw error;
      onFailure?.(error, ++failureCount === 1);
      if (isTimeUp()) throw error;
    }
    await sleep(intervalMs, undefined, { signal, ref }).catch(() => undefined);
    signal?.throwIfAborted();
  }
}
