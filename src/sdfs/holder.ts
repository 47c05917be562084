// What every node does for the replicas that it holds: it copies and verifies them for the master, compares its disk
// with the namespace, and scrubs. `block-freeing.ts` deletes them.

import { randomInt } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { BackgroundTasks, KIB, MIB, Semaphore, causeOfFailure } from '../base/index.ts';
import type { Method } from '../net/method.ts';
import { retry } from '../net/retry.ts';
import type { CallOptions } from '../net/rpc-client.ts';
import { inDiskBatches, slicesOf } from './batches.ts';
import { BlockEventLog, describeUsage, usageOf } from './block-event-log.ts';
import { ReplicaDeleter } from './block-freeing.ts';
import {
  MAX_IDS_PER_REQUEST,
  blockSpace,
  copyBlocks,
  listBlocks,
  setBlocksAside,
  verifyBlocks,
  type BlockRef,
  type CopyResult,
  type Holder,
  type VerifyResult,
} from './blocks/methods.ts';
import type { SdfsContext } from './context.ts';
import { reportDamage } from './methods.ts';
import {
  DISK_WORK_TIMEOUT_MS,
  checkReplicas,
  fetchReplicas,
  readPosition,
  reportReplicas,
  sweepReplicas,
  type CheckResult,
} from './peer-methods.ts';
import { refOf, type Block } from './state/block-table.ts';
import type { LogPosition } from './state/commands.ts';
import type { NamespaceEvent } from './state/namespace.ts';
import type { Timings } from './timings.ts';

/** Returns a function that stops the work. */
export function startHolder(context: SdfsContext, timings: Timings): () => void {
  const { namespace } = context;
  const background = new BackgroundTasks(context.log);
  const manager = new ReplicaManager(context, background);
  const reconciler = new Reconciler(context, manager, background, timings.reconcileEveryMs);
  startScrubber(context, manager, background, timings);
  const stopObserving = namespace.observe((event) => {
    manager.deleter.onEvent(event);
    reconciler.onEvent(event);
  });

  context.handle(fetchReplicas, (request, { signal }) => manager.fetch(request, signal));
  context.handle(checkReplicas, ({ blocks, position }) => manager.check(blocks, position));
  context.handle(sweepReplicas, async (position, { signal }) => {
    await manager.sweepUpTo(position, signal);
    // The leftovers of a failed write must be deleted too, or old versions would be dropped to make up for their
    // space.
    await reconciler.finish();
    await manager.sweepUpTo(position, signal);
    return manager.callStore(blockSpace, {});
  });
  // The fault may have been the network's, so a reader's report only starts a check.
  context.handle(reportDamage, ({ blockIds }) => {
    background.start('check replicas that a reader found damaged', async () => {
      await manager.catchUp();
      const blocks = blockIds.filter((id) => manager.holds(id)).map((id) => namespace.blocks.get(id)!);
      await manager.check(blocks, namespace.position);
    });
    return null;
  });

  return () => {
    stopObserving();
    background.stop();
    manager.close();
  };
}

const LOG_POLL_MS = 20;
const ASK_AGAIN_MS = 500;

interface FetchRequest {
  copies: { block: BlockRef; sources: Holder[] }[];
  bytesPerSecond?: number | undefined;
}

/** Copies and verifies this node's replicas, and reports to the master which of them are sound. */
class ReplicaManager {
  readonly deleter: ReplicaDeleter;
  readonly #context: SdfsContext;
  readonly #background: BackgroundTasks;
  readonly #infoEvents: BlockEventLog;
  readonly #warningEvents: BlockEventLog;

  constructor(context: SdfsContext, background: BackgroundTasks) {
    this.#context = context;
    this.#background = background;
    this.#infoEvents = new BlockEventLog(context.log, 'info');
    this.#warningEvents = new BlockEventLog(context.log, 'warn');
    this.deleter = new ReplicaDeleter(context, background, this.#infoEvents);
  }

  holds(id: string): boolean {
    return this.#context.namespace.blocks.holds(this.#context.self.id, id);
  }

  /** Whether the namespace lists the replica on this node, or it is being added or deleted. */
  isAccountedFor(id: string): boolean {
    return this.holds(id) || this.deleter.isGuardedOrMarked(id);
  }

  callStore<Request, Response>(
    method: Method<Request, Response>,
    request: Request,
    { signal = this.#background.signal }: CallOptions = {},
  ): Promise<Response> {
    return this.#context.rpc.call(this.#context.local, method, request, {
      signal,
      timeoutMs: DISK_WORK_TIMEOUT_MS,
    });
  }

  /** Resolves once this node has applied all that was committed before the call. */
  async catchUp(): Promise<void> {
    await this.#waitForPosition(await this.#context.callMaster(readPosition, {}));
  }

  /** Resolves once the replicas that were freed up to that position are deleted, unless they are guarded. */
  async sweepUpTo(position: LogPosition, signal: AbortSignal): Promise<void> {
    while (!this.#context.namespace.hasReached(position)) {
      signal.throwIfAborted();
      await this.#background.pause(LOG_POLL_MS);
    }
    await this.deleter.sweepAll(signal);
  }

  fetch(request: FetchRequest, signal: AbortSignal): Promise<CopyResult> {
    return this.#addReplicas(
      request.copies.map(({ block }) => block.id),
      () => this.callStore(copyBlocks, request, { signal }),
      ({ failed }) => failed.map(({ id }) => id),
    );
  }

  /** Verifies replicas that are on the disk but not listed on this node, and has the sound ones listed. */
  async reportUnlisted(blocks: Block[]): Promise<void> {
    const { missing, corrupt } = await this.#addReplicas(
      blocks.map(({ id }) => id),
      () => this.callStore(verifyBlocks, { blocks: blocks.map(refOf) }),
      unsoundIdsOf,
    );
    const sound = blocks.filter(({ id }) => !missing.includes(id) && !corrupt.includes(id));
    this.#infoEvents.addBlocks('Found replicas that the log did not list on this node', sound);
    for (const { id, group } of blocks) {
      if (corrupt.includes(id) && group.holderIds.length >= group.replicas) this.deleter.markForDeletion(id);
    }
  }

  /** Verifies replicas that were listed on this node at `position`, and reports those that are missing or corrupt. */
  async check(blocks: readonly BlockRef[], position: LogPosition): Promise<CheckResult> {
    const { namespace, self } = this.#context;
    const verified = await this.callStore(verifyBlocks, { blocks: blocks.map(refOf) });
    const isFreed = (id: string): boolean => namespace.hasReached(position) && !this.holds(id);
    const result = {
      missing: verified.missing.filter((id) => !isFreed(id)),
      corrupt: verified.corrupt,
      freed: verified.missing.filter(isFreed),
    };
    for (const fault of ['missing', 'corrupt'] as const) {
      const damaged = result[fault].flatMap((id) => namespace.blocks.get(id) ?? []);
      this.#warningEvents.addBlocks(`Found ${fault} replicas on this node`, damaged);
    }
    const report = { nodeId: self.id, soundIds: [], missingIds: result.missing, corruptIds: result.corrupt };
    if (unsoundIdsOf(result).length > 0) await this.#context.callMaster(reportReplicas, report);
    return result;
  }

  close(): void {
    this.#infoEvents.close();
    this.#warningEvents.close();
  }

  /** Runs work that leaves replicas on the disk, and reports all but those that it failed on. */
  async #addReplicas<Result>(
    ids: string[],
    work: () => Promise<Result>,
    failedIdsOf: (result: Result) => string[],
  ): Promise<Result> {
    let reportedAt: LogPosition | undefined;
    try {
      await this.deleter.guard(ids);
      const result = await work();
      const failedIds = new Set(failedIdsOf(result));
      const soundIds = ids.filter((id) => !failedIds.has(id));
      const report = { nodeId: this.#context.self.id, soundIds, missingIds: [], corruptIds: [] };
      if (soundIds.length > 0) reportedAt = await this.#context.callMaster(reportReplicas, report);
      return result;
    } finally {
      this.#background.start('follow the log', () => this.#unguardOnceApplied(ids, reportedAt));
    }
  }

  /**
   * A report that got no answer may still have been committed, so the guards then last until this node has caught up.
   */
  async #unguardOnceApplied(ids: string[], reportedAt: LogPosition | undefined): Promise<void> {
    await this.#waitForPosition(reportedAt ?? (await this.#askMasterPosition()));
    this.deleter.unguard(ids);
  }

  async #askMasterPosition(): Promise<LogPosition> {
    const { signal } = this.#background;
    await this.#background.pause(ASK_AGAIN_MS);
    return retry({ maxWaitMs: Infinity, signal, intervalMs: ASK_AGAIN_MS, isPassing: () => true }, () =>
      this.#context.callMaster(readPosition, {}),
    );
  }

  async #waitForPosition(position: LogPosition): Promise<void> {
    while (!this.#context.namespace.hasReached(position)) await this.#background.pause(LOG_POLL_MS);
  }
}

function unsoundIdsOf({ missing, corrupt }: VerifyResult): string[] {
  return [...missing, ...corrupt];
}

const RECONCILE_POLL_MS = 250;
/** A write that was under way when its upload ended can land this much later. */
const LATE_WRITE_MS = 15_000;
/** A pass takes time in proportion to the blocks, so it is followed by a pause this many times as long. */
const RECONCILE_REST_PER_WORK = 10;

/**
 * Compares this node's disk with the namespace: at the start, after a snapshot or `recover`, after an abandoned
 * upload, and now and then.
 */
class Reconciler {
  readonly #context: SdfsContext;
  readonly #manager: ReplicaManager;
  readonly #everyMs: number;
  readonly #passes = new Semaphore(1);
  #isWanted = true;
  #dueAtMs = Infinity;
  #lateWritesEndMs = 0;

  constructor(context: SdfsContext, manager: ReplicaManager, background: BackgroundTasks, everyMs: number) {
    this.#context = context;
    this.#manager = manager;
    this.#everyMs = everyMs;
    background.repeat("compare this node's blocks with the log", () => this.#passes.run(() => this.#step()));
  }

  onEvent(event: NamespaceEvent): void {
    const isAbandoned = event.kind === 'upload-ended' && !event.isClean;
    if (isAbandoned) this.#lateWritesEndMs = performance.now() + LATE_WRITE_MS;
    this.#isWanted ||= isAbandoned || event.kind === 'reset';
  }

  /** Waits for the pass that is under way, and then runs one at once if one is due. */
  async finish(): Promise<void> {
    await this.#passes.run(() => this.#step());
  }

  async #step(): Promise<number> {
    const startMs = performance.now();
    if (!this.#manager.deleter.hasCaughtUp || (!this.#isWanted && startMs < this.#dueAtMs))
      return RECONCILE_POLL_MS;
    this.#isWanted = false;
    // If the pass fails, this leaves it due again.
    this.#dueAtMs = startMs;
    await this.#compare();
    this.#dueAtMs = startMs < this.#lateWritesEndMs ? this.#lateWritesEndMs : startMs + this.#everyMs;
    return Math.min(LATE_WRITE_MS, RECONCILE_REST_PER_WORK * (performance.now() - startMs));
  }

  async #compare(): Promise<void> {
    const { namespace, self } = this.#context;
    const { position } = namespace;
    const expected = namespace.blocks.blocksOn(self.id);
    const presentIds = new Set<string>();
    const unlistedIds = new Set<string>();
    let cursor: string | undefined;
    do {
      const page = await this.#manager.callStore(listBlocks, { cursor });
      for (const id of page.ids) {
        presentIds.add(id);
        if (!this.#manager.isAccountedFor(id)) unlistedIds.add(id);
      }
      cursor = page.next;
    } while (cursor !== undefined);

    for (const slice of slicesOf(expected, MAX_IDS_PER_REQUEST)) {
      const absent = slice.filter(({ id }) => !presentIds.has(id));
      for (const batch of inDiskBatches(absent)) await this.#manager.check(batch, position);
      await nextTurn();
    }
    // The upload of each unlisted replica began before the listing, so once caught up, this node knows it or never
    // will.
    if (unlistedIds.size > 0) await this.#manager.catchUp();
    for (const ids of slicesOf([...unlistedIds], MAX_IDS_PER_REQUEST)) await this.#resolveUnlisted(ids);
  }

  async #resolveUnlisted(unlistedIds: string[]): Promise<void> {
    const { namespace, log } = this.#context;
    const unlisted: Block[] = [];
    const unknownIds: string[] = [];
    for (const id of unlistedIds.filter((each) => !this.#manager.isAccountedFor(each))) {
      const status = namespace.statusOfBlock(id);
      if (status === 'garbage') this.#manager.deleter.markForDeletion(id);
      if (status === 'stored') unlisted.push(namespace.blocks.get(id)!);
      if (status === 'unknown') unknownIds.push(id);
    }
    if (unknownIds.length > 0) {
      const aside = await this.#manager.callStore(setBlocksAside, { ids: unknownIds });
      log.warn(
        `Set aside ${describeUsage(aside)} that the cluster's log does not know, from before a recover or ` +
          'from another cluster. `recover --release` deletes them.',
      );
    }
    for (const batch of inDiskBatches(unlisted)) await this.#manager.reportUnlisted(batch);
    await nextTurn();
  }
}

// The scrubber reads all of this node's replicas slowly, over and over, to find damage before a reader or a repair
// does.

const SCRUB_BATCH_BYTES = 4 * MIB;
/** A seek costs as much time as reading this many bytes. */
const SEEK_BYTES = 32 * KIB;
/**
 * A pass is followed by a pause this many times as long. At 8 MiB/s, a terabyte is then read about once a fortnight.
 */
const SCRUB_REST_PER_WORK = 9;
const MAX_SCRUB_REST_MS = 14 * 24 * 3_600_000;

function startScrubber(
  context: SdfsContext,
  manager: ReplicaManager,
  background: BackgroundTasks,
  timings: Timings,
): void {
  const { scrubRestMs, scrubBytesPerSecond } = timings;
  const what = "scrub this node's blocks";

  async function scrubAll(): Promise<number> {
    const { position } = context.namespace;
    const blocks = manager.deleter.hasCaughtUp ? context.namespace.blocks.blocksOn(context.self.id) : [];
    // A pass starts at a random block, or a node that restarts often would never reach the last ones.
    const first = randomInt(blocks.length + 1);
    let workMs = 0;
    for (const batch of inDiskBatches(
      blocks.slice(first).concat(blocks.slice(0, first)),
      SCRUB_BATCH_BYTES,
    )) {
      const held = batch.filter(({ id }) => manager.holds(id));
      await manager
        .check(held, position)
        .catch((error: unknown) => background.warnOfFailure(what, causeOfFailure(error)));
      const batchMs = (1000 * (usageOf(held).sizeBytes + held.length * SEEK_BYTES)) / scrubBytesPerSecond;
      await background.pause(batchMs);
      workMs += batchMs;
    }
    return Math.max(scrubRestMs, Math.min(MAX_SCRUB_REST_MS, SCRUB_REST_PER_WORK * workMs));
  }

  background.start(what, async () => {
    await background.pause(scrubRestMs);
    background.repeat(what, scrubAll);
  });
}
