// A node's executor: it runs the attempts that the master assigns, and holds each outcome until a master has released
// it. This half runs on the main thread and only tracks state. The work with files and bytes is in task-io.ts.

import { randomUUID } from 'node:crypto';
import { pause, type Log } from '../../base/index.ts';
import { RpcError, type Router } from '../../net/index.ts';
import { defaultMemoryBytes } from '../../workers/index.ts';
import {
  killAttempt,
  releaseAttempt,
  startAttempt,
  watchExecutor,
  type AttemptOutcome,
  type ExecutorStatus,
  type AttemptStatus,
  type TaskAssignment,
} from './methods.ts';
import type { TaskIoLink } from './task-io-link.ts';
import { NodeAttempt, type AttemptContext } from './node-attempt.ts';
import { emptyTotals, type Workload } from './tally.ts';
import { WarmPool } from './warm-pool.ts';

export interface ExecutorOptions {
  address: string;
  threads: number;
  memoryBytes?: number | undefined;
  taskIo: TaskIoLink;
  router: Pick<Router, 'handle'>;
  log: Log;
  /** This node's own copy of the Raft log answers. A job that it has not heard of yet is not over. */
  isOver(job: string): boolean;
  /** The listener is called whenever entries of the Raft log have been applied. */
  onChange(listener: () => void): void;
}

export interface RunningExecutor {
  workload(): Workload;
  /** Kills the attempts, and deletes their scratch. */
  stop(): Promise<void>;
}

interface ListedAttempt {
  attempt: NodeAttempt;
  /** Outcomes are numbered as they come, from 1. */
  result?: { outcome: AttemptOutcome; number: number };
}

class Executor {
  readonly #options: ExecutorOptions;
  readonly #attemptContext: AttemptContext;
  readonly #memoryBytes: number;
  /** The id tells this executor's cursors from those of an earlier one. */
  readonly #instanceId = randomUUID();
  readonly #listed = new Map<string, ListedAttempt>();
  /** Every attempt that a job has had here, with the promise of its end. */
  readonly #jobs = new Map<string, Map<string, Promise<unknown>>>();
  readonly #removals = new Set<Promise<unknown>>();
  #outcomeAdded = new AbortController();
  #outcomeCount = 0;
  #term = -Infinity;
  #isStopped = false;

  constructor(options: ExecutorOptions) {
    this.#options = options;
    const { address, threads, taskIo, log } = options;
    this.#memoryBytes = options.memoryBytes ?? defaultMemoryBytes(threads);
    const taskMemoryBytes = Math.floor(this.#memoryBytes / threads);
    this.#attemptContext = {
      address,
      taskMemoryBytes,
      taskIo,
      log,
      pool: new WarmPool(threads),
      totals: emptyTotals(),
    };
  }

  checkTerm(term: number): void {
    if (this.#isStopped) throw new RpcError('unreachable', `${this.#options.address} is stopping.`);
    if (term < this.#term) throw new RpcError('deposed', 'A later master has been elected.');
    this.#term = term;
  }

  async watch(since: string | undefined, waitMs: number, callerGone: AbortSignal): Promise<ExecutorStatus> {
    const [instanceId, count] = since?.split(' ') ?? [];
    const seenCount = instanceId === this.#instanceId ? Number(count) : -1;
    if (seenCount === this.#outcomeCount) {
      await pause(waitMs, AbortSignal.any([this.#outcomeAdded.signal, callerGone]));
    }
    const statusOf = ({ attempt, result }: ListedAttempt): AttemptStatus => ({
      attempt: attempt.id,
      ...attempt.progress,
      hasEnded: result !== undefined,
      outcome: result && result.number > seenCount ? result.outcome : undefined,
    });
    return {
      cursor: `${this.#instanceId} ${this.#outcomeCount}`,
      threads: this.#options.threads,
      memoryBytes: this.#memoryBytes,
      attempts: [...this.#listed.values()].map(statusOf),
    };
  }

  workload(): Workload {
    const running = [...this.#listed.values()].flatMap(({ attempt, result }) => (result ? [] : attempt));
    return {
      ...this.#attemptContext.totals,
      runningAttempts: running.length,
      longestRunMs: Math.max(0, ...running.map(({ ageMs }) => ageMs)),
      longestSilenceMs: Math.max(0, ...running.map(({ progress }) => progress.silentMs)),
    };
  }

  start(assignment: TaskAssignment): void {
    const { id, job } = assignment.attempt;
    const attemptEnds = this.#jobs.get(job) ?? new Map<string, Promise<unknown>>();
    if (attemptEnds.has(id) || this.#options.isOver(job)) return;
    const listed: ListedAttempt = { attempt: new NodeAttempt(assignment, this.#attemptContext) };
    this.#listed.set(id, listed);
    const ended = listed.attempt.outcome.then((outcome) => {
      listed.result = { outcome, number: ++this.#outcomeCount };
      this.#wakeWatchers();
    });
    this.#jobs.set(job, attemptEnds.set(id, ended));
  }

  kill(id: string): void {
    this.#listed.get(id)?.attempt.kill();
  }

  release(id: string, isUsed: boolean): void {
    this.kill(id);
    this.#listed.delete(id);
    for (const attemptEnds of this.#jobs.values())
      void attemptEnds.get(id)?.then(() => this.#options.taskIo.call('release', [id, isUsed]));
  }

  dropEndedJobs(): void {
    for (const [job, attemptEnds] of this.#jobs) {
      if (!this.#isStopped && !this.#options.isOver(job)) continue;
      this.#jobs.delete(job);
      for (const id of attemptEnds.keys()) {
        this.kill(id);
        this.#listed.delete(id);
      }
      const removal = Promise.all(attemptEnds.values())
        .then(() => this.#options.taskIo.call('endJob', [job]))
        .finally(() => this.#removals.delete(removal));
      this.#removals.add(removal);
    }
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.dropEndedJobs();
    this.#wakeWatchers();
    await Promise.race([Promise.all(this.#removals), this.#options.taskIo.closed]);
    await this.#attemptContext.pool.close();
  }

  #wakeWatchers(): void {
    this.#outcomeAdded.abort();
    this.#outcomeAdded = new AbortController();
  }
}

export function startExecutor(options: ExecutorOptions): RunningExecutor {
  const executor = new Executor(options);
  const { router } = options;
  const inCurrentTerm =
    <Request extends { term: number }>(act: (request: Request) => void) =>
    (request: Request): null => {
      executor.checkTerm(request.term);
      act(request);
      return null;
    };
  router.handle(watchExecutor, ({ term, since, waitMs }, { signal }) => {
    executor.checkTerm(term);
    return executor.watch(since, waitMs, signal);
  });
  router.handle(
    startAttempt,
    inCurrentTerm(({ assignment }) => executor.start(assignment)),
  );
  router.handle(
    killAttempt,
    inCurrentTerm(({ id }) => executor.kill(id)),
  );
  router.handle(
    releaseAttempt,
    inCurrentTerm(({ id, isUsed }) => executor.release(id, isUsed)),
  );
  options.onChange(() => executor.dropEndedJobs());
  return { workload: () => executor.workload(), stop: () => executor.stop() };
}
