// The scheduler owns the slots of every node, and shares them among the jobs that are running. It is a pure state
// machine: an event and the time go in, and effects come out. `local.ts` drives it on one machine, and
// `master/manager.ts` on a cluster. No step's cost depends on the number of tasks, unless a node comes or goes.

import type { AttemptBatch } from './attempts.ts';
import type { ExecutorStatus, TaskAssignment } from './executor/methods.ts';
import { JobRun, type JobContext, type JobSetup, type Verdict } from './job-run.ts';
import { WorkerSet, type Capacity, type Worker } from './worker-set.ts';

/** The scheduler needs a `tick` this often. */
export const TICK_INTERVAL_MS = 100;

export type SchedulerEvent =
  | { type: 'add'; job: JobSetup }
  | { type: 'remove'; job: string }
  /** Every live member. One that is left out has lost its attempts. */
  | { type: 'members'; members: readonly Worker[] }
  /** An executor's answer to a question that was sent at `askedMs`. */
  | { type: 'status'; node: string; status: ExecutorStatus; askedMs: number }
  | { type: 'unreachable'; node: string }
  /** The call that assigned the attempt has ended, so the executor lists the attempt from now on if it has it. */
  | { type: 'assigned'; node: string; id: string }
  | { type: 'refused'; node: string; id: string; message: string; isFinal: boolean }
  /** The job's last `plan` or `record` effect has been carried out. */
  | { type: 'recorded'; job: string }
  | { type: 'tick' };

export type SchedulerEffect =
  | { type: 'assign'; node: string; assignment: TaskAssignment }
  /** The attempt keeps its slot until its executor reports its end. */
  | { type: 'kill'; node: string; id: string }
  /** The executor kills the attempt and forgets it. A release that is lost is sent again. */
  | { type: 'release'; node: string; id: string; isUsed: boolean }
  /** The job has no plan yet, and needs one for these nodes. */
  | { type: 'plan'; job: string; nodes: Map<string, Capacity> }
  /** The commits go into the job's `CommitTable`. A job has one `plan` or `record` under way at most. */
  | ({ type: 'record'; job: string } & AttemptBatch)
  /** It is the job's last effect, and none of the job's attempts holds a slot any more. */
  | ({ type: 'end'; job: string; verdict: Verdict } & Pick<AttemptBatch, 'attempts'>)
  | { type: 'log'; level: 'info' | 'warn'; message: string };

export class Scheduler {
  readonly #workers: WorkerSet;
  readonly #context: JobContext;
  readonly #runs = new Map<string, JobRun>();
  #effects: SchedulerEffect[] = [];

  /** `termName` keeps its attempts' ids apart from other masters'. `slowNodes` may outlast the scheduler. */
  constructor(termName: string, slowNodes = new Set<string>()) {
    this.#workers = new WorkerSet(slowNodes);
    const emit = (effect: SchedulerEffect): void => {
      this.#effects.push(effect);
    };
    this.#context = { workers: this.#workers, termName, nowMs: 0, emit };
  }

  /** By job id. */
  get runs(): ReadonlyMap<string, JobRun> {
    return this.#runs;
  }

  step(event: SchedulerEvent, nowMs: number): SchedulerEffect[] {
    this.#effects = [];
    this.#context.nowMs = nowMs;
    this.#apply(event);
    for (const run of this.#runs.values()) run.advance();
    this.#fillSlots();
    return this.#effects;
  }

  #apply(event: SchedulerEvent): void {
    const { nowMs } = this.#context;
    switch (event.type) {
      case 'add':
        this.#runs.set(event.job.id, new JobRun(event.job, this.#context));
        return;
      case 'remove':
        for (const attempt of this.#runs.get(event.job)?.attempts.running.values() ?? [])
          this.#workers.free(attempt, nowMs);
        this.#runs.delete(event.job);
        return;
      case 'members':
        if (this.#workers.setMembers(event.members, nowMs)) this.#workersChanged();
        return;
      case 'unreachable':
        if (this.#workers.setCapacity(event.node, null, nowMs)) this.#workersChanged();
        return;
      case 'status':
        if (this.#workers.setCapacity(event.node, event.status, nowMs)) this.#workersChanged();
        return this.#readStatus(event.node, event.status, event.askedMs);
      case 'assigned':
      case 'refused':
        return this.#confirm(event);
      case 'recorded':
        return this.#runs.get(event.job)?.recorded();
      case 'tick':
        for (const run of this.#runs.values()) run.tick();
    }
  }

  #workersChanged(): void {
    for (const run of this.#runs.values()) run.workersChanged();
  }

  #confirm(event: Extract<SchedulerEvent, { type: 'assigned' | 'refused' }>): void {
    const attempt = this.#workers.attemptsOn(event.node).get(event.id);
    if (attempt === undefined) return;
    attempt.confirmedMs = this.#context.nowMs;
    if (event.type === 'assigned') return;
    const failure = { remedy: event.isFinal ? 'stop' : 'retry', message: event.message } as const;
    attempt.outcome = { state: 'failed', failure, log: '' };
    this.#runs.get(attempt.job)?.update(attempt, 0);
  }

  #readStatus(node: string, status: ExecutorStatus, askedMs: number): void {
    const assigned = this.#workers.attemptsOn(node);
    const listedIds = new Set(status.attempts.map(({ attempt }) => attempt.id));
    for (const attempt of assigned.values()) {
      if (attempt.confirmedMs < askedMs && !listedIds.has(attempt.id))
        this.#runs.get(attempt.job)?.abandon(attempt, 'lost', 'Its node has restarted.');
    }
    for (const { attempt: listed, heartbeat, outcome, silentMs } of status.attempts) {
      const run = this.#runs.get(listed.job);
      if (run === undefined) {
        this.#context.emit({ type: 'release', node, id: listed.id, isUsed: false });
        continue;
      }
      const attempt = assigned.get(listed.id) ?? run.adoptOrRelease(node, listed);
      if (attempt === undefined) continue;
      attempt.heartbeat = heartbeat;
      attempt.outcome ??= outcome;
      run.update(attempt, silentMs);
    }
  }

  /** Offers one slot of each node in turn, so that tasks spread out before any node gets a second. */
  #fillSlots(): void {
    const runs = [...this.#runs.values()].filter((run) => run.wantsSlots);
    if (runs.length === 0) return;
    const workers = this.#workers;
    const idleNodes = workers.idleNodes();
    for (const isSlow of [false, true]) {
      let nodes = idleNodes.filter((node) => workers.slowNodes.has(node) === isSlow);
      while (nodes.length > 0)
        nodes = nodes.filter((node) => this.#offer(node, runs) && workers.isIdle(node));
    }
  }

  /** The job that holds the fewest slots has the first choice. Returns whether any job took the slot. */
  #offer(node: string, runs: JobRun[]): boolean {
    runs.sort((a, b) => a.attempts.running.size - b.attempts.running.size);
    return runs.some((run) => run.startTaskOn(node));
  }
}
