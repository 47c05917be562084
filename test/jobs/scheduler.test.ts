// The scheduler's promises hold under any order of events, stale ones included.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { CommitTable } from '../../src/jobs/attempts.ts';
import type { AttemptId, AttemptStatus } from '../../src/jobs/executor/methods.ts';
import type { Verdict } from '../../src/jobs/job-run.ts';
import { localLocator } from '../../src/jobs/locators.ts';
import type { Phase, RetryLimits } from '../../src/jobs/plan.ts';
import { Scheduler, type SchedulerEffect, type SchedulerEvent } from '../../src/jobs/scheduler.ts';

const LIMITS = { attempts: 3, timeoutMs: 10_000, speculates: true };
const RETRY = { remedy: 'retry', message: 'it failed' } as const;

const SUCCESS = { state: 'succeeded', result: {}, counters: [], localBytes: 0, remoteBytes: 0 } as const;

interface Key {
  task: number;
  attempt: number;
}

interface Start extends Key {
  id: AttemptId;
  node: string;
  reason?: string;
}

/** Its tasks are numbered from 0, so that a task's id gives its index. */
function phaseOf(kind: Phase['kind'], count: number, task: object, limits: Partial<RetryLimits> = {}): Phase {
  const tasks = Array.from({ length: count }, (_, index) => ({
    id: `${kind}-${index}`,
    task,
    sizeBytes: 100,
  }));
  return { kind, stage: 0, tasks, limits: { ...LIMITS, ...limits }, isFinal: true } as Phase;
}

/** Plays the executors and the Raft log, and checks each effect against what came before it. */
class Driver {
  readonly started: Start[] = [];
  running: Start[] = [];
  readonly committed = new Set<number>();
  readonly killed: Key[] = [];
  readonly failures: number[] = [];
  readonly slots = new Map<string, number>();
  verdict: Verdict | undefined;
  nowMs = 0;
  readonly #commits = new Map<string, CommitTable>();
  readonly #scheduler: Scheduler;
  /** Set if there is one job of one phase, in which a task's index is enough to name it. */
  readonly #isOnePhase: boolean;

  constructor(
    tasks: number | undefined,
    slots: Record<string, number>,
    limits: Partial<RetryLimits> = {},
    slowNodes: string[] = [],
  ) {
    this.#scheduler = new Scheduler('1', new Set(slowNodes));
    this.#isOnePhase = tasks !== undefined;
    this.setNodes(slots);
    if (tasks !== undefined) this.add('job', [phaseOf('scan', tasks, {}, limits)]);
  }

  add(id: string, phases: Phase[], more: object = {}): void {
    const commits = new CommitTable();
    this.#commits.set(id, commits);
    function* plan() {
      for (const phase of phases) yield phase;
      return [];
    }
    this.send({ type: 'add', job: { id, commits, plan, ...more } });
  }

  /** A node with no slots is leaving. */
  setNodes(changes: Record<string, number | undefined>): void {
    for (const [node, slots] of Object.entries(changes)) {
      if (slots === undefined) this.slots.delete(node);
      else this.slots.set(node, slots);
    }
    const members = [...this.slots].map(([id, slots]) => ({
      id,
      address: id,
      state: 'alive' as const,
      isLeaving: slots === 0,
    }));
    for (const node of Object.keys(changes)) if (this.slots.get(node)) this.#sendStatus(node, []);
    this.send({ type: 'members', members });
    for (const node of Object.keys(changes)) this.#sendStatus(node, []);
  }

  send(event: SchedulerEvent): void {
    const effects = this.#scheduler.step(event, this.nowMs);
    for (const effect of effects) this.#perform(effect);
    for (const effect of effects)
      if (effect.type === 'record') this.send({ type: 'recorded', job: effect.job });
  }

  report(key: Key, status: Partial<AttemptStatus>): void {
    const start =
      'id' in key
        ? (key as Start)
        : this.started.find((each) => each.task === key.task && each.attempt === key.attempt);
    if (start === undefined) return;
    if (status.outcome) this.running = this.running.filter((other) => other !== start);
    this.#sendStatus(start.node, [
      { attempt: start.id, silentMs: 0, hasEnded: 'outcome' in status, ...status },
    ]);
  }

  succeed(key: Key, more: object = {}): void {
    this.report(key, { outcome: { ...SUCCESS, counters: [], ...more } });
  }

  fail(key: Key, more: object = {}): void {
    this.report(key, { outcome: { state: 'failed', failure: { ...RETRY, ...more }, log: '' } });
  }

  fillDisk(key: Key, hasMadeRoom = false): void {
    this.fail(key, { isDiskFull: true, hasMadeRoom });
  }

  /** The attempt's executor no longer lists it, as after a restart. */
  forget({ id, node }: Start): void {
    this.send({ type: 'assigned', node, id: id.id });
    this.nowMs++;
    this.#sendStatus(node, []);
  }

  wait(ms: number): void {
    for (const endMs = this.nowMs + ms; this.nowMs < endMs; this.send({ type: 'tick' })) this.nowMs += 100;
  }

  #sendStatus(node: string, attempts: AttemptStatus[]): void {
    const status = { cursor: '', threads: this.slots.get(node) || 1, memoryBytes: 0, attempts };
    this.send({ type: 'status', node, status, askedMs: this.nowMs });
  }

  #perform(effect: SchedulerEffect): void {
    if (effect.type === 'kill' || effect.type === 'release') {
      const start = this.running.find(({ id }) => id.id === effect.id);
      if (start) this.killed.push({ task: start.task, attempt: start.attempt });
      if (effect.type === 'release') this.running = this.running.filter((other) => other !== start);
    } else if (effect.type === 'log') {
      const reason = /past its time-out/.test(effect.message)
        ? 'overdue'
        : /straggler/.exec(effect.message)?.[0];
      if (reason) this.started.at(-1)!.reason = reason;
    } else if (effect.type === 'assign') {
      this.#start(effect.assignment.attempt, effect.node);
    } else if (effect.type !== 'plan') {
      this.#record(effect);
    }
  }

  #record(effect: Extract<SchedulerEffect, { type: 'record' | 'end' }>): void {
    if (this.#isOnePhase) expect(this.verdict).toBeUndefined();
    for (const { task, state } of effect.attempts) if (state === 'failed') this.failures.push(indexOf(task));
    if (effect.type === 'end') {
      expect(this.running.filter(({ id }) => id.job === effect.job)).toEqual([]);
      this.verdict = effect.verdict;
      return;
    }
    for (const commit of effect.commits) {
      if (this.#isOnePhase) expect(this.committed.has(commit.index)).toBe(false);
      this.committed.add(commit.index);
      this.#commits.get(effect.job)!.add(commit);
    }
  }

  #start(id: AttemptId, node: string): void {
    const start = { id, node, task: indexOf(id.task), attempt: id.number };
    const isSameTask = (other: Start) => other.id.job === id.job && other.id.task === id.task;
    const onNode = this.running.filter((other) => other.node === node);
    if (this.#isOnePhase) expect([this.verdict, this.committed.has(start.task)]).toEqual([undefined, false]);
    expect(id.number).toBe(this.started.filter(isSameTask).length + 1);
    expect(this.failures.filter((failed) => failed === start.task).length).toBeLessThan(LIMITS.attempts);
    expect(onNode.length).toBeLessThan(this.slots.get(node)!);
    expect(onNode.filter(isSameTask)).toEqual([]);
    this.started.push(start);
    this.running.push(start);
  }
}

function indexOf(task: string): number {
  return Number(task.split('-')[1]);
}

test('each task commits once, within its slots and attempts, and the phase always ends', async () => {
  const kinds = [
    'succeeded',
    'failed',
    'failed',
    'full',
    'full',
    'abandoned',
    'wait',
    'resize',
    'lose',
  ] as const;
  const steps = fc.array(fc.tuple(fc.constantFrom(...kinds), fc.nat(5), fc.nat(2)), { size: 'medium' });
  await fc.assert(
    fc.property(fc.nat(12), steps, (taskCount, script) => {
      const driver = new Driver(taskCount, { n0: 2, n1: 1 });
      for (const [type, choice, slots] of script) {
        const start = driver.started.at(-1 - choice);
        if (type === 'wait') driver.wait(choice * 1000);
        else if (type === 'resize') driver.setNodes({ [`n${choice}`]: slots });
        else if (type === 'lose') driver.setNodes({ [`n${choice}`]: undefined });
        else if (start === undefined) continue;
        else if (type === 'failed') driver.fail(start);
        else if (type === 'full') driver.fillDisk(start, slots === 0);
        else if (type === 'abandoned') driver.forget(start);
        else driver.succeed(start);
      }
      driver.setNodes({ last: 1 });
      while (driver.running[0]) driver.succeed(driver.running[0]);
      const { verdict } = driver;
      expect(verdict).toBeDefined();
      expect(verdict?.state === 'succeeded').toBe(driver.committed.size === taskCount);
      if (verdict?.state === 'failed')
        expect(driver.failures.filter((task) => task === indexOf(verdict.failed!.planned.id))).toHaveLength(
          LIMITS.attempts,
        );
    }),
    { seed: 11, numRuns: 300 },
  );
});

test('a full node costs no attempt, and gets no more tasks', () => {
  const driver = new Driver(6, { full: 1, roomy: 1 }, { attempts: 1 });
  driver.fillDisk(driver.running.find(({ node }) => node === 'full')!);
  while (driver.running[0]) driver.succeed(driver.running[0]);
  expect(driver.verdict).toMatchObject({ state: 'succeeded' });
  expect(driver.started.filter(({ node }) => node === 'full')).toHaveLength(1);
});

test('a task that fills every disk fails, however long it takes to fill one', () => {
  const driver = new Driver(1, { a: 1, b: 1, c: 1 }, { attempts: 1, timeoutMs: Infinity });
  while (driver.running[0]) {
    driver.wait(61_000);
    driver.fillDisk(driver.running[0]);
  }
  expect(driver.verdict?.state).toBe('failed');
  expect(driver.started.map(({ node }) => node).sort()).toEqual(['a', 'b', 'c']);
});

test('a task goes back to the node that has made room for it, but not for ever', () => {
  const driver = new Driver(1, { a: 1, b: 1 }, { attempts: 1 });
  driver.fillDisk(driver.running[0]);
  while (driver.running[0]) driver.fillDisk(driver.running[0], true);
  expect(driver.verdict?.state).toBe('failed');
  expect(driver.started.map(({ node }) => node).join('')).toBe(`a${'b'.repeat(21)}`);
});

test('only a silent attempt is killed', () => {
  const driver = new Driver(2, { only: 2 });
  driver.report({ task: 0, attempt: 1 }, { silentMs: 9000 });
  driver.report({ task: 1, attempt: 1 }, { silentMs: 11_000 });
  expect(driver.killed).toEqual([{ task: 1, attempt: 1 }]);
});

test('a failure that cannot be mended ends the others, and is not retried', () => {
  const driver = new Driver(2, { only: 2 });
  driver.fail({ task: 0, attempt: 1 }, { remedy: 'stop', message: 'bad input' });
  expect(driver.killed).toEqual([{ task: 1, attempt: 1 }]);
  driver.fail({ task: 1, attempt: 1 });
  expect(driver.verdict).toMatchObject({
    state: 'failed',
    error: 'bad input',
    failed: { planned: { id: 'scan-0' } },
  });
});

test('tasks are spread over the nodes before any gets a second', () => {
  expect(new Driver(3, { a: 8, b: 8, c: 8 }).started.map(({ node }) => node)).toEqual(['a', 'b', 'c']);
});

test('a lost node uses no attempt, and one that joins gets work', () => {
  const driver = new Driver(1, { n0: 1 }, { attempts: 1 });
  for (let node = 1; node <= 5; node++) driver.setNodes({ [`n${node - 1}`]: undefined, [`n${node}`]: 1 });
  expect(driver.running).toMatchObject([{ node: 'n5', attempt: 6 }]);
});

test('a leaving node finishes its task, and gets no other', () => {
  const driver = new Driver(3, { leaving: 1, staying: 1 });
  driver.setNodes({ leaving: 0 });
  while (driver.running[0]) driver.succeed(driver.running[0]);
  expect(driver.started.map(({ node }) => node)).toEqual(['leaving', 'staying', 'staying']);
});

test('a retry waits for another node, though the first is free', () => {
  const driver = new Driver(2, { a: 1, b: 1 });
  driver.fail({ task: 0, attempt: 1 });
  expect(driver.running).toMatchObject([{ node: 'b', task: 1 }]);
  driver.succeed({ task: 1, attempt: 1 });
  expect(driver.running).toMatchObject([{ node: 'b', task: 0 }]);
});

test('a node on which every task fails is avoided', () => {
  const driver = new Driver(50, { bad: 1, a: 1, b: 1 }, { attempts: 2 });
  while (driver.running[0]) {
    const onBad = driver.running.find(({ node }) => node === 'bad');
    if (onBad) driver.fail(onBad);
    else driver.succeed(driver.running[0]);
  }
  expect(driver.verdict).toMatchObject({ state: 'succeeded' });
  expect(driver.failures).toHaveLength(3);
});

test('a program that fails everywhere fails its job', () => {
  const driver = new Driver(50, { a: 2, b: 2, c: 2 });
  while (driver.running[0]) driver.fail(driver.running[0]);
  expect(driver.verdict).toMatchObject({ state: 'failed', failed: { attempt: LIMITS.attempts } });
  expect(driver.started.length).toBeLessThan(25);
});

test.each([true, false])(
  'an overdue task is given to another node as well (speculation: %s)',
  (speculates) => {
    const driver = new Driver(1, { a: 2, b: 1 }, { speculates });
    driver.wait(LIMITS.timeoutMs);
    expect(driver.started).toHaveLength(1);
    driver.wait(200);
    expect(driver.running).toMatchObject([{ node: 'a' }, { node: 'b', reason: 'overdue' }]);
    driver.succeed({ task: 0, attempt: 2 });
    expect(driver.killed).toEqual([{ task: 0, attempt: 1 }]);
    driver.succeed({ task: 0, attempt: 1 });
    expect(driver.verdict).toMatchObject({ state: 'succeeded' });
  },
);

test.each([
  [true, 1],
  [false, 0],
])('with speculation %s, a straggler gets %i backup', (speculates, count) => {
  const driver = new Driver(2, { a: 1, b: 1 }, { speculates });
  driver.wait(1000);
  driver.succeed({ task: 0, attempt: 1 });
  driver.wait(5000);
  expect(driver.started.filter(({ reason }) => reason === 'straggler')).toHaveLength(count);
});

test.each([
  ['that have finished tasks', 3],
  ['of which one has had no task', 2],
])('a task that is stuck on the only fast node goes to slow ones %s', (_, tasks) => {
  const driver = new Driver(tasks, { a: 1, b: 1, c: 1 }, {}, ['b', 'c']);
  const [stuck, ...others] = driver.started;
  driver.wait(200);
  others.forEach((attempt) => driver.succeed(attempt));
  driver.wait(1000);
  expect(stuck.node).toBe('a');
  expect(driver.started.at(-1)).toMatchObject({ task: stuck.task, reason: 'straggler' });
});

test('an attempt that waited for a new master gets a backup only if it stays slow under that one', () => {
  const driver = new Driver(2, {});
  const id = { id: 'job.0.1', job: 'job', task: 'scan-0', number: 1, revision: 0 };
  driver.started.push({ id, node: 'a', task: 0, attempt: 1 });
  driver.nowMs = 60_000;
  driver.slots.set('a', 1).set('b', 1);
  const members = ['a', 'b'].map((node) => ({ id: node, address: node, state: 'alive', isLeaving: false }));
  driver.send({ type: 'members', members });
  driver.report({ task: 0, attempt: 1 }, { ageMs: 3000 });
  driver.setNodes({ b: 1 });
  driver.wait(200);
  driver.succeed({ task: 1, attempt: 1 });
  driver.wait(2000);
  expect(driver.started).toHaveLength(2);
  driver.wait(4000);
  expect(driver.started.slice(2)).toMatchObject([{ task: 0, node: 'b', reason: 'straggler' }]);
});

test('a slow node backs up the last straggler, but none that a busy fast node could take', () => {
  const driver = new Driver(3, { a: 1, b: 1 }, {}, ['slow']);
  driver.wait(100);
  driver.succeed(driver.started[0]);
  driver.setNodes({ slow: 1 });
  driver.wait(1000);
  expect(driver.started.map(({ node }) => node)).toEqual(['a', 'b', 'a']);
  driver.setNodes({ a: undefined, b: 1 });
  driver.succeed(driver.started.at(-1)!);
  driver.wait(100);
  expect(driver.started.at(-1)).toMatchObject({ task: 1, node: 'slow', reason: 'straggler' });
});

test('nodes that are all slow make no backups for that alone', () => {
  const driver = new Driver(1, { a: 1, b: 1 }, {}, ['a', 'b']);
  driver.wait(1000);
  expect(driver.started).toHaveLength(1);
});

test('no task starts while its input is being made again', () => {
  const driver = new Driver(undefined, { lost: 1 });
  const maple = { kind: 'maple', pieces: [], output: { kind: 'runs' } };
  const juice = { kind: 'juice', partition: { slices: [{ path: localLocator('maple-0', 'runs') }] } };
  driver.add('job', [phaseOf('maple', 1, maple), phaseOf('juice', 2, juice)], { hasLocalRuns: true });
  const tasks = () => driver.running.map(({ id }) => id.task).sort();
  driver.succeed(driver.running[0], { checksum: 'same' });
  driver.setNodes({ lost: undefined, other: 3 });
  expect(tasks()).toEqual(['maple-0']);
  driver.succeed(driver.running[0], { checksum: 'same' });
  expect(tasks()).toEqual(['juice-0', 'juice-1']);
});

test('a free slot goes to the job that holds the fewest, and a removed job gives up its own', () => {
  const driver = new Driver(undefined, { a: 2, b: 2 });
  const jobs = () => driver.running.map(({ id }) => id.job).sort();
  for (const job of ['first', 'second']) driver.add(job, [phaseOf('scan', 20, {})]);
  for (const start of driver.running) driver.succeed(start);
  expect(jobs()).toEqual(['first', 'first', 'second', 'second']);
  driver.running = driver.running.filter(({ id }) => id.job === 'second');
  driver.send({ type: 'remove', job: 'first' });
  expect(jobs()).toEqual(Array(4).fill('second'));
});

test('a job takes no more slots of a node than its limit', () => {
  const driver = new Driver(undefined, { a: 4, b: 1 });
  driver.add('job', [phaseOf('scan', 9, {})], { maxThreads: 2 });
  expect(driver.running.map(({ node }) => node)).toEqual(['a', 'b', 'a']);
});
