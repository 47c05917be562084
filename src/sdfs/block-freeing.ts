// How the blocks of a file are freed, once the file has neither a name nor a place in the trash:
//
//   1. Retire    Every node, as it applies the entry that removes the file, lists the file as retired.
//   2. Grace     The master waits until nobody has been reading the file for `graceMs`, and commits `sdfs.reclaim`.
//   3. Reclaim   Every node, as it applies that entry, forgets the blocks that no other file shares.
//   4. Delete    Each holder deletes its replicas of those blocks from its disk.
//
// Steps 1 and 3 are part of the replicated state machine, so they use no clock and do no I/O. The blocks of an
// abandoned upload have no readers and start at step 3. A surplus or corrupt replica starts at step 4. A job's scratch
// has no readers either, so its step 2 lasts only until the entry that retired it is durable.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { Semaphore, type BackgroundTasks } from '../base/index.ts';
import { slicesOf } from './batches.ts';
import type { BlockEventLog } from './block-event-log.ts';
import { MAX_IDS_PER_REQUEST, deleteBlocks } from './blocks/methods.ts';
import type { SdfsContext } from './context.ts';
import { DISK_WORK_TIMEOUT_MS } from './peer-methods.ts';
import { fileIdOf, type StoredFile } from './state/block-table.ts';
import type { Emit, NamespaceEvent } from './state/namespace.ts';
import type { NamespaceState } from './state/snapshot.ts';
import { Deadlines } from './timings.ts';

const GRACE_CHECK_EVERY_MS = 200;
const MAX_RECLAIMED_PER_ENTRY = 2000;
const SWEEP_EVERY_MS = 250;

/** Step 1. A file that a job holds becomes an object instead, and is retired again when its last hold goes. */
export function retireFile(
  state: NamespaceState,
  file: StoredFile | undefined,
  emit: Emit,
  isScratch = false,
): void {
  if (!file?.blocks.length) return;
  const fileId = fileIdOf(file);
  if (state.holds.ownerCountOf(fileId) > 0) {
    state.holds.addObject(file);
    return;
  }
  state.retired.set(fileId, file);
  emit({ kind: 'retired', fileId, isScratch });
}

/** Step 2. The master times the readers' grace of each retired file. A new master starts every grace afresh. */
export class GraceTimer {
  readonly #context: SdfsContext;
  readonly #background: BackgroundTasks;
  readonly #nowMs: () => number;
  readonly #deadlines: Deadlines;
  /** The scratch that has been retired in this turn of the event loop. */
  #scratchIds: string[] = [];

  constructor(context: SdfsContext, background: BackgroundTasks, nowMs: () => number, graceMs: number) {
    this.#context = context;
    this.#background = background;
    this.#nowMs = nowMs;
    this.#deadlines = new Deadlines(graceMs);
    this.#renewAll();
  }

  onEvent(event: NamespaceEvent): void {
    if (event.kind === 'reset') this.#renewAll();
    if (event.kind !== 'retired') return;
    this.renew(event.fileId);
    if (!event.isScratch) return;
    this.#scratchIds.push(event.fileId);
    if (this.#scratchIds.length === 1)
      this.#background.start("free a job's scratch", () => this.#reclaimScratch());
  }

  /** Restarts the file's grace if it is retired. Readers cause this by calling `keepReading`. */
  renew(fileId: string): void {
    if (this.#context.namespace.retired.has(fileId)) this.#deadlines.renew(fileId, this.#nowMs());
  }

  /** Commits `sdfs.reclaim` for the files whose grace is over, and returns the delay until the next call. */
  async reclaimExpired(): Promise<number> {
    const fileIds = this.#deadlines.expired(this.#nowMs(), MAX_RECLAIMED_PER_ENTRY);
    if (fileIds.length > 0) await this.#context.commit({ type: 'sdfs.reclaim', fileIds });
    for (const id of fileIds) this.#deadlines.forget(id);
    return fileIds.length === MAX_RECLAIMED_PER_ENTRY ? 0 : GRACE_CHECK_EVERY_MS;
  }

  /** If this fails, the scratch is freed at the end of its grace, like any other file. */
  async #reclaimScratch(): Promise<void> {
    await nextTurn();
    const retiredIds = this.#scratchIds;
    this.#scratchIds = [];
    // Only a majority may have the entry that retired the scratch, and a `recover` without it would resume a job that
    // still reads the scratch. An entry that changes nothing makes all before it as safe as a file.
    await this.#context.commit({ type: 'sdfs.reclaim', fileIds: [] });
    for (const fileIds of slicesOf(retiredIds, MAX_RECLAIMED_PER_ENTRY)) {
      await this.#context.commit({ type: 'sdfs.reclaim', fileIds });
      for (const id of fileIds) this.#deadlines.forget(id);
    }
  }

  #renewAll(): void {
    for (const id of this.#context.namespace.retired.keys()) this.renew(id);
  }
}

/** Step 3. Applies `sdfs.reclaim` to one file. A file that was reclaimed already is ignored. */
export function reclaimFile(state: NamespaceState, fileId: string, emit: Emit): void {
  const file = state.retired.get(fileId);
  state.retired.delete(fileId);
  if (file) freeBlocksOf(state, file, emit);
}

/** Emits `freed` for each block that belongs to this file alone. */
export function freeBlocksOf(state: NamespaceState, file: StoredFile, emit: Emit): void {
  state.blocks.release(file, (blockId, nodeIds) => emit({ kind: 'freed', blockId, nodeIds }));
}

/**
 * Step 4. Deletes a replica only when the Raft log has freed it, and the namespace still does not list it on this node.
 *
 * That rule alone is not safe on a node that lags, which could report a replica as sound and then apply an older entry
 * that drops it. So a replica is guarded from before it is copied or verified until this node has applied its own
 * report. A restart forgets the guards, so the node ignores `freed` events until it has caught up with the Raft log.
 */
export class ReplicaDeleter {
  readonly #context: SdfsContext;
  readonly #background: BackgroundTasks;
  readonly #events: BlockEventLog;
  readonly #markedIds = new Set<string>();
  readonly #guardCounts = new Map<string, number>();
  readonly #sweeps = new Semaphore(1);
  #deleting: Promise<unknown> = Promise.resolve();
  #hasCaughtUp = false;
  #isSweepPlanned = false;

  constructor(context: SdfsContext, background: BackgroundTasks, events: BlockEventLog) {
    this.#context = context;
    this.#background = background;
    this.#events = events;
    background.repeat('delete freed blocks', () => this.#sweeps.run(() => this.#sweep()));
  }

  /** Whether the node has been up to date with the Raft log at some time since it started. */
  get hasCaughtUp(): boolean {
    return this.#hasCaughtUp;
  }

  onEvent(event: NamespaceEvent): void {
    if (event.kind === 'reset') this.#markedIds.clear();
    if (event.kind !== 'freed' || !event.nodeIds.includes(this.#context.self.id)) return;
    if (!this.#hasCaughtUp) return;
    this.markForDeletion(event.blockId);
    if (!this.#isSweepPlanned) this.#background.start('delete freed blocks', () => this.#sweepSoon());
  }

  /** Call this only for a replica that the namespace has no use for. */
  markForDeletion(blockId: string): void {
    this.#markedIds.add(blockId);
  }

  isGuardedOrMarked(blockId: string): boolean {
    return this.#guardCounts.has(blockId) || this.#markedIds.has(blockId);
  }

  /** Keeps these replicas until `unguard`. Resolves once the deletion under way, which may include them, has ended. */
  guard(blockIds: readonly string[]): Promise<unknown> {
    for (const id of blockIds) this.#guardCounts.set(id, (this.#guardCounts.get(id) ?? 0) + 1);
    return this.#deleting;
  }

  /** A block may have been freed while it was copied. No event names this node then, so it is marked here. */
  unguard(blockIds: readonly string[]): void {
    for (const id of blockIds) {
      const count = this.#guardCounts.get(id)! - 1;
      if (count > 0) this.#guardCounts.set(id, count);
      else this.#guardCounts.delete(id);
      if (this.#context.namespace.statusOfBlock(id) === 'garbage') this.markForDeletion(id);
    }
  }

  /** Deletes every marked replica that is not guarded, without waiting for the next periodic sweep. */
  async sweepAll(signal: AbortSignal): Promise<void> {
    while ((await this.#sweeps.run(() => this.#sweep())) === 0) signal.throwIfAborted();
  }

  /** A job's quick stages could write more than one stage's data before the next periodic sweep. */
  async #sweepSoon(): Promise<void> {
    this.#isSweepPlanned = true;
    await nextTurn();
    this.#isSweepPlanned = false;
    await this.sweepAll(this.#background.signal);
  }

  /** Deletes one request's worth of replicas. Returns the delay until the next sweep, which is 0 if it found any. */
  async #sweep(): Promise<number> {
    const { namespace, self, rpc, local } = this.#context;
    this.#hasCaughtUp ||= this.#context.isCurrent();
    const ids: string[] = [];
    for (const id of this.#markedIds) {
      if (ids.length === MAX_IDS_PER_REQUEST) break;
      if (namespace.blocks.holds(self.id, id)) this.#markedIds.delete(id);
      else if (!this.#guardCounts.has(id)) ids.push(id);
    }
    if (ids.length === 0) return SWEEP_EVERY_MS;
    const options = { signal: this.#background.signal, timeoutMs: DISK_WORK_TIMEOUT_MS };
    const deleting = rpc.call(local, deleteBlocks, { ids }, options);
    this.#deleting = Promise.allSettled([deleting]);
    this.#events.add('Deleted replicas that are no longer needed', await deleting);
    for (const id of ids) this.#markedIds.delete(id);
    return 0;
  }
}
