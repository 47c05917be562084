// The scheduler's promises hold under any order of events, stale ones included.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import type {
  AttemptKey,
  RetryLimits,
  SchedulerEffect,
  SchedulerEvent,
  TaskEntry,
  Verdict,
} from '../../src/jobs/scheduling/events.ts';
import { Reputation } from '../../src/jobs/scheduling/reputation.ts';
import { Scheduler } from '../../src/jobs/scheduling/scheduler.ts';

const LIMITS = { attempts: 3, timeoutMs: 10_000, speculates: true };
const RETRY = { remedy: 'retry', message: 'it failed' } as const;

type Start = Extract<SchedulerEffect, { type: 'start' }>;

/** Plays the driver, and checks each effect against what came before it. */
class Driver {
  readonly started: Start[] = [];
  running: Start[] = [];
  readonly committed = new Set<number>();
  readonly killed: AttemptKey[] = [];
  readonly failures: number[] = [];
  readonly slots = new Map<string, number>();
  verdict: Verdict | undefined;
  nowMs = 0;
  readonly #scheduler: Scheduler;

  constructor(
    tasks: number | TaskEntry[],
    slots: Record<string, number>,
    limits: Partial<RetryLimits> = {},
    slowNodes: string[] = [],
  ) {
    const entries = typeof tasks === 'number' ? Array(tasks).fill({ sizeBytes: 100 }) : tasks;
    this.#scheduler = new Scheduler(entries, { ...LIMITS, ...limits }, new Reputation(new Set(slowNodes)));
    this.setNodes(slots);
  }

  setNodes(changes: Record<string, number | undefined>): void {
    for (const [node, slots] of Object.entries(changes)) {
      if (slots === undefined) this.slots.delete(node);
      else this.slots.set(node, slots);
    }
    this.send({ type: 'nodes', slots: new Map(this.slots) });
  }

  send(event: SchedulerEvent): void {
    const isEnd = event.type === 'succeeded' || event.type === 'failed' || event.type === 'abandoned';
    const wasRunning = isEnd && this.#remove(event) !== undefined;
    const effects = this.#scheduler.step(event, this.nowMs);
    const isExcused = effects.some(({ type }) => type === 'no-room');
    if (wasRunning && event.type === 'failed' && !isExcused) this.failures.push(event.task);
    for (const effect of effects) {
      expect(this.verdict).toBeUndefined();
      if (effect.type === 'commit')
        expect([wasRunning, event]).toEqual([true, { ...effect, type: 'succeeded' }]);
      this.#perform(effect);
    }
  }

  succeed({ task, attempt }: AttemptKey): void {
    this.send({ type: 'succeeded', task, attempt });
  }

  fail({ task, attempt }: AttemptKey): void {
    this.send({ type: 'failed', task, attempt, failure: RETRY });
  }

  fillDisk({ task, attempt }: AttemptKey, hasMadeRoom = false): void {
    this.send({ type: 'failed', task, attempt, failure: { ...RETRY, isDiskFull: true, hasMadeRoom } });
  }

  wait(ms: number): void {
    for (const endMs = this.nowMs + ms; this.nowMs < endMs; this.send({ type: 'tick' })) this.nowMs += 100;
  }

  #remove({ task, attempt }: AttemptKey): Start | undefined {
    const found = this.running.find((other) => other.task === task && other.attempt === attempt);
    this.running = this.running.filter((other) => other !== found);
    return found;
  }

  #perform(effect: SchedulerEffect): void {
    if (effect.type === 'finish') {
      expect(this.running).toEqual([]);
      this.verdict = effect.verdict;
      return;
    }
    const { task, attempt } = effect;
    if (effect.type === 'kill') return void this.killed.push({ task, attempt });
    if (effect.type === 'lost') return expect(this.slots.has(this.#remove(effect)!.node)).toBe(false);
    expect(this.committed.has(task)).toBe(false);
    if (effect.type === 'commit') this.committed.add(task);
    if (effect.type !== 'start') return;
    const onNode = this.running.filter(({ node }) => node === effect.node);
    expect(attempt).toBe(this.started.filter((earlier) => earlier.task === task).length + 1);
    expect(this.failures.filter((failed) => failed === task).length).toBeLessThan(LIMITS.attempts);
    expect(onNode.length).toBeLessThan(this.slots.get(effect.node)!);
    expect(onNode.map((other) => other.task)).not.toContain(task);
    this.started.push(effect);
    this.running.push(effect);
  }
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
    fc.property(fc.nat(12), steps, fc.boolean(), (taskCount, script, cancels) => {
      const driver = new Driver(taskCount, { n0: 2, n1: 1 });
      for (const [type, choice, slots] of script) {
        const { task, attempt } = driver.started.at(-1 - choice) ?? { task: 0, attempt: 9 };
        if (type === 'wait') driver.wait(choice * 1000);
        else if (type === 'resize') driver.setNodes({ [`n${choice}`]: slots });
        else if (type === 'lose') driver.setNodes({ [`n${choice}`]: undefined });
        else if (type === 'failed') driver.fail({ task, attempt });
        else if (type === 'full') driver.fillDisk({ task, attempt }, slots === 0);
        else driver.send({ type, task, attempt });
      }
      driver.setNodes({ last: 1 });
      if (cancels) driver.send({ type: 'cancel' });
      while (driver.running[0]) driver.succeed(driver.running[0]);
      const { verdict } = driver;
      expect(verdict).toBeDefined();
      expect(verdict?.state === 'succeeded').toBe(driver.committed.size === taskCount);
      if (verdict?.state === 'failed')
        expect(driver.failures.filter((task) => task === verdict.task).length).toBeGreaterThanOrEqual(
          LIMITS.attempts,
        );
      if (verdict?.state === 'cancelled') expect(cancels).toBe(true);
    }),
    { seed: 11, numRuns: 300 },
  );
});

test('a full node costs no attempt, and gets no more tasks', () => {
  const driver = new Driver(6, { full: 1, roomy: 1 }, { attempts: 1 });
  driver.fillDisk(driver.running.find(({ node }) => node === 'full')!);
  while (driver.running[0]) driver.succeed(driver.running[0]);
  expect(driver.verdict).toEqual({ state: 'succeeded' });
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
  driver.send({ type: 'progress', task: 0, attempt: 1, silentMs: 9000, bytesDone: 0 });
  driver.send({ type: 'progress', task: 1, attempt: 1, silentMs: 11_000, bytesDone: 0 });
  expect(driver.killed).toEqual([{ task: 1, attempt: 1 }]);
});

test('a failure that cannot be mended ends the others, and is not retried', () => {
  const driver = new Driver(2, { only: 2 });
  driver.send({ type: 'failed', task: 0, attempt: 1, failure: { remedy: 'stop', message: 'bad input' } });
  expect(driver.killed).toEqual([{ task: 1, attempt: 1 }]);
  driver.fail({ task: 1, attempt: 1 });
  expect(driver.verdict).toMatchObject({ state: 'failed', task: 0, failure: { message: 'bad input' } });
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
  expect(driver.verdict).toEqual({ state: 'succeeded' });
  expect(driver.failures).toHaveLength(3);
});

test('a program that fails everywhere fails its job', () => {
  const driver = new Driver(50, { a: 2, b: 2, c: 2 });
  while (driver.running[0]) driver.fail(driver.running[0]);
  expect(driver.verdict).toMatchObject({ state: 'failed', attempt: LIMITS.attempts });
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
    expect(driver.verdict).toEqual({ state: 'succeeded' });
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
  const driver = new Driver([{ sizeBytes: 1 }, { sizeBytes: 1, isPrerequisite: true }], { a: 2 });
  expect(driver.running).toMatchObject([{ task: 1 }]);
  driver.succeed({ task: 1, attempt: 1 });
  expect(driver.running).toMatchObject([{ task: 0 }]);
});
