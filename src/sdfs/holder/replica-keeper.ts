// Every change to this node's replicas after their upload: copying, verifying, reporting and deleting.
//
// A replica is deleted only when the log has freed it, and the applied log still does not list it here. That
// alone would not be safe on a node that lags: it could report a replica as sound, and then apply an older
// entry that drops it. So a replica is guarded from before it is copied or verified until this node has
// applied its own report. A restart forgets the guards, and so ignores what the log frees until it is current.

import { Semaphore } from '../../base/index.ts';
import type { CallOptions, Method } from '../../net/index.ts';
import {
  MAX_IDS_PER_REQUEST,
  copyBlocks,
  deleteBlocks,
  verifyBlocks,
  type BlockRef,
  type CopyResult,
  type Holder,
  type VerifyResult,
} from '../blocks/methods.ts';
import type { BackgroundTasks } from '../../base/index.ts';
import type { LogPosition } from '../commands.ts';
import type { SdfsHost } from '../host.ts';
import { Journal } from '../journal.ts';
import { DISK_WORK_TIMEOUT_MS, readPosition, reportReplicas, type CheckResult } from '../peer-methods.ts';
import { refOf, type Block } from '../state/block-table.ts';
import type { Change } from '../state/namespace.ts';

const SWEEP_EVERY_MS = 250;
const POLL_MS = 20;
const ASK_AGAIN_MS = 500;

export interface FetchRequest {
  copies: { block: BlockRef; sources: Holder[] }[];
  bytesPerSecond?: number | undefined;
}

export class ReplicaKeeper {
  readonly #host: SdfsHost;
  readonly #background: BackgroundTasks;
  readonly #news: Journal;
  readonly #warnings: Journal;
  readonly #doomedIds = new Set<string>();
  readonly #guardCounts = new Map<string, number>();
  readonly #sweeps = new Semaphore(1);
  #deleting: Promise<unknown> = Promise.resolve();
  #hasCaughtUp = false;

  constructor(host: SdfsHost, background: BackgroundTasks) {
    this.#host = host;
    this.#background = background;
    this.#news = new Journal(host.log, 'info');
    this.#warnings = new Journal(host.log, 'warn');
    background.repeat('delete freed blocks', () => this.#sweeps.run(() => this.#sweep()));
  }

  /** Whether the node has been current at some time since it started. */
  get hasCaughtUp(): boolean {
    return this.#hasCaughtUp;
  }

  notice(change: Change): void {
    if (change.kind === 'replaced') this.#doomedIds.clear();
    if (change.kind !== 'freed' || !change.nodeIds.includes(this.#host.self.id)) return;
    if (this.#hasCaughtUp) this.doom(change.blockId);
  }

  /** Only for a replica that the log has no use for. */
  doom(id: string): void {
    this.#doomedIds.add(id);
  }

  holds(id: string): boolean {
    return this.#host.namespace.blocks.holds(this.#host.self.id, id);
  }

  /** Whether the log lists it here, or it is on its way in or out. */
  accountsFor(id: string): boolean {
    return this.holds(id) || this.#guardCounts.has(id) || this.#doomedIds.has(id);
  }

  callStore<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    { signal = this.#background.signal }: CallOptions = {},
  ): Promise<Response> {
    return this.#host.rpc.call(this.#host.local, method, request, {
      signal,
      timeoutMs: DISK_WORK_TIMEOUT_MS,
    });
  }

  /** Resolves once this node has applied all that was committed before the call. */
  async catchUp(): Promise<void> {
    await this.#reach(await this.#host.callMaster(readPosition, {}));
  }

  /** Resolves once the replicas that the log had freed at that position are deleted, unless they are guarded. */
  async sweepUpTo(position: LogPosition, signal: AbortSignal): Promise<void> {
    while (!this.#host.namespace.hasReached(position)) {
      signal.throwIfAborted();
      await this.#background.pause(POLL_MS);
    }
    while ((await this.#sweeps.run(() => this.#sweep())) === 0) signal.throwIfAborted();
  }

  fetch(request: FetchRequest, signal: AbortSignal): Promise<CopyResult> {
    return this.#gain(
      request.copies.map(({ block }) => block.id),
      () => this.callStore(copyBlocks, request, { signal }),
      ({ failed }) => failed.map(({ id }) => id),
    );
  }

  /** For replicas on the disk that the log does not list here. The sound ones become listed. */
  async offer(blocks: Block[]): Promise<void> {
    const { missing, corrupt } = await this.#gain(
      blocks.map(({ id }) => id),
      () => this.callStore(verifyBlocks, { blocks: blocks.map(refOf) }),
      unsoundIdsOf,
    );
    const sound = blocks.filter(({ id }) => !missing.includes(id) && !corrupt.includes(id));
    this.#news.addBlocks('Found replicas that the log did not list on this node', sound);
    for (const { id, group } of blocks) {
      if (corrupt.includes(id) && group.holderIds.length >= group.replicas) this.doom(id);
    }
  }

  /** Verifies replicas that the log listed here at `position`, and reports those that are lost. */
  async check(blocks: readonly BlockRef[], position: LogPosition): Promise<CheckResult> {
    const { namespace, self } = this.#host;
    const verified = await this.callStore(verifyBlocks, { blocks: blocks.map(refOf) });
    const isFreed = (id: string): boolean => namespace.hasReached(position) && !this.holds(id);
    const result = {
      missing: verified.missing.filter((id) => !isFreed(id)),
      corrupt: verified.corrupt,
      freed: verified.missing.filter(isFreed),
    };
    for (const fault of ['missing', 'corrupt'] as const) {
      const damaged = result[fault].flatMap((id) => namespace.blocks.get(id) ?? []);
      this.#warnings.addBlocks(`Found ${fault} replicas on this node`, damaged);
    }
    const report = { nodeId: self.id, soundIds: [], missingIds: result.missing, corruptIds: result.corrupt };
    if (unsoundIdsOf(result).length > 0) await this.#host.callMaster(reportReplicas, report);
    return result;
  }

  close(): void {
    this.#news.close();
    this.#warnings.close();
  }

  /** Runs work that leaves replicas on the disk, and reports all but those that it failed on. */
  async #gain<Result>(
    ids: string[],
    work: () => Promise<Result>,
    failedIdsOf: (result: Result) => string[],
  ): Promise<Result> {
    for (const id of ids) this.#guardCounts.set(id, (this.#guardCounts.get(id) ?? 0) + 1);
    let reportedAt: LogPosition | undefined;
    try {
      await this.#deleting;
      const result = await work();
      const failedIds = new Set(failedIdsOf(result));
      const soundIds = ids.filter((id) => !failedIds.has(id));
      const report = { nodeId: this.#host.self.id, soundIds, missingIds: [], corruptIds: [] };
      if (soundIds.length > 0) reportedAt = await this.#host.callMaster(reportReplicas, report);
      return result;
    } finally {
      this.#background.start('follow the log', () => this.#release(ids, reportedAt));
    }
  }

  /** A report that got no answer may have been committed all the same. */
  async #release(ids: string[], reportedAt: LogPosition | undefined): Promise<void> {
    let position = reportedAt;
    while (!position) {
      await this.#background.pause(ASK_AGAIN_MS);
      position = await this.#host.callMaster(readPosition, {}).catch(() => undefined);
    }
    await this.#reach(position);
    for (const id of ids) {
      const count = this.#guardCounts.get(id)! - 1;
      if (count > 0) this.#guardCounts.set(id, count);
      else this.#guardCounts.delete(id);
      if (this.#host.namespace.fateOf(id) === 'garbage') this.doom(id);
    }
  }

  async #reach(position: LogPosition): Promise<void> {
    while (!this.#host.namespace.hasReached(position)) await this.#background.pause(POLL_MS);
  }

  async #sweep(): Promise<number> {
    this.#hasCaughtUp ||= this.#host.isCurrent();
    const ids: string[] = [];
    for (const id of this.#doomedIds) {
      if (ids.length === MAX_IDS_PER_REQUEST) break;
      if (this.holds(id)) this.#doomedIds.delete(id);
      else if (!this.#guardCounts.has(id)) ids.push(id);
    }
    if (ids.length === 0) return SWEEP_EVERY_MS;
    const deleting = this.callStore(deleteBlocks, { ids });
    this.#deleting = Promise.allSettled([deleting]);
    this.#news.add('Deleted replicas that are no longer needed', await deleting);
    for (const id of ids) this.#doomedIds.delete(id);
    return 0;
  }
}

function unsoundIdsOf({ missing, corrupt }: VerifyResult): string[] {
  return [...missing, ...corrupt];
}
