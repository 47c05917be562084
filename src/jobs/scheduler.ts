// Decides which task runs where, and what happens when an attempt fails or falls silent. It is a pure state
// machine for one phase of a job: an event and the time go in, and effects come out.

import { formatDuration } from '../base/index.ts';
import { HEARTBEAT_INTERVAL_MS, type TaskFailure } from '../workers/index.ts';

export interface RetryLimits {
  attempts: number;
  /** How long an attempt may go without reading, writing or logging. */
  silenceMs: number;
}

export interface AttemptId {
  /** The task's index in its phase. */
  task: number;
  /** Counted from 1. */
  attempt: number;
}

export type SchedulerEvent =
  | { type: 'nodeJoined'; node: string; slots: number }
  | ({ type: 'heartbeat' } & AttemptId)
  | ({ type: 'succeeded' } & AttemptId)
  | ({ type: 'failed'; failure: TaskFailure } & AttemptId)
  | { type: 'tick' }
  | { type: 'cancel' };

export type Verdict =
  | { state: 'succeeded' }
  | { state: 'cancelled' }
  | ({ state: 'failed'; node: string; failure: TaskFailure } & AttemptId);

export type SchedulerEffect =
  | ({ type: 'start'; node: string } & AttemptId)
  /** The attempt keeps its slot until it is reported as ended. */
  | ({ type: 'kill' } & AttemptId)
  /** This attempt's output and counters are the task's. It comes once for each task. */
  | ({ type: 'commit' } & AttemptId)
  /** The attempt failed, and the task will run again. */
  | ({ type: 'retry'; failure: TaskFailure } & AttemptId)
  /** The last effect. No attempt is running. */
  | { type: 'finish'; verdict: Verdict };

/** The driver sends a tick this often. */
export const TICK_INTERVAL_MS = 100;

/** A longer gap between ticks means that the scheduler itself was stopped, so it blames no one for it. */
const STALL_MS = 2000;

interface Running extends AttemptId {
  node: string;
  heardAtMs: number;
  isKilled: boolean;
}

function timeoutFailure(silenceMs: number, { piece }: TaskFailure): TaskFailure {
  const message =
    `The task did not read, write or log for ${formatDuration(silenceMs)}, and was killed. ` +
    'If it is only slow, raise --task-timeout (0 is none), or have it log now and then.';
  return { remedy: 'retry', message, piece };
}

export class Scheduler {
  readonly #taskCount: number;
  readonly #limits: RetryLimits;
  readonly #freeSlots = new Map<string, number>();
  readonly #running = new Map<number, Running>();
  /** These go before new tasks, so that a job that cannot succeed fails early. */
  readonly #retries: AttemptId[] = [];
  #nextTask = 0;
  #committedCount = 0;
  #lastTickMs: number | undefined;
  #verdict: Verdict | undefined;
  #hasFinished = false;
  #effects: SchedulerEffect[] = [];

  constructor(taskCount: number, limits: RetryLimits) {
    this.#taskCount = taskCount;
    this.#limits = limits;
  }

  step(event: SchedulerEvent, nowMs: number): SchedulerEffect[] {
    this.#effects = [];
    if (this.#hasFinished) return [];
    this.#lastTickMs ??= nowMs;
    this.#apply(event, nowMs);
    if (this.#committedCount === this.#taskCount) this.#verdict ??= { state: 'succeeded' };
    if (this.#verdict === undefined) this.#fillSlots(nowMs);
    else if (this.#running.size === 0) this.#finish(this.#verdict);
    return this.#effects;
  }

  #apply(event: SchedulerEvent, nowMs: number): void {
    if (event.type === 'nodeJoined') return void this.#freeSlots.set(event.node, event.slots);
    if (event.type === 'tick') return this.#killSilent(nowMs);
    if (event.type === 'cancel') return this.#stop({ state: 'cancelled' });
    const running = this.#running.get(event.task);
    if (running?.attempt !== event.attempt) return;
    if (event.type === 'heartbeat') running.heardAtMs = nowMs;
    else this.#end(running, event.type === 'failed' ? event.failure : undefined);
  }

  #end({ task, attempt, node, isKilled }: Running, reported: TaskFailure | undefined): void {
    this.#running.delete(task);
    this.#freeSlots.set(node, (this.#freeSlots.get(node) ?? 0) + 1);
    if (this.#verdict !== undefined) return;
    if (reported === undefined) {
      this.#committedCount++;
      this.#effects.push({ type: 'commit', task, attempt });
      return;
    }
    const failure = isKilled ? timeoutFailure(this.#limits.silenceMs, reported) : reported;
    if (failure.remedy === 'stop' || attempt >= this.#limits.attempts) {
      return this.#stop({ state: 'failed', task, attempt, node, failure });
    }
    this.#retries.push({ task, attempt: attempt + 1 });
    this.#effects.push({ type: 'retry', task, attempt, failure });
  }

  #killSilent(nowMs: number): void {
    const gapMs = nowMs - (this.#lastTickMs ?? nowMs);
    this.#lastTickMs = nowMs;
    for (const running of this.#running.values()) {
      if (gapMs > STALL_MS) running.heardAtMs = Math.min(running.heardAtMs + gapMs, nowMs);
      // Activity just after a heartbeat sends no other.
      if (nowMs - running.heardAtMs > this.#limits.silenceMs + HEARTBEAT_INTERVAL_MS) this.#kill(running);
    }
  }

  #kill(running: Running): void {
    if (!running.isKilled) this.#effects.push({ type: 'kill', task: running.task, attempt: running.attempt });
    running.isKilled = true;
  }

  #stop(verdict: Verdict): void {
    this.#verdict ??= verdict;
    for (const running of this.#running.values()) this.#kill(running);
  }

  #takeNext(): AttemptId | undefined {
    const isNewTaskLeft = this.#nextTask < this.#taskCount;
    return this.#retries.shift() ?? (isNewTaskLeft ? { task: this.#nextTask++, attempt: 1 } : undefined);
  }

  #fillSlots(nowMs: number): void {
    for (const [node, slots] of this.#freeSlots) {
      for (let free = slots; free > 0; free--) {
        const next = this.#takeNext();
        if (next === undefined) return;
        this.#freeSlots.set(node, free - 1);
        this.#running.set(next.task, { ...next, node, heardAtMs: nowMs, isKilled: false });
        this.#effects.push({ type: 'start', node, ...next });
      }
    }
  }

  #finish(verdict: Verdict): void {
    this.#hasFinished = true;
    this.#effects.push({ type: 'finish', verdict });
  }
}
