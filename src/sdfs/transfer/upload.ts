// Cuts files into blocks and keeps several on their way at once, in bounded memory. A block stays in
// memory until enough nodes have it, so that any of them can be replaced, even when the input is a pipe.

import { setMaxListeners } from 'node:events';
import { unlessAborted } from '../../base/index.ts';
import { BLOCK_BYTES } from '../blocks/methods.ts';
import { makeRecord } from '../blocks/record.ts';
import { DEFAULT_REPLICAS, type WrittenBlock, type WrittenFile } from '../methods.ts';
import { describeFull } from '../room-methods.ts';
import { Digest } from './digest.ts';
import { Lease, type LeaseRequest } from './lease.ts';
import type { LocalSource } from './local-source.ts';
import { Replication, type ReplicationHost } from './replication.ts';
import { UploadRoom } from './room.ts';
import type { Cluster, Meter, WriteOptions } from './transfer.ts';

/** Enough to send while earlier blocks are being fsynced. Each write has a socket for every replica. */
const MAX_BYTES_IN_FLIGHT = 3 * BLOCK_BYTES;
const MAX_WRITES_IN_FLIGHT = 4;

export type UploadPlan = Pick<
  LeaseRequest,
  'names' | 'sizeBytes' | 'overwriting' | 'makesObjects' | 'appends' | 'changeId'
> & {
  meter: Meter;
};

interface Parts {
  lease: Lease;
  host: ReplicationHost;
  room: UploadRoom;
  stop: AbortController;
  meter: Meter;
  onWarning: WriteOptions['onWarning'];
}

export class Upload {
  readonly #lease: Lease;
  readonly #host: ReplicationHost;
  readonly #stop: AbortController;
  readonly #meter: Meter;
  readonly #room: UploadRoom;
  readonly #onWarning: WriteOptions['onWarning'];
  /** These never reject: a failure aborts the upload's signal. */
  readonly #writes = new Set<Promise<void>>();
  readonly #spareBuffers: Buffer[] = [];
  #lastCommit = Promise.resolve();
  #bytesInFlight = 0;
  #blockCount = 0;

  private constructor({ lease, host, room, stop, meter, onWarning }: Parts) {
    this.#lease = lease;
    this.#host = host;
    this.#stop = stop;
    this.#meter = meter;
    this.#room = room;
    this.#onWarning = onWarning;
  }

  /** Whatever `work` has not committed is freed afterwards. */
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
    const lease = await Lease.begin(cluster, { ...plan, replicas, stop, signal });
    const room = new UploadRoom(cluster, signal, meter.remainingBytes);
    const host: ReplicationHost = {
      rpc: cluster.rpc,
      signal,
      replicas: replicas ?? DEFAULT_REPLICAS,
      isForJob: plan.makesObjects ?? false,
      slowNodeIds,
      failedIds: lease.failedIds,
      fullIds: new Set(),
      liveNodes: () => lease.liveNodes(),
      onSent: (bytes) => meter.add(bytes),
      onStored: (nodeId, sizeBytes) => room.noteStored(nodeId, sizeBytes),
    };
    return new Upload({ lease, host, room, stop, meter, onWarning });
  }

  get id(): string {
    return this.#lease.uploadId;
  }

  get signal(): AbortSignal {
    return this.#host.signal;
  }

  /** Stops writing and renewing, and tells the master nothing. */
  forget(): void {
    this.#stop.abort();
  }

  async end(): Promise<void> {
    this.forget();
    await Promise.all([...this.#writes, this.#lastCommit]);
    await this.#lease.end();
  }

  /** Resolves when the source has been read. Its last blocks are still on their way then. */
  async sendFile(name: string, source: LocalSource): Promise<WrittenFile> {
    const digest = new Digest();
    const blocks: WrittenBlock[] = [];
    // One byte more than a short file has finds its end without a second buffer.
    for (
      let roomBytes = Math.min((source.sizeBytes || Infinity) + 1, BLOCK_BYTES);
      ;
      roomBytes = BLOCK_BYTES
    ) {
      const buffer = (roomBytes === BLOCK_BYTES && this.#spareBuffers.pop()) || Buffer.allocUnsafe(roomBytes);
      const data = buffer.subarray(0, await unlessAborted(source.fill(buffer), this.#host.signal));
      const recycle = (): unknown => buffer.length === BLOCK_BYTES && this.#spareBuffers.push(buffer);
      digest.add(data);
      if (data.length > 0) blocks.push(...(await this.#send([data], recycle)));
      else recycle();
      if (data.length < buffer.length) return { name, digest: digest.finish(), blocks };
    }
  }

  /** They share one request and one fsync at each node. */
  async sendSmallFiles(files: { name: string; data: Buffer }[]): Promise<WrittenFile[]> {
    const contents = files.map(({ data }) => data).filter(({ length }) => length > 0);
    const blocks = (contents.length > 0 ? await this.#send(contents) : []).values();
    return files.map(({ name, data }) => ({
      name,
      digest: new Digest().add(data).finish(),
      blocks: data.length > 0 ? [blocks.next().value!] : [],
    }));
  }

  /** Commits in the background, once the files' blocks are safe. It waits only for the commit before. */
  async commitSoon(files: WrittenFile[]): Promise<void> {
    await this.#lastCommit;
    this.#host.signal.throwIfAborted();
    this.#lastCommit = this.#commit(files, false).catch((error: unknown) => this.#stop.abort(error));
  }

  async finish(files: WrittenFile[]): Promise<void> {
    await this.#lastCommit;
    await this.#commit(files, true);
    const full = this.#lease.fullNodes;
    if (full.length === 0) return;
    const effect =
      'so some blocks have fewer replicas than they should. Repair adds them when there is room.';
    this.#onWarning?.(`${describeFull(full)}, ${effect}`);
  }

  async #commit(files: WrittenFile[], isLast: boolean): Promise<void> {
    await Promise.all(this.#writes);
    this.#host.signal.throwIfAborted();
    await this.#lease.commit(files, isLast);
    this.#meter.add(0, files.length);
  }

  /** Resolves once there is room for more. The blocks get their holders later. */
  async #send(contents: Buffer[], onDone?: () => void): Promise<WrittenBlock[]> {
    const records = contents.map((data) => makeRecord(`${this.#lease.uploadId}-${this.#blockCount++}`, data));
    const blocks = records.map(({ block }): WrittenBlock => ({ ...block, holderIds: [] }));
    const sizeBytes = contents.reduce((sum, { length }) => sum + length, 0);
    const replicate = async (): Promise<void> => {
      const ranking = await this.#lease.rank(sizeBytes);
      const replication = new Replication(this.#host, records, ranking);
      const { stored, wantedCount, full } = await this.#room.replicate(replication);
      for (const holder of stored) {
        this.#lease.holders.set(holder.id, holder);
        for (const { holderIds } of blocks) holderIds.push(holder.id);
      }
      for (const { holder } of full.slice(0, wantedCount - stored.length))
        this.#lease.noteFull(holder, blocks);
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
    this.#host.signal.throwIfAborted();
    return blocks;
  }
}
