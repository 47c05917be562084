// The distance between two nodes, by a search from both ends. Each step takes the end with the smaller frontier one
// level further, with one request to each partition that holds some of it.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { IdList, packIds, partitionOf, unpackIds } from '../ids.ts';
import { expand } from '../methods.ts';
import { IDS_PER_TURN } from '../partition/reader.ts';
import type { Link } from '../peers/link.ts';
import { IdTable } from '../store/id-table.ts';

class End {
  readonly reached = new IdTable();
  frontierSize = 0;
  readonly #links: Link[];
  #frontier = new Map<Link, IdList>();

  constructor(links: Link[], start: bigint) {
    this.#links = links;
    this.reach(start);
  }

  reach(id: bigint): void {
    if (this.reached.slotOf(id) !== 0) return;
    this.reached.insert(id);
    const link = this.#links[partitionOf(id, this.#links.length) - 1]!;
    (this.#frontier.get(link) ?? this.#frontier.set(link, new IdList()).get(link)!).push(id);
    this.frontierSize++;
  }

  /** Empties the frontier, and asks for its neighbours. */
  expand(): Promise<PromiseSettledResult<string>[]> {
    const calls = [...this.#frontier].map(([link, ids]) => link.call(expand, { ids: packIds(ids.view()) }));
    this.#frontier = new Map();
    this.frontierSize = 0;
    return Promise.allSettled(calls);
  }
}

/** For nodes that exist. Resolves with nothing if no path joins them, or once nobody wants the answer. */
export async function distanceBetween(
  links: Link[],
  [a, b]: [bigint, bigint],
  isWanted: () => boolean,
): Promise<number | undefined> {
  if (a === b) return 0;
  let near = new End(links, a);
  let far = new End(links, b);
  for (let distance = 1, workCount = 0; near.frontierSize > 0 && isWanted(); distance++) {
    if (far.frontierSize < near.frontierSize) [near, far] = [far, near];
    const answers = await near.expand();
    for (const answer of answers) {
      for (const id of answer.status === 'fulfilled' ? unpackIds(answer.value) : []) {
        if (far.reached.slotOf(id) !== 0) return distance;
        near.reach(id);
        if (++workCount % IDS_PER_TURN === 0) await nextTurn();
      }
    }
    // Any meeting at this level gives the distance, so a partition that is down matters only if there was none.
    for (const answer of answers) if (answer.status === 'rejected') throw answer.reason;
  }
  return undefined;
}
