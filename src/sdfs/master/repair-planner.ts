// Decides which replicas to copy and to drop. The members and the time go in, and tasks come out. It looks
// at every group only when a node's standing changes, and otherwise at those that need something.

import { MIB } from '../../base/index.ts';
import { MAX_BLOCKS_PER_REQUEST } from '../blocks/methods.ts';
import { Loads, weightOf, type NodeView } from './placement.ts';
import type { Block, Group } from '../state/block-table.ts';
import type { Change, Namespace } from '../state/namespace.ts';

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

// What each node counts as for repair, and from that, what a group of blocks needs.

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

// The copies and drops in flight. It packs blocks into tasks, bounds each node's share of them, and holds
// back the blocks and nodes whose tasks have just failed.

/** Two, so that a node's disk has work while one task waits for the log. */
const MAX_TASKS_PER_NODE = 2;
/** A task takes no more blocks once it has this much. */
export const TASK_BYTES = 16 * MIB;
const BLOCK_RETRY_MS = 2000;
const FIRST_NODE_RETRY_MS = 1000;
const LAST_NODE_RETRY_MS = 60_000;

/** A `drop` takes replicas from the task's node. The others copy to it. */
export type Purpose = 'repair' | 'drain' | 'rebalance' | 'drop';

export interface Task {
  purpose: Purpose;
  nodeId: string;
  /** The peers are a copy's sources, or the holders that must be verified before a drop. */
  items: { block: Block; peerIds: string[] }[];
  sizeBytes: number;
}

export class TaskBoard {
  readonly #loads: Loads;
  readonly #taskCounts = new Map<string, number>();
  readonly #busyIds = new Set<string>();
  /** In the order of their times. */
  readonly #blockRetriesMs = new Map<string, number>();
  readonly #nodeRetries = new Map<string, { atMs: number; delayMs: number }>();
  /** This round's tasks that can take more blocks, by purpose and node. */
  readonly #open = new Map<string, Task>();
  #planned: Task[] = [];
  #nowMs = 0;

  constructor(loads: Loads) {
    this.#loads = loads;
  }

  get isIdle(): boolean {
    return this.#busyIds.size === 0;
  }

  /** Gives the tasks that `fill` has added. They count as in flight until they are finished. */
  round(nowMs: number, fill: () => void): Task[] {
    this.#nowMs = nowMs;
    for (const [id, atMs] of this.#blockRetriesMs) {
      if (atMs > nowMs) break;
      this.#blockRetriesMs.delete(id);
    }
    this.#planned = [];
    fill();
    this.#open.clear();
    return this.#planned;
  }

  isFree({ id }: Block): boolean {
    return !this.#busyIds.has(id) && !this.#blockRetriesMs.has(id);
  }

  canTake(nodeId: string, purpose: Purpose): boolean {
    if (this.#open.has(`${purpose} ${nodeId}`)) return true;
    const isResting = (this.#nodeRetries.get(nodeId)?.atMs ?? 0) > this.#nowMs;
    return !isResting && (this.#taskCounts.get(nodeId) ?? 0) < MAX_TASKS_PER_NODE;
  }

  add(nodeId: string, purpose: Purpose, block: Block, peerIds: string[]): void {
    const key = `${purpose} ${nodeId}`;
    let task = this.#open.get(key);
    if (!task) {
      task = { purpose, nodeId, items: [], sizeBytes: 0 };
      this.#open.set(key, task);
      this.#planned.push(task);
      this.#taskCounts.set(nodeId, (this.#taskCounts.get(nodeId) ?? 0) + 1);
    }
    task.items.push({ block, peerIds });
    task.sizeBytes += block.sizeBytes;
    if (task.items.length === MAX_BLOCKS_PER_REQUEST || task.sizeBytes >= TASK_BYTES) this.#open.delete(key);
    this.#busyIds.add(block.id);
    this.#expect(task, block, 1);
  }

  finish(task: Task, failedIds: readonly string[], nowMs: number): void {
    const { nodeId, items, purpose } = task;
    this.#taskCounts.set(nodeId, this.#taskCounts.get(nodeId)! - 1);
    for (const { block } of items) {
      this.#busyIds.delete(block.id);
      this.#expect(task, block, -1);
    }
    for (const id of failedIds) this.#blockRetriesMs.set(id, nowMs + BLOCK_RETRY_MS);
    // A drop fails through the other holders, so it says nothing about its own node.
    if (purpose === 'drop') return;
    if (failedIds.length < items.length) return void this.#nodeRetries.delete(nodeId);
    const lastDelayMs = this.#nodeRetries.get(nodeId)?.delayMs ?? FIRST_NODE_RETRY_MS / 2;
    const delayMs = Math.min(2 * lastDelayMs, LAST_NODE_RETRY_MS);
    this.#nodeRetries.set(nodeId, { atMs: nowMs + delayMs, delayMs });
  }

  /** For when the members change: the failures may have been those of a source that has now been noticed. */
  forgiveNodes(): void {
    this.#nodeRetries.clear();
  }

  #expect({ nodeId, purpose }: Task, block: Block, sign: 1 | -1): void {
    this.#loads.expect(nodeId, (purpose === 'drop' ? -sign : sign) * weightOf(block.sizeBytes));
  }
}

// Moves replicas onto nodes that hold less than their share. A move is a copy, which leaves the block with
// one replica too many; the planner then drops the one that `originOf` names. Each move narrows the gap
// between two nodes, so moving comes to an end.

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
