// The nodes that a job can use: the members that are live, and whose executors answer.

import { isLive } from '../../membership/index.ts';
import type { SdfsMember } from '../../sdfs/index.ts';

export interface Capacity {
  threads: number;
  memoryBytes: number;
}

export class Crew {
  #members = new Map<string, SdfsMember>();
  /** Null for an executor that failed to answer. */
  readonly #answers = new Map<string, Capacity | null>();
  readonly #maxThreads: number;

  constructor(maxThreads = Infinity) {
    this.#maxThreads = maxThreads;
  }

  /** Whether every member that can be expected to has answered or failed to. */
  get isComplete(): boolean {
    return [...this.#members.values()].every(({ id, state }) => state !== 'alive' || this.#answers.has(id));
  }

  setMembers(members: readonly SdfsMember[]): void {
    this.#members = new Map(members.filter(isLive).map((member) => [member.id, member]));
    for (const id of this.#answers.keys()) if (!this.#members.has(id)) this.#answers.delete(id);
  }

  /** Returns whether that is news. */
  hear(id: string, capacity: Capacity | null): boolean {
    const before = this.#answers.get(id);
    const threads = capacity ? Math.min(capacity.threads, this.#maxThreads) : undefined;
    if (this.#members.has(id))
      this.#answers.set(id, capacity && { threads: threads ?? 0, memoryBytes: capacity.memoryBytes });
    return before === undefined || before?.threads !== threads;
  }

  has(id: string): boolean {
    return Boolean(this.#answers.get(id));
  }

  addressOf(id: string): string {
    return this.#members.get(id)?.address ?? id;
  }

  /** Those that take new work. A node that is suspect or leaving only finishes what it has. */
  willing(): Map<string, Capacity> {
    const willing = new Map<string, Capacity>();
    for (const { id, state, isLeaving } of this.#members.values()) {
      const capacity = this.#answers.get(id);
      if (capacity && state === 'alive' && !isLeaving) willing.set(id, capacity);
    }
    return willing;
  }

  slots(): Map<string, number> {
    const willing = this.willing();
    const present = [...this.#members.keys()].filter((id) => this.has(id));
    return new Map(present.map((id) => [id, willing.get(id)?.threads ?? 0]));
  }
}
