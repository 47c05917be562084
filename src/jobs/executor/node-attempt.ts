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
import { addToTotals, type AttemptTotals } from './tally.ts';
import type { WarmPool } from './warm-pool.ts';

export interface AttemptContext {
  address: string;
  /** The buffer budget of one thread. */
  taskMemoryBytes: number;
  taskIo: TaskIoLink;
  pool: WarmPool;
  log: Log;
  totals: AttemptTotals;
}

function taskForThisNode(
  { task, sniff }: TaskAssignment,
  shippedFolder: string,
  context: AttemptContext,
): Task {
  if (task.kind === 'ranges') return task;
  if (task.kind === 'describe') return { ...task, settings: { ...task.settings, shippedFolder } };
  const allowedBytes = Math.min(task.settings.memoryBytes, context.taskMemoryBytes, MAX_TASK_MEMORY_BYTES);
  const memoryBytes = Math.max(allowedBytes, MIN_TASK_MEMORY_BYTES);
  const settings = { ...task.settings, shippedFolder, memoryBytes, node: context.address };
  return task.kind === 'maple' ? { ...task, settings, sniff } : { ...task, settings };
}

/**
 * A full disk or a bad input stops a local run. On a cluster the fault may be only this node's, or that of the node
 * that holds the input, so the task gets another attempt or its input is made again.
 */
function reclassifyFailure(outcome: AttemptOutcome, address: string): AttemptOutcome {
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
  /** It never rejects. By the time it settles, the attempt's programs are gone. */
  readonly outcome: Promise<AttemptOutcome>;
  readonly #context: AttemptContext;
  readonly #startedMs = performance.now();
  #running: RunningAttempt | undefined;
  #heartbeat: Heartbeat | undefined;
  /** It is set only while the task has a thread, since waiting for one does not count as silence. */
  #lastHeartbeatMs: number | undefined;
  #isKilled = false;
  #hasEnded = false;

  constructor(assignment: TaskAssignment, context: AttemptContext) {
    this.id = assignment.attempt;
    this.#context = context;
    this.outcome = this.#run(assignment);
  }

  get ageMs(): number {
    return performance.now() - this.#startedMs;
  }

  get progress(): Pick<AttemptStatus, 'silentMs' | 'heartbeat'> {
    const silentMs =
      this.#lastHeartbeatMs === undefined ? 0 : Math.round(performance.now() - this.#lastHeartbeatMs);
    return { silentMs, heartbeat: this.#heartbeat };
  }

  kill(): void {
    if (this.#hasEnded || this.#isKilled) return;
    this.#isKilled = true;
    this.#running?.cancel();
    void this.#context.taskIo.call('stop', [this.id.id]);
  }

  async #run(assignment: TaskAssignment): Promise<AttemptOutcome> {
    const { taskIo, pool, log, address, totals } = this.#context;
    const { job, task, number } = assignment.attempt;
    const title = `${job}: attempt ${number} of ${task}`;
    log.info(`${title} started on this node.`);
    const computed = await this.#compute(assignment, pool).catch((error: unknown): Outcome => ({
      state: 'failed',
      failure: toFailure(error),
    }));
    const outcome = reclassifyFailure(await taskIo.call('finish', [assignment, computed]), address);
    this.#hasEnded = true;
    addToTotals(totals, { task, outcome, isKilled: this.#isKilled, durationMs: this.ageMs });
    log.info(`${title} ended on this node after ${formatDuration(this.ageMs)}: ${this.#describe(outcome)}`);
    return outcome;
  }

  async #compute(assignment: TaskAssignment, warmPool: WarmPool): Promise<Outcome> {
    const { port1: stagerPort, port2: taskPort } = new MessageChannel();
    const replyFlag = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
    const preparing = this.#context.taskIo.call(
      'prepare',
      [assignment, { port: stagerPort, replyFlag }],
      [stagerPort],
    );
    const onHeartbeat = (heartbeat: Heartbeat): void => {
      this.#heartbeat = heartbeat;
      if (this.#running) this.#lastHeartbeatMs = performance.now();
    };
    const compute = async (pool: Pool): Promise<Outcome> => {
      const prepared = await preparing;
      if ('failure' in prepared) return prepared;
      const resources = { input: { port: taskPort, replyFlag }, reserveBytes: prepared.reserveBytes };
      this.#running = pool.start(
        taskForThisNode(assignment, prepared.shippedFolder, this.#context),
        prepared.folder,
        onHeartbeat,
        resources,
      );
      if (this.#isKilled) this.#running.cancel();
      return this.#running.outcome;
    };
    try {
      return await warmPool.use(compute);
    } finally {
      this.#running = this.#lastHeartbeatMs = undefined;
      taskPort.close();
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
