// Measures how late the main thread's timers fire. Node's own histogram has no sliding window.

import { loadavg } from 'node:os';
import packageJson from '../../package.json' with { type: 'json' };
import { formatCount, freeMemoryBytes, usableCores, usableMemoryBytes } from '../base/index.ts';
import { readOutlook, readVitals, type ClusterEvent, type LoopDelay } from '../client/index.ts';
import { headingOf, type RunningExecutor } from '../jobs/index.ts';
import type { Health, RunningSdfs } from '../sdfs/index.ts';
import type { ClusterMember, Seat } from './local-member.ts';

const INTERVAL_MS = 100;
const WINDOW_MS = 60_000;

/** Returns the way to read it. */
export function measureLoopDelay(signal: AbortSignal): () => LoopDelay {
  const samples: { atMs: number; delayMs: number }[] = [];
  let totalMs = 0;
  let lastMs = performance.now();
  const timer = setInterval(() => {
    const atMs = performance.now();
    const delayMs = Math.max(0, atMs - lastMs - INTERVAL_MS);
    lastMs = atMs;
    totalMs += delayMs;
    samples.push({ atMs, delayMs });
    while ((samples[0]?.atMs ?? atMs) < atMs - WINDOW_MS) samples.shift();
  }, INTERVAL_MS).unref();
  signal.addEventListener('abort', () => clearInterval(timer));
  return (): LoopDelay => {
    const sorted = Float64Array.from(samples, ({ delayMs }) => delayMs).sort();
    return { p99Ms: sorted[Math.floor(sorted.length * 0.99)] ?? 0, maxMs: sorted.at(-1) ?? 0, totalMs };
  };
}

// The latest things that a member has seen happen to the members, the mastership and the replicas.

const MAX_EVENTS = 100;
const HEALTH_INTERVAL_MS = 1000;

type News = [level: ClusterEvent['level'], message: string];

const ENTERED: Record<ClusterMember['state'], News> = {
  alive: ['info', 'is alive again'],
  suspect: ['warn', 'has fallen silent'],
  failed: ['error', 'has failed'],
  left: ['info', 'has left'],
};

function newsOf({ missing, underReplicated }: Health): News {
  if (missing > 0) return ['error', `No live node holds ${formatCount(missing, 'block')}.`];
  if (underReplicated > 0) return ['warn', `Too few nodes hold ${formatCount(underReplicated, 'block')}.`];
  return ['info', 'Every block has its replicas again.'];
}

export class Chronicle {
  readonly events: ClusterEvent[] = [];
  masterChanges = 0;
  readonly #seat: Seat;
  #members: readonly ClusterMember[] = [];
  #masterId: string | undefined;
  #healthLevel: ClusterEvent['level'] = 'info';
  #membersAtHealthCheck: readonly ClusterMember[] = [];

  constructor(seat: Seat, health: () => Health) {
    this.#seat = seat;
    seat.onChange(() => {
      this.#followMembers();
      this.#followMaster();
    });
    seat.every(HEALTH_INTERVAL_MS, () => this.#followHealth(health));
  }

  #add([level, message]: News, timeMs = Date.now()): void {
    if (this.events.push({ timeMs, level, message }) > MAX_EVENTS) this.events.shift();
  }

  #followMembers(): void {
    const members = this.#seat.view.members();
    if (members === this.#members) return;
    const before = new Map(this.#members.map((member) => [member.id, member]));
    this.#members = members;
    for (const { id, address, state, joinedMs } of members) {
      const former = before.get(id);
      before.delete(id);
      if (!former) this.#add(['info', `${address} has joined.`], joinedMs);
      const [level, change] = ENTERED[state];
      if (state !== (former?.state ?? 'alive')) this.#add([level, `${address} ${change}.`]);
    }
    for (const { address } of before.values()) this.#add(['info', `${address} is a member no more.`]);
  }

  #followMaster(): void {
    const { master } = this.#seat;
    if (master?.id === this.#masterId) return;
    this.#masterId = master?.id;
    if (master) this.masterChanges++;
    this.#add(master ? ['info', `${master.address} is the master.`] : ['warn', 'The cluster has no master.']);
  }

  /** Counting takes a walk over the blocks' groups, so it is done only when the answer may have changed. */
  #followHealth(health: () => Health): void {
    if (this.#healthLevel === 'info' && this.#members === this.#membersAtHealthCheck) return;
    this.#membersAtHealthCheck = this.#members;
    const news = newsOf(health());
    if (news[0] !== this.#healthLevel) this.#add(news);
    [this.#healthLevel] = news;
  }
}

// A member's answers for the dashboard and for metrics.

export function serveVitals(seat: Seat, sdfs: RunningSdfs, executor: RunningExecutor): void {
  const loopDelay = measureLoopDelay(seat.signal);
  const chronicle = new Chronicle(seat, () => sdfs.health());
  seat.router.handle(readVitals, () => ({
    ...executor.workload(),
    version: packageJson.version,
    threads: seat.node.config.threads,
    cores: usableCores(),
    loadAverage: loadavg()[0] ?? 0,
    memory: { totalBytes: usableMemoryBytes(), freeBytes: freeMemoryBytes() },
    loopDelay: loopDelay(),
  }));
  seat.router.handle(readOutlook, () => {
    const { term, commitIndex, appliedIndex, isCurrent } = seat.status;
    return {
      term,
      isMaster: seat.isMaster,
      masterChanges: chronicle.masterChanges,
      unappliedEntries: Math.max(0, commitIndex - appliedIndex),
      isCurrent,
      health: sdfs.health(),
      jobs: [...seat.state.jobs.jobs.values()].map(({ record }) => headingOf(record)),
      events: chronicle.events,
    };
  });
}
