// A node's executor: it runs the attempts that the master orders, and keeps each outcome until a master has
// released it. This half lives on the main thread, and only keeps the books.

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
import { NodeAttempt, type AttemptHost } from './node-attempt.ts';
import { emptyTally, type Workload } from './tally.ts';
import { WarmPool } from './warm-pool.ts';

export interface ExecutorHost {
  address: string;
  threads: number;
  memoryBytes?: number | undefined;
  taskIo: TaskIoLink;
  router: Pick<Router, 'handle'>;
  log: Log;
  /** By this node's own copy of the log. A job that it has not heard of yet is not over. */
  isOver(job: string): boolean;
  /** For any change of the applied entries. */
  onChange(listener: () => void): void;
}

export interface RunningExecutor {
  workload(): Workload;
  /** Kills the attempts, and deletes their scratch. */
  stop(): Promise<void>;
}

interface Listed {
  attempt: NodeAttempt;
  /** Outcomes are numbered as they come, from 1. */
  ending?: { outcome: AttemptOutcome; number: number };
}

class Executor {
  readonly #host: ExecutorHost;
  readonly #attemptHost: AttemptHost;
  readonly #memoryBytes: number;
  /** Tells this executor's cursors from those of an earlier one. */
  readonly #life = randomUUID();
  readonly #listed = new Map<string, Listed>();
  /** Every attempt that a job has had here, with the promise of its end. */
  readonly #jobs = new Map<string, Map<string, Promise<unknown>>>();
  readonly #removals = new Set<Promise<unknown>>();
  #news = new AbortController();
  #outcomeCount = 0;
  #term = -Infinity;
  #isStopped = false;

  constructor(host: ExecutorHost) {
    const { address, threads, taskIo, log } = (this.#host = host);
    this.#memoryBytes = host.memoryBytes ?? defaultMemoryBytes(threads);
    const taskMemoryBytes = Math.floor(this.#memoryBytes / threads);
    this.#attemptHost = {
      address,
      taskMemoryBytes,
      taskIo,
      log,
      pool: new WarmPool(threads),
      tally: emptyTally(),
    };
  }

  obey(term: number): void {
    if (this.#isStopped) throw new RpcError('unreachable', `${this.#host.address} is stopping.`);
    if (term < this.#term) throw new RpcError('deposed', 'A later master has been elected.');
    this.#term = term;
  }

  async watch(since: string | undefined, waitMs: number, callerGone: AbortSignal): Promise<ExecutorStatus> {
    const [life, count] = since?.split(' ') ?? [];
    const seenCount = life === this.#life ? Number(count) : -1;
    if (seenCount === this.#outcomeCount) {
      await pause(waitMs, AbortSignal.any([this.#news.signal, callerGone]));
    }
    const statusOf = ({ attempt, ending }: Listed): AttemptStatus => ({
      attempt: attempt.id,
      ...attempt.progress,
      hasEnded: ending !== undefined,
      outcome: ending && ending.number > seenCount ? ending.outcome : undefined,
    });
    return {
      cursor: `${this.#life} ${this.#outcomeCount}`,
      threads: this.#host.threads,
      memoryBytes: this.#memoryBytes,
      attempts: [...this.#listed.values()].map(statusOf),
    };
  }

  workload(): Workload {
    const running = [...this.#listed.values()].flatMap(({ attempt, ending }) => (ending ? [] : attempt));
    return {
      ...this.#attemptHost.tally,
      runningAttempts: running.length,
      longestRunMs: Math.max(0, ...running.map(({ ageMs }) => ageMs)),
      longestSilenceMs: Math.max(0, ...running.map(({ progress }) => progress.silentMs)),
    };
  }

  start(order: TaskAssignment): void {
    const { id, job } = order.attempt;
    const endings = this.#jobs.get(job) ?? new Map<string, Promise<unknown>>();
    if (endings.has(id) || this.#host.isOver(job)) return;
    const listed: Listed = { attempt: new NodeAttempt(order, this.#attemptHost) };
    this.#listed.set(id, listed);
    const ended = listed.attempt.outcome.then((outcome) => {
      listed.ending = { outcome, number: ++this.#outcomeCount };
      this.#wakeWatchers();
    });
    this.#jobs.set(job, endings.set(id, ended));
  }

  kill(id: string): void {
    this.#listed.get(id)?.attempt.kill();
  }

  release(id: string, isUsed: boolean): void {
    this.kill(id);
    this.#listed.delete(id);
    for (const endings of this.#jobs.values())
      void endings.get(id)?.then(() => this.#host.taskIo.call('release', [id, isUsed]));
  }

  dropEndedJobs(): void {
    for (const [job, endings] of this.#jobs) {
      if (!this.#isStopped && !this.#host.isOver(job)) continue;
      this.#jobs.delete(job);
      for (const id of endings.keys()) {
        this.kill(id);
        this.#listed.delete(id);
      }
      const removal = Promise.all(endings.values())
        .then(() => this.#host.taskIo.call('endJob', [job]))
        .finally(() => this.#removals.delete(removal));
      this.#removals.add(removal);
    }
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.dropEndedJobs();
    this.#wakeWatchers();
    await Promise.race([Promise.all(this.#removals), this.#host.taskIo.closed]);
    await this.#attemptHost.pool.close();
  }

  #wakeWatchers(): void {
    this.#news.abort();
    this.#news = new AbortController();
  }
}

export function startExecutor(host: ExecutorHost): RunningExecutor {
  const executor = new Executor(host);
  const { router } = host;
  const obeying =
    <Request extends { term: number }>(act: (request: Request) => void) =>
    (request: Request): null => {
      executor.obey(request.term);
      act(request);
      return null;
    };
  router.handle(watchExecutor, ({ term, since, waitMs }, { signal }) => {
    executor.obey(term);
    return executor.watch(since, waitMs, signal);
  });
  router.handle(
    startAttempt,
    obeying(({ assignment: order }) => executor.start(order)),
  );
  router.handle(
    killAttempt,
    obeying(({ id }) => executor.kill(id)),
  );
  router.handle(
    releaseAttempt,
    obeying(({ id, isUsed }) => executor.release(id, isUsed)),
  );
  host.onChange(() => executor.dropEndedJobs());
  return { workload: () => executor.workload(), stop: () => executor.stop() };
}
