// Reads stored files' bytes from their holders. While it lasts, the master keeps those files' blocks, and
// hears of any replica that turns out to be damaged.

import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { quote } from '../../base/index.ts';
import { RpcError, isRpcError } from '../../net/index.ts';
import { inGroups } from '../blocks/groups.ts';
import { MAX_BLOCKS_PER_REQUEST, type Holder } from '../blocks/methods.ts';
import { ReplicaReader } from '../blocks/replica-reader.ts';
import {
  RENEW_EVERY_MS,
  keepReading,
  locateBlocks,
  locatePosition,
  reportDamage,
  type LocatedBlock,
  type LocatedFile,
  type LocatedStretch,
} from '../methods.ts';
import type { Cluster, ReadOptions } from './transfer.ts';

const REPORT_TIMEOUT_MS = 2000;
/** How often one block's replicas may have moved on again by the time they are asked for. */
const MAX_RELOCATIONS = 5;
const AWAY_RETRY_MS = 500;

function placesOf({ holders }: LocatedBlock): string[] {
  return holders.map(({ id, address }) => `${id} ${address}`);
}

export class Download {
  /** Aborts on an interruption, and when the download is closed. */
  readonly signal: AbortSignal;
  readonly #cluster: Cluster;
  readonly #stale: boolean | undefined;
  readonly #stop = new AbortController();
  readonly #reader: ReplicaReader;
  readonly #renewal: NodeJS.Timeout;
  readonly #unreported = new Map<string, { holder: Holder; blockIds: Set<string> }>();
  readonly #patienceMs: number;
  #patientUntilMs: number | undefined;
  #fileIds: string[] = [];

  constructor(cluster: Cluster, { signal, stale, patienceMs = 0 }: ReadOptions) {
    this.#cluster = cluster;
    this.#stale = stale;
    this.#patienceMs = patienceMs;
    this.signal = AbortSignal.any(signal ? [this.#stop.signal, signal] : [this.#stop.signal]);
    setMaxListeners(0, this.signal);
    this.#reader = new ReplicaReader({
      rpc: cluster.rpc,
      signal: this.signal,
      onDamage: ({ id }, holder) => {
        const blockIds = this.#unreported.get(holder.id)?.blockIds ?? new Set();
        this.#unreported.set(holder.id, { holder, blockIds: blockIds.add(id) });
      },
    });
    this.#renewal = setInterval(() => {
      // With no master nothing is freed, so reading can go on.
      cluster.call(keepReading, { fileIds: this.#fileIds }, { signal: this.signal }).catch(() => undefined);
      void this.#report();
    }, RENEW_EVERY_MS).unref();
  }

  /** These are the files being read from now on. */
  keep(files: LocatedFile[]): void {
    this.#fileIds = files.map(({ id }) => id).filter((id) => id !== '');
  }

  /** Verified bytes, from `start` up to `end`. */
  async *read(file: LocatedFile, start = 0, askedEnd = Infinity): AsyncGenerator<Buffer> {
    // What was appended since the file was opened is no part of it.
    const end = Math.min(askedEnd, file.sizeBytes);
    if (start >= end) return;
    let { blocks: located, firstIndex, start: blockStart } = await this.#seek(file, start);
    const locateFrom = async (index: number): Promise<LocatedBlock> => {
      [located, firstIndex] = [await this.#locate(file, index), index];
      return located[0]!;
    };
    for (let index = firstIndex; blockStart < end; index++) {
      let block = located[index - firstIndex] ?? (await locateFrom(index));
      let position = Math.max(start - blockStart, 0);
      const blockEnd = Math.min(end - blockStart, block.sizeBytes);
      const run =
        position < blockEnd ? await this.#tryRun(located, index - firstIndex, end - blockStart) : [];
      if (run.length > 0) {
        const data = Buffer.concat(run);
        const wanted = data.subarray(position, end - blockStart);
        blockStart += data.length;
        index += run.length - 1;
        yield wanted;
        continue;
      }
      for (let relocations = 0; position < blockEnd; relocations++) {
        try {
          const { holders, ...ref } = block;
          for await (const piece of this.#reader.read(
            { block: ref, start: position, end: blockEnd },
            holders,
          )) {
            position += piece.length;
            yield piece;
          }
        } catch (error) {
          if (!isRpcError(error, 'unreadable')) throw error;
          const triedPlaces = placesOf(block);
          block = await locateFrom(index);
          const hasMoved = placesOf(block).some((place) => !triedPlaces.includes(place));
          if (hasMoved && relocations < MAX_RELOCATIONS) continue;
          if (error.data === true && (await this.#waitForHolders())) continue;
          const advice = 'Start the nodes that hold it, or run `fsck`.';
          throw new RpcError('unreadable', `Cannot read ${quote(file.name)}. ${error.message} ${advice}`);
        }
      }
      blockStart += block.sizeBytes;
    }
  }

  /** Spares many reads of a long file from each asking where its later blocks are. */
  async withAllBlocks(file: LocatedFile): Promise<LocatedFile> {
    const blocks = [...file.blocks];
    while (blocks.length < file.blockCount) blocks.push(...(await this.#locate(file, blocks.length)));
    return { ...file, blocks };
  }

  /** For files of one small block each. The result is by block id, and lacks those that need `read`. */
  tryBatch(files: LocatedFile[]): Promise<Map<string, Buffer>> {
    return this.tryBlocks(files.flatMap((file) => file.blocks));
  }

  /** As `tryBatch`, for small blocks of any files. */
  tryBlocks(blocks: LocatedBlock[]): Promise<Map<string, Buffer>> {
    return this.#reader.tryBatch(blocks.map(({ holders, ...block }) => ({ block, holders })));
  }

  async close(): Promise<void> {
    clearInterval(this.#renewal);
    this.#stop.abort();
    await this.#report();
  }

  async #seek({ id: fileId, blocks }: LocatedFile, position: number): Promise<LocatedStretch> {
    if (position < blocks.reduce((sum, block) => sum + block.sizeBytes, 0))
      return { firstIndex: 0, start: 0, blocks };
    return this.#cluster.call(
      locatePosition,
      { fileId, position, stale: this.#stale },
      { signal: this.signal },
    );
  }

  /** Appends leave runs of small blocks, which share their requests. Gives those up to the first that fails. */
  async #tryRun(located: LocatedBlock[], first: number, wantedBytes: number): Promise<Buffer[]> {
    let start = 0;
    const wanted = located
      .slice(first, first + MAX_BLOCKS_PER_REQUEST)
      .filter(({ sizeBytes }) => (start += sizeBytes) - sizeBytes < wantedBytes);
    const [run = []] = inGroups(wanted, ({ sizeBytes }) => sizeBytes);
    if (run.length < 2) return [];
    const found = await this.tryBlocks(run);
    const failedIndex = run.findIndex(({ id }) => !found.has(id));
    return run.slice(0, failedIndex === -1 ? undefined : failedIndex).map(({ id }) => found.get(id)!);
  }

  /** False once its patience has run out. */
  async #waitForHolders(): Promise<boolean> {
    this.#patientUntilMs ??= performance.now() + this.#patienceMs;
    if (performance.now() >= this.#patientUntilMs) return false;
    await sleep(AWAY_RETRY_MS, undefined, { signal: this.signal }).catch(() => this.signal.throwIfAborted());
    return true;
  }

  #locate({ id }: LocatedFile, firstIndex: number): Promise<LocatedBlock[]> {
    return this.#cluster.call(
      locateBlocks,
      { fileId: id, firstIndex, stale: this.#stale },
      { signal: this.signal },
    );
  }

  /** Damage that goes unreported is left for the holder's scrubber to find. */
  async #report(): Promise<void> {
    const reports = [...this.#unreported.values()].map(({ holder, blockIds }) => {
      const request = { blockIds: [...blockIds].slice(0, MAX_BLOCKS_PER_REQUEST) };
      return this.#cluster.rpc.call(holder, reportDamage, request, { timeoutMs: REPORT_TIMEOUT_MS });
    });
    this.#unreported.clear();
    await Promise.allSettled(reports);
  }
}
