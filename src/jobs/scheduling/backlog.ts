// The tasks that have not been started, arranged so that a node finds one whose input it holds in a time that
// does not depend on how many there are.

import type { TaskEntry } from './events.ts';

/** How many of its own tasks a node chooses among. */
const CHOICES = 8;

/** Tasks in order. One that is taken leaves each of its lanes only when it comes near the front. */
class Lane {
  openCount = 0;
  readonly #tasks: number[] = [];
  #read = 0;
  #front: number[] = [];

  push(task: number): void {
    this.#tasks.push(task);
    this.openCount++;
  }

  front(open: ReadonlySet<number>, count: number): number[] {
    this.#front = this.#front.filter((task) => open.has(task));
    while (this.#front.length < count && this.#read < this.#tasks.length) {
      const task = this.#tasks[this.#read++] as number;
      if (open.has(task)) this.#front.push(task);
    }
    return this.#front;
  }
}

export class Backlog {
  readonly #entries: readonly TaskEntry[];
  readonly #open = new Set<number>();
  readonly #all = new Lane();
  readonly #byHolder = new Map<string, Lane>();

  constructor(entries: readonly TaskEntry[]) {
    this.#entries = entries;
  }

  get size(): number {
    return this.#open.size;
  }

  /** A task is added at most once. */
  add(task: number): void {
    this.#open.add(task);
    this.#all.push(task);
    for (const node of this.#holdersOf(task)) {
      const lane = this.#byHolder.get(node) ?? new Lane();
      this.#byHolder.set(node, lane);
      lane.push(task);
    }
  }

  remove(task: number): void {
    if (!this.#open.delete(task)) return;
    for (const node of this.#holdersOf(task)) (this.#byHolder.get(node) as Lane).openCount--;
  }

  first(): number | undefined {
    return this.#all.front(this.#open, 1)[0];
  }

  /** The task that its other holders will miss least, so that none of them runs out of its own early. */
  bestHeldBy(node: string): number | undefined {
    let best: number | undefined;
    let leastNeed = Infinity;
    for (const task of this.#byHolder.get(node)?.front(this.#open, CHOICES) ?? []) {
      const need = this.#holdersOf(task).reduce(
        (total, holder) => total + 1 / (this.#byHolder.get(holder) as Lane).openCount,
        0,
      );
      if (need < leastNeed) [best, leastNeed] = [task, need];
    }
    return best;
  }

  #holdersOf(task: number): readonly string[] {
    return this.#entries[task]?.holders ?? [];
  }
}
