// The copies and drops in flight. It packs blocks into tasks, bounds each node's share of them, and holds
// back the blocks and nodes whose tasks have just failed.

import { MIB } from '../../base/index.ts';
import { MAX_BLOCKS_PER_REQUEST } from '../blocks/methods.ts';
import type { Block } from '../state/block-table.ts';
import { weightOf, type Loads } from './loads.ts';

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
