// Joins a scheduler to the executors, for one phase of a job: orders go out, and outcomes come in. When runs are
// lost it builds a new scheduler, from the log and the live attempts, just as a new master would.

import type { RunHolder, TaskAssignment } from '../executor/methods.ts';
import { parseLocator } from '../locators.ts';
import type { PhaseProgress } from '../cluster/methods.ts';
import type { FailedAttempt } from '../job-failure.ts';
import type {
  AttemptKey,
  SchedulerEffect,
  SchedulerEvent,
  StartReason,
  TaskEntry,
  Verdict,
} from '../scheduling/events.ts';
import type { Reputation } from '../scheduling/reputation.ts';
import { Scheduler } from '../scheduling/scheduler.ts';
import type { Crew } from './crew.ts';
import type { Emit } from './effects.ts';
import { firstOptionsOf } from './layout.ts';
import type { Ledger, Live } from './ledger.ts';
import type { ActiveJob } from './queue/active-job.ts';
import type { AttemptRecord, TaskCommit } from './queue/records.ts';
import { cutDown, sourcesOf, type Item, type Roll } from './roll.ts';

/** Runs that are made again and again, while no task that reads them finishes, cannot be reached for good. */
const MAX_FRUITLESS_LOSSES = 20;

const REASONS: Record<StartReason, string> = {
  new: '',
  again: '',
  overdue: ', as well, because it is past its time-out',
  straggler: ', as a backup for a straggler',
};

/** What lasts as long as the job and its master. */
export interface Context {
  job: ActiveJob;
  crew: Crew;
  ledger: Ledger;
  reputation: Reputation;
  /** The attempts whose kept runs could not be fetched. */
  lostIds: Set<string>;
  nowMs: number;
  emit: Emit;
  newAttemptId(): string;
}

export class Dispatcher {
  readonly roll: Roll;
  /** Set once the job cannot succeed. */
  failure: { error: string; failed?: FailedAttempt } | undefined;
  readonly #context: Context;
  readonly #revision: number;
  /** There is none while the log has yet to take a commit that `#holdsUp` the phase. */
  #scheduler: Scheduler | undefined;
  /** The live attempts and the last to fail, by `TASK.NUMBER` as the scheduler counts. */
  #attempts = new Map<string, Live>();
  #present = new Set<string>();
  #fruitlessLosses = 0;
  #status: string | undefined;

  constructor(context: Context, roll: Roll) {
    this.#context = context;
    this.#revision = context.job.revision;
    this.roll = roll;
  }

  get isWaitingForLog(): boolean {
    return this.#scheduler === undefined;
  }

  rebuild(): void {
    const { ledger, crew, reputation } = this.#context;
    if (this.failure) return;
    this.#scheduler = undefined;
    if ([...ledger.committing.values()].some((commit) => this.#holdsUp(commit))) return;
    const committing = new Set([...ledger.committing.values()].map(({ attempt }) => attempt.task));
    const entries = this.roll.items.map((item) => this.#entryOf(item, committing));
    this.#scheduler = new Scheduler(entries, this.roll.current.phase.limits, reputation);
    this.#attempts = new Map();
    for (const live of [...ledger.live.values()]) this.#adopt(live);
    const slots = crew.slots();
    this.#present = new Set(slots.keys());
    this.#send({ type: 'nodes', slots });
    for (const live of [...ledger.live.values()]) this.hear(live, 0);
  }

  /** Kept runs come and go with their nodes. */
  crewChanged(): void {
    const slots = this.#context.crew.slots();
    const isSame =
      slots.size === this.#present.size && [...slots.keys()].every((id) => this.#present.has(id));
    if (isSame) this.#send({ type: 'nodes', slots });
    else this.rebuild();
  }

  tick(): void {
    this.#send({ type: 'tick' });
  }

  /** Acts on what has been noted in `live`. */
  hear(live: Live, silentMs: number): void {
    const { outcome, heartbeat, ticket } = live;
    const id = this.#idOf(live);
    if (!this.#context.ledger.live.has(ticket.id)) return;
    if (heartbeat?.status) this.#status = `${ticket.task}: ${heartbeat.status}`;
    if (outcome === undefined)
      this.#send({ type: 'progress', ...id, silentMs, bytesDone: heartbeat?.bytesDone ?? 0 });
    else if (outcome.state === 'succeeded') this.#send({ type: 'succeeded', ...id });
    else if (outcome.state === 'input-lost') this.#loseInput(live, outcome.locator, outcome.message);
    else this.#send({ type: 'failed', ...id, failure: { piece: heartbeat?.piece, ...outcome.failure } });
  }

  abandon(live: Live, state: 'lost' | 'killed', cause?: string): void {
    const { ledger, nowMs } = this.#context;
    if (!ledger.live.has(live.ticket.id)) return;
    ledger.end(live, state, nowMs, cause);
    this.#attempts.delete(this.#keyOf(this.#idOf(live)));
    this.#send({ type: 'abandoned', ...this.#idOf(live) });
  }

  progress(): PhaseProgress {
    const { job, ledger } = this.#context;
    const { number, phase } = this.roll.current;
    const commits = job.commitsOf(number);
    const runningBytes = new Map<number, number>();
    for (const { ticket, heartbeat } of ledger.live.values()) {
      const item = this.roll.get(ticket.task);
      if (item?.leg.number !== number || commits.has(item.index)) continue;
      const bytes = Math.min(heartbeat?.bytesDone ?? 0, item.planned.sizeBytes);
      runningBytes.set(item.index, Math.max(runningBytes.get(item.index) ?? 0, bytes));
    }
    let doneBytes = [...runningBytes.values()].reduce((total, bytes) => total + bytes, 0);
    for (const index of commits.keys()) doneBytes += this.roll.at(index).planned.sizeBytes;
    return {
      kind: phase.kind,
      stage: phase.stage,
      taskCount: phase.tasks.length,
      doneTasks: commits.size,
      runningAttempts: ledger.live.size,
      totalBytes: this.roll.totalBytes,
      doneBytes,
      status: this.#status,
    };
  }

  #adopt(live: Live): void {
    const item = this.roll.get(live.ticket.task);
    const id = this.#idOf(live);
    // Making lost runs again is of use whatever has become of the results that were made from them.
    const isOfUse =
      item && (live.ticket.revision === this.#revision || (item.leg.isKept && this.#commitOf(item)));
    if (!isOfUse || this.#attempts.has(this.#keyOf(id)))
      return this.#context.ledger.end(live, 'killed', this.#context.nowMs);
    this.#attempts.set(this.#keyOf(id), live);
    this.#send({ type: 'adopt', ...id, node: live.nodeId, startedMs: live.startedMs });
  }

  #idOf({ ticket }: Live): AttemptKey {
    return { task: this.roll.positionOf(ticket.task) ?? -1, attempt: ticket.number };
  }

  #keyOf({ task, attempt }: AttemptKey): string {
    return `${task}.${attempt}`;
  }

  #commitOf({ leg, index }: Item): TaskCommit | undefined {
    return this.#context.job.commitsOf(leg.number).get(index);
  }

  /** Finds the attempt that made a task's runs last, whether or not the log has it yet. */
  #makers(): (item: Item) => AttemptRecord | undefined {
    const { committing } = this.#context.ledger;
    const newest = new Map([...committing.values()].map(({ attempt }) => [attempt.task, attempt]));
    return (item) => newest.get(item.planned.id) ?? this.#commitOf(item)?.attempt;
  }

  #isStillKept({ id, nodeId }: AttemptRecord): boolean {
    return this.#context.crew.has(nodeId) && !this.#context.lostIds.has(id);
  }

  /**
   * A task that read changed runs would carry the old revision, and a new master that never got the entry would
   * count it beside those that read the old runs. One that read runs which are gone already could only fail.
   */
  #holdsUp(commit: TaskCommit): boolean {
    const leg = this.roll.get(commit.attempt.task)?.leg;
    const isRead = leg !== undefined && leg.isKept && leg !== this.roll.current;
    return this.#context.job.isRevisedBy(commit) || (isRead && !this.#isStillKept(commit.attempt));
  }

  #entryOf(item: Item, committing: Set<string>): TaskEntry {
    const { ledger } = this.#context;
    const { planned, leg, holders } = item;
    const attempt = this.#commitOf(item)?.attempt;
    const isThere = attempt && (!leg.isKept || this.#isStillKept(attempt));
    return {
      ...ledger.pastOf(planned.id),
      sizeBytes: planned.sizeBytes,
      holders,
      isPrerequisite: leg !== this.roll.current,
      isDone: isThere === true || committing.has(planned.id),
      durationMs: attempt?.endedMs && attempt.endedMs - attempt.startedMs,
    };
  }

  #send(event: SchedulerEvent): void {
    const needless: Live[] = [];
    for (const effect of this.#scheduler?.step(event, this.#context.nowMs) ?? [])
      if (this.#scheduler) this.#perform(effect, needless);
    for (const live of needless) this.abandon(live, 'killed');
  }

  #perform(effect: SchedulerEffect, needless: Live[]): void {
    if (effect.type === 'start') return this.#start(effect);
    if (effect.type === 'finish') return this.#finish(effect.verdict);
    const { ledger, nowMs, emit } = this.#context;
    const live = this.#attempts.get(this.#keyOf(effect)) as Live;
    if (effect.type === 'kill') {
      if (effect.reason === 'needless') needless.push(live);
      else emit({ type: 'kill', node: live.nodeId, id: live.ticket.id });
      return;
    }
    this.#attempts.delete(this.#keyOf(effect));
    if (effect.type === 'retry') return ledger.end(live, 'failed', nowMs, effect.failure.message, true);
    if (effect.type === 'no-room') return ledger.end(live, 'lost', nowMs, effect.failure.message);
    if (effect.type === 'lost') return ledger.end(live, 'lost', nowMs, 'Its node does not answer.');
    const { leg, index } = this.roll.at(effect.task);
    if (leg === this.roll.current) this.#fruitlessLosses = 0;
    const commit = ledger.commit(live, { phase: leg.number, index }, nowMs);
    if (this.#holdsUp(commit)) this.#scheduler = undefined;
  }

  #finish(verdict: Verdict): void {
    if (verdict.state !== 'failed') return;
    const { attempt, failure } = verdict;
    const live = this.#attempts.get(this.#keyOf(verdict)) as Live;
    const { planned } = this.roll.at(verdict.task);
    const log = live.outcome?.state === 'failed' ? live.outcome.log : '';
    this.#context.ledger.end(live, 'failed', this.#context.nowMs, failure.message);
    const failed = cutDown({ phase: live.phase, planned, attempt, node: live.address, failure, log });
    this.failure = { error: failure.message, failed };
  }

  #keepersFor({ planned }: Item): Record<string, RunHolder> {
    const { crew } = this.#context;
    const makerOf = this.#makers();
    const keepers = [...sourcesOf(planned.task)].map((task): [string, RunHolder] => {
      const attempt = makerOf(this.roll.get(task) as Item) as AttemptRecord;
      return [task, { id: attempt.nodeId, address: crew.addressOf(attempt.nodeId), attemptId: attempt.id }];
    });
    return Object.fromEntries(keepers);
  }

  #start({ task, attempt: number, node, reason }: Extract<SchedulerEffect, { type: 'start' }>): void {
    const { job, crew, ledger, reputation, nowMs, emit } = this.#context;
    const item = this.roll.at(task);
    const { planned, leg } = item;
    const { kind, stage } = leg.phase;
    const ticket = {
      id: this.#context.newAttemptId(),
      job: job.id,
      task: planned.id,
      number,
      revision: this.#revision,
    };
    const address = crew.addressOf(node);
    const live = {
      ticket,
      nodeId: node,
      address,
      phase: kind,
      startedMs: nowMs,
      inputBytes: planned.sizeBytes,
      confirmedMs: Infinity,
    };
    ledger.add(live);
    this.#attempts.set(this.#keyOf({ task, attempt: number }), live);
    const order: TaskAssignment = {
      attempt: ticket,
      task: planned.task,
      bundle: job.spec.shipment,
      runHolders: this.#keepersFor(item),
      output: leg.isKept ? 'local' : 'replicated',
      storing: { slowNodeIds: reputation.slowNodes() },
      isLastResort: this.#scheduler?.isLastResort(task, node),
      sniff: kind === 'maple' && stage === 0 ? { encoding: firstOptionsOf(job.spec).encoding } : undefined,
    };
    emit({ type: 'start', node, order });
    const why = this.#commitOf(item) ? ', to make its lost runs again' : REASONS[reason];
    emit({
      type: 'log',
      level: 'info',
      message: `${job.id}: assigned ${planned.id} (attempt ${number}) to ${address}${why}.`,
    });
  }

  /** A node that has lost one run has most likely lost them all, by dying or restarting. */
  #loseInput(live: Live, locator: string, message: string): void {
    const { ledger, lostIds, nowMs } = this.#context;
    const located = parseLocator(locator);
    const source = located.kind === 'local' ? this.roll.get(located.task) : undefined;
    const makerOf = this.#makers();
    const maker = source && makerOf(source);
    // A run that was made after the attempt began is not the one that it missed.
    const isOlder = (attempt: AttemptRecord): boolean => ledger.endedBefore(attempt, live);
    if (maker && isOlder(maker) && !lostIds.has(maker.id)) {
      const makers = this.roll.items.flatMap((item) => makerOf(item) ?? []);
      for (const other of makers) if (other.nodeId === maker.nodeId && isOlder(other)) lostIds.add(other.id);
      this.#fruitlessLosses++;
    }
    ledger.end(live, 'lost', nowMs, message);
    if (!maker || this.#fruitlessLosses > MAX_FRUITLESS_LOSSES)
      this.failure = {
        error: `${live.ticket.task} cannot fetch its input, however often that is made again. ${message}`,
      };
    this.rebuild();
  }
}
