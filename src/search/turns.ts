// Does the work of a long query in short turns, so that other queries go between them.

import { setImmediate as nextTurn } from 'node:timers/promises';

const MAX_TURN_MS = 2;

export async function forEachInTurns<Item>(
  items: Item[],
  visit: (item: Item) => void,
  signal?: AbortSignal,
): Promise<void> {
  let turnStartMs = performance.now();
  for (const item of items) {
    if (performance.now() - turnStartMs >= MAX_TURN_MS) {
      await nextTurn(undefined, { signal });
      turnStartMs = performance.now();
    }
    visit(item);
  }
}
