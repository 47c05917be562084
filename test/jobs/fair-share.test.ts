// How jobs share slots, with the real scheduler on a simulated clock.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { CommitTable, type AttemptRecord } from '../../src/jobs/attempts.ts';
import type { AttemptId } from '../../src/jobs/executor/methods.ts';
import type { JobSetup } from '../../src/jobs/job-run.ts';
import { WEIGHTS } from '../../src/jobs/options.ts';
import type { Phase } from '../../src/jobs/plan.ts';
import { Scheduler, type SchedulerEffect, type SchedulerEvent } from '../../src/jobs/scheduler.ts';

const STEP_MS = 100;
const MINUTE = 60_000;
const SUCCESS = { state: 'succeeded', result: {}, counters: [], localBytes: 0, remoteBytes: 0 };

interface Work {
  attempt: AttemptId;
  node: string;
  slots: number;
  endsMs: number;
}

class Cluster {
  nowMs = 0;
  running: Work[] = [];
  readonly endedMs = new Map<string, number>();
  readonly slotMs = new Map<string, number>();
  readonly madeWay: AttemptRecord[] = [];
  readonly faults: string[] = [];
  readonly #threads: Map<string, number>;
  readonly #scheduler = new Scheduler('1');
  readonly #jobs = new Map<string, { commits: CommitTable; taskMs: number }>();
  /** The Raft log takes one step to apply an entry, so there is a gap between two phases. */
  #unapplied: Extract<SchedulerEffect, { type: 'record' }>[] = [];

  constructor(...threads: number[]) {
    this.#threads = new Map(threads.map((count, index) => [`n${index}`, count]));
    const members = [...this.#threads.keys()].map((id) => ({
      id,
      address: id,
      state: 'alive' as const,
      isLeaving: false,
    }));
    this.#send({ type: 'members', members });
    this.#step();
  }

  /** `taskCounts` has a number for each phase. A task has one attempt, so one that making way used up would show. */
  add(id: string, taskCounts: number[], taskMs: number, setup: Partial<JobSetup> = {}): void {
    const commits = new CommitTable();
    this.#jobs.set(id, { commits, taskMs });
    function* plan() {
      for (const [stage, length] of taskCounts.entries()) {
        const task = { kind: 'maple', pieces: [], output: { kind: 'lines' } };
        const tasks = Array.from({ length }, (_, n) => ({
          id: `s${stage}-maple-${n}`,
          task,
          sizeBytes: 2 ** 30,
        }));
        const limits = { attempts: 1, timeoutMs: Infinity, speculates: false };
        yield { kind: 'maple', stage, tasks, limits } as unknown as Phase;
      }
      return [];
    }
    this.#send({ type: 'add', job: { id, commits, plan, weight: WEIGHTS.normal, ...setup } });
  }

  held(job: string): number {
    return this.running.reduce((total, { attempt, slots }) => total + (attempt.job === job ? slots : 0), 0);
  }

  pass(durationMs: number): void {
    for (const endMs = this.nowMs + durationMs; this.nowMs < endMs;) this.#step();
  }

  /** Returns how long it took. */
  finish(...jobs: string[]): number {
    const startMs = this.nowMs;
    while (!jobs.every((job) => this.endedMs.has(job))) {
      if (this.nowMs - startMs > 120 * MINUTE) throw new Error('A job starves');
      this.#step();
    }
    return this.nowMs - startMs;
  }

  #step(): void {
    this.nowMs += STEP_MS;
    for (const { attempt, slots } of this.running)
      this.slotMs.set(attempt.job, (this.slotMs.get(attempt.job) ?? 0) + slots * STEP_MS);
    for (const { job, commits, attempts } of this.#unapplied.splice(0)) {
      for (const commit of commits) this.#jobs.get(job)!.commits.add(commit);
      this.madeWay.push(...attempts.filter(({ hasMadeWay }) => hasMadeWay));
      this.#send({ type: 'recorded', job });
    }
    for (const [node, threads] of this.#threads) {
      const ended = this.running.filter((work) => work.node === node && work.endsMs <= this.nowMs);
      this.running = this.running.filter((work) => !ended.includes(work));
      const attempts = ended.map(({ attempt }) => ({
        attempt,
        silentMs: 0,
        hasEnded: true,
        outcome: SUCCESS,
      }));
      const status = { cursor: '', threads, memoryBytes: 0, attempts };
      this.#send({ type: 'status', node, status, askedMs: this.nowMs } as SchedulerEvent);
    }
    this.#send({ type: 'tick' });
  }

  #send(event: SchedulerEvent): void {
    for (const effect of this.#scheduler.step(event, this.nowMs)) {
      if (effect.type === 'assign') this.#start(effect);
      if (effect.type === 'release')
        this.running = this.running.filter(({ attempt }) => attempt.id !== effect.id);
      if (effect.type === 'record') this.#unapplied.push(effect);
      if (effect.type === 'fault') this.faults.push(effect.job);
      if (effect.type !== 'end') continue;
      expect(effect.verdict.state).toBe('succeeded');
      this.endedMs.set(effect.job, this.nowMs);
    }
  }

  #start({ node, assignment: { attempt, slots = 1 } }: Extract<SchedulerEffect, { type: 'assign' }>): void {
    this.running.push({ attempt, node, slots, endsMs: this.nowMs + this.#jobs.get(attempt.job)!.taskMs });
    const used = this.running.reduce((total, work) => total + (work.node === node ? work.slots : 0), 0);
    expect(used).toBeLessThanOrEqual(this.#threads.get(node)!);
  }
}

test('slots go by weight', () => {
  const cluster = new Cluster(7, 7, 7);
  for (const [priority, weight] of Object.entries(WEIGHTS)) cluster.add(priority, [5000], 1000, { weight });
  cluster.pass(3000);
  expect(['low', 'normal', 'high'].map((job) => cluster.held(job))).toEqual([1, 4, 16]);
});

test.each([[[1]], [[1, 1, 1]], [[2, 2]]])(
  'equal jobs get equal slot time on nodes of %j threads',
  (threads) => {
    const cluster = new Cluster(...threads);
    cluster.add('short tasks', [5000], 700);
    cluster.add('long tasks', [5000], 1900);
    cluster.pass(2 * MINUTE);
    expect(cluster.slotMs.get('short tasks')! / cluster.slotMs.get('long tasks')!).toBeCloseTo(1, 1);
  },
);

test('after 10 s the youngest task makes way, and the new job keeps the slot through its phases', () => {
  const cluster = new Cluster(1, 1, 1);
  cluster.add('blocker', [1], 3000);
  cluster.add('long', [8], 10 * MINUTE);
  cluster.pass(MINUTE);
  const youngest = cluster.running.at(-1)!.attempt.id;
  cluster.add('short', [1, 1, 1], 100);
  expect(cluster.finish('short')).toBe(10_600);
  expect(cluster.madeWay).toMatchObject([{ id: youngest, state: 'killed', error: 'It made way for short.' }]);
  cluster.finish('long');
});

test('no task makes way while its job is within its share', () => {
  const cluster = new Cluster(1, 1, 1, 1);
  cluster.add('greedy', [3], 10 * MINUTE);
  cluster.pass(1000);
  cluster.add('modest', [1], 10 * MINUTE);
  cluster.add('new', [1], 100);
  cluster.finish('new');
  expect(cluster.madeWay.map(({ id }) => id.split('.')[0])).toEqual(['greedy']);
});

test('on one slot a task makes way once, however many jobs come', () => {
  const cluster = new Cluster(1);
  cluster.add('long', [1], MINUTE);
  for (let count = 0; !cluster.endedMs.has('long'); count++) {
    expect(count).toBeLessThan(10);
    cluster.add(`short${count}`, [1], 100);
    cluster.pass(15_000);
  }
  expect(cluster.madeWay).toHaveLength(1);
});

test('a batch of more jobs than slots loses at most the work that ran when it came', () => {
  const cluster = new Cluster(2, 2);
  const jobs = Array.from({ length: 20 }, (_, index) => `job${index}`);
  for (const job of jobs) cluster.add(job, [1], 15_000);
  cluster.finish(...jobs);
  expect(cluster.madeWay).toHaveLength(4);
});

test('a job that waits for the holder of its input takes another node, though others fill each free slot', () => {
  const cluster = new Cluster(1, 1);
  cluster.add('long', [1], 10 * MINUTE);
  cluster.add('quick', [5000], 200);
  cluster.add('choosy', [1], 100, { holdersOf: () => ['n0'] });
  expect(cluster.finish('choosy')).toBeLessThan(4000);
});

test('a task takes its cpus on a node that has as many, or else the largest node whole', () => {
  const cluster = new Cluster(2, 7);
  cluster.add('three', [2], 1000, { cpus: 3 });
  expect(cluster.running).toMatchObject(Array(2).fill({ node: 'n1', slots: 3 }));
  cluster.finish('three');
  cluster.add('huge', [2], 1000, { cpus: 64 });
  expect(cluster.running).toMatchObject([{ node: 'n1', slots: 7 }]);
});

test('a job of wide tasks gets its share beside one of narrow tasks', () => {
  const cluster = new Cluster(4, 4);
  cluster.add('narrow', [5000], 1300);
  cluster.pass(500);
  cluster.add('wide', [5000], 1000, { cpus: 4 });
  cluster.pass(MINUTE);
  expect(cluster.slotMs.get('wide')! / cluster.slotMs.get('narrow')!).toBeGreaterThan(0.9);
  expect(cluster.madeWay).toEqual([]);
});

test('several tasks make way for a wide one', () => {
  const cluster = new Cluster(4, 4);
  cluster.add('long', [8], 10 * MINUTE);
  cluster.add('wide', [1], 100, { cpus: 3 });
  expect(cluster.finish('wide')).toBeLessThan(11_000);
  expect(cluster.madeWay.map(({ nodeId }) => nodeId)).toEqual(['n0', 'n0', 'n0']);
});

test.each([3, 4])('a job goes below its share for a task of %i slots, and still ends', (cpus) => {
  const cluster = new Cluster(4);
  cluster.add('long', [4], 10 * MINUTE);
  cluster.add('wide', [20], 1000, { cpus });
  cluster.pass(10_500);
  expect([cluster.held('wide'), cluster.madeWay.length]).toEqual([cpus, cpus]);
  cluster.finish('long', 'wide');
});

test('a job does not go below its share for a wide task of a lower priority', () => {
  const cluster = new Cluster(4);
  cluster.add('urgent', [8], MINUTE, { weight: WEIGHTS.high });
  cluster.add('wide', [1], 100, { cpus: 4 });
  expect(cluster.finish('wide')).toBeLessThan(MINUTE + 1000);
  expect(cluster.madeWay).toEqual([]);
});

test('other jobs use the slots that a wide task is gathering, until it can start', () => {
  const cluster = new Cluster(4);
  cluster.add('long', [1], 10 * MINUTE);
  cluster.add('wide', [1], 100, { cpus: 4 });
  cluster.pass(MINUTE);
  cluster.add('short', [6, 1], 100);
  expect(cluster.finish('short')).toBeLessThan(11_000);
  cluster.add('later', [3], 20 * MINUTE);
  cluster.finish('long');
  expect(cluster.finish('wide')).toBeLessThan(1000);
  cluster.finish('later');
  expect(cluster.madeWay.map(({ id }) => id.split('.')[0])).toEqual(['later', 'later', 'later']);
});

test('jobs that borrowed slots at the same moment do not go on ending each other', () => {
  const cluster = new Cluster(3);
  cluster.add('long', [1], MINUTE);
  cluster.add('wide', [1], 100, { cpus: 3 });
  cluster.pass(11_000);
  const jobs = ['a', 'b', 'c', 'd', 'e'];
  for (const job of jobs) cluster.add(job, [1], 2 * MINUTE);
  cluster.finish('wide', ...jobs);
  expect(cluster.madeWay.length).toBeLessThanOrEqual(jobs.length);
});

test('a job at its limit of tasks leaves the other slots to others', () => {
  const cluster = new Cluster(3, 3);
  cluster.add('capped', [50], 1000, { maxTasks: 2, weight: WEIGHTS.high });
  cluster.add('other', [50], 1000);
  cluster.pass(2500);
  expect([cluster.held('capped'), cluster.held('other')]).toEqual([2, 4]);
});

test('a plan that throws costs only its own job', () => {
  const cluster = new Cluster(2);
  cluster.add('sound', [3], 100);
  const plan = () => {
    throw new Error('a bug');
  };
  cluster.add('faulty', [], 0, { plan });
  cluster.finish('sound');
  expect(cluster.faults).toEqual(['faulty']);
});

test('any job ends, though jobs of a higher priority never stop coming', async () => {
  const job = fc.record({
    taskCounts: fc.array(fc.integer({ min: 1, max: 3 }), { minLength: 1, maxLength: 2 }),
    taskMs: fc.constantFrom(100, 4000, 25_000),
    cpus: fc.constantFrom(1, 1, 2, 4),
  });
  const nodes = fc.array(fc.integer({ min: 1, max: 4 }), { minLength: 1, maxLength: 3 });
  await fc.assert(
    fc.property(nodes, job, job, (threads, low, rival) => {
      const cluster = new Cluster(...threads);
      cluster.add('low', low.taskCounts, low.taskMs, { cpus: low.cpus, weight: WEIGHTS.low });
      for (let count = 0; !cluster.endedMs.has('low'); cluster.pass(1000)) {
        expect(cluster.nowMs).toBeLessThan(30 * MINUTE);
        while (count - cluster.endedMs.size < 3)
          cluster.add(`rival${count++}`, rival.taskCounts, rival.taskMs, {
            cpus: rival.cpus,
            weight: WEIGHTS.high,
          });
      }
    }),
    { seed: 17, numRuns: 250 },
  );
});
