// Reads the bytes of stored files from their holders, by name or by id. While a download lasts, it has the master keep
// those files' blocks, and reports damaged replicas to their holders. Compaction may replace a file's blocks at any
// time, so a reader tracks its position in the file, and looks up again a block that it cannot read.

import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { quote } from '../../base/index.ts';
import { RpcError, isRpcError } from '../../net/method.ts';
import { slicesOf } from '../batches.ts';
import { MAX_BLOCKS_PER_REQUEST, type Holder } from '../blocks/methods.ts';
import { ReplicaReader } from '../blocks/reading.ts';
import { inGroups, isSmall } from '../blocks/record.ts';
import {
  MAX_IDS_PER_LOOKUP,
  RENEW_EVERY_MS,
  keepReading,
  locatePosition,
  lookupIds,
  reportDamage,
  type LocatedBlock,
  type LocatedBlocks,
  type LocatedFile,
} from '../methods.ts';
import type { Cluster, ReadOptions } from './transfer.ts';

const HOLDER_TIMEOUT_MS = 2000;
/** How often a reader follows one block to new holders before it gives up. */
const MAX_RELOCATIONS = 5;
const AWAY_RETRY_MS = 500;

/** Whether `after` is another block, or has a holder that `before` lacks. */
function hasMoved(before: LocatedBlock, after: LocatedBlock): boolean {
  const isKnown = ({ id, address }: Holder): boolean =>
    before.holders.some((holder) => holder.id === id && holder.address === address);
  return after.id !== before.id || !after.holders.every(isKnown);
}

function sizeOfBlocks(blocks: readonly LocatedBlock[]): number {
  return blocks.reduce((sum, block) => sum + block.sizeBytes, 0);
}

/**
 * Extends a file's first blocks with the blocks that hold the next byte. If the last known blocks have been joined
 * since, the new ones start earlier and replace them.
 */
function continuedBy(blocks: readonly LocatedBlock[], next: LocatedBlocks): LocatedBlock[] {
  let count = 0;
  for (let end = 0; end < next.start; count++) end += blocks[count]!.sizeBytes;
  return blocks.slice(0, count).concat(next.blocks);
}

export class Download {
  /** This signal aborts on an interruption, and when the download is closed. */
  readonly signal: AbortSignal;
  readonly #cluster: Cluster;
  readonly #stale: boolean | undefined;
  readonly #stop = new AbortController();
  readonly #reader: ReplicaReader;
  readonly #renewal: NodeJS.Timeout;
  readonly #unreported = new Map<string, { holder: Holder; blockIds: Set<string> }>();
  readonly #maxWaitMs: number;
  #waitDeadlineMs: number | undefined;
  #fileIds: string[] = [];

  constructor(cluster: Cluster, { signal, stale, maxWaitMs = 0 }: ReadOptions) {
    this.#cluster = cluster;
    this.#stale = stale;
    this.#maxWaitMs = maxWaitMs;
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
      // A failed renewal is ignored: nothing is freed while there is no master, so reading can go on.
      cluster.call(keepReading, { fileIds: this.#fileIds }, { signal: this.signal }).catch(() => undefined);
      void this.#report();
    }, RENEW_EVERY_MS).unref();
  }

  /** Sets the files whose blocks the master is asked to keep, in place of those of the call before. */
  keep(files: LocatedFile[]): void {
    this.#fileIds = files.map(({ id }) => id).filter((id) => id !== '');
  }

  /** Yields the file's verified bytes from `start` up to `askedEnd`. */
  async *read(file: LocatedFile, start = 0, askedEnd = Infinity): AsyncGenerator<Buffer> {
    // Bytes that were appended since the file was looked up are not read.
    const end = Math.min(askedEnd, file.sizeBytes);
    let { blocks } = file;
    let index = 0;
    let blockStart = 0;
    let relocationCount = 0;
    for (let position = start; position < end;) {
      const block = blocks[index];
      if (!block) {
        ({ blocks, start: blockStart } = await this.#locate(file, position));
        index = 0;
        continue;
      }
      if (blockStart + block.sizeBytes <= position) {
        blockStart += block.sizeBytes;
        index++;
        relocationCount = 0;
        continue;
      }
      try {
        for await (const buffer of this.#readFrom(blocks, index, position - blockStart, end - blockStart)) {
          position += buffer.length;
          yield buffer;
        }
      } catch (error) {
        if (!isRpcError(error, 'unreadable')) throw error;
        ({ blocks, start: blockStart } = await this.#relocate(file, position, block));
        index = 0;
        if (hasMoved(block, blocks[0]!) && relocationCount++ < MAX_RELOCATIONS) continue;
        if (error.data === true && (await this.#waitForHolders())) continue;
        const advice = 'Start the nodes that hold it, or run `fsck`.';
        throw new RpcError('unreadable', `Cannot read ${quote(file.name)}. ${error.message} ${advice}`);
      }
    }
  }

  /** Returns the file with all its blocks located, so that many reads of a long file need no lookups of their own. */
  async withAllBlocks(located: LocatedFile): Promise<LocatedFile> {
    const file = { ...located };
    await this.locateUpTo(file, file.sizeBytes);
    return file;
  }

  /** Extends the file's list of blocks until it reaches `end`. It may run beside reads and other calls of itself. */
  async locateUpTo(
    file: LocatedFile,
    end: number,
    locate = (position: number): Promise<LocatedBlocks> => this.#locate(file, position),
  ): Promise<void> {
    while (sizeOfBlocks(file.blocks) < end) {
      const known = file.blocks;
      const next = await locate(sizeOfBlocks(known));
      if (file.blocks === known) file.blocks = continuedBy(known, next);
    }
  }

  /** Fetches files of one small block each. The result is by block id, and lacks the files that need `read`. */
  tryBatch(files: LocatedFile[]): Promise<Map<string, Buffer>> {
    return this.tryBlocks(files.flatMap((file) => file.blocks));
  }

  /** Fetches small blocks of any files, as `tryBatch` does. */
  tryBlocks(blocks: LocatedBlock[]): Promise<Map<string, Buffer>> {
    return this.#reader.tryBatch(blocks.map(({ holders, ...block }) => ({ block, holders })));
  }

  async close(): Promise<void> {
    clearInterval(this.#renewal);
    this.#stop.abort();
    await this.#report();
  }

  /** Reads the block at `index`, and may go on into small ones behind it. The offsets count from its start. */
  async *#readFrom(
    blocks: LocatedBlock[],
    index: number,
    start: number,
    end: number,
  ): AsyncGenerator<Buffer> {
    const run = await this.#tryRun(blocks, index, end);
    const { holders, ...block } = blocks[index]!;
    if (run.length > 0) yield Buffer.concat(run).subarray(start, end);
    else yield* this.#reader.read({ block, start, end: Math.min(end, block.sizeBytes) }, holders);
  }

  /**
   * Fetches a run of small blocks, as appends leave them, in shared requests. Returns those before the first failure.
   */
  async #tryRun(located: LocatedBlock[], first: number, wantedBytes: number): Promise<Buffer[]> {
    const wanted: LocatedBlock[] = [];
    let start = 0;
    for (const block of located.slice(first, first + MAX_BLOCKS_PER_REQUEST)) {
      if (start >= wantedBytes) break;
      wanted.push(block);
      start += block.sizeBytes;
    }
    const [run = []] = inGroups(wanted, ({ sizeBytes }) => sizeBytes);
    if (run.length < 2) return [];
    const found = await this.tryBlocks(run);
    const failedIndex = run.findIndex(({ id }) => !found.has(id));
    return run.slice(0, failedIndex === -1 ? undefined : failedIndex).map(({ id }) => found.get(id)!);
  }

  /** Pauses before another try. Returns false once `maxWaitMs` has passed. */
  async #waitForHolders(): Promise<boolean> {
    this.#waitDeadlineMs ??= performance.now() + this.#maxWaitMs;
    if (performance.now() >= this.#waitDeadlineMs) return false;
    await sleep(AWAY_RETRY_MS, undefined, { signal: this.signal }).catch(() => this.signal.throwIfAborted());
    return true;
  }

  #locate({ id: fileId }: LocatedFile, position: number): Promise<LocatedBlocks> {
    return this.#cluster.call(
      locatePosition,
      { fileId, position, stale: this.#stale },
      { signal: this.signal },
    );
  }

  /**
   * The node that answers a stale read may lag, and list a block that is gone. A holder that has deleted the block
   * has applied the entry that replaced it, so the holders are asked first.
   */
  async #relocate(file: LocatedFile, position: number, unreadable: LocatedBlock): Promise<LocatedBlocks> {
    if (!this.#stale) return this.#locate(file, position);
    const request = { fileId: file.id, position, stale: true };
    const options = { signal: this.signal, timeoutMs: HOLDER_TIMEOUT_MS };
    const answers = await Promise.allSettled(
      unreadable.holders.map((holder) => this.#cluster.rpc.call(holder, locatePosition, request, options)),
    );
    this.signal.throwIfAborted();
    // A holder that lags as well may offer the smaller blocks of an earlier time, so the largest is taken.
    const [newest] = answers
      .flatMap((answer) => (answer.status === 'fulfilled' ? answer.value : []))
      .filter(({ blocks }) => hasMoved(unreadable, blocks[0]!))
      .sort((a, b) => b.blocks[0]!.sizeBytes - a.blocks[0]!.sizeBytes);
    return newest ?? this.#locate(file, position);
  }

  /** Reports damaged replicas to their holders. A failed report is ignored, as the scrubber finds the damage later. */
  async #report(): Promise<void> {
    const reports = [...this.#unreported.values()].map(({ holder, blockIds }) => {
      const request = { blockIds: [...blockIds].slice(0, MAX_BLOCKS_PER_REQUEST) };
      return this.#cluster.rpc.call(holder, reportDamage, request, { timeoutMs: HOLDER_TIMEOUT_MS });
    });
    this.#unreported.clear();
    await Promise.allSettled(reports);
  }
}

/** A range of a file or an object, by default the whole of it. An `end` past the last byte is cut back. */
export interface StoredRange {
  id: string;
  start?: number | undefined;
  end?: number | undefined;
}

export interface RangeBytes {
  /** The index of the range that these bytes belong to, among the ranges asked for. */
  index: number;
  /** The position of these bytes in the file or object. */
  position: number;
  bytes: Buffer;
}

/** Looks up files and objects by id, whatever has become of their names. The asked node comes first among holders. */
export async function locateIds(
  cluster: Cluster,
  allIds: Iterable<string>,
  { stale, signal }: ReadOptions = {},
): Promise<Map<string, LocatedFile>> {
  const files = new Map<string, LocatedFile>();
  const distinctIds = [...new Set(allIds)].filter((id) => id !== '');
  for (const ids of slicesOf(distinctIds, MAX_IDS_PER_LOOKUP)) {
    for (const file of await cluster.call(lookupIds, { ids, stale }, { signal })) files.set(file.id, file);
  }
  return files;
}

interface WantedRange {
  index: number;
  file: LocatedFile;
  start: number;
  end: number;
}

async function* readGroup(download: Download, group: WantedRange[]): AsyncGenerator<RangeBytes> {
  const small = group
    .map(({ file }) => file)
    .filter((file) => file.blockCount === 1 && isSmall(file.blocks[0]!));
  const contents = await download.tryBatch([...new Set(small)]);
  for (const { index, file, start, end } of group) {
    // Only a file of one block may use the batch, because a longer file can share its first block with such a file.
    const data = file.blockCount === 1 ? contents.get(file.blocks[0]!.id)?.subarray(start, end) : undefined;
    let position = start;
    for await (const bytes of data ? [data] : download.read(file, start, end)) {
      yield { index, position, bytes };
      position += bytes.length;
    }
  }
}

/**
 * Yields the ranges' verified bytes in order, from the asked node where it has them. Small files share requests. It
 * fails with the code `unreadable` if no holder has a block, and with `not-found` if an id is gone.
 */
export async function* readRanges(
  cluster: Cluster,
  ranges: readonly StoredRange[],
  options: ReadOptions = {},
): AsyncGenerator<RangeBytes> {
  const ids = ranges.map(({ id }) => id);
  const files = await locateIds(cluster, ids, options);
  const wanted = ranges.flatMap(({ id, start = 0, end: askedEnd = Infinity }, index): WantedRange[] => {
    const file = files.get(id);
    const end = Math.min(askedEnd, file?.sizeBytes ?? 0);
    return file && start < end ? [{ index, file, start, end }] : [];
  });
  const download = new Download(cluster, options);
  try {
    for (const group of inGroups(wanted, ({ file }) => file.sizeBytes)) {
      download.keep(group.map(({ file }) => file));
      yield* readGroup(download, group);
    }
  } finally {
    await download.close();
  }
}
