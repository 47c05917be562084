// Drives the scheduler on this machine: it runs a phase's attempts in the pool, each in a scratch folder.

import { copyFileSync, existsSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { OperationError, causeOf } from '../base/index.ts';
import {
  LOG_FILE,
  readTaskLog,
  type Heartbeat,
  type Outcome,
  type Pool,
  type RunningAttempt,
  type TaskResult,
} from '../workers/index.ts';
import { JobFailure } from './job-failure.ts';
import type { JobObserver } from './observer.ts';
import type { Phase, PlannedTask } from './plan.ts';
import type { AttemptKey, SchedulerEffect, SchedulerEvent, Verdict } from './scheduling/events.ts';
import { Scheduler, TICK_INTERVAL_MS } from './scheduling/scheduler.ts';
import type { Scratch } from './scratch.ts';

export interface LocalResources {
  pool: Pool;
  scratch: Scratch;
  observer: JobObserver;
  signal: AbortSignal;
  /** Where to keep each attempt's log, if anywhere. */
  logFolder?: string;
}

export type Committed = Extract<Outcome, { state: 'succeeded' }>;

/** A longer gap between ticks means that this process itself was stopped, so it blames no attempt for it. */
const STALL_MS = 2000;

interface Tracked extends AttemptKey {
  heardAtMs: number;
  folder: string;
  running: RunningAttempt;
  heartbeat?: Heartbeat;
  outcome?: Outcome;
}

class PhaseRun {
  readonly #phase: Phase;
  readonly #resources: LocalResources;
  readonly #onCommit: (task: number, committed: Committed) => void;
  readonly #scheduler: Scheduler;
  /** Each task's latest attempt. */
  readonly #attempts = new Map<number, Tracked>();
  #finish: (verdict: Verdict) => void = () => undefined;
  #ownError: Error | undefined;
  readonly #unfinished = new Set<Tracked>();
  #lastTickMs = performance.now();

  constructor(
    phase: Phase,
    resources: LocalResources,
    onCommit: (task: number, committed: Committed) => void,
  ) {
    this.#phase = phase;
    this.#resources = resources;
    this.#onCommit = onCommit;
    this.#scheduler = new Scheduler(phase.tasks, phase.limits);
  }

  async run(): Promise<void> {
    const { pool, signal } = this.#resources;
    signal.throwIfAborted();
    const cancel = (): void => this.#send({ type: 'cancel' });
    const ticks = setInterval(() => this.#reportSilence(), TICK_INTERVAL_MS);
    signal.addEventListener('abort', cancel);
    const verdict = await new Promise<Verdict>((resolve) => {
      this.#finish = resolve;
      this.#send({ type: 'nodes', slots: new Map([[hostname(), pool.threads]]) });
    });
    clearInterval(ticks);
    signal.removeEventListener('abort', cancel);
    signal.throwIfAborted();
    if (verdict.state === 'failed') {
      const { folder, heartbeat } = this.#tracked(verdict);
      const failure = { ...verdict.failure, piece: verdict.failure.piece ?? heartbeat?.piece };
      throw new JobFailure({
        ...verdict,
        phase: this.#phase.kind,
        planned: this.#planned(verdict),
        failure,
        log: readTaskLog(folder),
      });
    }
    if (this.#ownError !== undefined) throw this.#ownError;
  }

  #planned({ task }: AttemptKey): PlannedTask {
    return this.#phase.tasks[task] as PlannedTask;
  }

  #tracked({ task }: AttemptKey): Tracked {
    return this.#attempts.get(task) as Tracked;
  }

  #reportSilence(): void {
    const nowMs = performance.now();
    const gapMs = nowMs - this.#lastTickMs;
    this.#lastTickMs = nowMs;
    for (const tracked of this.#unfinished) {
      if (gapMs > STALL_MS) tracked.heardAtMs = Math.min(tracked.heardAtMs + gapMs, nowMs);
      const { task, attempt, heardAtMs, heartbeat } = tracked;
      const bytesDone = heartbeat?.bytesDone ?? 0;
      this.#send({ type: 'progress', task, attempt, silentMs: nowMs - heardAtMs, bytesDone });
    }
  }

  #send(event: SchedulerEvent): void {
    for (const effect of this.#scheduler.step(event, performance.now())) this.#perform(effect);
  }

  #perform(effect: SchedulerEffect): void {
    const { observer, scratch } = this.#resources;
    switch (effect.type) {
      case 'start':
        return this.#start(effect);
      case 'kill':
        return this.#tracked(effect).running.cancel();
      case 'commit': {
        const { folder, outcome } = this.#tracked(effect);
        observer.taskSucceeded?.(this.#planned(effect), () => readTaskLog(folder));
        return this.#onCommit(effect.task, outcome as Committed);
      }
      case 'retry':
      case 'no-room':
        observer.attemptFailed?.(this.#planned(effect), effect.attempt, effect.failure);
        return scratch.discard(this.#tracked(effect).folder);
      case 'lost':
        throw new Error('This machine cannot be lost to its own job');
      case 'finish':
        return this.#finish(effect.verdict);
    }
  }

  #start({ task, attempt }: AttemptKey): void {
    const { pool, scratch, observer } = this.#resources;
    const planned = this.#planned({ task, attempt });
    const name = `${planned.id}.${attempt}`;
    const folder = scratch.attemptFolder(name);
    const running = pool.start(planned.task, folder, (heartbeat) => {
      tracked.heartbeat = heartbeat;
      tracked.heardAtMs = performance.now();
      observer.taskProgressed?.(planned, heartbeat);
    });
    const tracked: Tracked = { task, attempt, heardAtMs: performance.now(), folder, running };
    this.#unfinished.add(tracked);
    this.#attempts.set(task, tracked);
    void running.outcome.then((outcome) => {
      tracked.outcome = outcome;
      this.#unfinished.delete(tracked);
      this.#keepLog(folder, name);
      if (outcome.state === 'succeeded') this.#send({ type: 'succeeded', task, attempt });
      else this.#send({ type: 'failed', task, attempt, failure: outcome.failure });
    });
  }

  #keepLog(folder: string, name: string): void {
    const { logFolder } = this.#resources;
    const log = join(folder, LOG_FILE);
    try {
      if (logFolder !== undefined && existsSync(log)) copyFileSync(log, join(logFolder, `${name}.log`));
    } catch (error) {
      this.#ownError ??= new OperationError(
        `Cannot write a log to ${logFolder}: ${causeOf(error)}. Name another --log-dir.`,
      );
      this.#send({ type: 'cancel' });
    }
  }
}

/** Returns each task's result, in order. `onCommit` sees them as they come, in any order. */
export async function runPhase(
  phase: Phase,
  resources: LocalResources,
  onCommit: (task: number, committed: Committed) => void = () => undefined,
): Promise<TaskResult[]> {
  const results: TaskResult[] = [];
  resources.observer.phaseStarted?.(phase);
  await new PhaseRun(phase, resources, (task, committed) => {
    results[task] = committed.result;
    onCommit(task, committed);
  }).run();
  return results;
}
