// Takes one attempt through its three steps: the task I/O prepares it, the pool runs it, the task I/O finishes it.

import { isAbsolute } from 'node:path';
import { MessageChannel } from 'node:worker_threads';
import { formatDuration, type Log } from '../../base/index.ts';
import {
  MAX_TASK_MEMORY_BYTES,
  MIN_TASK_MEMORY_BYTES,
  toFailure,
  type Heartbeat,
  type Outcome,
  type Pool,
  type RunningAttempt,
  type Task,
} from '../../workers/index.ts';
import type { AttemptOutcome, AttemptStatus, TaskAssignment, AttemptId } from './methods.ts';
import { parseLocator } from '../locators.ts';
import type { TaskIoLink } from './task-io-link.ts';
import { addToTally, type Tally } from './tally.ts';
import type { WarmPool } from './warm-pool.ts';

export interface AttemptHost {
  address: string;
  /** The buffer budget of one thread. */
  taskMemoryBytes: number;
  taskIo: TaskIoLink;
  pool: WarmPool;
  log: Log;
  tally: Tally;
}

function adapt({ task, sniff }: TaskAssignment, shippedFolder: string, host: AttemptHost): Task {
  if (task.kind === 'ranges') return task;
  if (task.kind === 'describe') return { ...task, settings: { ...task.settings, shippedFolder } };
  const allowedBytes = Math.min(task.settings.memoryBytes, host.taskMemoryBytes, MAX_TASK_MEMORY_BYTES);
  const memoryBytes = Math.max(allowedBytes, MIN_TASK_MEMORY_BYTES);
  const settings = { ...task.settings, shippedFolder, memoryBytes, node: host.address };
  return task.kind === 'maple' ? { ...task, settings, sniff } : { ...task, settings };
}

/** A fault that would stop a local run may be only this node's, or that of the node that kept the input. */
function judge(outcome: AttemptOutcome, address: string): AttemptOutcome {
  if (outcome.state !== 'failed') return outcome;
  const { badInput, ...failure } = outcome.failure;
  const { isDiskFull } = failure;
  if (badInput !== undefined && !isAbsolute(badInput) && parseLocator(badInput).kind === 'local')
    return { state: 'input-lost', locator: badInput, message: failure.message };
  if (isDiskFull)
    failure.message = `The disk for temporary files on ${address} is full. Free some space there, or start that node with another --tmp.`;
  if (isDiskFull || badInput !== undefined) failure.remedy = 'retry';
  return { ...outcome, failure };
}

export class NodeAttempt {
  readonly id: AttemptId;
  /** Never rejects. By the time it settles, the attempt's programs are gone. */
  readonly outcome: Promise<AttemptOutcome>;
  readonly #host: AttemptHost;
  readonly #startedMs = performance.now();
  #running: RunningAttempt | undefined;
  #heartbeat: Heartbeat | undefined;
  /** Set only while the task has a thread. */
  #heardMs: number | undefined;
  #isKilled = false;
  #hasEnded = false;

  constructor(order: TaskAssignment, host: AttemptHost) {
    this.id = order.attempt;
    this.#host = host;
    this.outcome = this.#run(order);
  }

  get ageMs(): number {
    return performance.now() - this.#startedMs;
  }

  get progress(): Pick<AttemptStatus, 'silentMs' | 'heartbeat'> {
    const silentMs = this.#heardMs === undefined ? 0 : Math.round(performance.now() - this.#heardMs);
    return { silentMs, heartbeat: this.#heartbeat };
  }

  kill(): void {
    if (this.#hasEnded || this.#isKilled) return;
    this.#isKilled = true;
    this.#running?.cancel();
    void this.#host.taskIo.call('stop', [this.id.id]);
  }

  async #run(order: TaskAssignment): Promise<AttemptOutcome> {
    const { taskIo, pool, log, address, tally } = this.#host;
    const { job, task, number } = order.attempt;
    const title = `${job}: attempt ${number} of ${task}`;
    log.info(`${title} started on this node.`);
    const computed = await this.#compute(order, pool).catch((error: unknown): Outcome => ({
      state: 'failed',
      failure: toFailure(error),
    }));
    const outcome = judge(await taskIo.call('finish', [order, computed]), address);
    this.#hasEnded = true;
    addToTally(tally, { task, outcome, isKilled: this.#isKilled, durationMs: this.ageMs });
    log.info(`${title} ended on this node after ${formatDuration(this.ageMs)}: ${this.#describe(outcome)}`);
    return outcome;
  }

  async #compute(order: TaskAssignment, warmPool: WarmPool): Promise<Outcome> {
    const { port1: suppliers, port2: tasks } = new MessageChannel();
    const bell = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
    const preparing = this.#host.taskIo.call('prepare', [order, { port: suppliers, bell }], [suppliers]);
    const onHeartbeat = (heartbeat: Heartbeat): void => {
      this.#heartbeat = heartbeat;
      if (this.#running) this.#heardMs = performance.now();
    };
    const compute = async (pool: Pool): Promise<Outcome> => {
      const place = await preparing;
      if ('failure' in place) return place;
      const terms = { supply: { port: tasks, bell }, reserveBytes: place.reserveBytes };
      this.#running = pool.start(
        adapt(order, place.shippedFolder, this.#host),
        place.folder,
        onHeartbeat,
        terms,
      );
      if (this.#isKilled) this.#running.cancel();
      return this.#running.outcome;
    };
    try {
      return await warmPool.use(compute);
    } finally {
      this.#running = this.#heardMs = undefined;
      tasks.close();
    }
  }

  #describe(outcome: AttemptOutcome): string {
    if (outcome.state === 'succeeded') return 'it succeeded.';
    if (this.#isKilled) return 'it was killed.';
    return outcome.state === 'failed'
      ? `it failed. ${outcome.failure.message}`
      : `its input is lost. ${outcome.message}`;
  }
}
