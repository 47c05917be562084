// Background work that ends together, and whose failures are logged and outlived.

import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { causeOf, errorCode } from './errors.ts';
import { rateLimited, type Log } from './log.ts';

const RETRY_MS = 1000;
const WARN_EVERY_MS = 30_000;

export class BackgroundTasks {
  readonly #log: Log;
  readonly #stopper = new AbortController();
  readonly #warners = new Map<string, (message: string) => void>();

  constructor(log: Log) {
    this.#log = log;
    setMaxListeners(0, this.signal);
  }

  get signal(): AbortSignal {
    return this.#stopper.signal;
  }

  /** Throws once the chores are stopped. */
  async pause(durationMs: number): Promise<void> {
    await sleep(durationMs, undefined, { signal: this.signal });
  }

  /** `what` continues "Could not". */
  start(what: string, work: () => Promise<unknown>): void {
    work().catch((error: unknown) => this.complain(what, causeOfFailure(error)));
  }

  /** Each step gives the milliseconds to wait before the next. */
  repeat(what: string, step: () => number | Promise<number>): void {
    this.start(what, async () => {
      for (let pauseMs = 0; ;) {
        await this.pause(pauseMs);
        try {
          pauseMs = await step();
        } catch (error) {
          this.complain(what, causeOfFailure(error));
          pauseMs = RETRY_MS;
        }
      }
    });
  }

  complain(what: string, cause: string | undefined): void {
    if (cause === undefined || this.signal.aborted) return;
    const warn = this.#warners.get(what) ?? rateLimited((message) => this.#log.warn(message), WARN_EVERY_MS);
    this.#warners.set(what, warn);
    warn(`Could not ${what}: ${cause.replace(/\.$/, '')}.`);
  }

  stop(): void {
    this.#stopper.abort();
  }
}

/** Having no master is logged by the election. */
export function causeOfFailure(error: unknown): string | undefined {
  return errorCode(error) === 'no-master' ? undefined : causeOf(error);
}
