// Decides which replicas to copy and to drop. The members and the time go in, and tasks come out. It looks
// at every group only when a node's standing changes, and otherwise at those that need something.

import { MIB } from '../../base/index.ts';
import type { Group } from '../state/block-table.ts';
import type { Change, Namespace } from '../state/namespace.ts';
import { Loads, type NodeView } from './loads.ts';
import { Rebalancer } from './rebalancer.ts';
import { Roster, type Need } from './roster.ts';
import { TaskBoard, type Task } from './task-board.ts';

const SOURCE_RUN_BYTES = MIB;

type CopyNeed = Extract<Need, { kind: 'copy' }>;
type DropNeed = Extract<Need, { kind: 'drop' }>;

export class RepairPlanner {
  readonly #namespace: Namespace;
  readonly #roster = new Roster();
  readonly #loads: Loads;
  readonly #board: TaskBoard;
  readonly #rebalancer: Rebalancer;
  /** By the number of replicas that can be read, so the most endangered come first. It has holes. */
  #copies: (Map<Group, CopyNeed> | undefined)[] = [];
  readonly #drops = new Map<Group, DropNeed>();
  #mustReviewAll = true;
  #sourceTurn = 0;

  constructor(namespace: Namespace) {
    this.#namespace = namespace;
    this.#loads = new Loads(namespace);
    this.#board = new TaskBoard(this.#loads);
    this.#rebalancer = new Rebalancer(this.#roster, this.#loads, this.#board);
  }

  /** Pass it every change of the namespace. */
  notice(change: Change): void {
    if (change.kind === 'new-group') this.#review(change.group);
    if (change.kind === 'replaced') this.#mustReviewAll = true;
  }

  /** The tasks to start now. Report each to `finish`, after the log has recorded what it did. */
  plan(nodes: readonly NodeView[], nowMs: number): Task[] {
    if (this.#roster.update(nodes, nowMs) || this.#mustReviewAll) this.#reviewAll();
    return this.#board.round(nowMs, () => {
      for (const needs of this.#copies) {
        for (const [group, need] of needs ?? []) {
          if (group.blocks.size === 0) needs?.delete(group);
          else if (!this.#planCopies(group, need)) break;
        }
      }
      for (const [group, need] of this.#drops) {
        if (group.blocks.size === 0) this.#drops.delete(group);
        else this.#planDrops(group, need);
      }
      if (!this.#board.isIdle || this.#drops.size > 0) return;
      this.#rebalancer.plan(() => this.#namespace.blocks.groups(), nowMs);
    });
  }

  finish(task: Task, failedIds: readonly string[], nowMs: number): void {
    this.#board.finish(task, failedIds, nowMs);
  }

  #reviewAll(): void {
    this.#mustReviewAll = false;
    this.#copies = [];
    this.#drops.clear();
    this.#board.forgiveNodes();
    for (const group of this.#namespace.blocks.groups()) this.#review(group);
    for (const id of this.#roster.newcomerIds) this.#rebalancer.welcome(id);
  }

  #review(group: Group): void {
    const need = this.#roster.needOf(group);
    if (need?.kind === 'drop') this.#drops.set(group, need);
    else if (need) (this.#copies[need.sourceIds.length] ??= new Map()).set(group, need);
  }

  /** One more replica for each block. False when no node at all can take more. */
  #planCopies(group: Group, { reason, sourceIds }: CopyNeed): boolean {
    for (const block of group.blocks) {
      if (!this.#board.isFree(block)) continue;
      const takers = this.#roster.live.filter(({ id }) => this.#board.canTake(id, reason));
      const targets = takers.filter(
        (node) => !group.holderIds.includes(node.id) && this.#loads.hasRoom(node, block.sizeBytes),
      );
      if (targets.length === 0) return takers.length > 0;
      const targetId = this.#loads.emptiest(targets).id;
      this.#board.add(targetId, reason, block, this.#inTurn(sourceIds, block.sizeBytes));
    }
    return true;
  }

  /** Spreads reading over the sources, in runs long enough for small blocks to be fetched together. */
  #inTurn(sourceIds: string[], sizeBytes: number): string[] {
    const first = Math.floor(this.#sourceTurn) % sourceIds.length;
    this.#sourceTurn += Math.min(1, sizeBytes / SOURCE_RUN_BYTES);
    return [...sourceIds.slice(first), ...sourceIds.slice(0, first)];
  }

  #planDrops(group: Group, { liveIds, leavingId }: DropNeed): void {
    for (const block of group.blocks) {
      if (!this.#board.isFree(block)) continue;
      const originId = this.#rebalancer.originOf(block);
      const nodeId = leavingId ?? liveIds.find((id) => id === originId) ?? this.#loads.fullest(liveIds);
      if (!this.#board.canTake(nodeId, 'drop')) return;
      const keeperIds = liveIds.filter((id) => id !== nodeId);
      this.#board.add(nodeId, 'drop', block, keeperIds);
    }
  }
}
