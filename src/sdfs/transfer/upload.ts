// The client's side of a write. `Upload` cuts files into blocks and keeps several on their way at once, in bounded
// memory. `UploadSession` deals with the master: it begins the upload, renews its lease, asks where blocks should go,
// and commits the files. `replication.ts` sends each batch of blocks to its nodes.
//
// A block stays in memory until enough nodes have it, so that a failed node can be replaced even when the input is a
// pipe.

import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { pause, unlessAborted } from '../../base/index.ts';
import { isRpcError } from '../../net/method.ts';
import { inBatches } from '../batches.ts';
import { BLOCK_BYTES, copyBlocks, type Holder } from '../blocks/methods.ts';
import { describeHolderError } from '../blocks/reading.ts';
import { makeRecord, recordBytes } from '../blocks/record.ts';
import {
  DEFAULT_REPLICAS,
  RENEW_EVERY_MS,
  addBlocks,
  beginUpload,
  checkNames,
  commitAppend,
  commitFiles,
  commitObjects,
  countAmong,
  describeFull,
  endUpload,
  hasEnoughReplicas,
  majorityOf,
  placeBlocks,
  renewUpload,
  type AppendCondition,
  type RecentWrites,
  type ShortBlocks,
  type WrittenBlock,
  type WrittenFile,
} from '../methods.ts';
import { Digest, type LocalSource } from './local-source.ts';
import {
  FAILURE_MAX_WAIT_MS,
  FullDiskRetrier,
  Replication,
  WATCH_INTERVAL_MS,
  askForRoom,
  tooFewNodes,
  type ReplicationContext,
} from './replication.ts';
import { actorOf, type Cluster, type ProgressMeter, type WriteOptions } from './transfer.ts';

/** These limits allow sending while earlier blocks are being fsynced. Each write uses a socket for every replica. */
const MAX_BYTES_IN_FLIGHT = 3 * BLOCK_BYTES;
const MAX_WRITES_IN_FLIGHT = 4;
/** A file with more blocks is committed in parts. This many fit one request even with the most replicas. */
const BLOCKS_PER_REQUEST = 256;
/** How long to wait for `endUpload`. If it fails, the master frees the space when the lease runs out. */
const END_TIMEOUT_MS = 3000;
const TOP_UP_INTERVAL_MS = 200;
const TOP_UP_TIMEOUT_MS = 60_000;

export type UploadPlan = Pick<
  SessionRequest,
  'names' | 'sizeBytes' | 'overwritePolicy' | 'makesObjects' | 'appends' | 'changeId'
> & {
  meter: ProgressMeter;
};

interface UploadParts {
  session: UploadSession;
  context: ReplicationContext;
  retrier: FullDiskRetrier;
  stop: AbortController;
  meter: ProgressMeter;
  onWarning: WriteOptions['onWarning'];
}

/** A `put` is `Upload.run` around `sendFile` and `finish`. */
export class Upload {
  readonly #session: UploadSession;
  readonly #context: ReplicationContext;
  readonly #stop: AbortController;
  readonly #meter: ProgressMeter;
  readonly #retrier: FullDiskRetrier;
  readonly #onWarning: WriteOptions['onWarning'];
  /** These promises never reject, because a failed write aborts the upload's signal instead. */
  readonly #writes = new Set<Promise<void>>();
  readonly #spareBuffers: Buffer[] = [];
  #lastCommit = Promise.resolve();
  #bytesInFlight = 0;
  #blockCount = 0;

  private constructor({ session, context, retrier, stop, meter, onWarning }: UploadParts) {
    this.#session = session;
    this.#context = context;
    this.#stop = stop;
    this.#meter = meter;
    this.#retrier = retrier;
    this.#onWarning = onWarning;
  }

  /** Begins an upload, runs `work` and ends the upload, which frees whatever `work` has not committed. */
  static async run<Result>(
    cluster: Cluster,
    plan: UploadPlan,
    options: WriteOptions,
    work: (upload: Upload) => Promise<Result>,
  ): Promise<Result> {
    const upload = await Upload.begin(cluster, plan, options);
    return work(upload).finally(() => upload.end());
  }

  static async begin(
    cluster: Cluster,
    { meter, ...plan }: UploadPlan,
    { replicas, slowNodeIds = [], signal: interruption, onWarning }: WriteOptions,
  ): Promise<Upload> {
    const stop = new AbortController();
    const signal = AbortSignal.any(interruption ? [stop.signal, interruption] : [stop.signal]);
    setMaxListeners(0, signal);
    const session = await UploadSession.begin(cluster, { ...plan, replicas, stop, signal });
    const retrier = new FullDiskRetrier(cluster, signal, meter.remainingBytes);
    const context: ReplicationContext = {
      rpc: cluster.rpc,
      signal,
      replicas: replicas ?? DEFAULT_REPLICAS,
      isForJob: plan.makesObjects ?? false,
      slowNodeIds,
      failedIds: session.failedIds,
      fullIds: new Set(),
      liveNodes: () => session.liveNodes(),
      onSent: (bytes) => meter.add(bytes),
      onStored: (nodeId, sizeBytes) => retrier.noteStored(nodeId, sizeBytes),
    };
    return new Upload({ session, context, retrier, stop, meter, onWarning });
  }

  get id(): string {
    return this.#session.uploadId;
  }

  get signal(): AbortSignal {
    return this.#context.signal;
  }

  /** Stops writing and renewing the lease, without telling the master. */
  forget(): void {
    this.#stop.abort();
  }

  async end(): Promise<void> {
    this.forget();
    await Promise.all([...this.#writes, this.#lastCommit]);
    await this.#session.end();
  }

  /** Resolves when the source has been read. Its last blocks may still be on their way then. */
  async sendFile(name: string, source: LocalSource): Promise<WrittenFile> {
    const digest = new Digest();
    const blocks: WrittenBlock[] = [];
    // A short file gets a buffer one byte larger than itself, so that its end is found without a second buffer.
    let bufferBytes = Math.min((source.sizeBytes || Infinity) + 1, BLOCK_BYTES);
    for (;;) {
      const spare = bufferBytes === BLOCK_BYTES ? this.#spareBuffers.pop() : undefined;
      const buffer = spare ?? Buffer.allocUnsafe(bufferBytes);
      const data = buffer.subarray(0, await unlessAborted(source.fill(buffer), this.#context.signal));
      const recycle = (): void => {
        if (buffer.length === BLOCK_BYTES) this.#spareBuffers.push(buffer);
      };
      digest.add(data);
      if (data.length > 0) blocks.push(...(await this.#send([data], recycle)));
      else recycle();
      if (data.length < buffer.length) return { name, digest: digest.finish(), blocks };
      bufferBytes = BLOCK_BYTES;
    }
  }

  /** Sends the files together, so that they share one request and one fsync at each node. */
  async sendSmallFiles(files: { name: string; data: Buffer }[]): Promise<WrittenFile[]> {
    const contents = files.map(({ data }) => data).filter(({ length }) => length > 0);
    const blocks = (contents.length > 0 ? await this.#send(contents) : []).values();
    return files.map(({ name, data }) => ({
      name,
      digest: new Digest().add(data).finish(),
      blocks: data.length > 0 ? [blocks.next().value!] : [],
    }));
  }

  /** Commits in the background, once the files' blocks are stored. It waits only for the previous commit. */
  async commitSoon(files: WrittenFile[]): Promise<void> {
    await this.#lastCommit;
    this.#context.signal.throwIfAborted();
    this.#lastCommit = this.#commit(files, false).catch((error: unknown) => this.#stop.abort(error));
  }

  /** Waits for every block, and makes the last commit. */
  async finish(files: WrittenFile[]): Promise<void> {
    await this.#lastCommit;
    await this.#commit(files, true);
    const full = this.#session.fullNodes;
    if (full.length === 0) return;
    const effect =
      'so some blocks have fewer replicas than they should. Repair adds them when there is room.';
    this.#onWarning?.(`${describeFull(full)}, ${effect}`);
  }

  async #commit(files: WrittenFile[], isLast: boolean): Promise<void> {
    await Promise.all(this.#writes);
    this.#context.signal.throwIfAborted();
    await this.#session.commit(files, isLast);
    this.#meter.add(0, files.length);
  }

  /** Starts replicating the blocks, and resolves once more may be sent. Their `holderIds` are filled in later. */
  async #send(contents: Buffer[], onDone?: () => void): Promise<WrittenBlock[]> {
    const records = contents.map((data) =>
      makeRecord(`${this.#session.uploadId}-${this.#blockCount++}`, data),
    );
    const blocks = records.map(({ block }): WrittenBlock => ({ ...block, holderIds: [] }));
    const sizeBytes = contents.reduce((sum, { length }) => sum + length, 0);
    const replicate = async (): Promise<void> => {
      const ranking = await this.#session.rank(sizeBytes);
      const replication = new Replication(this.#context, records, ranking);
      const { stored, wantedCount, full } = await this.#retrier.replicate(replication);
      for (const holder of stored) {
        this.#session.holders.set(holder.id, holder);
        for (const { holderIds } of blocks) holderIds.push(holder.id);
      }
      for (const { holder } of full.slice(0, wantedCount - stored.length))
        this.#session.noteFull(holder, blocks);
    };
    const write = replicate()
      .then(onDone, (error: unknown) => this.#stop.abort(error))
      .finally(() => {
        this.#writes.delete(write);
        this.#bytesInFlight -= sizeBytes;
      });
    this.#writes.add(write);
    this.#bytesInFlight += sizeBytes;
    while (this.#bytesInFlight >= MAX_BYTES_IN_FLIGHT || this.#writes.size >= MAX_WRITES_IN_FLIGHT) {
      await Promise.race(this.#writes);
    }
    this.#context.signal.throwIfAborted();
    return blocks;
  }
}

interface SessionRequest {
  names: string[];
  /** With this id, one `restore` brings back all that the commits replace. */
  changeId?: string | undefined;
  /** The size of the first block or batch. */
  sizeBytes: number;
  replicas: number | undefined;
  overwritePolicy: OverwritePolicy;
  /** Makes the committed files nameless objects. The lease then goes on until a job adopts them. */
  makesObjects?: boolean;
  /** Makes the one committed file an addition to the end of the file of that name. */
  appends?: { expects: AppendCondition | undefined } | undefined;
  /** Aborting this stops the upload. The session aborts it when the lease is lost. */
  stop: AbortController;
  signal: AbortSignal;
}

/** One upload's calls to the master, from `beginUpload` to its last commit or `endUpload`. */
export class UploadSession {
  readonly uploadId: string;
  /** The addresses of the nodes that were written to, by their ids. */
  readonly holders = new Map<string, Holder>();
  /** Nodes that may hold part of a write that failed. */
  readonly failedIds = new Set<string>();
  /** The blocks for which `#topUp` has asked the master for room, which it does once for each. */
  readonly #roomAskedForIds = new Set<string>();
  readonly #fullNodes = new Map<string, Holder>();
  readonly #cluster: Cluster;
  readonly #request: SessionRequest;
  readonly #renewal: NodeJS.Timeout;
  #firstRanking: Holder[] | undefined;
  #liveNodes: Promise<Holder[]> | undefined;
  /** The last commit ends the lease, so a renewal that is refused during a commit does not mean that it was lost. */
  #isCommitting = false;
  #isOver = false;

  private constructor(cluster: Cluster, request: SessionRequest, uploadId: string, ranking?: Holder[]) {
    this.#cluster = cluster;
    this.#request = request;
    this.uploadId = uploadId;
    this.#firstRanking = ranking;
    this.#renewal = setInterval(() => {
      // Other errors are ignored here, because the next commit meets them too if they last.
      cluster.call(renewUpload, { uploadId }, { signal: request.signal }).catch((error: unknown) => {
        if (isRpcError(error, 'upload-expired') && !this.#isCommitting) request.stop.abort(error);
      });
    }, RENEW_EVERY_MS);
    request.signal.addEventListener('abort', () => clearInterval(this.#renewal));
  }

  static async begin(cluster: Cluster, request: SessionRequest): Promise<UploadSession> {
    const { names, replicas, overwritePolicy, signal } = request;
    const sizesBytes = [Math.min(request.sizeBytes, BLOCK_BYTES)];
    const { uploadId, rankings } = await overwritePolicy.attempt((force) =>
      cluster.call(beginUpload, { requestId: randomUUID(), names, force, replicas, sizesBytes }, { signal }),
    );
    return new UploadSession(cluster, request, uploadId, rankings[0]);
  }

  /** The nodes whose lack of room has left some block short of replicas. */
  get fullNodes(): Holder[] {
    return [...this.#fullNodes.values()];
  }

  noteFull(node: Holder, blocks: WrittenBlock[]): void {
    this.#fullNodes.set(node.id, node);
    for (const block of blocks) block.fullIds = [...new Set(block.fullIds).add(node.id)];
  }

  /** Ranks the nodes for the next batch. Each batch gets a new ranking, so a node that has died is not tried. */
  async rank(sizeBytes: number): Promise<Holder[]> {
    const first = this.#firstRanking;
    this.#firstRanking = undefined;
    if (first) return first;
    const request = { uploadId: this.uploadId, sizesBytes: [sizeBytes] };
    const { rankings } = await this.#cluster.call(placeBlocks, request, { signal: this.#request.signal });
    return rankings[0] ?? [];
  }

  /** Writes that ask at the same time share the answer. */
  liveNodes(): Promise<Holder[]> {
    this.#liveNodes ??= this.rank(0).finally(() => {
      this.#liveNodes = undefined;
    });
    return this.#liveNodes;
  }

  /** Commits the files, each of which appears whole. Calls must not overlap. */
  async commit(files: WrittenFile[], isLast: boolean): Promise<void> {
    const isLong = ({ blocks }: WrittenFile): boolean => blocks.length > BLOCKS_PER_REQUEST;
    const batches = files.some(isLong)
      ? files.map((file) => [file])
      : [...inBatches(files.map(withHeadroom))].map((batch) => batch.map(({ file }) => file));
    for (const batch of batches) {
      const [first] = batch;
      while (first && isLong(first)) await this.#addBlocks(first.blocks.splice(0, BLOCKS_PER_REQUEST));
      await this.#commitBatch(batch, isLast && batch === batches.at(-1));
    }
  }

  /** Frees all that was written and not committed. This never fails. */
  async end(): Promise<void> {
    clearInterval(this.#renewal);
    if (this.#isOver) return;
    this.#isOver = true;
    const options = { signal: AbortSignal.timeout(END_TIMEOUT_MS) };
    await this.#cluster.call(endUpload, { uploadId: this.uploadId }, options).catch(() => undefined);
  }

  #addBlocks(blocks: WrittenBlock[]): Promise<void> {
    const { uploadId } = this;
    const { signal } = this.#request;
    return this.#withEnoughReplicas(blocks, () =>
      this.#cluster.call(addBlocks, { requestId: randomUUID(), uploadId, blocks }, { signal }),
    );
  }

  #commitBatch(files: WrittenFile[], isFinal: boolean): Promise<void> {
    const { overwritePolicy, makesObjects } = this.#request;
    const commit = async (force: boolean): Promise<void> => {
      // After a failed write the upload must end by `endUpload`, which has the nodes look for its leftovers.
      const isLast = isFinal && this.failedIds.size === 0;
      this.#isCommitting = true;
      try {
        await this.#callCommit(files, force, isLast);
      } finally {
        this.#isCommitting = false;
      }
      this.#isOver = isLast && !makesObjects;
    };
    const blocks = files.flatMap((file) => file.blocks);
    return this.#withEnoughReplicas(blocks, () => overwritePolicy.attempt(commit));
  }

  #callCommit(files: WrittenFile[], force: boolean, isLast: boolean): Promise<null> {
    const cluster = this.#cluster;
    const { makesObjects, appends, changeId, signal } = this.#request;
    const common = { requestId: randomUUID(), uploadId: this.uploadId, isLast };
    if (appends) return cluster.call(commitAppend, { ...common, ...appends, file: files[0]! }, { signal });
    const request = { ...common, by: actorOf(cluster), files, force, changeId };
    if (makesObjects) return cluster.call(commitObjects, request, { signal });
    return cluster.call(commitFiles, request, { signal });
  }

  /**
   * Calls `record`, and adds replicas for as long as the master refuses it for having too few. That happens when a
   * holder has failed since the write, or a small cluster has gained a node that needs the block too.
   */
  async #withEnoughReplicas(blocks: WrittenBlock[], record: () => Promise<unknown>): Promise<void> {
    let toppedUpMs = performance.now();
    for (;;) {
      try {
        await record();
        return;
      } catch (error) {
        if (!isRpcError(error, 'too-few-replicas')) throw error;
        const short = error.data as ShortBlocks;
        const reasons = await this.#topUp(blocks, short);
        if (reasons.length === 0) toppedUpMs = performance.now();
        else if (performance.now() - toppedUpMs > FAILURE_MAX_WAIT_MS)
          throw tooFewNodes(short.requiredCount, reasons);
        else await sleep(TOP_UP_INTERVAL_MS);
      }
    }
  }

  /** Copies the blocks that lack replicas to more nodes. Returns the reasons why some block still has too few. */
  async #topUp(blocks: WrittenBlock[], { blockIds, requiredCount, nodes }: ShortBlocks): Promise<string[]> {
    const reasons = nodes.length > 0 ? [] : ['No node takes replicas.'];
    const liveIds = nodes.map(({ id }) => id);
    let short = blocks.filter(({ id }) => blockIds.includes(id));
    for (const node of nodes) {
      const lacking = short.filter(({ holderIds }) => !holderIds.includes(node.id));
      if (lacking.length > 0) reasons.push(...(await this.#copy(lacking, node)));
      short = short.filter((block) => countAmong(block, liveIds) < requiredCount);
    }
    const unsafe = short.find((block) => !hasEnoughReplicas(block, liveIds, requiredCount));
    if (!unsafe) return [];
    return (await this.#makeRoomFor(unsafe, liveIds, requiredCount)) ? [] : reasons;
  }

  /**
   * Asks for room for a block that has lost holders, if only full nodes can replace them. Returns whether it was made.
   */
  async #makeRoomFor(block: WrittenBlock, liveIds: string[], requiredCount: number): Promise<boolean> {
    const nodeIds = liveIds.filter((id) => block.fullIds?.includes(id) && !block.holderIds.includes(id));
    const heldCount = countAmong(block, liveIds);
    const neededCount = majorityOf(requiredCount) - heldCount;
    if (heldCount === 0 || neededCount <= 0 || heldCount + nodeIds.length < liveIds.length) return false;
    if (this.#roomAskedForIds.has(block.id)) return false;
    this.#roomAskedForIds.add(block.id);
    const sizeBytes = recordBytes(block);
    const request = { nodeIds, neededCount, sizeBytes };
    return askForRoom(this.#cluster, { ...request, leastBytes: sizeBytes }, this.#request.signal);
  }

  async #copy(blocks: WrittenBlock[], node: Holder): Promise<string[]> {
    const { signal } = this.#request;
    const copies = blocks.map(({ holderIds, ...block }) => ({
      block,
      sources: holderIds.flatMap((id) => this.holders.get(id) ?? []),
    }));
    this.holders.set(node.id, node);
    const ending = new AbortController();
    void this.#abortOnceFailed(node, ending);
    try {
      const timeoutMs = TOP_UP_TIMEOUT_MS + blocks.length * 1000;
      const options = { signal: AbortSignal.any([signal, ending.signal]), timeoutMs };
      const { failed } = await this.#cluster.rpc.call(node, copyBlocks, { copies }, options);
      for (const block of blocks)
        if (!failed.some(({ id }) => id === block.id)) block.holderIds.push(node.id);
      const refusedAsFull = blocks.filter(({ id }) =>
        failed.some((each) => each.id === id && each.isDiskFull),
      );
      if (refusedAsFull.length > 0) this.noteFull(node, refusedAsFull);
      return failed.slice(0, 1).map(({ reason }) => describeHolderError(node, reason));
    } catch (error) {
      signal.throwIfAborted();
      this.failedIds.add(node.id);
      return [describeHolderError(node, error)];
    } finally {
      ending.abort();
    }
  }

  /** A machine that has lost power refuses no connection, so only the master can say that waiting for it is in vain. */
  async #abortOnceFailed(node: Holder, ending: AbortController): Promise<void> {
    while (await pause(WATCH_INTERVAL_MS, ending.signal)) {
      const nodes = await this.liveNodes().catch(() => [node]);
      if (!nodes.some(({ id }) => id === node.id)) ending.abort(new Error('it has failed'));
    }
  }
}

/**
 * Counts a file's blocks twice for batching, so that its batch still fits a request after `#topUp` has added holders.
 */
function withHeadroom(file: WrittenFile): { file: WrittenFile; headroom: WrittenBlock[] } {
  return { file, headroom: file.blocks };
}

/** Decides whether to overwrite files that were just written. It remembers a yes, so that the user is asked once. */
export class OverwritePolicy {
  readonly #confirm: WriteOptions['confirmOverwrite'];
  #force: boolean;

  constructor({ force = false, confirmOverwrite }: WriteOptions) {
    this.#force = force;
    this.#confirm = confirmOverwrite;
  }

  async attempt<Result>(write: (force: boolean) => Promise<Result>): Promise<Result> {
    try {
      return await write(this.#force);
    } catch (error) {
      if (!isRpcError(error, 'recently-written')) throw error;
      if (!(await this.#confirm?.(error.data as RecentWrites))) throw error;
      this.#force = true;
      return write(true);
    }
  }

  async check(cluster: Cluster, allNames: string[], signal: AbortSignal | undefined): Promise<void> {
    for (const names of inBatches(allNames)) {
      await this.attempt((force) => cluster.call(checkNames, { names, force }, { signal }));
    }
  }
}
