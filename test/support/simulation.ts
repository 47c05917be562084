// What every simulated world is built on: a clock of events, a seeded source of random choices, and a network that
// delays, loses and duplicates messages and can be cut. A world that uses nothing else replays exactly from its seed.

import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';

interface ScheduledEvent {
  atMs: number;
  order: number;
  action(): void;
}

function isBefore(one: ScheduledEvent, other: ScheduledEvent): boolean {
  return one.atMs === other.atMs ? one.order < other.order : one.atMs < other.atMs;
}

/** Events run in the order of their times, and those of one time in the order in which they were scheduled. */
export class SimulatedClock {
  nowMs = 0;
  #order = 0;
  /** The events are a binary heap, with the earliest first. */
  readonly #heap: ScheduledEvent[] = [];

  at(atMs: number, action: () => void): void {
    const heap = this.#heap;
    const added = { atMs: Math.max(atMs, this.nowMs), order: this.#order++, action };
    let hole = heap.length;
    for (; hole > 0 && isBefore(added, heap[(hole - 1) >> 1]!); hole = (hole - 1) >> 1) {
      heap[hole] = heap[(hole - 1) >> 1]!;
    }
    heap[hole] = added;
  }

  after(delayMs: number, action: () => void): void {
    this.at(this.nowMs + delayMs, action);
  }

  advance(durationMs: number): void {
    const endMs = this.nowMs + durationMs;
    while (this.#heap[0] && this.#heap[0].atMs <= endMs) this.runNext();
    this.nowMs = endMs;
  }

  /** At least one event must be scheduled. */
  runNext(): void {
    const { atMs, action } = this.#takeFirst();
    this.nowMs = atMs;
    action();
  }

  #takeFirst(): ScheduledEvent {
    const heap = this.#heap;
    const first = heap[0]!;
    const last = heap.pop()!;
    let hole = 0;
    for (let child = 1; child < heap.length; child = 2 * hole + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1]!, heap[child]!)) child++;
      if (isBefore(last, heap[child]!)) break;
      heap[hole] = heap[child]!;
      hole = child;
    }
    if (heap.length > 0) heap[hole] = last;
    return first;
  }
}

export class SimulatedRandom extends SeededRandom {
  chance(probability: number): boolean {
    return probability > 0 && this.fraction() < probability;
  }

  /** Gives an integer, which may be either of the two. */
  between(least: number, most: number): number {
    return least + this.below(most - least + 1);
  }

  /** Gives undefined for an empty list. */
  pick<Item>(items: readonly Item[]): Item {
    return items[this.below(items.length)]!;
  }

  shuffled<Item>(items: readonly Item[]): Item[] {
    const rest = [...items];
    return items.map(() => rest.splice(this.below(rest.length), 1)[0]!);
  }
}

export type Range = readonly [least: number, most: number];

export interface NetworkConditions {
  delayMs: Range;
  /** The share of messages that are lost, each independently. */
  loss: number;
  /** The share of messages that take `lateMs` instead of `delayMs`, so that others overtake them. */
  lateness: number;
  lateMs: Range;
  /** The share of messages that arrive again, `duplicateLagMs` later than a message sent at the same time would. */
  duplication: number;
  duplicateLagMs: Range;
}

export const RELIABLE_NETWORK: Readonly<NetworkConditions> = {
  delayMs: [1, 1],
  loss: 0,
  lateness: 0,
  lateMs: [0, 0],
  duplication: 0,
  duplicateLagMs: [0, 0],
};

/** Says whether a message cannot pass. It is asked when the message is sent, and may cut only one direction. */
export type Cut<Node, Message> = (from: Node, to: Node, message: Message) => boolean;

export class SimulatedNetwork<Node, Message = void> {
  conditions: NetworkConditions;
  /** With this, delays are whole milliseconds, so that messages often arrive together. */
  roundsDelays = false;
  onFault: (fault: 'lost' | 'overtaken' | 'repeated') => void = () => {};
  readonly cuts = new Set<Cut<Node, Message>>();
  readonly #clock: SimulatedClock;
  readonly #random: SimulatedRandom;

  constructor(clock: SimulatedClock, random: SimulatedRandom, conditions: Partial<NetworkConditions> = {}) {
    this.#clock = clock;
    this.#random = random;
    this.conditions = { ...RELIABLE_NETWORK, ...conditions };
  }

  /** Replaces all cuts with this one. */
  setCut(cut: Cut<Node, Message>): void {
    this.cuts.clear();
    this.cuts.add(cut);
  }

  /** Sends a datagram, which may arrive any number of times. */
  send(from: Node, to: Node, arrive: () => void, message: Message): void {
    if (this.sendOnce(from, to, arrive, message)) this.maybeDuplicate(arrive);
  }

  /** Returns whether the message will arrive, for a world that sends it again or fails a call if not. */
  sendOnce(from: Node, to: Node, arrive: () => void, message: Message): boolean {
    for (const isCut of this.cuts) if (isCut(from, to, message)) return false;
    if (this.#random.fraction() < this.conditions.loss) {
      this.onFault('lost');
      return false;
    }
    this.#clock.after(this.#nextDelayMs(), arrive);
    return true;
  }

  maybeDuplicate(arrive: () => void): void {
    while (this.#random.chance(this.conditions.duplication)) {
      this.onFault('repeated');
      this.#clock.after(this.#nextDelayMs() + this.#draw(this.conditions.duplicateLagMs), arrive);
    }
  }

  #nextDelayMs(): number {
    if (!this.#random.chance(this.conditions.lateness)) return this.#draw(this.conditions.delayMs);
    this.onFault('overtaken');
    return this.#draw(this.conditions.lateMs);
  }

  #draw([least, most]: Range): number {
    if (this.roundsDelays) return this.#random.between(least, most);
    return least + this.#random.fraction() * (most - least);
  }
}
