// How a round reports, waits and fails.

import { setTimeout as sleep } from 'node:timers/promises';
import { causeOf } from '../../src/base/index.ts';

/** Safety is judged at once. Progress gets this long, so that a busy machine fails nothing. */
const MAX_WAIT_MS = 240_000;
const REMINDER_INTERVAL_MS = 30_000;
const POLL_INTERVAL_MS = 400;

const failure = Promise.withResolvers<never>();

/** Rejects with the first broken promise. */
export const failed = failure.promise;

/** It does not throw, so no retry can swallow it. */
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
    const tell = waitedMs < MAX_WAIT_MS ? report : fail;
    tell(`  Waited ${waitedMs / 1000} s until ${goal}: ${causeOf(lastError)}`);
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
