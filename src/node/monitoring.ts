// A member's answers for the dashboard and for metrics: its load, the delay of its event loop, and recent events.

import { loadavg } from 'node:os';
import packageJson from '../../package.json' with { type: 'json' };
import { formatCount, freeMemoryBytes, usableCores, usableMemoryBytes } from '../base/index.ts';
import { readOverview, readVitals, type ClusterEvent, type LoopDelay } from '../client/cluster-methods.ts';
import type { RunningExecutor } from '../jobs/executor/executor.ts';
import { headingOf } from '../jobs/master/service.ts';
import type { RunningSdfs } from '../sdfs/context.ts';
import type { Health } from '../sdfs/methods.ts';
import type { ClusterMember, LocalMember } from './local-member.ts';

const MAX_EVENTS = 100;
const HEALTH_INTERVAL_MS = 1000;
const SAMPLE_INTERVAL_MS = 100;
const SAMPLE_WINDOW_MS = 60_000;

/**
 * Measures how late the main thread's timers fire, and returns the function that reads the result. Node's own
 * histogram is not used, because it has no sliding window.
 */
function measureLoopDelay(signal: AbortSignal): () => LoopDelay {
  const samples: { atMs: number; delayMs: number }[] = [];
  let totalMs = 0;
  let lastMs = performance.now();
  const timer = setInterval(() => {
    const atMs = performance.now();
    const delayMs = Math.max(0, atMs - lastMs - SAMPLE_INTERVAL_MS);
    lastMs = atMs;
    totalMs += delayMs;
    samples.push({ atMs, delayMs });
    while ((samples[0]?.atMs ?? atMs) < atMs - SAMPLE_WINDOW_MS) samples.shift();
  }, SAMPLE_INTERVAL_MS).unref();
  signal.addEventListener('abort', () => clearInterval(timer));
  return (): LoopDelay => {
    const sorted = Float64Array.from(samples, ({ delayMs }) => delayMs).sort();
    return { p99Ms: sorted[Math.floor(sorted.length * 0.99)] ?? 0, maxMs: sorted.at(-1) ?? 0, totalMs };
  };
}

type EventText = [level: ClusterEvent['level'], message: string];

const STATE_CHANGES: Record<ClusterMember['state'], EventText> = {
  alive: ['info', 'is alive again'],
  suspect: ['warn', 'has fallen silent'],
  failed: ['error', 'has failed'],
  left: ['info', 'has left'],
};

function describeHealth({ missing, underReplicated }: Health): EventText {
  if (missing > 0) return ['error', `No live node holds ${formatCount(missing, 'block')}.`];
  if (underReplicated > 0) return ['warn', `Too few nodes hold ${formatCount(underReplicated, 'block')}.`];
  return ['info', 'Every block has its replicas again.'];
}

/** The latest changes that this member has seen in the members, the master and the health of replicas. */
class EventLog {
  readonly events: ClusterEvent[] = [];
  masterChanges = 0;
  readonly #self: LocalMember;
  #members: readonly ClusterMember[] = [];
  #masterId: string | undefined;
  #healthLevel: ClusterEvent['level'] = 'info';
  #membersAtHealthCheck: readonly ClusterMember[] = [];

  constructor(self: LocalMember, health: () => Health) {
    this.#self = self;
    self.onChange(() => {
      this.#recordMemberChanges();
      this.#recordMasterChange();
    });
    self.repeat(HEALTH_INTERVAL_MS, () => this.#recordHealthChange(health));
  }

  #add([level, message]: EventText, timeMs = Date.now()): void {
    if (this.events.push({ timeMs, level, message }) > MAX_EVENTS) this.events.shift();
  }

  #recordMemberChanges(): void {
    const members = this.#self.view.members();
    if (members === this.#members) return;
    const before = new Map(this.#members.map((member) => [member.id, member]));
    this.#members = members;
    for (const { id, address, state, joinedMs } of members) {
      const former = before.get(id);
      before.delete(id);
      if (!former) this.#add(['info', `${address} has joined.`], joinedMs);
      const [level, change] = STATE_CHANGES[state];
      if (state !== (former?.state ?? 'alive')) this.#add([level, `${address} ${change}.`]);
    }
    for (const { address } of before.values()) this.#add(['info', `${address} is a member no more.`]);
  }

  #recordMasterChange(): void {
    const { master } = this.#self;
    if (master?.id === this.#masterId) return;
    this.#masterId = master?.id;
    if (master) this.masterChanges++;
    this.#add(master ? ['info', `${master.address} is the master.`] : ['warn', 'The cluster has no master.']);
  }

  /** Counting walks over all groups of blocks, so it is done only when the answer may have changed. */
  #recordHealthChange(health: () => Health): void {
    if (this.#healthLevel === 'info' && this.#members === this.#membersAtHealthCheck) return;
    this.#membersAtHealthCheck = this.#members;
    const text = describeHealth(health());
    if (text[0] !== this.#healthLevel) this.#add(text);
    [this.#healthLevel] = text;
  }
}

export function serveMonitoring(self: LocalMember, sdfs: RunningSdfs, executor: RunningExecutor): void {
  const loopDelay = measureLoopDelay(self.signal);
  const eventLog = new EventLog(self, () => sdfs.health());
  self.router.handle(readVitals, () => ({
    ...executor.workload(),
    version: packageJson.version,
    threads: self.node.config.threads,
    cores: usableCores(),
    loadAverage: loadavg()[0] ?? 0,
    memory: { totalBytes: usableMemoryBytes(), freeBytes: freeMemoryBytes() },
    loopDelay: loopDelay(),
  }));
  self.router.handle(readOverview, async () => {
    const keptBytes = await self.state.jobs.keptBytes();
    const { term, commitIndex, appliedIndex, isCurrent } = self.status;
    return {
      term,
      isMaster: self.isMaster,
      masterChanges: eventLog.masterChanges,
      unappliedEntries: Math.max(0, commitIndex - appliedIndex),
      isCurrent,
      health: sdfs.health(),
      keptBytes,
      // Each open page asks every second, and the command lines of a full queue can take megabytes.
      jobs: [...self.state.jobs.jobs.values()].map(({ record }) => ({
        ...headingOf(self.state.jobs, record),
        commandLine: undefined,
      })),
      events: eventLog.events,
    };
  });
}
