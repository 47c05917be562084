// Runs a whole job on this machine, from the user's words to the published result, and cleans up after it.

import { OperationError, usableCores } from '../base/index.ts';
import type { Skips } from '../sdfs/index.ts';
import { Pool, defaultMemoryBytes, type TaskResult } from '../workers/index.ts';
import type { TaskCommit } from './attempts.ts';
import { describeModule } from './describe-module.ts';
import {
  consumeFile,
  listSources,
  localFileSystem,
  parseLocations,
  type Destination,
} from '../storage/index.ts';
import { openInputs } from './inputs.ts';
import { planIsolated } from './isolate.ts';
import { runPlan, type JobObserver, type LocalResources } from './local.ts';
import { planRun, type Job, type Phase } from './plan.ts';
import { RemarkCollector, describeClash, sideFilesOf, taskTotalsOf, type TaskTotals } from './report.ts';
import { destinationOf, listOptionsOf, makeLogFolder, preparePrograms, type JobRequest } from './request.ts';
import { Scratch } from './scratch.ts';
import { wholeJobOptions } from './spec.ts';

export interface JobSummary extends TaskTotals {
  inputFiles: number;
  inputBytes: number;
  threads: number;
  retries: number;
  /** What its inputs hold that it did not read. */
  skips?: Skips | undefined;
}

class LocalJob {
  readonly #request: JobRequest;
  readonly #resources: LocalResources;
  readonly #destination: Destination;
  readonly #stop = new AbortController();
  readonly #remarks = new RemarkCollector();
  readonly #skips: Skips = {};
  /** Those of the phases that have ended, if they have side files. */
  readonly #commitsWithSideFiles: TaskCommit[] = [];
  #addedPartCount = 0;
  /** Settles when the parts given to the destination so far have been added. It never rejects. */
  #adding: Promise<void> = Promise.resolve();

  constructor(request: JobRequest, resources: LocalResources, destination: Destination) {
    this.#request = request;
    this.#resources = { ...resources, signal: AbortSignal.any([resources.signal, this.#stop.signal]) };
    this.#destination = destination;
  }

  async run(): Promise<JobSummary> {
    const { observer, signal } = this.#resources;
    const { isolation } = this.#request;
    const job = await this.#prepare();
    const plan = isolation === undefined ? planRun(job) : planIsolated(job, isolation);
    const { commits, results, retryCount } = await runPlan(plan, this.#resources, (phase, done) =>
      this.#addOutput(phase, done),
    );
    await this.#adding;
    signal.throwIfAborted();
    observer.tasksFinished?.();
    await this.#destination.commit(signal);
    return {
      inputFiles: job.inputs.length,
      inputBytes: job.inputs.reduce((total, file) => total + file.sizeBytes, 0),
      ...taskTotalsOf(commits, results, this.#remarks),
      retries: retryCount,
      threads: job.slots,
      skips: this.#skips,
    };
  }

  async close(): Promise<void> {
    this.#stop.abort();
    await Promise.all([this.#adding, this.#resources.pool.close()]);
  }

  async #prepare(): Promise<Job> {
    const request = this.#request;
    const { scratch, signal } = this.#resources;
    const { stages, shippedFolder } = await preparePrograms(request, scratch, (load) =>
      describeModule(load, this.#resources),
    );
    const sources = await listSources(localFileSystem, parseLocations(request.inputs), {
      signal,
      ...listOptionsOf(request, stages),
      scratchFolder: scratch.folder,
      skips: this.#skips,
      warn: (message) => this.#remarks.warn('output as input', message),
    });
    const { threads = this.#resources.pool.threads, memory } = wholeJobOptions({ stages });
    if (threads !== this.#resources.pool.threads) {
      await this.#resources.pool.close();
      this.#resources.pool = new Pool(threads);
    }
    return {
      stages,
      inputs: await openInputs(sources, stages[0]?.options.encoding, scratch.folder, signal, stages),
      shippedFolder,
      slots: threads,
      memoryBytes: memory ?? defaultMemoryBytes(threads),
    };
  }

  /** The result's parts go to the destination in order while later tasks still run. */
  async #addOutput(phase: Phase, commits: ReadonlyMap<number, TaskCommit>): Promise<void> {
    for (; phase.isFinal && commits.has(this.#addedPartCount); this.#addedPartCount++)
      this.#addPart((commits.get(this.#addedPartCount) as TaskCommit).outcome.result);
    if (commits.size < phase.tasks.length) return;
    if (this.#request.isolation === undefined) await this.#addSideFiles([...commits.values()]);
    // Ranges only point into the runs, which juice has yet to read.
    if (phase.kind !== 'ranges') this.#resources.scratch.discardOlderAttempts();
  }

  async #addSideFiles(commits: TaskCommit[]): Promise<void> {
    const found = commits.filter(({ outcome }) => outcome.result.sideFiles?.length);
    if (found.length === 0) return;
    const addedCount = sideFilesOf(this.#commitsWithSideFiles).length;
    for (const commit of found.sort((a, b) => a.index - b.index)) this.#commitsWithSideFiles.push(commit);
    const files = sideFilesOf(this.#commitsWithSideFiles);
    const clash = describeClash(files.map(({ name }) => name));
    if (clash !== undefined) throw new OperationError(clash);
    for (const file of files.slice(addedCount)) this.#addPart({ lines: file, part: file.name });
    // The files lie in their attempts' folders, which are about to be discarded.
    await this.#adding;
  }

  #addPart({ lines, part }: TaskResult): void {
    const { signal } = this.#resources;
    if (lines === undefined || (lines.end === 0 && part === undefined)) return;
    this.#adding = this.#adding
      .then(() => (signal.aborted ? undefined : this.#destination.add(consumeFile(lines), signal, part)))
      .catch((error: unknown) => this.#stop.abort(error));
  }
}

/** Aborting `signal` cancels the job, which then throws the signal's reason. */
export async function runLocalJob(
  request: JobRequest,
  observer: JobObserver,
  signal: AbortSignal,
): Promise<JobSummary> {
  const { logFolder } = request;
  const cleanUps: (() => Promise<void>)[] = [];
  try {
    const destination = request.destination ?? (await destinationOf(request));
    cleanUps.push(() => destination.close());
    if (logFolder !== undefined) makeLogFolder(logFolder);
    const scratch = new Scratch(request.tmp);
    cleanUps.push(() => scratch[Symbol.asyncDispose]());
    const pool = new Pool(request.options.threads ?? usableCores());
    const job = new LocalJob(request, { pool, scratch, observer, signal, logFolder }, destination);
    cleanUps.push(() => job.close());
    return await job.run();
  } finally {
    for (const cleanUp of cleanUps.reverse()) await cleanUp();
  }
}
