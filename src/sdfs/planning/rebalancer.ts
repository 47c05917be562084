// Moves replicas onto nodes that hold less than their share. A move is a copy, which leaves the block with
// one replica too many; the planner then drops the one that `originOf` names. Each move narrows the gap
// between two nodes, so moving comes to an end.

import { MIB } from '../../base/index.ts';
import type { Block, Group } from '../state/block-table.ts';
import { weightOf, type Loads, type NodeView } from './loads.ts';
import type { Roster } from './roster.ts';
import type { TaskBoard } from './task-board.ts';

/** After a search that found nothing to move. */
const PAUSE_MS = 10_000;

/** A node that has just joined is filled however small its share. Others must be worth the traffic. */
function isFarBelowMean(loadBytes: number, meanBytes: number): boolean {
  return loadBytes < 0.8 * meanBytes - 64 * MIB;
}

export class Rebalancer {
  readonly #roster: Roster;
  readonly #loads: Loads;
  readonly #board: TaskBoard;
  readonly #fillingIds = new Set<string>();
  readonly #origins = new Map<Block, string>();
  #resumeAtMs = 0;

  constructor(roster: Roster, loads: Loads, board: TaskBoard) {
    this.#roster = roster;
    this.#loads = loads;
    this.#board = board;
  }

  welcome(nodeId: string): void {
    this.#fillingIds.add(nodeId);
    this.#resumeAtMs = 0;
  }

  originOf(block: Block): string | undefined {
    return this.#origins.get(block);
  }

  /** Call it only once the earlier moves are complete. */
  plan(groups: () => Iterable<Group>, nowMs: number): void {
    this.#origins.clear();
    if (nowMs < this.#resumeAtMs) return;
    const { live } = this.#roster;
    const meanBytes = this.#loads.meanOf(live);
    for (const node of live) {
      const isDue = this.#fillingIds.has(node.id) || isFarBelowMean(this.#loads.of(node.id), meanBytes);
      if (!isDue || !this.#board.canTake(node.id, 'rebalance')) continue;
      const countBefore = this.#origins.size;
      this.#fill(node, groups(), meanBytes);
      if (this.#origins.size > countBefore) this.#fillingIds.add(node.id);
      else this.#fillingIds.delete(node.id);
    }
    for (const [block, id] of this.#origins) this.#loads.expect(id, weightOf(block.sizeBytes));
    if (this.#origins.size === 0) this.#resumeAtMs = nowMs + PAUSE_MS;
  }

  #fill(target: NodeView, groups: Iterable<Group>, meanBytes: number): void {
    const loads = this.#loads;
    for (const group of groups) {
      const holderIds = this.#roster.liveHoldersOf(group);
      if (holderIds.length !== group.replicas || holderIds.includes(target.id)) continue;
      for (const block of group.blocks) {
        if (loads.of(target.id) >= meanBytes || !this.#board.canTake(target.id, 'rebalance')) return;
        if (!loads.hasRoom(target, block.sizeBytes)) return;
        const originId = loads.fullest(holderIds);
        if (loads.of(originId) <= meanBytes) break;
        const weightBytes = weightOf(block.sizeBytes);
        if (!this.#board.isFree(block) || loads.of(originId) - loads.of(target.id) <= weightBytes) continue;
        this.#board.add(target.id, 'rebalance', block, [
          originId,
          ...holderIds.filter((id) => id !== originId),
        ]);
        this.#origins.set(block, originId);
        loads.expect(originId, -weightBytes);
      }
    }
  }
}
