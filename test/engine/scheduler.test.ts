// The scheduler's promises hold under any order of events, stale ones included.

import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  Scheduler,
  type AttemptId,
  type SchedulerEffect,
  type SchedulerEvent,
  type Verdict,
} from '../../src/jobs/scheduler.ts';

const LIMITS = { attempts: 3, silenceMs: 1000 };
const RETRY = { remedy: 'retry', message: 'it failed' } as const;

/** Plays the driver, and checks each effect against what came before it. */
class Driver {
  readonly started: AttemptId[] = [];
  readonly running = new Map<number, AttemptId & { node: string }>();
  readonly committed = new Set<number>();
  readonly killed: AttemptId[] = [];
  verdict: Verdict | undefined;
  nowMs = 0;
  readonly #scheduler: Scheduler;
  readonly #slots = new Map<string, number>();

  constructor(taskCount: number) {
    this.#scheduler = new Scheduler(taskCount, LIMITS);
  }

  send(event: SchedulerEvent): void {
    if (event.type === 'nodeJoined') this.#slots.set(event.node, event.slots);
    const isEnd = event.type === 'succeeded' || event.type === 'failed';
    const isCurrent = isEnd && this.running.get(event.task)?.attempt === event.attempt;
    if (isCurrent) this.running.delete(event.task);
    for (const effect of this.#scheduler.step(event, this.nowMs)) {
      expect(this.verdict).toBeUndefined();
      if (effect.type === 'commit') {
        expect(isCurrent).toBe(true);
        expect(event).toEqual({ ...effect, type: 'succeeded' });
      }
      this.#perform(effect);
    }
  }

  wait(ms: number, stepMs = 100): void {
    for (const endMs = this.nowMs + ms; this.nowMs < endMs; this.send({ type: 'tick' })) this.nowMs += stepMs;
  }

  #perform(effect: SchedulerEffect): void {
    if (effect.type === 'finish') {
      expect(this.running.size).toBe(0);
      this.verdict = effect.verdict;
      return;
    }
    const { task, attempt } = effect;
    expect(this.committed.has(task)).toBe(false);
    expect(this.running.has(task)).toBe(effect.type === 'kill');
    if (effect.type === 'commit') this.committed.add(task);
    if (effect.type === 'kill') this.killed.push({ task, attempt });
    if (effect.type !== 'start') return;
    expect(attempt).toBe(this.started.filter((earlier) => earlier.task === task).length + 1);
    expect(attempt).toBeLessThanOrEqual(LIMITS.attempts);
    this.started.push({ task, attempt });
    this.running.set(task, effect);
    const load = [...this.running.values()].filter(({ node }) => node === effect.node).length;
    expect(load).toBeLessThanOrEqual(this.#slots.get(effect.node)!);
  }
}

test('each task commits once, within its slots and attempts, and the phase always ends', () => {
  const kinds = ['succeeded', 'failed', 'failed', 'heartbeat', 'wait', 'join'] as const;
  const steps = fc.array(fc.tuple(fc.constantFrom(...kinds), fc.nat(5)), { size: 'medium' });
  fc.assert(
    fc.property(fc.nat(12), steps, fc.boolean(), (taskCount, script, cancels) => {
      const driver = new Driver(taskCount);
      driver.send({ type: 'nodeJoined', node: 'first', slots: 2 });
      for (const [index, [type, choice]] of script.entries()) {
        const id = driver.started.at(-1 - choice);
        if (type === 'wait') driver.wait(choice * 300);
        else if (type === 'join') driver.send({ type: 'nodeJoined', node: `node ${index}`, slots: choice });
        else if (id) driver.send(type === 'failed' ? { type, ...id, failure: RETRY } : { type, ...id });
      }
      if (cancels) driver.send({ type: 'cancel' });
      for (const { task, attempt } of driver.running.values())
        driver.send({ type: 'succeeded', task, attempt });
      const { verdict } = driver;
      expect(verdict).toBeDefined();
      expect(verdict?.state === 'succeeded').toBe(driver.committed.size === taskCount);
      if (verdict?.state === 'failed') expect(verdict.attempt).toBe(LIMITS.attempts);
      if (verdict?.state === 'cancelled') expect(cancels).toBe(true);
    }),
    { seed: 11, numRuns: 300 },
  );
});

function twoRunning(): Driver {
  const driver = new Driver(2);
  driver.send({ type: 'nodeJoined', node: 'only', slots: 2 });
  return driver;
}

test('only a silent attempt is killed', () => {
  const driver = twoRunning();
  driver.wait(900);
  driver.send({ type: 'heartbeat', task: 0, attempt: 1 });
  driver.wait(900);
  expect(driver.killed).toEqual([{ task: 1, attempt: 1 }]);
});

test('no attempt is blamed for the time that the scheduler was stopped', () => {
  const driver = twoRunning();
  driver.wait(60_000, 60_000);
  expect(driver.killed).toEqual([]);
});

test('a failure that cannot be mended ends the others, and is not retried', () => {
  const driver = twoRunning();
  driver.send({ type: 'failed', task: 0, attempt: 1, failure: { remedy: 'stop', message: 'bad input' } });
  expect(driver.killed).toEqual([{ task: 1, attempt: 1 }]);
  driver.send({ type: 'failed', task: 1, attempt: 1, failure: RETRY });
  expect(driver.verdict).toMatchObject({ state: 'failed', task: 0, failure: { message: 'bad input' } });
});
