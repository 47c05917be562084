// A node's agent: it runs the attempts that the master orders, and keeps each outcome until a master has
// released it. This half lives on the main thread, and only keeps the books.

import { randomUUID } from 'node:crypto';
import { pause, type Log } from '../../base/index.ts';
import { RpcError, type Router } from '../../net/index.ts';
import { defaultMemoryBytes } from '../../workers/index.ts';
import {
  killAttempt,
  releaseAttempt,
  startAttempt,
  watchAgent,
  type AgentOutcome,
  type AgentStatus,
  type AttemptStatus,
  type Order,
} from './methods.ts';
import type { DepotLink } from './task-io-link.ts';
import { NodeAttempt, type AttemptHost } from './node-attempt.ts';
import { emptyTally, type Workload } from './tally.ts';
import { WarmPool } from './warm-pool.ts';

export interface AgentHost {
  address: string;
  threads: number;
  memoryBytes?: number | undefined;
  depot: DepotLink;
  router: Pick<Router, 'handle'>;
  log: Log;
  /** By this node's own copy of the log. A job that it has not heard of yet is not over. */
  isOver(job: string): boolean;
  /** For any change of the applied entries. */
  onChange(listener: () => void): void;
}

export interface RunningAgent {
  workload(): Workload;
  /** Kills the attempts, and deletes their scratch. */
  stop(): Promise<void>;
}

interface Listed {
  attempt: NodeAttempt;
  /** Outcomes are numbered as they come, from 1. */
  ending?: { outcome: AgentOutcome; number: number };
}

class Agent {
  readonly #host: AgentHost;
  readonly #attemptHost: AttemptHost;
  readonly #memoryBytes: number;
  /** Tells this agent's cursors from those of an earlier one. */
  readonly #life = randomUUID();
  readonly #listed = new Map<string, Listed>();
  /** Every attempt that a job has had here, with the promise of its end. */
  readonly #jobs = new Map<string, Map<string, Promise<unknown>>>();
  readonly #removals = new Set<Promise<unknown>>();
  #news = new AbortController();
  #outcomeCount = 0;
  #reign = -Infinity;
  #isStopped = false;

  constructor(host: AgentHost) {
    const { address, threads, depot, log } = (this.#host = host);
    this.#memoryBytes = host.memoryBytes ?? defaultMemoryBytes(threads);
    const taskMemoryBytes = Math.floor(this.#memoryBytes / threads);
    this.#attemptHost = {
      address,
      taskMemoryBytes,
      depot,
      log,
      pool: new WarmPool(threads),
      tally: emptyTally(),
    };
  }

  obey(reign: number): void {
    if (this.#isStopped) throw new RpcError('unreachable', `${this.#host.address} is stopping.`);
    if (reign < this.#reign) throw new RpcError('deposed', 'A later master has been elected.');
    this.#reign = reign;
  }

  async watch(since: string | undefined, waitMs: number, callerGone: AbortSignal): Promise<AgentStatus> {
    const [life, count] = since?.split(' ') ?? [];
    const seenCount = life === this.#life ? Number(count) : -1;
    if (seenCount === this.#outcomeCount) {
      await pause(waitMs, AbortSignal.any([this.#news.signal, callerGone]));
    }
    const statusOf = ({ attempt, ending }: Listed): AttemptStatus => ({
      ticket: attempt.ticket,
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

  start(order: Order): void {
    const { id, job } = order.ticket;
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
      void endings.get(id)?.then(() => this.#host.depot.call('release', [id, isUsed]));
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
        .then(() => this.#host.depot.call('endJob', [job]))
        .finally(() => this.#removals.delete(removal));
      this.#removals.add(removal);
    }
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    this.dropEndedJobs();
    this.#wakeWatchers();
    await Promise.race([Promise.all(this.#removals), this.#host.depot.closed]);
    await this.#attemptHost.pool.close();
  }

  #wakeWatchers(): void {
    this.#news.abort();
    this.#news = new AbortController();
  }
}

export function startAgent(host: AgentHost): RunningAgent {
  const agent = new Agent(host);
  const { router } = host;
  const obeying =
    <Request extends { reign: number }>(act: (request: Request) => void) =>
    (request: Request): null => {
      agent.obey(request.reign);
      act(request);
      return null;
    };
  router.handle(watchAgent, ({ reign, since, waitMs }, { signal }) => {
    agent.obey(reign);
    return agent.watch(since, waitMs, signal);
  });
  router.handle(
    startAttempt,
    obeying(({ order }) => agent.start(order)),
  );
  router.handle(
    killAttempt,
    obeying(({ id }) => agent.kill(id)),
  );
  router.handle(
    releaseAttempt,
    obeying(({ id, isUsed }) => agent.release(id, isUsed)),
  );
  host.onChange(() => agent.dropEndedJobs());
  return { workload: () => agent.workload(), stop: () => agent.stop() };
}
