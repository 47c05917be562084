// One attempt as the I/O thread sees it: its folder, the supply of its input, and the fate of its output.

import { mkdir, rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { OperationError, namesIn, unlessAborted } from '../../base/index.ts';
import type { WrittenObjects } from '../../sdfs/index.ts';
import {
  readTaskLog,
  toFailure,
  type Extent,
  type Outcome,
  type InputChannel,
  type InputReply,
  type InputRequest,
  type TaskFailure,
} from '../../workers/index.ts';
import type { TaskAssignment, Succeeded } from './methods.ts';
import { localLocator, replicatedLocator } from '../locators.ts';
import { discard, type JobFolder } from './job-folders.ts';
import { checksumOf, outputPathsOf, sidePathsOf, storeOutputs, withLocators } from './outputs.ts';
import { RunSupplier } from './run-supplier.ts';
import { widenScratch, type ScratchRoom } from './scratch-room.ts';
import type { KeptFiles } from './shuffle.ts';
import { SplitSupplier } from './split-supplier.ts';
import { Spool } from './spool.ts';
import { StoredInput, type Site } from './stored-input.ts';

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
