// How a round reports, waits and fails.

import { setTimeout as sleep } from 'node:timers/promises';
import { causeOf } from '../../src/base/index.ts';

/** A safety violation fails the round at once. Progress gets this long, so that a busy machine fails nothing. */
const MAX_WAIT_MS = 240_000;
const REMINDER_INTERVAL_MS = 30_000;
const POLL_INTERVAL_MS = 400;

const failure = Promise.withResolvers<never>();

/** Rejects when the first check fails. */
export const failed = failure.promise;

/** Fails the round. It does not throw, so that no retry can swallow the failure. */
export function fail(message: string): void {
  failure.reject(new Error(message));
}

export function report(text: string): void {
  console.log(`${new Date().toISOString().slice(11, 19)} ${text}`);
}

/** Repeats `attempt` until it does not throw. */
export async function eventually<Result>(goal: string, attempt: () => Promise<Result>): Promise<Result> {
  let lastError: unknown = 'no answer';
  let waitedMs = 0;
  const timer = setInterval(() => {
    waitedMs += REMINDER_INTERVAL_MS;
    const message = `  Waited ${waitedMs / 1000} s until ${goal}: ${causeOf(lastError)}`;
    if (waitedMs < MAX_WAIT_MS) report(message);
    else fail(message);
  }, REMINDER_INTERVAL_MS);
  for (;;) {
    try {
      const result = await attempt();
      clearInterval(timer);
      return result;
    } catch (error) {
      lastError = error;
      await sleep(POLL_INTERVAL_MS);
    }
  }
}
