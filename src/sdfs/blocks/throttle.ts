// Spreads background work over time, so that it leaves the disk and the network to users.

import { setTimeout as sleep } from 'node:timers/promises';

/** Timers are too coarse to pay a smaller debt exactly. */
const SHORTEST_WAIT_MS = 20;

export class Throttle {
  #paidUntilMs = 0;

  /** Waits until the bytes that were taken before these are paid for. */
  async take(bytes: number, bytesPerSecond: number | undefined, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (bytesPerSecond === undefined) return;
    const waitMs = Math.max(this.#paidUntilMs - performance.now(), 0);
    this.#paidUntilMs = performance.now() + waitMs + (bytes / bytesPerSecond) * 1000;
    if (waitMs >= SHORTEST_WAIT_MS) await sleep(waitMs, undefined, { signal });
  }
}
