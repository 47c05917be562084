// Waiting for a condition, never for a time.

import { readFileSync } from 'node:fs';
import { vi } from 'vitest';

const POLL_INTERVAL_MS = 20;

/** Resolves with the condition's first truthy value. A condition that throws is not met yet. */
export function waitFor<T>(
  condition: () => T | Promise<T>,
  timeoutMs = 45_000,
  intervalMs = POLL_INTERVAL_MS,
): Promise<NonNullable<T>> {
  return vi.waitFor(
    async () => {
      const value = await condition();
      if (!value) throw new Error(`Still false after ${timeoutMs} ms: ${condition.toString()}`);
      return value;
    },
    { timeout: timeoutMs, interval: intervalMs },
  );
}

/** A zombie counts as gone: in a container, nothing may ever reap it. */
export function isRunning(pid: number): boolean {
  try {
    return !/\) [ZX] /.test(readFileSync(`/proc/${pid}/stat`, 'latin1'));
  } catch {
    return false;
  }
}
