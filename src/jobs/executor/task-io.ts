// The half of the executor that lives on the I/O thread, and has all its dealings with disks and bulk bytes.

import { join } from 'node:path';
import type { MessagePort } from 'node:worker_threads';
import { causeOf, type Log } from '../../base/index.ts';
import type { Router } from '../../net/index.ts';
import type { Outcome, InputChannel } from '../../workers/index.ts';
import { probeInputs, readAttemptLog, type TaskAssignment, type Succeeded } from './methods.ts';
import { AttemptData, failedBy, type Failed, type Workplace } from './attempt-data.ts';
import { AttemptLogs } from './attempt-logs.ts';
import type { TaskIoCall, TaskIoReply } from './task-io-link.ts';
import { JobFolders, reserveBytesOf } from './job-folders.ts';
import { probeFormats } from './probe.ts';
import { measureScratch } from './scratch-room.ts';
import { BundleCache } from './bundle-cache.ts';
import { serveKept, type KeptFiles } from './shuffle.ts';
import type { Site } from './stored-input.ts';

const REPORTED_LOG_CHARACTERS = 8000;
const PRUNE_INTERVAL_MS = 3600_000;

export interface TaskIoOptions extends Site {
  /** The other end is a `TaskIoLink`'s. */
  port: MessagePort;
  router: Router;
  dataFolder: string;
  tmp: string;
  log: Log;
}

/** No method that the main thread calls ever rejects. For one attempt, only `stop` may overlap another. */
export class TaskIo {
  readonly #options: TaskIoOptions;
  readonly #attempts = new Map<string, AttemptData>();
  readonly #logs: AttemptLogs;
  readonly #bundles: BundleCache;
  readonly #folders: JobFolders;
  readonly #tidying = new Set<Promise<void>>();
  readonly #swept: Promise<void>;

  constructor(options: TaskIoOptions, reserveBytes: number) {
    const { router, dataFolder, tmp, cluster } = (this.#options = options);
    this.#logs = new AttemptLogs(join(dataFolder, 'task-logs'), reserveBytes);
    this.#bundles = new BundleCache(join(dataFolder, 'shipments'), cluster, reserveBytes);
    this.#folders = new JobFolders(tmp, dataFolder, this.#bundles);
    this.#swept = this.#chore(this.#folders.removeLeftovers());
    const prune = (): Promise<void> => this.#chore(Promise.all([this.#logs.prune(), this.#bundles.prune()]));
    void prune();
    setInterval(() => void prune(), PRUNE_INTERVAL_MS).unref();
    serveKept(router, this.#keptFiles);
    router.handle(probeInputs, ({ files, encoding }, { signal }) =>
      probeFormats(cluster, files, encoding, signal),
    );
    router.handle(
      readAttemptLog,
      ({ job, id }) => this.#attempts.get(id)?.readLog() ?? this.#logs.read(job, id),
    );
  }

  prepare(order: TaskAssignment, line: InputChannel): Promise<Workplace | Failed> {
    const { id, job } = order.attempt;
    const attempt = new AttemptData(job, this.#options);
    this.#attempts.set(id, attempt);
    const { tmp, dataFolder } = this.#options;
    const folder = this.#swept.then(async () => {
      if (order.isLastResort) attempt.room = await measureScratch(tmp, dataFolder).catch(() => undefined);
      return this.#folders.open(job, order.bundle);
    });
    return attempt.prepare(order, line, folder, this.#keptFiles).catch(failedBy);
  }

  async finish(order: TaskAssignment, outcome: Outcome): Promise<Succeeded | (Failed & { log: string })> {
    const { id, job } = order.attempt;
    const attempt = this.#attempts.get(id) as AttemptData;
    let log = '';
    const keepLog = async (): Promise<void> => this.#logs.keep(job, id, (log = attempt.readLog() ?? ''));
    const [ending] = await Promise.all([
      outcome.state === 'failed' ? outcome : attempt.deliver(order, outcome).catch(failedBy),
      this.#chore(keepLog()),
    ]);
    const tidying = this.#chore(attempt.tidy()).finally(() => this.#tidying.delete(tidying));
    this.#tidying.add(tidying);
    if (ending.state !== 'failed') return ending;
    if (ending.failure.isDiskFull) ending.failure.hasMadeRoom = await tidying.then(() => attempt.makeRoom());
    return { ...ending, log: log.slice(-REPORTED_LOG_CHARACTERS) };
  }

  stop(id: string): void {
    this.#attempts.get(id)?.stop();
  }

  async release(id: string, isUsed: boolean): Promise<void> {
    const attempt = this.#attempts.get(id);
    if (!isUsed || attempt?.keptPaths.size === 0) this.#attempts.delete(id);
    if (attempt) await this.#chore(attempt.release(isUsed));
  }

  /** Its attempts have all been finished. */
  async endJob(job: string): Promise<void> {
    // Giving up a lease may have to wait for a master, and the scratch need not.
    for (const [id, attempt] of this.#attempts) if (attempt.job === job) void this.release(id, false);
    await Promise.all([this.#swept, ...this.#tidying]);
    await this.#chore(this.#folders.remove(job));
    await this.#chore(this.#bundles.prune());
  }

  readonly #keptFiles: KeptFiles = (attemptId, file) => this.#attempts.get(attemptId)?.keptPaths.get(file);

  async #chore(work: Promise<unknown>): Promise<void> {
    await work.catch((error: unknown) => {
      const { path = this.#options.dataFolder } = error as NodeJS.ErrnoException;
      this.#options.log.warn(`Could not look after the files of tasks, at ${path}: ${causeOf(error)}.`);
    });
  }
}

export async function serveTaskIo(options: TaskIoOptions): Promise<void> {
  const { port, dataFolder } = options;
  const taskIo = new TaskIo(options, await reserveBytesOf(dataFolder));
  const answer = async ({ number, name, args }: TaskIoCall): Promise<void> => {
    const result: unknown = await Reflect.apply(taskIo[name], taskIo, args);
    port.postMessage({ number, result } satisfies TaskIoReply);
  };
  port.on('message', (call: TaskIoCall) => void answer(call));
}
