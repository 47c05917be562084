// Where a cluster job's local runs are, and which of them are lost. Such runs stay on the node that made them, so they
// go when it dies or restarts, and the `JobRun` then has them made again.

import type { Task } from '../workers/task.ts';
import type { Attempt, AttemptRecord, AttemptTable, CommitTable } from './attempts.ts';
import type { RunHolder } from './executor/methods.ts';
import { parseLocator } from './locators.ts';
import type { ScheduledTask } from './task-set.ts';
import type { WorkerSet } from './worker-set.ts';

/** The tasks of the current phase and those whose runs they read, by id. */
type Tasks = ReadonlyMap<string, ScheduledTask>;

/** Each is found only by a reader that fails. After this many, it is quicker to make all of a node's reused runs again. */
const MAX_SINGLE_LOSSES = 16;

export class LocalRuns {
  readonly #workers: WorkerSet;
  readonly #attempts: AttemptTable;
  readonly #commits: CommitTable;
  /** The attempts whose runs could not be fetched, each with its node. */
  readonly #lostIds = new Map<string, string>();
  /** The executors that answer, each by its node and its instance. */
  #reachable = new Set<string>();
  #singleLossCount = 0;

  constructor(workers: WorkerSet, attempts: AttemptTable, commits: CommitTable) {
    this.#workers = workers;
    this.#attempts = attempts;
    this.#commits = commits;
  }

  /** Returns whether an executor has come, gone or restarted since the last call. */
  reviewExecutors(): boolean {
    const workers = this.#workers;
    const before = this.#reachable;
    const executorOf = (node: string): string => `${node} ${workers.instanceOf(node)}`;
    this.#reachable = new Set(workers.reachable().map(executorOf));
    if (before.size === this.#reachable.size && [...before].every((node) => this.#reachable.has(node)))
      return false;
    // Runs may have been out of reach only because their node was down, so they are tried again when it is back.
    for (const [id, node] of this.#lostIds)
      if (workers.isReachable(node) && !before.has(executorOf(node))) this.#lostIds.delete(id);
    return true;
  }

  canFetch({ id, nodeId, instanceId }: AttemptRecord): boolean {
    const hasRestarted = instanceId !== undefined && instanceId !== this.#workers.instanceOf(nodeId);
    return this.#workers.isReachable(nodeId) && !hasRestarted && !this.#lostIds.has(id);
  }

  /**
   * Notes that the reader could not fetch a run. A node that has lost one has most likely died or restarted, so all of
   * its runs count as lost. Reused runs outlast a restart, so one of those was most likely damaged alone. The answer is
   * `new` if a node's runs have been lost by this, and `unknown` if no task of the job is known to have made the run.
   */
  noteLoss(reader: Attempt, locator: string, tasks: Tasks): 'new' | 'old' | 'unknown' {
    const located = parseLocator(locator);
    const source = located.kind === 'local' ? tasks.get(located.task) : undefined;
    const makerOf = this.#latestMakers();
    const maker = source && makerOf(source);
    if (maker === undefined) return 'unknown';
    const isReused = ({ id }: AttemptRecord): boolean => !id.startsWith(`${reader.job}.`);
    // A run that was made after the reader started is not the one that the reader missed.
    const isOlder = (other: AttemptRecord): boolean =>
      isReused(other) || this.#attempts.endedBefore(other, reader);
    if (!isOlder(maker) || this.#lostIds.has(maker.id)) return 'old';
    this.#lostIds.set(maker.id, maker.nodeId);
    if (isReused(maker) && ++this.#singleLossCount <= MAX_SINGLE_LOSSES) return 'old';
    for (const task of tasks.values()) {
      const other = makerOf(task);
      if (other?.nodeId === maker.nodeId && isReused(other) === isReused(maker) && isOlder(other))
        this.#lostIds.set(other.id, other.nodeId);
    }
    return 'new';
  }

  /** Where the runs that the task reads are, by the task that made them. */
  holdersFor(task: Task, tasks: Tasks): Record<string, RunHolder> {
    const holders: Record<string, RunHolder> = {};
    if (task.kind !== 'juice' && task.kind !== 'ranges') return holders;
    const makerOf = this.#latestMakers();
    for (const { path } of task.kind === 'juice' ? task.partition.slices : task.runs) {
      const located = parseLocator(path);
      if (located.kind !== 'local' || located.task in holders) continue;
      const { id, nodeId } = makerOf(tasks.get(located.task) as ScheduledTask) as AttemptRecord;
      holders[located.task] = { id: nodeId, address: this.#workers.addressOf(nodeId), attemptId: id };
    }
    return holders;
  }

  /** Gives a function that finds the attempt which made a task's runs last, whether or not that is recorded yet. */
  #latestMakers(): (task: ScheduledTask) => AttemptRecord | undefined {
    const winners = new Map(this.#attempts.committing.values().map(({ attempt }) => [attempt.task, attempt]));
    return ({ id, phase, index }) => winners.get(id) ?? this.#commits.ofPhase(phase).get(index)?.attempt;
  }
}
