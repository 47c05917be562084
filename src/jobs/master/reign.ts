// One term of this node as master: it drives whichever job is at the head of the queue, writes jobs' entries to
// the log, and drops results that nobody fetches.

import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { RpcError } from '../../net/index.ts';
import { Conductor } from './conductor.ts';
import { Driver, steadyNowMs } from './driver.ts';
import type { MasterHost } from './host.ts';
import { inPieces } from './queue/pieces.ts';
import type { JobCommand, JobResult } from './queue/records.ts';
import { keptResultOf } from './views.ts';

const RETRY_MS = 100;
const SWEEP_EVERY_MS = 5000;

export function reignNumberOf({ epoch, term }: { epoch: number; term: number }): number {
  return epoch * 2 ** 32 + term;
}

export class Reign {
  readonly number: number;
  /** Settles once every earlier master's entries are applied. */
  readonly ready: Promise<void>;
  readonly #host: MasterHost;
  readonly #name: string;
  readonly #ending = new AbortController();
  readonly #sweeps = setInterval(() => this.#sweepResults(), SWEEP_EVERY_MS).unref();
  readonly #endings = new Set<Promise<unknown>>();
  readonly #slowNodes = new Set<string>();
  #lastInPieces: Promise<unknown> = Promise.resolve();
  #isReady = false;
  #driver: Driver | undefined;

  constructor(host: MasterHost, mandate: { epoch: number; term: number }) {
    this.number = reignNumberOf(mandate);
    this.#host = host;
    this.#name = `${mandate.epoch}-${mandate.term}`;
    this.ready = this.#retry(() => host.confirmMaster()).then(() => {
      this.#isReady = true;
      this.follow();
    });
    this.ready.catch(() => undefined);
  }

  get signal(): AbortSignal {
    return this.#ending.signal;
  }

  conductorOf(jobId: string): Conductor | undefined {
    const conductor = this.#driver?.conductor;
    return conductor?.job.id === jobId && conductor.job === this.#host.queue.active ? conductor : undefined;
  }

  /** Call it on every change of the members or the applied entries. */
  follow(): void {
    if (!this.#isReady || this.signal.aborted) return;
    const host = this.#host;
    const job = host.queue.active;
    if (this.#driver?.conductor.job !== job) {
      this.#driver?.stop();
      this.#driver = undefined;
    }
    if (job === undefined) return;
    this.#driver ??= new Driver(
      new Conductor({
        job,
        attempts: host.queue.jobs.get(job.id)?.attempts ?? [],
        data: host.namespace.jobData,
        reignName: this.#name,
        slowNodes: this.#slowNodes,
        nowMs: steadyNowMs(),
      }),
      { host, reign: this.number, commit: (command) => this.#commitPersistently(command) },
    );
    this.#driver.followMembers();
  }

  commit(command: JobCommand, requestId: string = randomUUID()): Promise<JobResult> {
    const entries = inPieces(command);
    // Losing these to several failures at once loses only work, which is done again.
    const isDurable = command.type !== 'jobs.progress' && command.type !== 'jobs.plan';
    const commitAll = async (): Promise<JobResult> => {
      for (const entry of entries.slice(0, -1)) await this.#host.commit(entry, undefined, false);
      return this.#host.commit(entries.at(-1) as JobCommand, requestId, isDurable);
    };
    if (entries.length === 1) return commitAll();
    return (this.#lastInPieces = this.#lastInPieces.then(commitAll, commitAll));
  }

  /** An entry is applied once a majority has it. A job is reported as done only when its output is as safe as a file. */
  async whenDurable(): Promise<void> {
    await Promise.all(this.#endings);
  }

  end(): void {
    this.#ending.abort(new RpcError('no-master', 'The master has changed. Try again.'));
    this.#driver?.stop();
    clearInterval(this.#sweeps);
  }

  #commitPersistently(command: JobCommand): Promise<unknown> {
    const requestId = randomUUID();
    const committed = this.#retry(() => this.commit(command, requestId));
    if (command.type !== 'jobs.succeed') return committed;
    this.#endings.add(committed);
    return committed.finally(() => this.#endings.delete(committed));
  }

  /** The log refuses entries for a while during a handover, which may yet be called off. */
  async #retry(action: () => Promise<unknown>): Promise<void> {
    for (;;) {
      this.signal.throwIfAborted();
      try {
        return void (await action());
      } catch (error) {
        if (!(error instanceof RpcError))
          this.#host.log.error(`The log refuses a job's entry: ${String(error)}`);
        await sleep(RETRY_MS, undefined, { ref: false });
      }
    }
  }

  #sweepResults(): void {
    for (const [job, { record }] of this.#host.queue.jobs) {
      const kept = keptResultOf(record);
      if (kept === undefined || kept.expiresMs > Date.now()) continue;
      this.commit({ type: 'jobs.release-result', job }).then(
        () => this.#host.log.info(`${job}: nobody fetched the result in time, so it was dropped.`),
        // The next sweep tries again.
        () => undefined,
      );
    }
  }
}
