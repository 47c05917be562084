// The half of the executor that lives on the I/O thread, and has all its dealings with disks and bulk bytes.

import { createReadStream } from 'node:fs';
import { mkdir, rm, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { MessagePort } from 'node:worker_threads';
import { crc32 } from 'node:zlib';
import { OperationError, causeOf, namesIn, unlessAborted, type Log } from '../../base/index.ts';
import type { Router } from '../../net/index.ts';
import {
  PIECE_BYTES,
  writeObjects,
  type Cluster,
  type WriteOptions,
  type WrittenObjects,
} from '../../sdfs/index.ts';
import {
  readTaskLog,
  toFailure,
  type Extent,
  type InputChannel,
  type InputReply,
  type InputRequest,
  type Outcome,
  type TaskFailure,
  type TaskResult,
} from '../../workers/index.ts';
import { localLocator, replicatedLocator } from '../locators.ts';
import { AttemptLogs, BundleCache } from './caches.ts';
import { SplitSupplier, Spool, StoredInput, probeFormats, type Site } from './input-staging.ts';
import { probeInputs, readAttemptLog, type Storing, type Succeeded, type TaskAssignment } from './methods.ts';
import {
  JobFolders,
  discard,
  measureScratch,
  reserveBytesOf,
  widenScratch,
  type JobFolder,
  type ScratchRoom,
} from './scratch.ts';
import { RunSupplier, serveKept, type KeptFiles } from './shuffle.ts';
import type { TaskIoCall, TaskIoReply } from './task-io-link.ts';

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

// One attempt as the I/O thread sees it: its folder, the supply of its input, and the fate of its output.

export type Failed = Extract<Outcome, { state: 'failed' }>;

export interface Workplace extends Omit<JobFolder, 'path'> {
  folder: string;
}

interface Supplier {
  extentsFor(request: InputRequest): Promise<Extent[]>;
}

/** What SDFS and the network say is a whole sentence already, and another node may have better luck. */
export function failedBy(error: unknown): Failed {
  const failure: TaskFailure =
    error instanceof OperationError ? { remedy: 'retry', message: error.message } : toFailure(error);
  return { state: 'failed', failure };
}

function answerOn({ port, bell }: InputChannel, supplier: Supplier): void {
  const reply = (message: InputReply): void => {
    port.postMessage(message);
    Atomics.store(bell, 0, 1);
    Atomics.notify(bell, 0);
  };
  port.on('message', (request: InputRequest) => {
    supplier.extentsFor(request).then(
      (extents) => reply({ extents }),
      (error: unknown) => reply(failedBy(error)),
    );
  });
}

export class AttemptData {
  readonly job: string;
  /** By name, once the attempt has succeeded. */
  readonly keptPaths = new Map<string, string>();
  /** The room that it began with, if the trash is to make way should that be too little. */
  room: ScratchRoom | undefined;
  readonly #site: Site;
  readonly #stop = new AbortController();
  #folder: string | undefined;
  #stored: StoredInput | undefined;
  #written: WrittenObjects | undefined;

  constructor(job: string, site: Site) {
    this.job = job;
    this.#site = site;
  }

  /** Starts fetching at once, so the input may be here by the time that a thread is free. */
  async prepare(
    order: TaskAssignment,
    line: InputChannel,
    jobFolder: Promise<JobFolder>,
    keptFiles: KeptFiles,
  ): Promise<Workplace> {
    const { task, runHolders: keepers, attempt: ticket } = order;
    const { path, ...terms } = await unlessAborted(jobFolder, this.#stop.signal);
    const folder = (this.#folder = join(path, ticket.id));
    await mkdir(folder);
    const stored = (this.#stored = new StoredInput(this.#site, this.#stop.signal));
    let spoolCount = 0;
    const newSpool = (): Spool => new Spool(join(folder, `fetched-${++spoolCount}`), terms.reserveBytes);
    const sources = { site: this.#site, stored, keepers, keptFiles, newSpool, signal: stored.signal };
    if (task.kind === 'maple') answerOn(line, new SplitSupplier(task.pieces, stored, newSpool));
    else if (task.kind !== 'describe') answerOn(line, new RunSupplier(task, sources));
    return { folder, ...terms };
  }

  async deliver(order: TaskAssignment, { result, counters }: Exclude<Outcome, Failed>): Promise<Succeeded> {
    const { task, attempt: ticket } = order;
    const { signal } = this.#stop;
    const pieces =
      task.kind === 'maple'
        ? task.pieces.map(({ file, start, end }) => ({ path: file.path, start, end }))
        : [];
    const remoteBytes = this.#stored?.remoteBytesOf(pieces) ?? 0;
    const localBytes = pieces.reduce((sum, { start, end }) => sum + end - start, 0) - remoteBytes;
    const common = { state: 'succeeded', counters, localBytes, remoteBytes } as const;
    const paths = outputPathsOf(result);
    const isKept = order.output === 'local';
    const storedPaths = [...(isKept ? [] : paths), ...sidePathsOf(result)];
    const name = `the output of ${ticket.task} of ${ticket.job}`;
    const onWarning = (message: string): void => {
      result.warnings = [...(result.warnings ?? []), { topic: 'full disk', message }];
    };
    const options = { ...order.storing, signal, onWarning };
    if (storedPaths.length > 0)
      this.#written = await storeOutputs(this.#site.cluster, storedPaths, name, options);
    const uploadId = this.#written?.uploadId;
    const storedAs = (path: string): string =>
      replicatedLocator(this.#written?.objects[storedPaths.indexOf(path)]?.id ?? '');
    if (!isKept) return { ...common, uploadId, result: withLocators(result, storedAs, storedAs) };
    const checksum = await checksumOf(paths, signal);
    for (const path of paths) this.keptPaths.set(basename(path), path);
    const keptAs = (path: string): string => localLocator(ticket.task, basename(path));
    return { ...common, uploadId, checksum, result: withLocators(result, keptAs, storedAs) };
  }

  /** For an attempt that found the disk full, once it has been tidied. Whether the next will have more room. */
  async makeRoom(): Promise<boolean> {
    if (!this.room) return false;
    const { cluster, nodeId } = this.#site;
    return widenScratch(cluster, nodeId(), this.room, this.#stop.signal).catch(() => false);
  }

  /** Undefined once the log has been moved out of the attempt's folder. */
  readLog(): string | undefined {
    return this.#folder === undefined ? undefined : readTaskLog(this.#folder);
  }

  stop(): void {
    this.#stop.abort(new OperationError('The attempt was cancelled.'));
  }

  /** When the task has ended: stops fetching, and deletes all but the kept output. */
  async tidy(): Promise<void> {
    const folder = this.#folder;
    const stored = this.#stored;
    this.#folder = this.#stored = undefined;
    await stored?.close();
    if (folder === undefined) return;
    if (this.keptPaths.size === 0) return discard(folder);
    for (const name of await namesIn(folder))
      if (!this.keptPaths.has(name)) await discard(join(folder, name));
  }

  async release(isUsed: boolean): Promise<void> {
    const written = this.#written;
    this.#written = undefined;
    if (isUsed) return written?.forget();
    const paths = [...this.keptPaths.values()];
    this.keptPaths.clear();
    await Promise.all([written?.abandon(), ...paths.map((path) => rm(path, { force: true }))]);
  }
}

// What becomes of the files that an attempt wrote: they stay on this disk or go into SDFS, and either way
// the result names them by locators.

/** The files that hold any bytes. */
export function outputPathsOf({ lines, runs = [] }: TaskResult): string[] {
  const ranges = lines ? [lines, ...runs] : runs;
  return [...new Set(ranges.filter(({ end }) => end > 0).map(({ path }) => path))];
}

export function sidePathsOf({ sideFiles = [] }: TaskResult): string[] {
  return sideFiles.filter(({ end }) => end > 0).map(({ path }) => path);
}

/** Side files are part of the job's result, so they are in SDFS even where the task's runs are kept. */
export function withLocators(
  result: TaskResult,
  locatorOf: (path: string) => string,
  storedLocatorOf: (path: string) => string,
): TaskResult {
  const { lines, runs, sideFiles } = result;
  return {
    ...result,
    lines: lines && { ...lines, path: locatorOf(lines.path) },
    sideFiles: sideFiles?.map((file) => ({ ...file, path: storedLocatorOf(file.path) })),
    runs: runs?.map((run) => ({ ...run, path: locatorOf(run.path) })),
  };
}

export async function checksumOf(paths: string[], signal: AbortSignal): Promise<string> {
  let checksum = 0;
  let sizeBytes = 0;
  for (const path of paths) {
    for await (const bytes of createReadStream(path, {
      highWaterMark: PIECE_BYTES,
      signal,
    }) as AsyncIterable<Buffer>) {
      checksum = crc32(bytes, checksum);
      sizeBytes += bytes.length;
    }
  }
  return `${sizeBytes}-${checksum.toString(16)}`;
}

/** `name` is what errors about the objects call them. */
export async function storeOutputs(
  cluster: Cluster,
  paths: string[],
  name: string,
  options: Partial<Storing> & Pick<WriteOptions, 'signal' | 'onWarning'>,
): Promise<WrittenObjects> {
  const sources = await Promise.all(
    paths.map(async (from) => ({ from, name, sizeBytes: (await stat(from)).size })),
  );
  return writeObjects(cluster, sources, options);
}
