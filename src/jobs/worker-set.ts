// The nodes that can run tasks. `WorkerSet` is the scheduler's table of their slots, and `NodeHealth` is what one
// job has learnt about them.

import type { MemberState } from '../membership/member.ts';
import type { Attempt } from './attempts.ts';
import type { ExecutorStatus } from './executor/methods.ts';

const MAX_FAILURES_IN_A_ROW = 3;
/** After this long, a node that kept failing or was full gets another chance. */
const AVOID_MS = 60_000;

export interface Worker {
  id: string;
  address: string;
  state: MemberState;
  isLeaving: boolean;
}

export interface Capacity {
  threads: number;
  /** The buffer budget of all threads together. */
  memoryBytes: number;
}

/** What a job may take of the nodes. */
export interface SlotLimits {
  /** The most slots that it takes on one node. */
  maxThreads?: number | undefined;
  /** How many slots each of its tasks takes. */
  cpus?: number | undefined;
}

export class WorkerSet {
  /** Nodes whose attempts were overtaken. Slowness is a node's own, unlike a program's failures, so jobs share it. */
  readonly slowNodes: Set<string>;
  #members = new Map<string, Worker>();
  /** It is null for an executor that failed to answer, and missing for one that has yet to. */
  readonly #capacities = new Map<string, (Capacity & Pick<ExecutorStatus, 'instanceId'>) | null>();
  readonly #attempts = new Map<string, Map<string, Attempt>>();
  readonly #usedSlots = new Map<string, number>();
  /** The nodes that take work and have a free slot. */
  readonly #idleSinceMs = new Map<string, number>();

  constructor(slowNodes: Set<string>) {
    this.slowNodes = slowNodes;
  }

  /** Whether every member that is alive has answered, or failed to. */
  get haveAllAnswered(): boolean {
    return [...this.#members.values()].every(
      ({ id, state }) => state !== 'alive' || this.#capacities.has(id),
    );
  }

  /** Returns whether anything changed. */
  setMembers(members: readonly Worker[], nowMs: number): boolean {
    const before = this.#members;
    const isKnown = ({ id, state, isLeaving }: Worker): boolean =>
      before.get(id)?.state === state && before.get(id)?.isLeaving === isLeaving;
    this.#members = new Map(members.map((member) => [member.id, member]));
    for (const id of before.keys()) {
      if (!this.#members.has(id)) this.#capacities.delete(id);
      this.#updateIdle(id, nowMs);
    }
    return members.length !== before.size || !members.every(isKnown);
  }

  /** Returns whether anything changed. */
  setStatus(node: string, status: ExecutorStatus | null, nowMs: number): boolean {
    if (!this.#members.has(node)) return false;
    const before = this.#capacities.get(node);
    const { threads = 0, memoryBytes = 0, instanceId } = status ?? {};
    this.#capacities.set(node, status && { threads, memoryBytes, instanceId });
    this.#updateIdle(node, nowMs);
    return before === undefined || before?.threads !== status?.threads || before?.instanceId !== instanceId;
  }

  instanceOf(node: string): string | undefined {
    return this.#capacities.get(node)?.instanceId;
  }

  isReachable(node: string): boolean {
    return Boolean(this.#capacities.get(node));
  }

  reachable(): string[] {
    return [...this.#members.keys()].filter((node) => this.isReachable(node));
  }

  /** The nodes that take new work. A node that is suspect or leaving only finishes what it has. */
  available(): Map<string, Capacity> {
    const available = new Map<string, Capacity>();
    for (const node of this.#members.keys()) {
      const capacity = this.#availableCapacity(node);
      if (capacity) available.set(node, capacity);
    }
    return available;
  }

  addressOf(node: string): string {
    return this.#members.get(node)?.address ?? node;
  }

  /** The attempts that hold the node's slots, by id. */
  attemptsOn(node: string): ReadonlyMap<string, Attempt> {
    return this.#attempts.get(node) ?? new Map();
  }

  occupy(attempt: Attempt, nowMs: number): void {
    const attempts = this.#attempts.get(attempt.nodeId) ?? new Map<string, Attempt>();
    this.#attempts.set(attempt.nodeId, attempts.set(attempt.id, attempt));
    this.#usedSlots.set(attempt.nodeId, this.#usedOn(attempt.nodeId) + attempt.slots);
    this.#updateIdle(attempt.nodeId, nowMs);
  }

  free(attempt: Attempt, nowMs: number): void {
    if (!this.#attempts.get(attempt.nodeId)?.delete(attempt.id)) return;
    this.#usedSlots.set(attempt.nodeId, this.#usedOn(attempt.nodeId) - attempt.slots);
    this.#updateIdle(attempt.nodeId, nowMs);
  }

  freeSlots(node: string): number {
    return Math.max(0, (this.#availableCapacity(node)?.threads ?? 0) - this.#usedOn(node));
  }

  /** Of the nodes that take new work. */
  slotCount(): number {
    return this.available()
      .values()
      .reduce((total, { threads }) => total + threads, 0);
  }

  isIdle(node: string): boolean {
    return this.#idleSinceMs.has(node);
  }

  /** In the order of the members, so that a run of small tasks keeps to the node whose threads are warm. */
  idleNodes(): string[] {
    if (this.#idleSinceMs.size <= 1) return [...this.#idleSinceMs.keys()];
    return [...this.#members.keys()].filter((node) => this.isIdle(node));
  }

  idleSinceMs(node: string): number {
    return this.#idleSinceMs.get(node) ?? Infinity;
  }

  #usedOn(node: string): number {
    return this.#usedSlots.get(node) ?? 0;
  }

  #availableCapacity(node: string): Capacity | undefined {
    const member = this.#members.get(node);
    if (member?.state !== 'alive' || member.isLeaving) return undefined;
    return this.#capacities.get(node) ?? undefined;
  }

  #updateIdle(node: string, nowMs: number): void {
    if (this.freeSlots(node) === 0) this.#idleSinceMs.delete(node);
    else if (!this.isIdle(node)) this.#idleSinceMs.set(node, nowMs);
  }
}

export class NodeHealth {
  /** The nodes that take work, each with as many threads as it may run tasks of this job at once. */
  available = new Map<string, Capacity>();
  /** The available nodes that this job does not avoid. */
  usable: ReadonlySet<string> = new Set();
  /** How many of this job's tasks the usable nodes can run at once. */
  usableSlotCount = 0;
  /** A task that asks for more slots than any node has takes the largest node whole. */
  slotsPerTask = 1;
  readonly #workers: WorkerSet;
  readonly #maxThreads: number;
  readonly #cpus: number;
  readonly #failureStreaks = new Map<string, { count: number; lastMs: number }>();
  readonly #fullSinceMs = new Map<string, number>();

  constructor(workers: WorkerSet, { maxThreads = Infinity, cpus = 1 }: SlotLimits) {
    this.#workers = workers;
    this.#maxThreads = maxThreads;
    this.#cpus = cpus;
  }

  /** Decides again which nodes are usable. If tasks fail on every node the fault is the program's, so none is avoided. */
  review(nowMs: number): void {
    const nodes = [...this.#workers.available()];
    const mostThreads = Math.max(1, ...nodes.map(([, { threads }]) => threads));
    this.slotsPerTask = Math.min(this.#cpus, this.#maxThreads, mostThreads);
    this.available = new Map();
    for (const [node, { threads, memoryBytes }] of nodes) {
      const taskCount = Math.floor(Math.min(threads, this.#maxThreads) / this.slotsPerTask);
      if (taskCount > 0) this.available.set(node, { threads: taskCount, memoryBytes });
    }
    const all = [...this.available.keys()];
    const withRoom = all.filter((node) => nowMs - (this.#fullSinceMs.get(node) ?? -Infinity) >= AVOID_MS);
    const candidates = withRoom.length > 0 ? withRoom : all;
    const healthy = candidates.filter((node) => !this.#keepsFailing(node, nowMs));
    this.usable = new Set(healthy.length > 0 ? healthy : candidates);
    this.usableSlotCount = 0;
    for (const node of this.usable) this.usableSlotCount += this.available.get(node)?.threads ?? 0;
  }

  /** Whether the job may run one more task on the node. */
  mayUse(node: string, job: string): boolean {
    if (!this.usable.has(node)) return false;
    let count = 0;
    for (const attempt of this.#workers.attemptsOn(node).values())
      if (attempt.job === job) count += attempt.width;
    return count < (this.available.get(node) as Capacity).threads;
  }

  /** The free slots of the usable nodes. */
  freeSlots(): number {
    return this.usable.values().reduce((total, node) => total + this.#workers.freeSlots(node), 0);
  }

  isSlow(node: string): boolean {
    return this.#workers.slowNodes.has(node);
  }

  fastNodes(): string[] {
    return [...this.usable].filter((node) => !this.isSlow(node));
  }

  succeeded(node: string): void {
    this.#failureStreaks.delete(node);
    this.#workers.slowNodes.delete(node);
  }

  failed(node: string, nowMs: number): void {
    this.#failureStreaks.set(node, {
      count: (this.#failureStreaks.get(node)?.count ?? 0) + 1,
      lastMs: nowMs,
    });
    this.review(nowMs);
  }

  /** Trash that one node dropped to make room had replicas on other nodes, so they may have room again too. */
  ranOutOfRoom(node: string, hasMadeRoom: boolean, nowMs: number): void {
    if (hasMadeRoom) this.#fullSinceMs.clear();
    else this.#fullSinceMs.set(node, nowMs);
    this.review(nowMs);
  }

  #keepsFailing(node: string, nowMs: number): boolean {
    const streak = this.#failureStreaks.get(node);
    return streak !== undefined && streak.count >= MAX_FAILURES_IN_A_ROW && nowMs - streak.lastMs < AVOID_MS;
  }
}
