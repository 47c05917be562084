// Decides which task runs where, and what happens when an attempt fails, lags or is lost. It is a pure state
// machine for one phase of a job: an event and the time go in, and effects come out. No step's cost depends on
// the number of tasks.

import { MIB, formatDuration } from '../../base/index.ts';
import { HEARTBEAT_INTERVAL_MS, type TaskFailure } from '../../workers/index.ts';
import { Backlog } from './backlog.ts';
import type {
  AttemptKey,
  RetryLimits,
  SchedulerEffect,
  SchedulerEvent,
  StartReason,
  TaskEntry,
  Verdict,
} from './events.ts';
import { Pace } from './pace.ts';
import { Reputation } from './reputation.ts';
import { Slots } from './slots.ts';

/** The driver sends a tick this often. */
export const TICK_INTERVAL_MS = 100;

/** How long a slot stays free so that one of the last tasks can run where its input is. */
const LOCALITY_WAIT_MS_PER_BYTE = 125 / MIB;
const MAX_LOCALITY_WAIT_MS = 3000;

/** A node whose attempt is beaten after this many times the winner's duration counts as slow. */
const OVERTAKEN_FACTOR = 2;

/** A backup may straggle too, and get one of its own. */
const MAX_RACERS = 3;

/** A task's room doubles each time that it is made, so this many reach any disk's size. */
const MAX_ROOM_MADE = 20;

interface Running extends AttemptKey {
  node: string;
  startedMs: number;
  bytesDone: number;
  killedAs?: 'silent' | 'needless';
}

interface TaskState {
  entry: TaskEntry;
  isDone: boolean;
  lastAttempt: number;
  failedOn: readonly string[];
  /** The nodes whose disks had no room for it. */
  fullOn: readonly string[];
  roomMadeCount: number;
  running: Running[];
}

function timeoutFailure(timeoutMs: number, { piece, stdoutHolders }: TaskFailure): TaskFailure {
  if (stdoutHolders !== undefined) {
    const message =
      `The program exited, but ${stdoutHolders} kept its stdout open and wrote nothing for ${formatDuration(timeoutMs)}. ` +
      'Start a background process with >/dev/null, or end it. If it is only slow, raise --task-timeout.';
    return { remedy: 'retry', message, piece };
  }
  const message =
    `The task did not read, write or log for ${formatDuration(timeoutMs)}, and was killed. ` +
    'If it is only slow, raise --task-timeout (0 is none), or have it log now and then.';
  return { remedy: 'retry', message, piece };
}

function findTask(queue: Map<number, StartReason>, suits: (task: number) => boolean): number | undefined {
  for (const task of queue.keys()) if (suits(task)) return task;
  return undefined;
}

export class Scheduler {
  readonly #tasks: TaskState[];
  readonly #limits: RetryLimits;
  readonly #reputation: Reputation;
  readonly #slots: Slots;
  readonly #pace = new Pace();
  /** A slow node's time says little of what is usual, so it counts only while there is no other. */
  readonly #slowPace = new Pace();
  readonly #running = new Set<Running>();
  readonly #prerequisites: Backlog;
  readonly #backlog: Backlog;
  /** These go before new tasks, so that a job that cannot succeed fails early, and stuck slots come free. */
  readonly #urgent = new Map<number, StartReason>();
  /** These take only slots that nothing else wants. */
  readonly #backups = new Map<number, StartReason>();
  readonly #open = { prerequisites: 0, others: 0 };
  #verdict: Verdict | undefined;
  #hasFinished = false;
  #nowMs = 0;
  #effects: SchedulerEffect[] = [];

  constructor(entries: readonly TaskEntry[], limits: RetryLimits, reputation = new Reputation()) {
    this.#limits = limits;
    this.#reputation = reputation;
    this.#slots = new Slots(reputation);
    this.#prerequisites = new Backlog(entries);
    this.#backlog = new Backlog(entries);
    this.#tasks = entries.map((entry, task): TaskState => {
      const { isDone = false, lastAttempt = 0, failedOn = [], isPrerequisite, durationMs } = entry;
      if (durationMs !== undefined && !isPrerequisite) this.#pace.add(durationMs, entry.sizeBytes);
      if (!isDone) this.#open[isPrerequisite ? 'prerequisites' : 'others']++;
      if (!isDone && failedOn.length > 0) this.#urgent.set(task, 'again');
      else if (!isDone) (isPrerequisite ? this.#prerequisites : this.#backlog).add(task);
      return { entry, isDone, lastAttempt, failedOn, fullOn: [], roomMadeCount: 0, running: [] };
    });
  }

  step(event: SchedulerEvent, nowMs: number): SchedulerEffect[] {
    if (this.#hasFinished) return [];
    this.#effects = [];
    this.#nowMs = nowMs;
    this.#apply(event);
    if (event.type === 'adopt' || event.type === 'progress') return this.#effects;
    if (this.#open.others === 0) this.#stop({ state: 'succeeded' });
    if (this.#verdict === undefined) this.#fillSlots();
    else if (this.#running.size === 0) {
      this.#hasFinished = true;
      this.#effects.push({ type: 'finish', verdict: this.#verdict });
    }
    return this.#effects;
  }

  /** Whether every other node's disk has been too full for the task. */
  isLastResort(task: number, node: string): boolean {
    const { fullOn } = this.#task(task);
    return this.#slots.willing.every((other) => other === node || fullOn.includes(other));
  }

  #task(task: number): TaskState {
    return this.#tasks[task] as TaskState;
  }

  #apply(event: SchedulerEvent): void {
    if (event.type === 'nodes') return this.#setNodes(event.slots);
    if (event.type === 'tick') return this.#findLaggards();
    if (event.type === 'cancel') return this.#stop({ state: 'cancelled' });
    if (event.type === 'adopt') return this.#track(event, event.node, event.startedMs);
    const running = this.#tasks[event.task]?.running.find(({ attempt }) => attempt === event.attempt);
    if (running === undefined) return;
    if (event.type === 'progress') {
      running.bytesDone = event.bytesDone;
      // Activity just after a heartbeat sends no other.
      if (event.silentMs > this.#limits.timeoutMs + HEARTBEAT_INTERVAL_MS) this.#kill(running, 'silent');
      return;
    }
    this.#untrack(running);
    if (this.#verdict !== undefined || this.#task(event.task).isDone) return;
    if (event.type === 'succeeded') this.#commit(running);
    if (event.type === 'failed') this.#fail(running, event.failure);
  }

  #setNodes(slots: ReadonlyMap<string, number>): void {
    this.#slots.review(this.#nowMs, slots);
    for (const running of this.#running) {
      if (slots.has(running.node)) continue;
      this.#untrack(running);
      this.#effects.push({ type: 'lost', task: running.task, attempt: running.attempt });
    }
  }

  #track({ task, attempt }: AttemptKey, node: string, startedMs: number): void {
    const state = this.#task(task);
    const running = { task, attempt, node, startedMs, bytesDone: 0 };
    state.lastAttempt = Math.max(state.lastAttempt, attempt);
    state.running.push(running);
    this.#running.add(running);
    this.#slots.occupy(node, 1, this.#nowMs);
    this.#unqueue(task);
    if (state.isDone) this.#kill(running, 'needless');
  }

  #untrack(running: Running): void {
    const state = this.#task(running.task);
    state.running = state.running.filter((other) => other !== running);
    this.#running.delete(running);
    this.#slots.occupy(running.node, -1, this.#nowMs);
    this.#unqueue(running.task);
    if (!state.isDone && state.running.length === 0) this.#urgent.set(running.task, 'again');
  }

  #unqueue(task: number): void {
    this.#prerequisites.remove(task);
    this.#backlog.remove(task);
    this.#urgent.delete(task);
    this.#backups.delete(task);
  }

  #commit({ task, attempt, node, startedMs }: Running): void {
    const state = this.#task(task);
    const { isPrerequisite, sizeBytes } = state.entry;
    const durationMs = this.#nowMs - startedMs;
    state.isDone = true;
    this.#open[isPrerequisite ? 'prerequisites' : 'others']--;
    this.#unqueue(task);
    const pace = this.#reputation.isSlow(node) ? this.#slowPace : this.#pace;
    if (!isPrerequisite) pace.add(durationMs, sizeBytes);
    this.#reputation.succeeded(node);
    this.#effects.push({ type: 'commit', task, attempt });
    for (const loser of state.running) {
      const isOvertaken = this.#nowMs - loser.startedMs > OVERTAKEN_FACTOR * durationMs;
      if (isOvertaken) this.#reputation.wasOvertaken(loser.node);
      this.#kill(loser, 'needless');
    }
  }

  #fail({ task, attempt, node, killedAs }: Running, reported: TaskFailure): void {
    const state = this.#task(task);
    const failure = killedAs === 'silent' ? timeoutFailure(this.#limits.timeoutMs, reported) : reported;
    if (failure.isDiskFull && failure.remedy === 'retry' && this.#excuseFullDisk(task, node, failure)) {
      this.#effects.push({ type: 'no-room', task, attempt, failure });
      return;
    }
    state.failedOn = [...state.failedOn, node];
    if (failure.remedy === 'stop' || state.failedOn.length >= this.#limits.attempts) {
      return this.#stop({ state: 'failed', task, attempt, node, failure });
    }
    this.#reputation.failed(node, this.#nowMs);
    this.#slots.review(this.#nowMs);
    this.#effects.push({ type: 'retry', task, attempt, failure });
  }

  /** Whether the failure costs no attempt. A task that has filled every node's disk is at fault itself. */
  #excuseFullDisk(task: number, node: string, { hasMadeRoom }: TaskFailure): boolean {
    const state = this.#task(task);
    const mayFitNow = hasMadeRoom === true && ++state.roomMadeCount <= MAX_ROOM_MADE;
    const others = state.fullOn.filter((other) => other !== node);
    state.fullOn = mayFitNow ? others : [...others, node];
    if (mayFitNow) this.#reputation.roomWasMade();
    else this.#reputation.wasFull(node, this.#nowMs);
    this.#slots.review(this.#nowMs);
    return mayFitNow || !this.isLastResort(task, node);
  }

  #kill(running: Running, reason: 'silent' | 'needless'): void {
    if (running.killedAs === reason || running.killedAs === 'needless') return;
    running.killedAs = reason;
    this.#effects.push({ type: 'kill', task: running.task, attempt: running.attempt, reason });
  }

  #stop(verdict: Verdict): void {
    this.#verdict ??= verdict;
    for (const running of this.#running) this.#kill(running, 'needless');
  }

  #findLaggards(): void {
    this.#slots.review(this.#nowMs);
    this.#backups.clear();
    const pace = this.#pace.isKnown ? this.#pace : this.#slowPace;
    const hasFastNode = this.#fastNodes().length > 0;
    for (const { task, attempt, node, startedMs, bytesDone } of this.#running) {
      const { running, isDone, entry } = this.#task(task);
      if (isDone || running.at(-1)?.attempt !== attempt) continue;
      const elapsedMs = this.#nowMs - startedMs;
      const isAlone = running.length === 1;
      if (elapsedMs > this.#limits.timeoutMs) (isAlone ? this.#urgent : this.#backups).set(task, 'overdue');
      else if (this.#limits.speculates && running.length < MAX_RACERS && !entry.isPrerequisite) {
        const lags = pace.isStraggler(elapsedMs, bytesDone, entry.sizeBytes);
        if (lags || (isAlone && hasFastNode && this.#reputation.isSlow(node)))
          this.#backups.set(task, 'straggler');
      }
    }
  }

  #fillSlots(): void {
    const backlog = this.#open.prerequisites > 0 ? this.#prerequisites : this.#backlog;
    const offer = (choose: (node: string) => number | undefined): void =>
      this.#slots.offer((node) => {
        const task = choose(node);
        if (task !== undefined) this.#start(task, node);
        return task !== undefined;
      });
    if (this.#urgent.size > 0) offer((node) => findTask(this.#urgent, (task) => this.#suits(task, node)));
    if (backlog.size > 0) offer((node) => this.#newTaskFor(node, backlog));
    if (backlog.size > 0 || this.#backups.size === 0) return;
    offer((node) => findTask(this.#backups, (task) => this.#suitsBackup(task, node)));
  }

  #fastNodes(): string[] {
    return [...this.#slots.usable].filter((node) => !this.#reputation.isSlow(node));
  }

  /** A straggler waits for a fast node, if there is one that could take it. */
  #suitsBackup(task: number, node: string): boolean {
    if (!this.#suits(task, node)) return false;
    if (this.#backups.get(task) === 'overdue' || !this.#reputation.isSlow(node)) return true;
    return !this.#fastNodes().some((other) => this.#suits(task, other));
  }

  /**
   * A task goes back to a node on which it failed only when it has failed as often on all the others, and to one
   * that was full only when all the others were full too.
   */
  #suits(task: number, node: string): boolean {
    const { entry, running, failedOn, fullOn } = this.#task(task);
    if (this.#open.prerequisites > 0 && !entry.isPrerequisite) return false;
    if (running.some((other) => other.node === node)) return false;
    const mayHaveRoom = (candidate: string): boolean =>
      !fullOn.includes(candidate) || this.isLastResort(task, candidate);
    if (!mayHaveRoom(node)) return false;
    const failuresOn = (candidate: string): number => failedOn.filter((other) => other === candidate).length;
    const failures = failuresOn(node);
    if (failures === 0) return true;
    return [...this.#slots.usable].filter(mayHaveRoom).every((other) => failuresOn(other) >= failures);
  }

  #newTaskFor(node: string, backlog: Backlog): number | undefined {
    const own = backlog.bestHeldBy(node);
    const task = own ?? backlog.first();
    if (task === undefined || task === own || backlog.size > this.#slots.total) return task;
    const { holders = [], sizeBytes } = this.#task(task).entry;
    const waitMs = Math.min(Math.floor(sizeBytes * LOCALITY_WAIT_MS_PER_BYTE), MAX_LOCALITY_WAIT_MS);
    const isWorthWaiting = holders.some((holder) => this.#slots.usable.has(holder));
    return isWorthWaiting && this.#slots.idleMs(node, this.#nowMs) < waitMs ? undefined : task;
  }

  #start(task: number, node: string): void {
    const reason = this.#urgent.get(task) ?? this.#backups.get(task) ?? 'new';
    const attempt = this.#task(task).lastAttempt + 1;
    this.#track({ task, attempt }, node, this.#nowMs);
    this.#effects.push({ type: 'start', task, attempt, node, reason });
  }
}
