// Long work on a thread that must stay responsive. The work is a generator that yields how many items it has just
// handled, and its caller either runs it at once or lets the event loop turn in between. Counting items and not time
// keeps the work pure, so a state machine can use it too.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { Semaphore } from './concurrency.ts';

export type Steps<Result = void> = Generator<number, Result, unknown>;

/** An item should take a few microseconds at most. */
export const ITEMS_PER_STEP = 1000;
/** A turn ends with the step that brings it to this many items. */
export const ITEMS_PER_TURN = 8000;

export function atOnce<Result>(steps: Steps<Result>): Result {
  for (;;) {
    const next = steps.next();
    if (next.done) return next.value;
  }
}

/** Does one turn's share of the work. It returns undefined if there is more. */
export function takeTurn<Result>(steps: Steps<Result>): { value: Result } | undefined {
  for (let itemCount = 0; itemCount < ITEMS_PER_TURN;) {
    const next = steps.next();
    if (next.done) return { value: next.value };
    itemCount += next.value;
  }
  return undefined;
}

/** Ends the work where it is, and runs its `finally` blocks. */
export function abandon(steps: Steps<unknown>): void {
  steps.return(undefined);
}

/** Gives each turn of the event loop to one of the pieces of work that are waiting, in rotation. */
export class Turns {
  readonly #queue = new Semaphore(1);

  next(): Promise<void> {
    return this.#queue.run(() => nextTurn());
  }

  /** Short work is done before this returns. The result is undefined if the work stopped being wanted. */
  run<Result>(steps: Steps<Result>): Promise<Result>;
  run<Result>(steps: Steps<Result>, isWanted: () => boolean): Promise<Result | undefined>;
  async run<Result>(steps: Steps<Result>, isWanted = (): boolean => true): Promise<Result | undefined> {
    while (isWanted()) {
      const done = takeTurn(steps);
      if (done) return done.value;
      await this.next();
    }
    abandon(steps);
    return undefined;
  }
}

export function* forEachInSteps<Item>(
  items: readonly Item[],
  action: (item: Item, index: number) => unknown,
): Steps {
  for (let start = 0; start < items.length; start += ITEMS_PER_STEP) {
    const end = Math.min(items.length, start + ITEMS_PER_STEP);
    for (let index = start; index < end; index++) action(items[index] as Item, index);
    yield end - start;
  }
}

export function* mapInSteps<Item, Result>(
  items: readonly Item[],
  convert: (item: Item, index: number) => Result,
): Steps<Result[]> {
  if (items.length <= ITEMS_PER_STEP) {
    // This array has no spare room, unlike one that grew by `push`.
    const few = items.map(convert);
    yield few.length;
    return few;
  }
  const results: Result[] = [];
  yield* forEachInSteps(items, (item, index) => results.push(convert(item, index)));
  return results;
}

export function* filterInSteps<Item>(items: readonly Item[], keeps: (item: Item) => unknown): Steps<Item[]> {
  const kept: Item[] = [];
  yield* forEachInSteps(items, (item) => keeps(item) && kept.push(item));
  return kept;
}

export function* sumInSteps<Item>(items: readonly Item[], amountOf: (item: Item) => number): Steps<number> {
  let total = 0;
  yield* forEachInSteps(items, (item) => {
    total += amountOf(item);
  });
  return total;
}

type Compare<Item> = (a: Item, b: Item) => number;

/** A stable merge sort into a new array. It takes one pass if the items are in order already. */
export function* sortInSteps<Item>(items: readonly Item[], compare: Compare<Item>): Steps<Item[]> {
  let runs: Item[][] = [];
  for (let start = 0; start < items.length; start += ITEMS_PER_STEP) {
    const run = items.slice(start, start + ITEMS_PER_STEP).sort(compare);
    const last = runs.at(-1);
    if (last && compare(last.at(-1) as Item, run[0] as Item) <= 0) last.push(...run);
    else runs.push(run);
    yield run.length;
  }
  while (runs.length > 1) {
    const merged: Item[][] = [];
    for (let at = 0; at < runs.length; at += 2)
      merged.push(yield* merge(runs[at] as Item[], runs[at + 1] ?? [], compare));
    runs = merged;
  }
  return runs[0] ?? [];
}

function* merge<Item>(left: Item[], right: Item[], compare: Compare<Item>): Steps<Item[]> {
  const merged: Item[] = [];
  let [leftAt, rightAt] = [0, 0];
  while (leftAt < left.length && rightAt < right.length) {
    const isLeftFirst = compare(left[leftAt] as Item, right[rightAt] as Item) <= 0;
    merged.push((isLeftFirst ? left[leftAt++] : right[rightAt++]) as Item);
    if (merged.length % ITEMS_PER_STEP === 0) yield ITEMS_PER_STEP;
  }
  return merged.concat(left.slice(leftAt), right.slice(rightAt));
}
