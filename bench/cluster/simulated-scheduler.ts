// Runs one phase through the real scheduler on simulated nodes, and measures what the scheduler itself costs.

import { MIB } from '../../src/base/index.ts';
import { CommitTable } from '../../src/jobs/attempts.ts';
import type { AttemptId, AttemptStatus } from '../../src/jobs/executor/methods.ts';
import type { JobSetup } from '../../src/jobs/job-run.ts';
import type { Plan, PlannedTask } from '../../src/jobs/plan.ts';
import { Scheduler, TICK_INTERVAL_MS, type SchedulerEvent } from '../../src/jobs/scheduler.ts';
import type { MapleTask, Piece, TaskResult } from '../../src/workers/task.ts';
import { SimulatedClock, SimulatedRandom } from '../../test/support/simulation.ts';

const STEPS_PER_TICK = 4;
const STEP_MS = TICK_INTERVAL_MS / STEPS_PER_TICK;
const REPLICAS = 4;
const TASK_BYTES = 16 * MIB;
/** A task takes from this much less than `taskMs` to this much more. */
const JITTER = 0.2;

export interface Scenario {
  /** Each has one thread. */
  nodes: number;
  tasks: number;
  /** What a task takes with a core to itself. */
  taskMs?: number;
  /** How many times slower the last node is. */
  slowdown?: number;
  /** Shared by all nodes. Without it, each has its own. */
  cores?: number;
  speculates?: boolean;
  seed?: number;
}

export interface PhaseFigures {
  /** In simulated time. */
  durationMs: number;
  attempts: number;
  /** Of the attempts that counted, those whose node held their input. */
  localShare: number;
  /** In real time, spent inside the scheduler. */
  schedulerMs: number;
}

interface Work {
  attempt: AttemptId;
  isLocal: boolean;
  doneShare: number;
  needsMs: number;
}

class PhaseSimulation {
  readonly #figures: PhaseFigures = { durationMs: 0, attempts: 0, localShare: 0, schedulerMs: 0 };
  readonly #scenario: Required<Scenario>;
  readonly #clock = new SimulatedClock();
  readonly #random: SimulatedRandom;
  readonly #nodes: string[];
  readonly #scheduler = new Scheduler('1');
  readonly #commits = new CommitTable();
  /** By each task's own list of pieces, which is empty here. */
  readonly #holders = new Map<Piece[], string[]>();
  /** By node. */
  readonly #working = new Map<string, Work>();
  #hasEnded = false;

  constructor(scenario: Scenario) {
    this.#scenario = { taskMs: 1000, slowdown: 1, cores: Infinity, speculates: true, seed: 1, ...scenario };
    this.#random = new SimulatedRandom(this.#scenario.seed);
    this.#nodes = Array.from({ length: scenario.nodes }, (_, index) => `node-${index}`);
  }

  run(): PhaseFigures {
    const job = this.#makeJob();
    const members = this.#nodes.map((id) => ({ id, address: id, state: 'alive' as const, isLeaving: false }));
    this.#send({ type: 'members', members });
    for (const node of this.#nodes) this.#report(node, []);
    this.#send({ type: 'add', job });
    for (let step = 1; !this.#hasEnded; step++) this.#advance(step % STEPS_PER_TICK === 0);
    return { ...this.#figures, durationMs: this.#clock.nowMs };
  }

  #makeJob(): JobSetup {
    const nodes = this.#nodes;
    const tasks = Array.from({ length: this.#scenario.tasks }, (_, index): PlannedTask => {
      const holders = new Set<string>();
      while (holders.size < Math.min(REPLICAS, nodes.length)) holders.add(this.#random.pick(nodes));
      const task = { kind: 'maple', pieces: [] as Piece[], output: { kind: 'lines' } } as MapleTask;
      this.#holders.set(task.pieces, [...holders]);
      return { id: `maple-${index + 1}`, task, sizeBytes: TASK_BYTES };
    });
    const limits = { attempts: 4, timeoutMs: 600_000, speculates: this.#scenario.speculates };
    function* plan(): Plan<TaskResult[]> {
      return yield { kind: 'maple', stage: 0, tasks, limits, isFinal: true };
    }
    return {
      id: 'job',
      commits: this.#commits,
      plan,
      holdersOf: (pieces) => this.#holders.get(pieces) ?? [],
    };
  }

  #advance(isTick: boolean): void {
    const workMs = STEP_MS * Math.min(1, this.#scenario.cores / this.#working.size);
    this.#clock.advance(STEP_MS);
    for (const [node, work] of [...this.#working]) {
      if (this.#working.get(node) !== work) continue;
      const status = { attempt: work.attempt, silentMs: 0 };
      work.doneShare += workMs / work.needsMs;
      if (work.doneShare >= 1) {
        this.#working.delete(node);
        if (work.isLocal) this.#figures.localShare += 1 / this.#scenario.tasks;
        const outcome = {
          state: 'succeeded' as const,
          result: {},
          counters: [],
          localBytes: 0,
          remoteBytes: 0,
        };
        this.#report(node, [{ ...status, hasEnded: true, outcome }]);
      } else if (isTick) {
        this.#report(node, [
          { ...status, hasEnded: false, heartbeat: { bytesDone: work.doneShare * TASK_BYTES } },
        ]);
      }
    }
    if (isTick) this.#send({ type: 'tick' });
  }

  #report(node: string, attempts: AttemptStatus[]): void {
    const status = { cursor: '', threads: 1, memoryBytes: 0, attempts };
    this.#send({ type: 'status', node, status, askedMs: this.#clock.nowMs });
  }

  #send(event: SchedulerEvent): void {
    const startMs = performance.now();
    const effects = this.#scheduler.step(event, this.#clock.nowMs);
    this.#figures.schedulerMs += performance.now() - startMs;
    for (const effect of effects) {
      if (effect.type === 'end') this.#hasEnded = true;
      if (effect.type === 'record') for (const commit of effect.commits) this.#commits.add(commit);
      if (effect.type === 'release' && this.#working.get(effect.node)?.attempt.id === effect.id)
        this.#working.delete(effect.node);
      if (effect.type === 'assign')
        this.#start(effect.node, effect.assignment.attempt, effect.assignment.task as MapleTask);
    }
    if (effects.some(({ type }) => type === 'record')) this.#send({ type: 'recorded', job: 'job' });
  }

  #start(node: string, attempt: AttemptId, { pieces }: MapleTask): void {
    const { taskMs, slowdown } = this.#scenario;
    const needsMs =
      taskMs *
      (node === this.#nodes.at(-1) ? slowdown : 1) *
      (1 + JITTER * (2 * this.#random.fraction() - 1));
    const isLocal = this.#holders.get(pieces)?.includes(node) === true;
    this.#working.set(node, { attempt, isLocal, doneShare: 0, needsMs });
    this.#figures.attempts++;
  }
}

export function simulatePhase(scenario: Scenario): PhaseFigures {
  return new PhaseSimulation(scenario).run();
}

/** A first run warms the code up, which would otherwise count against the smaller task counts. */
export function measureSchedulerCost({ nodes = 200, tasks = 100_000 } = {}): { microsecondsPerTask: number } {
  simulatePhase({ nodes, tasks: 20 * nodes });
  return { microsecondsPerTask: (1000 * simulatePhase({ nodes, tasks }).schedulerMs) / tasks };
}
