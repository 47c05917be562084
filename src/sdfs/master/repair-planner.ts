// Decides which replicas to copy and which to drop, for repair, draining and rebalancing. It does no I/O: the members
// and the time go in, and tasks come out for `repairs.ts` to run. It looks at every group of blocks only when a node's
// availability changes, and otherwise at the groups that need something.

import { MIB } from '../../base/index.ts';
import { MAX_BLOCKS_PER_REQUEST } from '../blocks/methods.ts';
import { NodeLoads, weightOf, type NodeView } from './placement.ts';
import type { Block, BlockGroup } from '../state/block-table.ts';
import type { NamespaceEvent, Namespace } from '../state/namespace.ts';

const SOURCE_RUN_BYTES = MIB;

type CopyNeed = Extract<Need, { kind: 'copy' }>;
type DropNeed = Extract<Need, { kind: 'drop' }>;

export class RepairPlanner {
  readonly #namespace: Namespace;
  readonly #availability = new AvailabilityTracker();
  readonly #loads: NodeLoads;
  readonly #tasks: TasksInFlight;
  readonly #rebalancer: Rebalancer;
  /** The groups that need copies, indexed by their count of readable replicas, so the most endangered come first. */
  #copies: (Map<BlockGroup, CopyNeed> | undefined)[] = [];
  readonly #drops = new Map<BlockGroup, DropNeed>();
  #mustReviewAll = true;
  #rotation = 0;

  constructor(namespace: Namespace) {
    this.#namespace = namespace;
    this.#loads = new NodeLoads(namespace);
    this.#tasks = new TasksInFlight(this.#loads);
    this.#rebalancer = new Rebalancer(this.#availability, this.#loads, this.#tasks);
  }

  /** The caller must pass on every event of the namespace. */
  onEvent(event: NamespaceEvent): void {
    if (event.kind === 'new-group') this.#review(event.group);
    if (event.kind === 'reset') this.#mustReviewAll = true;
  }

  /** Returns the tasks to start now. Report each to `finish`, after the Raft log has recorded what it did. */
  plan(nodes: readonly NodeView[], nowMs: number): RepairTask[] {
    if (this.#availability.update(nodes, nowMs) || this.#mustReviewAll) this.#reviewAll();
    return this.#tasks.round(nowMs, () => {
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
      if (!this.#tasks.isIdle || this.#drops.size > 0) return;
      this.#rebalancer.plan(() => this.#namespace.blocks.groups(), nowMs);
    });
  }

  finish(task: RepairTask, failedIds: readonly string[], nowMs: number): void {
    this.#tasks.finish(task, failedIds, nowMs);
  }

  #reviewAll(): void {
    this.#mustReviewAll = false;
    this.#copies = [];
    this.#drops.clear();
    this.#tasks.resetNodeBackoff();
    for (const group of this.#namespace.blocks.groups()) this.#review(group);
    for (const id of this.#availability.newcomerIds) this.#rebalancer.noteNewNode(id);
  }

  #review(group: BlockGroup): void {
    const need = this.#availability.needOf(group);
    if (need?.kind === 'drop') this.#drops.set(group, need);
    else if (need) (this.#copies[need.sourceIds.length] ??= new Map()).set(group, need);
  }

  /** Plans one more replica for each of the group's blocks. Returns false when no node at all can take more. */
  #planCopies(group: BlockGroup, { reason, sourceIds }: CopyNeed): boolean {
    for (const block of group.blocks) {
      if (!this.#tasks.isFree(block)) continue;
      const available = this.#availability.live.filter(({ id }) => this.#tasks.canTake(id, reason));
      const targets = available.filter(
        (node) => !group.holderIds.includes(node.id) && this.#loads.hasRoom(node, block.sizeBytes),
      );
      if (targets.length === 0) return available.length > 0;
      const targetId = this.#loads.emptiest(targets).id;
      this.#tasks.add(targetId, reason, block, this.#rotated(sourceIds, block.sizeBytes));
    }
    return true;
  }

  /** Spreads reading over the sources, in runs long enough for small blocks to be fetched together. */
  #rotated(sourceIds: string[], sizeBytes: number): string[] {
    const first = Math.floor(this.#rotation) % sourceIds.length;
    this.#rotation += Math.min(1, sizeBytes / SOURCE_RUN_BYTES);
    return [...sourceIds.slice(first), ...sourceIds.slice(0, first)];
  }

  #planDrops(group: BlockGroup, { liveIds, leavingId }: DropNeed): void {
    for (const block of group.blocks) {
      if (!this.#tasks.isFree(block)) continue;
      const donorId = this.#rebalancer.donorOf(block);
      const nodeId = leavingId ?? liveIds.find((id) => id === donorId) ?? this.#loads.fullest(liveIds);
      if (!this.#tasks.canTake(nodeId, 'drop')) return;
      const keeperIds = liveIds.filter((id) => id !== nodeId);
      this.#tasks.add(nodeId, 'drop', block, keeperIds);
    }
  }
}

/**
 * If this is shorter, a node that only restarts has all its blocks copied. If longer, more nodes can fail meanwhile.
 */
const REPAIR_DELAY_MS = 5000;

/** An `absent` node's replicas are not replaced yet, but nothing relies on them either. */
type Availability = 'live' | 'leaving' | 'absent' | 'gone';

type Need =
  | { kind: 'copy'; reason: 'repair' | 'drain'; sourceIds: string[] }
  | { kind: 'drop'; liveIds: string[]; leavingId: string | undefined };

/** Tracks each node's availability, and tells from it what a group of blocks needs. */
class AvailabilityTracker {
  /** The nodes that are alive and not leaving. */
  live: NodeView[] = [];
  /** The nodes that the last update saw for the first time, unless it was the first update. */
  newcomerIds: string[] = [];
  #availabilities = new Map<string, Availability>();
  #failedSinceMs = new Map<string, number>();
  #stayingCount = 0;

  /** Returns whether any node's availability changed. */
  update(nodes: readonly NodeView[], nowMs: number): boolean {
    const failed = nodes.filter(({ state }) => state === 'failed');
    this.#failedSinceMs = new Map(failed.map(({ id }) => [id, this.#failedSinceMs.get(id) ?? nowMs]));
    const before = this.#availabilities;
    const after = new Map(nodes.map((node) => [node.id, this.#availabilityOf(node, nowMs)]));
    this.#availabilities = after;
    this.live = nodes.filter(({ id }) => after.get(id) === 'live');
    this.newcomerIds = before.size === 0 ? [] : [...after.keys()].filter((id) => !before.has(id));
    this.#stayingCount = this.live.length + this.#withAvailability([...after.keys()], 'absent').length;
    return (
      before.size !== after.size || [...after].some(([id, availability]) => before.get(id) !== availability)
    );
  }

  liveHoldersOf({ holderIds }: BlockGroup): string[] {
    return this.#withAvailability(holderIds, 'live');
  }

  /** Returns undefined if the group needs nothing, or if nothing can be done until some node's availability changes. */
  needOf(group: BlockGroup): Need | undefined {
    const { holderIds, replicas } = group;
    const liveIds = this.liveHoldersOf(group);
    const leavingIds = this.#withAvailability(holderIds, 'leaving');
    const countedCount = liveIds.length + this.#withAvailability(holderIds, 'absent').length;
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

  #withAvailability(ids: readonly string[], availability: Availability): string[] {
    return ids.filter((id) => this.#availabilities.get(id) === availability);
  }

  #availabilityOf({ id, state, isLeaving }: NodeView, nowMs: number): Availability {
    if (isLeaving) return state === 'failed' ? 'gone' : 'leaving';
    if (state === 'alive') return 'live';
    return nowMs - (this.#failedSinceMs.get(id) ?? nowMs) < REPAIR_DELAY_MS ? 'absent' : 'gone';
  }
}

/** With two tasks, a node's disk has work while one of them waits for the Raft log. */
const MAX_TASKS_PER_NODE = 2;
/** A task takes no more blocks once it has this much. */
export const TASK_BYTES = 16 * MIB;
const BLOCK_RETRY_MS = 2000;
const FIRST_NODE_RETRY_MS = 1000;
const LAST_NODE_RETRY_MS = 60_000;

/** A `drop` removes replicas from the task's node. The other purposes copy replicas to it. */
type Purpose = 'repair' | 'drain' | 'rebalance' | 'drop';

export interface RepairTask {
  purpose: Purpose;
  nodeId: string;
  /** The peers are a copy's sources, or the holders that must be verified before a drop. */
  items: { block: Block; peerIds: string[] }[];
  sizeBytes: number;
}

/**
 * The copies and drops in flight. It packs blocks into tasks, limits each node's share of them, and holds back the
 * blocks and nodes whose tasks have just failed.
 */
class TasksInFlight {
  readonly #loads: NodeLoads;
  readonly #taskCounts = new Map<string, number>();
  readonly #busyIds = new Set<string>();
  /** When each failed block may be tried again, soonest first. */
  readonly #blockRetriesMs = new Map<string, number>();
  readonly #nodeRetries = new Map<string, { atMs: number; delayMs: number }>();
  /** This round's tasks that can take more blocks, by purpose and node. */
  readonly #open = new Map<string, RepairTask>();
  #planned: RepairTask[] = [];
  #nowMs = 0;

  constructor(loads: NodeLoads) {
    this.#loads = loads;
  }

  get isIdle(): boolean {
    return this.#busyIds.size === 0;
  }

  /** Returns the tasks that `fill` has added. They count as in flight until they are finished. */
  round(nowMs: number, fill: () => void): RepairTask[] {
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
    const isBackingOff = (this.#nodeRetries.get(nodeId)?.atMs ?? 0) > this.#nowMs;
    return !isBackingOff && (this.#taskCounts.get(nodeId) ?? 0) < MAX_TASKS_PER_NODE;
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

  finish(task: RepairTask, failedIds: readonly string[], nowMs: number): void {
    const { nodeId, items, purpose } = task;
    this.#taskCounts.set(nodeId, this.#taskCounts.get(nodeId)! - 1);
    for (const { block } of items) {
      this.#busyIds.delete(block.id);
      this.#expect(task, block, -1);
    }
    for (const id of failedIds) this.#blockRetriesMs.set(id, nowMs + BLOCK_RETRY_MS);
    // A drop fails because of the other holders, so it is no reason to back off from its own node.
    if (purpose === 'drop') return;
    if (failedIds.length < items.length) {
      this.#nodeRetries.delete(nodeId);
      return;
    }
    const lastDelayMs = this.#nodeRetries.get(nodeId)?.delayMs ?? FIRST_NODE_RETRY_MS / 2;
    const delayMs = Math.min(2 * lastDelayMs, LAST_NODE_RETRY_MS);
    this.#nodeRetries.set(nodeId, { atMs: nowMs + delayMs, delayMs });
  }

  /** Call this when the members change, since the failures may have come from a source that is now known to be down. */
  resetNodeBackoff(): void {
    this.#nodeRetries.clear();
  }

  #expect({ nodeId, purpose }: RepairTask, block: Block, sign: 1 | -1): void {
    this.#loads.expect(nodeId, (purpose === 'drop' ? -sign : sign) * weightOf(block.sizeBytes));
  }
}

/** The pause after a search that found nothing to move. */
const PAUSE_MS = 10_000;

/** A node is filled only if the gap is worth the traffic. One that has just joined is filled in any case. */
function isFarBelowMean(loadBytes: number, meanBytes: number): boolean {
  return loadBytes < 0.8 * meanBytes - 64 * MIB;
}

/**
 * Moves replicas onto nodes that hold less than their share. A move is a copy, which leaves the block with one replica
 * too many, and the planner then drops the one that `donorOf` names. Each move narrows the gap between two nodes, so
 * moving comes to an end.
 */
class Rebalancer {
  readonly #availability: AvailabilityTracker;
  readonly #loads: NodeLoads;
  readonly #tasks: TasksInFlight;
  readonly #fillingIds = new Set<string>();
  readonly #donors = new Map<Block, string>();
  #resumeAtMs = 0;

  constructor(availability: AvailabilityTracker, loads: NodeLoads, tasks: TasksInFlight) {
    this.#availability = availability;
    this.#loads = loads;
    this.#tasks = tasks;
  }

  noteNewNode(nodeId: string): void {
    this.#fillingIds.add(nodeId);
    this.#resumeAtMs = 0;
  }

  donorOf(block: Block): string | undefined {
    return this.#donors.get(block);
  }

  /** Plans the next moves. Call this only once the earlier moves are complete. */
  plan(groups: () => Iterable<BlockGroup>, nowMs: number): void {
    this.#donors.clear();
    if (nowMs < this.#resumeAtMs) return;
    const { live } = this.#availability;
    const meanBytes = this.#loads.meanOf(live);
    for (const node of live) {
      const isDue = this.#fillingIds.has(node.id) || isFarBelowMean(this.#loads.of(node.id), meanBytes);
      if (!isDue || !this.#tasks.canTake(node.id, 'rebalance')) continue;
      const countBefore = this.#donors.size;
      this.#fill(node, groups(), meanBytes);
      if (this.#donors.size > countBefore) this.#fillingIds.add(node.id);
      else this.#fillingIds.delete(node.id);
    }
    for (const [block, id] of this.#donors) this.#loads.expect(id, weightOf(block.sizeBytes));
    if (this.#donors.size === 0) this.#resumeAtMs = nowMs + PAUSE_MS;
  }

  #fill(target: NodeView, groups: Iterable<BlockGroup>, meanBytes: number): void {
    const loads = this.#loads;
    for (const group of groups) {
      const holderIds = this.#availability.liveHoldersOf(group);
      if (holderIds.length !== group.replicas || holderIds.includes(target.id)) continue;
      for (const block of group.blocks) {
        if (loads.of(target.id) >= meanBytes || !this.#tasks.canTake(target.id, 'rebalance')) return;
        if (!loads.hasRoom(target, block.sizeBytes)) return;
        const donorId = loads.fullest(holderIds);
        if (loads.of(donorId) <= meanBytes) break;
        const weightBytes = weightOf(block.sizeBytes);
        if (!this.#tasks.isFree(block) || loads.of(donorId) - loads.of(target.id) <= weightBytes) continue;
        this.#tasks.add(target.id, 'rebalance', block, [
          donorId,
          ...holderIds.filter((id) => id !== donorId),
        ]);
        this.#donors.set(block, donorId);
        loads.expect(donorId, -weightBytes);
      }
    }
  }
}
