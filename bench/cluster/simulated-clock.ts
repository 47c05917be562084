// Simulated time: actions run in order of their time, and those of one time in the order they were set.

interface Appointment {
  atMs: number;
  order: number;
  action(): void;
}

function isBefore(one: Appointment, other: Appointment): boolean {
  return one.atMs === other.atMs ? one.order < other.order : one.atMs < other.atMs;
}

export class SimulatedClock {
  nowMs = 0;
  #order = 0;
  /** A binary heap, earliest first. */
  readonly #heap: Appointment[] = [];

  at(atMs: number, action: () => void): void {
    const heap = this.#heap;
    const added = { atMs: Math.max(atMs, this.nowMs), order: this.#order++, action };
    let hole = heap.length;
    for (; hole > 0 && isBefore(added, heap[(hole - 1) >> 1]!); hole = (hole - 1) >> 1) {
      heap[hole] = heap[(hole - 1) >> 1]!;
    }
    heap[hole] = added;
  }

  advance(durationMs: number): void {
    const endMs = this.nowMs + durationMs;
    while (this.#heap[0] && this.#heap[0].atMs <= endMs) this.runNext();
    this.nowMs = endMs;
  }

  /** There must be one. */
  runNext(): void {
    const { atMs, action } = this.#takeFirst();
    this.nowMs = atMs;
    action();
  }

  #takeFirst(): Appointment {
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
