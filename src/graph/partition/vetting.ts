// A partition whose only folder was emptied cannot tell that by itself, and would answer as if it had no nodes. So
// each leader asks the other partitions by which identity they know its own.

import { setTimeout as sleep } from 'node:timers/promises';
import { numbersUpTo } from '../layout.ts';
import { recall } from '../methods.ts';
import { lostData, type Reign } from './reign.ts';

/** The longest that a partition which hangs can hold up the first requests to a new one. */
const FIRST_ANSWERS_MS = 2000;

export class Vetting {
  readonly #reign: Reign;
  readonly #unanswered: Set<number>;
  readonly #beingAsked = new Set<number>();
  #firstAnswers: Promise<unknown> | undefined;
  #hasLostData = false;

  constructor(reign: Reign) {
    const { partition, partitionCount } = reign.state.share;
    this.#reign = reign;
    this.#unanswered = new Set(numbersUpTo(partitionCount).filter((other) => other !== partition));
  }

  /** Throws if another partition has known this one with other data. Those that are down are not waited for. */
  async check(): Promise<void> {
    // A partition that has shared a change has been through this before, so an election adds no wait.
    if (this.#unanswered.size > 0 && this.#reign.state.identities.size === 0) {
      this.#firstAnswers ??= Promise.race([
        Promise.allSettled(this.#askPatiently()),
        sleep(FIRST_ANSWERS_MS, undefined, { ref: false }),
      ]);
      await this.#firstAnswers;
    }
    if (this.#hasLostData) throw lostData(this.#reign.state.share.partition);
  }

  /** For a request that needs every partition anyway. */
  async checkWithAll(): Promise<void> {
    await Promise.all(this.#askPatiently());
    await this.check();
  }

  /** Asks again those that have not answered. */
  sweep(): void {
    for (const other of this.#unanswered) {
      if (this.#beingAsked.has(other)) continue;
      this.#beingAsked.add(other);
      void this.#ask(other)
        .catch(() => undefined)
        .then(() => this.#beingAsked.delete(other));
    }
  }

  #askPatiently(): Promise<void>[] {
    return [...this.#unanswered].map((other) => this.#reign.linkTo(other).retry(() => this.#ask(other)));
  }

  async #ask(other: number): Promise<void> {
    const { identity, share } = this.#reign.state;
    const known = await this.#reign.linkTo(other).callOnce(recall, { partition: share.partition });
    this.#unanswered.delete(other);
    this.#hasLostData ||= known !== null && known !== identity;
  }
}
