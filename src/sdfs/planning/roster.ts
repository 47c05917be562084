// What each node counts as for repair, and from that, what a group of blocks needs.

import type { Group } from '../state/block-table.ts';
import type { NodeView } from './loads.ts';

/** Shorter, and a node that only restarts has all its blocks copied. Longer, and more can fail meanwhile. */
const REPAIR_DELAY_MS = 5000;

/** An `absent` node's replicas are not replaced yet, but nothing relies on them either. */
type Standing = 'live' | 'leaving' | 'absent' | 'gone';

export type Need =
  | { kind: 'copy'; reason: 'repair' | 'drain'; sourceIds: string[] }
  | { kind: 'drop'; liveIds: string[]; leavingId: string | undefined };

export class Roster {
  /** Alive and not leaving. */
  live: NodeView[] = [];
  /** Those that the last update saw for the first time, unless it was the first update. */
  newcomerIds: string[] = [];
  #standings = new Map<string, Standing>();
  #failedSinceMs = new Map<string, number>();
  #stayingCount = 0;

  /** Whether any node's standing changed. */
  update(nodes: readonly NodeView[], nowMs: number): boolean {
    const failed = nodes.filter(({ state }) => state === 'failed');
    this.#failedSinceMs = new Map(failed.map(({ id }) => [id, this.#failedSinceMs.get(id) ?? nowMs]));
    const before = this.#standings;
    const after = new Map(nodes.map((node) => [node.id, this.#standingOf(node, nowMs)]));
    this.#standings = after;
    this.live = nodes.filter(({ id }) => after.get(id) === 'live');
    this.newcomerIds = before.size === 0 ? [] : [...after.keys()].filter((id) => !before.has(id));
    this.#stayingCount = this.live.length + this.#withStanding([...after.keys()], 'absent').length;
    return before.size !== after.size || [...after].some(([id, standing]) => before.get(id) !== standing);
  }

  liveHoldersOf({ holderIds }: Group): string[] {
    return this.#withStanding(holderIds, 'live');
  }

  /** Nothing, also where nothing can be done until some node's standing changes. */
  needOf(group: Group): Need | undefined {
    const { holderIds, replicas } = group;
    const liveIds = this.liveHoldersOf(group);
    const leavingIds = this.#withStanding(holderIds, 'leaving');
    const countedCount = liveIds.length + this.#withStanding(holderIds, 'absent').length;
    const goal = Math.max(1, Math.min(replicas, this.#stayingCount));
    if (countedCount < goal) {
      const sourceIds = [...liveIds, ...leavingIds];
      if (sourceIds.length === 0 || liveIds.length === this.live.length) return undefined;
      return {
        kind: 'copy',
        reason: countedCount + leavingIds.length < goal ? 'repair' : 'drain',
        sourceIds,
      };
    }
    const hasSurplus = liveIds.length > goal || (liveIds.length === goal && leavingIds.length > 0);
    return hasSurplus ? { kind: 'drop', liveIds, leavingId: leavingIds[0] } : undefined;
  }

  #withStanding(ids: readonly string[], standing: Standing): string[] {
    return ids.filter((id) => this.#standings.get(id) === standing);
  }

  #standingOf({ id, state, isLeaving }: NodeView, nowMs: number): Standing {
    if (isLeaving) return state === 'failed' ? 'gone' : 'leaving';
    if (state === 'alive') return 'live';
    return nowMs - (this.#failedSinceMs.get(id) ?? nowMs) < REPAIR_DELAY_MS ? 'absent' : 'gone';
  }
}
