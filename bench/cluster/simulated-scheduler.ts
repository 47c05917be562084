// Runs one phase through the real scheduler on simulated nodes, and measures what the scheduler itself costs.

import { MIB } from '../../src/base/index.ts';
import { SeededRandom } from '../../src/cli/bench/seeded-random.ts';
import type { AttemptKey, SchedulerEvent, TaskEntry } from '../../src/jobs/scheduling/events.ts';
import { Scheduler, TICK_INTERVAL_MS } from '../../src/jobs/scheduling/scheduler.ts';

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

interface Work extends AttemptKey {
  node: string;
  doneShare: number;
  needsMs: number;
}

function randomEntries(count: number, nodes: string[], random: SeededRandom): TaskEntry[] {
  return Array.from({ length: count }, () => {
    const holders = new Set<string>();
    while (holders.size < Math.min(REPLICAS, nodes.length)) holders.add(nodes[random.below(nodes.length)]!);
    return { sizeBytes: TASK_BYTES, holders: [...holders] };
  });
}

export function simulatePhase(scenario: Scenario): PhaseFigures {
  const { tasks, taskMs = 1000, slowdown = 1, cores = Infinity, speculates = true, seed = 1 } = scenario;
  const random = new SeededRandom(seed);
  const nodes = Array.from({ length: scenario.nodes }, (_, index) => `node-${index}`);
  const entries = randomEntries(tasks, nodes, random);
  const figures: PhaseFigures = {
    durationMs: 0,
    attempts: 0,
    localShare: 0,
    schedulerMs: -performance.now(),
  };
  const scheduler = new Scheduler(entries, { attempts: 4, timeoutMs: 600_000, speculates });
  figures.schedulerMs += performance.now();
  const working = new Map<string, Work>();
  let isFinished = false;

  function send(event: SchedulerEvent): void {
    figures.schedulerMs -= performance.now();
    const effects = scheduler.step(event, figures.durationMs);
    figures.schedulerMs += performance.now();
    for (const effect of effects) {
      if (effect.type === 'finish') isFinished = true;
      if (effect.type === 'kill' && working.delete(`${effect.task}.${effect.attempt}`))
        send({ ...effect, type: 'abandoned' });
      if (effect.type !== 'start') continue;
      const { task, attempt, node } = effect;
      const needsMs =
        taskMs * (node === nodes.at(-1) ? slowdown : 1) * (1 + JITTER * (2 * random.fraction() - 1));
      working.set(`${task}.${attempt}`, { task, attempt, node, doneShare: 0, needsMs });
      figures.attempts++;
    }
  }

  send({ type: 'nodes', slots: new Map(nodes.map((node) => [node, 1])) });
  for (let step = 1; !isFinished; step++) {
    const isTick = step % STEPS_PER_TICK === 0;
    const workMs = STEP_MS * Math.min(1, cores / working.size);
    figures.durationMs += STEP_MS;
    for (const [key, work] of [...working]) {
      const { task, attempt, node } = work;
      work.doneShare += workMs / work.needsMs;
      if (work.doneShare >= 1 && working.delete(key)) {
        if (entries[task]?.holders?.includes(node)) figures.localShare += 1 / tasks;
        send({ type: 'succeeded', task, attempt });
      } else if (isTick)
        send({ type: 'progress', task, attempt, silentMs: 0, bytesDone: work.doneShare * TASK_BYTES });
    }
    if (isTick) send({ type: 'tick' });
  }
  return figures;
}

/** A first run warms the code up, which would otherwise count against the smaller task counts. */
export function measureSchedulerCost({ nodes = 200, tasks = 100_000 } = {}): { microsecondsPerTask: number } {
  simulatePhase({ nodes, tasks: 20 * nodes });
  return { microsecondsPerTask: (1000 * simulatePhase({ nodes, tasks }).schedulerMs) / tasks };
}
