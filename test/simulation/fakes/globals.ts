// Replaces Node's clocks, timers and sources of chance with those of the running process and its world.

import crypto from 'node:crypto';
import { getEventListeners } from 'node:events';
import timers from 'node:timers/promises';
import { random, world } from '../world.ts';

class Timer {
  readonly #process = world.running;
  readonly #action: () => void;
  readonly #delayMs: number;
  readonly #isRepeated: boolean;
  #dueMs = Infinity;
  #isScheduled = false;
  #isCleared = false;

  constructor(action: () => void, delayMs = 1, isRepeated = false) {
    this.#action = action;
    this.#delayMs = Math.max(1, delayMs);
    this.#isRepeated = isRepeated;
    this.refresh();
  }

  refresh() {
    this.#dueMs = world.clock.nowMs + this.#delayMs / this.#process.machine.clockRate;
    if (!this.#isScheduled) this.#schedule();
    return this;
  }

  unref() {
    return this;
  }

  clear() {
    this.#isCleared = true;
  }

  #schedule() {
    this.#isScheduled = true;
    world.clock.at(this.#dueMs, () => this.#isCleared || this.#process.enter(() => this.#fire()));
  }

  #fire() {
    if (this.#isCleared) return;
    if (this.#dueMs > world.clock.nowMs) return this.#schedule();
    this.#isScheduled = false;
    if (this.#isRepeated) this.refresh();
    this.#action();
  }
}

function pause(delayMs: number, value: unknown, { signal }: { signal?: AbortSignal } = {}) {
  return new Promise((resolve, reject) => {
    const abort = () => {
      timer.clear();
      reject(Object.assign(new Error('The operation was aborted'), { name: 'AbortError' }));
    };
    const timer = new Timer(() => {
      signal?.removeEventListener('abort', abort);
      resolve(value);
    }, delayMs);
    if (signal?.aborted) abort();
    else signal?.addEventListener('abort', abort);
  });
}

/** A turn of the event loop takes a little time, so that a loop of them cannot stop the clock. */
const TURN_MS = 0.01;

const combinedSignals: AbortSignal[] = [];

/** Node keeps a combined signal while it has a listener, and with it the whole world of a seed that is over. */
export function releaseSignals() {
  for (const signal of combinedSignals.splice(0))
    for (const listener of getEventListeners(signal, 'abort')) signal.removeEventListener('abort', listener);
}

export function replaceGlobals() {
  const clear = (timer?: Timer) => timer?.clear();
  const randomBytes = (length: number) => Buffer.from(Array.from({ length }, () => random.between(0, 255)));
  Object.assign(globalThis, {
    setTimeout: (action, delayMs) => new Timer(action, delayMs),
    setInterval: (action, delayMs) => new Timer(action, delayMs, true),
    setImmediate: (action) => world.running.after(TURN_MS, action),
    clearTimeout: clear,
    clearInterval: clear,
    performance: {
      now: () => world.running.machine.monotonicMs,
      get timeOrigin() {
        return world.running.timeOrigin;
      },
    },
  });
  Object.assign(timers, {
    setTimeout: pause,
    setImmediate: () => new Promise<void>((resolve) => world.running.after(TURN_MS, resolve)),
  });
  Object.assign(crypto, {
    randomBytes,
    randomUUID: () => randomBytes(8).toString('hex'),
    randomInt: (limit: number) => random.between(0, limit - 1),
  });
  Math.random = () => random.fraction();
  Date.now = () => world.running.machine.wallMs;
  const { any } = AbortSignal;
  AbortSignal.any = (signals) => {
    const signal = any(signals);
    combinedSignals.push(signal);
    return signal;
  };
  AbortSignal.timeout = (delayMs) => {
    const controller = new AbortController();
    new Timer(() => controller.abort(new Error('The operation timed out')), delayMs);
    return controller.signal;
  };
}
