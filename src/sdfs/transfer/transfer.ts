// What every transfer takes, and how it reports.

import { hostname, userInfo } from 'node:os';
import { OperationError, formatCount } from '../../base/index.ts';
import { retry, type CallOptions, type Method, type Peer, type RpcClient } from '../../net/index.ts';
import { MAX_ACTOR_LENGTH, type RecentWrites } from '../methods.ts';

export interface Cluster {
  readonly rpc: RpcClient;
  /** Asks some member, and waits out an election. */
  call<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    options?: CallOptions,
  ): Promise<Response>;
}

export interface TransferProgress {
  doneBytes: number;
  /** Unknown for a pipe. */
  totalBytes: number | undefined;
  doneFiles: number;
  totalFiles: number;
}

export interface TransferOptions {
  /** The transfer cleans up, and then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Called often: a display should keep its own pace. */
  onProgress?: ((progress: TransferProgress) => void) | undefined;
}

export interface WriteOptions extends TransferOptions {
  replicas?: number | undefined;
  /** These nodes get a replica only where no other could. */
  slowNodeIds?: readonly string[] | undefined;
  /** Told once, when the write is done, if full nodes have left it short of replicas. */
  onWarning?: ((message: string) => void) | undefined;
  /** Overwrites names that were written in the last minute. */
  force?: boolean | undefined;
  /** Without it, or if it says no, the write fails with the code `recently-written`. */
  confirmOverwrite?: ((recent: RecentWrites) => Promise<boolean>) | undefined;
}

export interface ReadOptions extends TransferOptions {
  /** Trusts the asked node's own copy of the namespace, which needs no master. */
  stale?: boolean | undefined;
  /** How long to go on asking, from the first time that a block's holders are all away. By default not at all. */
  maxWaitMs?: number | undefined;
}

export interface FolderOptions {
  /** A sentence, safe for a terminal, on each file that is left out. */
  onWarning?: ((message: string) => void) | undefined;
}

export class ProgressMeter {
  readonly #progress: TransferProgress;
  readonly #onProgress: TransferOptions['onProgress'];

  constructor({ onProgress }: TransferOptions, totalBytes: number | undefined, totalFiles: number) {
    this.#progress = { doneBytes: 0, totalBytes, doneFiles: 0, totalFiles };
    this.#onProgress = onProgress;
    this.add(0);
  }

  /** Unknown for a pipe. */
  get remainingBytes(): number | undefined {
    const { totalBytes, doneBytes } = this.#progress;
    return totalBytes === undefined ? undefined : totalBytes - doneBytes;
  }

  add(bytes: number, files = 0): void {
    const progress = this.#progress;
    progress.doneBytes += bytes;
    progress.doneFiles += files;
    // A file may grow while it is read.
    if (progress.totalBytes !== undefined)
      progress.totalBytes = Math.max(progress.totalBytes, progress.doneBytes);
    this.#onProgress?.({ ...progress });
  }
}

/** One bad file does not stop a folder's transfer. It is told at once, and fails the transfer at its end. */
export class FileProblems {
  readonly #onWarning: FolderOptions['onWarning'];
  #failureCount = 0;
  #firstFailure = '';

  constructor({ onWarning }: FolderOptions) {
    this.#onWarning = onWarning;
  }

  warn(message: string): void {
    this.#onWarning?.(message);
  }

  fail(message: string): void {
    if (this.#failureCount++ === 0) this.#firstFailure = message;
    this.warn(message);
  }

  throwIfAny(verb: 'stored' | 'fetched', doneCount: number): void {
    if (this.#failureCount === 0) return;
    const which = this.#failureCount > 1 ? 'The first: ' : '';
    const outcome =
      doneCount > 0
        ? `All but ${formatCount(this.#failureCount, 'file')} could be ${verb}`
        : `No file was ${verb}, and ${this.#failureCount} could not be`;
    throw new OperationError(`${outcome}. ${which}${this.#firstFailure}`);
  }
}

// Lets a node's other threads make transfers, as a client of their own node.

/** A task has more to lose than a command has, and no one waiting at a prompt. */
const ELECTION_MAX_WAIT_MS = 60_000;
const SILENCE_MS = 30_000;

/** Its calls wait out an election. */
export function clusterThrough(rpc: RpcClient, node: Peer): Cluster {
  return {
    rpc,
    call: (method, request, { signal, timeoutMs = SILENCE_MS } = {}) =>
      retry({ maxWaitMs: ELECTION_MAX_WAIT_MS, signal }, () =>
        rpc.call(node, method, request, { signal, timeoutMs }),
      ),
  };
}

// Who a change is made for, as the trash and the node log show it. It is the client's own word.

/** A container may run under a user id that has no name. */
function userName(): string {
  try {
    return userInfo().username;
  } catch {
    return `uid ${process.getuid?.()}`;
  }
}

/** A server that acts for others says who they are with `actingAs`. */
export function actorOf(cluster: Cluster & { actor?: string }): string {
  return (cluster.actor ?? `${userName()}@${hostname()}`).slice(0, MAX_ACTOR_LENGTH);
}

export function actingAs(actor: string, cluster: Cluster): Cluster & { actor: string } {
  return {
    actor,
    rpc: cluster.rpc,
    call: (method, request, options) => cluster.call(method, request, options),
  };
}
