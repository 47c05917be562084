// Takes one job from its start, or from wherever an earlier master left it, to its end. It is a pure state
// machine over the replicated queue, which it only reads: an event and the time go in, and effects come out.

import { formatCount } from '../../base/index.ts';
import type { JobData } from '../../sdfs/index.ts';
import type { ExecutorStatus, AttemptStatus, InputFormat, ProbedFile } from '../executor/methods.ts';
import type { PhaseProgress } from '../cluster/methods.ts';
import { phaseOfTask } from '../plan.ts';
import { Reputation } from '../scheduling/reputation.ts';
import { Course } from './course.ts';
import { Crew, type Capacity } from './crew.ts';
import { Dispatcher, type Context } from './dispatcher.ts';
import type { ConductorEffect, ConductorEvent } from './effects.ts';
import { PLAN_VERSION, firstOptionsOf, inputsToProbe, jobOptionsOf, layOut } from './layout.ts';
import { Ledger, recordOf, type Live } from './ledger.ts';
import { Places } from './places.ts';
import type { ActiveJob } from './queue/active-job.ts';
import type { AttemptRecord, JobCommand, Layout, TaskCommit } from './queue/records.ts';
import { Roll } from './roll.ts';

/** How long a job waits for executors that neither answer nor fail to. They still get work when they do. */
const ROLL_CALL_MS = 1000;

export interface Appointment {
  job: ActiveJob;
  /** Those that the log has. */
  attempts: readonly AttemptRecord[];
  data: Pick<JobData, 'placesOf'>;
  /** Tells this master's attempts from those of any other. */
  reignName: string;
  /** What earlier jobs have found, which this one adds to. */
  slowNodes?: Set<string>;
  nowMs: number;
}

export class Conductor {
  readonly #context: Context;
  readonly #data: Appointment['data'];
  readonly #sinceMs: number;
  #isRollCall = true;
  #probe: { inputs: number[]; nodes: Capacity[] } | undefined;
  #course: Course | undefined;
  #dispatcher: Dispatcher | undefined;
  /** The commits of the entry that is on its way into the log, if one is. */
  #inFlight: TaskCommit[] | undefined;
  #effects: ConductorEffect[] = [];

  constructor({ job, attempts, data, reignName, slowNodes, nowMs }: Appointment) {
    const emit = (effect: ConductorEffect): void => void this.#effects.push(effect);
    let attemptCount = 0;
    this.#data = data;
    this.#sinceMs = nowMs;
    this.#context = {
      job,
      crew: new Crew(jobOptionsOf(job.spec).threads),
      ledger: new Ledger(attempts, emit),
      reputation: new Reputation(slowNodes),
      lostIds: new Set(),
      nowMs,
      emit,
      newAttemptId: () => `${job.id}.${reignName}.${++attemptCount}`,
    };
  }

  get job(): ActiveJob {
    return this.#context.job;
  }

  progress(): PhaseProgress | undefined {
    return this.#dispatcher?.progress();
  }

  /** The attempts that are running, or that the log has yet to hear of. */
  unlogged(): AttemptRecord[] {
    return this.#context.ledger.unlogged();
  }

  step(event: ConductorEvent, nowMs: number): ConductorEffect[] {
    this.#effects = [];
    this.#context.nowMs = nowMs;
    this.#apply(event);
    if (this.#isRollCall) this.#endRollCall();
    if (!this.#isRollCall && this.#inFlight === undefined) this.#write();
    return this.#effects;
  }

  #apply(event: ConductorEvent): void {
    const { crew, ledger, nowMs } = this.#context;
    switch (event.type) {
      case 'members':
        crew.setMembers(event.members);
        return this.#dispatcher?.crewChanged();
      case 'status':
        return this.#hear(event.node, event.status, event.askedMs);
      case 'unreachable':
        return crew.hear(event.node, null) ? this.#dispatcher?.crewChanged() : undefined;
      case 'started':
      case 'refused': {
        const live = ledger.live.get(event.id);
        if (live) live.confirmedMs = nowMs;
        if (!live || event.type === 'started') return;
        live.outcome = {
          state: 'failed',
          failure: { remedy: event.isFinal ? 'stop' : 'retry', message: event.message },
          log: '',
        };
        return this.#dispatcher?.hear(live, 0);
      }
      case 'probed':
        return this.#layOut(event.formats);
      case 'committed':
        return this.#afterCommit();
      case 'tick':
        return this.#dispatcher?.tick();
    }
  }

  #hear(node: string, status: ExecutorStatus, askedMs: number): void {
    const { crew, ledger } = this.#context;
    if (crew.hear(node, status)) this.#dispatcher?.crewChanged();
    const listedIds = new Set(status.attempts.map(({ attempt: ticket }) => ticket.id));
    for (const live of ledger.liveOn(node)) {
      const isGone = live.confirmedMs < askedMs && !listedIds.has(live.ticket.id);
      if (isGone) this.#dispatcher?.abandon(live, 'lost', 'Its node has restarted.');
    }
    for (const attempt of status.attempts) {
      const live = ledger.live.get(attempt.attempt.id) ?? this.#meet(node, attempt);
      if (live === undefined) continue;
      live.heartbeat = attempt.heartbeat;
      live.outcome ??= attempt.outcome;
      this.#dispatcher?.hear(live, attempt.silentMs);
    }
  }

  /** An attempt that is not live here is an earlier master's, or one whose release did not arrive. */
  #meet(node: string, { attempt: ticket }: AttemptStatus): Live | undefined {
    const { job, crew, ledger, nowMs, emit } = this.#context;
    const { id } = ticket;
    if (ledger.committing.has(id)) return undefined;
    if (!this.#isRollCall || ticket.job !== job.id || ledger.hasEnded(id)) {
      // If it won, its runs stay until the job is over.
      emit({ type: 'release', node, id, isUsed: ledger.hasWon(id) });
      return undefined;
    }
    const address = crew.addressOf(node);
    const live: Live = {
      ticket,
      nodeId: node,
      address,
      phase: phaseOfTask(ticket.task),
      startedMs: nowMs,
      confirmedMs: nowMs,
    };
    ledger.add(live);
    emit({
      type: 'log',
      level: 'info',
      message: `${job.id}: adopted ${ticket.task} (attempt ${ticket.number}) on ${address}.`,
    });
    return live;
  }

  #endRollCall(): void {
    const { job, crew, nowMs, emit } = this.#context;
    const willing = crew.willing();
    if (willing.size === 0 || !(crew.isComplete || nowMs - this.#sinceMs >= ROLL_CALL_MS)) return;
    this.#isRollCall = false;
    if (job.layout?.planVersion === PLAN_VERSION) return this.#follow(false);
    const message = `${job.id}: another release of MapleJuice began it, so it starts again.`;
    if (job.layout) emit({ type: 'log', level: 'info', message });
    const nodes = [...willing.values()];
    const inputs = inputsToProbe(
      job,
      nodes.reduce((total, { threads }) => total + threads, 0),
    );
    this.#probe = { inputs, nodes };
    if (inputs.length === 0) return this.#layOut([]);
    const files = inputs.map((index) => {
      const { fileId, name } = job.sources.inputs[index] as ProbedFile;
      return { fileId, name };
    });
    emit({ type: 'probe', nodes: [...willing.keys()], files, encoding: firstOptionsOf(job.spec).encoding });
  }

  #layOut(found: (InputFormat | null)[]): void {
    const { inputs = [], nodes = [] } = this.#probe ?? {};
    const formats = inputs.flatMap((input, index): Layout['formats'] =>
      found[index] ? [[input, found[index]]] : [],
    );
    this.#commit({
      type: 'jobs.plan',
      job: this.job.id,
      layout: layOut(this.job, nodes, formats, new Places(this.#data)),
    });
  }

  #afterCommit(): void {
    const { job, ledger, emit } = this.#context;
    let isAnyRefused = false;
    for (const { phase, index, attempt } of this.#inFlight ?? []) {
      const isUsed = job.commitsOf(phase).get(index)?.attempt.id === attempt.id;
      ledger.committing.delete(attempt.id);
      emit({ type: 'release', node: attempt.nodeId, id: attempt.id, isUsed });
      isAnyRefused ||= !isUsed;
    }
    this.#inFlight = undefined;
    this.#follow(isAnyRefused || this.#dispatcher?.isWaitingForLog === true);
  }

  /** Catches up with the log. */
  #follow(needsRebuild: boolean): void {
    const { job, emit } = this.#context;
    if (job.layout?.planVersion !== PLAN_VERSION || this.#dispatcher?.failure) return;
    if (this.#course?.revision !== job.revision) {
      const message = `${job.id}: a run came out differently when it was made again, so every juice task starts again.`;
      if (this.#course) emit({ type: 'log', level: 'warn', message });
      this.#course = new Course(job, job.layout);
    }
    this.#course.advance();
    const { current, source } = this.#course;
    if (current === undefined) return void (this.#dispatcher = undefined);
    if (this.#dispatcher?.roll.current === current)
      return needsRebuild ? this.#dispatcher.rebuild() : undefined;
    const { kind, tasks } = current.phase;
    emit({
      type: 'log',
      level: 'info',
      message: `${job.id}: its ${kind} phase has ${formatCount(tasks.length, 'task')}.`,
    });
    this.#dispatcher = new Dispatcher(this.#context, new Roll(current, source, new Places(this.#data)));
    this.#dispatcher.rebuild();
  }

  /** Hands the log whatever is next: the attempts that have ended, or the job's own end. */
  #write(): void {
    const { job, ledger, nowMs } = this.#context;
    if (job.layout?.planVersion !== PLAN_VERSION) return;
    const { commits, attempts } = ledger.take();
    const failure = this.#dispatcher?.failure;
    const isDone = this.#course !== undefined && this.#course.current === undefined;
    if (commits.length > 0 || !(failure ?? isDone)) {
      if (commits.length + attempts.length > 0)
        this.#commit({ type: 'jobs.progress', job: job.id, commits, attempts });
      return;
    }
    const killed = [...ledger.live.values()].map((live) => recordOf(live, 'killed', nowMs));
    const ending = { job: job.id, nowMs, attempts: [...attempts, ...killed] };
    if (failure) return this.#commit({ type: 'jobs.fail', ...ending, ...failure });
    const course = this.#course as Course;
    const totals = course.totals(ledger.retryCount);
    this.#commit({
      type: 'jobs.succeed',
      ...ending,
      revision: course.revision,
      output: course.output(),
      totals,
      keepsReplaced: true,
    });
  }

  #commit(command: JobCommand): void {
    this.#inFlight = command.type === 'jobs.progress' ? command.commits : [];
    this.#context.emit({ type: 'commit', command });
  }
}
