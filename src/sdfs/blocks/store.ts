// A node's replicas on its disk. The folder, in format 1:
//
//   format        the format's number and a line end
//   rows.sqlite   the records (see record.ts) of blocks up to 256 KiB, in the tables `blocks` and `aside`,
//                 each with the columns `id` and `record`
//   files/NN/ID   the record of each larger block; NN is the CRC-32 of ID modulo 64, in hexadecimal
//   aside/ID      the larger blocks that were set aside
//   drafts/       files that are being written; emptied at every start

import { mkdir, readFile, rename, statfs, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { GIB, MIB, UsageError, errorCode, formatSize, isDiskFull, quote } from '../../base/index.ts';
import { BlockFiles, SHARD_COUNT, sumUsage, syncFolder, type OpenSource } from './block-files.ts';
import {
  BLOCK_BYTES,
  blockFault,
  damageOf,
  damaged,
  overQuota,
  writeFault,
  type BlockRange,
  type BlockRef,
  type ReplicaFault,
  type InventoryPage,
  type Space,
  type Usage,
} from './methods.ts';
import {
  BUFFER_BYTES,
  inGroups,
  isSmall,
  isSoundRecord,
  recordBytes,
  recordSource,
  takeData,
  takeTable,
  wholeOf,
  type RecordSource,
} from './record.ts';
import type { Row } from './row-table.ts';
import type { Rows } from './rows.ts';

const FORMAT = '1';
const PAGE_IDS = 4096;
/**
 * A node counts as full for this long after a quota refused a write. Only a write shows whether the quota has been
 * raised, and repair tries one at least every minute.
 */
const QUOTA_MEMORY_MS = 90_000;
const FILES_CURSOR = /^files:(\d+)$/;

/** Blocks leave this much free, so that the Raft log can still grow and a full node can still delete. */
function defaultReserveBytes(totalBytes: number): number {
  return Math.min(Math.max(totalBytes / 20, 8 * MIB), GIB);
}

async function checkFormat(folder: string): Promise<void> {
  const path = join(folder, 'format');
  const format = await readFile(path, 'utf8').catch(async (error: unknown) => {
    if (errorCode(error) !== 'ENOENT') throw error;
    await mkdir(folder, { recursive: true });
    await writeFile(`${path}.new`, `${FORMAT}\n`, { flush: true });
    await rename(`${path}.new`, path);
    return FORMAT;
  });
  if (format.trim() === FORMAT) return;
  throw new UsageError(
    `The blocks in ${folder} have format ${quote(format.trim())}, and this release reads format ${FORMAT}. ` +
      'Run the release that wrote them, or choose another folder with --data.',
  );
}

function recordsBytes(blocks: BlockRef[]): number {
  return blocks.reduce((sum, block) => sum + recordBytes(block), 0);
}

async function* verifiedRecord(source: RecordSource, block: BlockRef): AsyncGenerator<Buffer> {
  const table = await takeTable(source, wholeOf(block));
  yield table;
  yield* takeData(source, wholeOf(block), table, Buffer.allocUnsafe(Math.min(block.sizeBytes, BUFFER_BYTES)));
}

/** The rows share one buffer, which a message to the row thread copies once. */
async function verifiedRows(source: RecordSource, blocks: BlockRef[]): Promise<Row[]> {
  let rest = Buffer.allocUnsafeSlow(recordsBytes(blocks));
  await source.fill(rest);
  return blocks.map((block) => {
    const record = rest.subarray(0, recordBytes(block));
    rest = rest.subarray(record.length);
    if (!isSoundRecord(block, record)) throw damaged(block, 'corrupt');
    return { id: block.id, record };
  });
}

function rowSource(range: BlockRange, row: Uint8Array | undefined): RecordSource | ReplicaFault {
  if (!row) return 'missing';
  if (row.length !== recordBytes(range.block)) return 'corrupt';
  return recordSource(range, (target, position) =>
    target.set(row.subarray(position, position + target.length)),
  );
}

export class BlockStore {
  readonly #folder: string;
  readonly #rows: Rows;
  readonly #files: BlockFiles;
  readonly #reserveBytes: number | undefined;
  /** The space that the writes in progress will take. */
  #claimedBytes = 0;
  /** The size of the last refused write, at most a block's. It is reset once there is room for that much. */
  #refusedBytes = 0;
  /** The last write that the system refused although the disk showed room. */
  #overQuota = { sizeBytes: 0, untilMs: 0 };

  constructor(folder: string, rows: Rows, reserveBytes?: number) {
    this.#folder = folder;
    this.#rows = rows;
    this.#files = new BlockFiles(folder);
    this.#reserveBytes = reserveBytes;
  }

  async open(): Promise<void> {
    await checkFormat(this.#folder);
    await Promise.all([this.#files.prepare(), this.#rows.call('open', join(this.#folder, 'rows.sqlite'))]);
    await Promise.all([syncFolder(this.#folder), syncFolder(dirname(this.#folder))]);
  }

  /** Takes the blocks' records from `source`, one after another. They are fsynced when this resolves. */
  async write(blocks: BlockRef[], source: RecordSource, isSoonRead = false): Promise<void> {
    const neededBytes = recordsBytes(blocks);
    this.#claimedBytes += neededBytes;
    try {
      await this.#checkRoom(this.#claimedBytes);
      for (const group of inGroups(blocks, (block) => block.sizeBytes)) {
        const large = group.find((block) => !isSmall(block));
        if (large) await this.#files.write(large, verifiedRecord(source, large), isSoonRead);
        else await this.#rows.call('put', await verifiedRows(source, group));
      }
      if (neededBytes >= this.#overQuota.sizeBytes) this.#overQuota.untilMs = 0;
    } catch (error) {
      if (!isDiskFull(error)) throw writeFault(error);
      await this.#checkRoom(neededBytes);
      this.#overQuota = { sizeBytes: neededBytes, untilMs: performance.now() + QUOTA_MEMORY_MS };
      throw overQuota();
    } finally {
      this.#claimedBytes -= neededBytes;
    }
  }

  /**
   * Yields each range with a source of its unverified bytes, or its fault. A source is valid until the next is
   * yielded.
   */
  async *sources(ranges: BlockRange[]): AsyncGenerator<[BlockRange, RecordSource | ReplicaFault]> {
    for (const group of inGroups(ranges, ({ block }) => block.sizeBytes)) {
      const smallIds = group.filter(({ block }) => isSmall(block)).map(({ block }) => block.id);
      const rows = smallIds.length > 0 ? await this.#rows.call('get', smallIds) : undefined;
      for (const [index, range] of group.entries()) {
        const source: OpenSource | ReplicaFault = rows
          ? rowSource(range, rows[index])
          : await this.#openFile(range);
        try {
          yield [range, source];
        } finally {
          if (typeof source !== 'string') await source.close?.();
        }
      }
    }
  }

  /** Reads and verifies the blocks. `throttle` is awaited after each buffer that was read. */
  async findDamage(
    blocks: BlockRef[],
    throttle?: (bytes: number) => Promise<void>,
  ): Promise<Map<string, ReplicaFault>> {
    const found = new Map<string, ReplicaFault>();
    for await (const [{ block }, source] of this.sources(blocks.map(wholeOf))) {
      try {
        if (typeof source === 'string') throw damaged(block, source);
        for await (const buffer of verifiedRecord(source, block)) await throttle?.(buffer.length);
      } catch (error) {
        const damage = damageOf(error);
        if (!damage) throw error;
        found.set(block.id, damage);
      }
    }
    return found;
  }

  /** A cursor is the last row's id while rows are listed, and then the next folder of files. */
  async list(cursor = ''): Promise<InventoryPage> {
    const [, firstShard] = FILES_CURSOR.exec(cursor) ?? [];
    let ids = firstShard === undefined ? await this.#rows.call('list', cursor, PAGE_IDS) : [];
    if (ids.length === PAGE_IDS) return { ids, next: ids.at(-1) };
    for (let shard = Number(firstShard ?? 0); shard < SHARD_COUNT; shard++) {
      if (ids.length >= PAGE_IDS) return { ids, next: `files:${shard}` };
      ids = ids.concat(await this.#files.list(shard));
    }
    return { ids };
  }

  // Files are deleted first: on a disk that is full to the last byte, that makes the room to commit the rows'
  // deletion.
  async delete(ids: string[]): Promise<Usage> {
    return sumUsage([await this.#files.delete(ids), await this.#rows.call('delete', ids)]);
  }

  async setAside(ids: string[]): Promise<Usage> {
    return sumUsage([await this.#files.setAside(ids), await this.#rows.call('setAside', ids)]);
  }

  async release(): Promise<Usage> {
    return sumUsage([await this.#files.release(), await this.#rows.call('release')]);
  }

  async space(): Promise<Space> {
    const kinds = await Promise.all([this.#files.usage(), this.#rows.call('usage')]);
    const { availableBytes, reserveBytes, totalBytes } = await this.#disk();
    const roomBytes = Math.floor(availableBytes - reserveBytes);
    if (roomBytes >= this.#refusedBytes) this.#refusedBytes = 0;
    const leastBytes = Math.max(Math.min(BLOCK_BYTES, totalBytes / 10), this.#refusedBytes);
    return {
      stored: sumUsage(kinds.map(({ stored }) => stored)),
      aside: sumUsage(kinds.map(({ aside }) => aside)),
      freeBytes: Math.max(roomBytes, 0),
      overdrawnBytes: Math.max(-roomBytes, 0),
      totalBytes,
      isFull: roomBytes < leastBytes || performance.now() < this.#overQuota.untilMs,
    };
  }

  async #disk(): Promise<{ availableBytes: number; reserveBytes: number; totalBytes: number }> {
    const { frsize, bavail, blocks } = await statfs(this.#folder);
    const totalBytes = blocks * frsize;
    const reserveBytes = this.#reserveBytes ?? defaultReserveBytes(totalBytes);
    return { availableBytes: bavail * frsize, reserveBytes, totalBytes };
  }

  #openFile(range: BlockRange): Promise<OpenSource | ReplicaFault> {
    return this.#files.open(range).catch((error: unknown) => damageOf(error) ?? Promise.reject(error));
  }

  async #checkRoom(neededBytes: number): Promise<void> {
    const { availableBytes, reserveBytes } = await this.#disk();
    if (availableBytes - neededBytes >= reserveBytes) return;
    this.#refusedBytes = Math.min(neededBytes, BLOCK_BYTES);
    const [needed, free, reserve] = [neededBytes, availableBytes, reserveBytes].map((size) =>
      formatSize(size),
    );
    const sizes = `${needed} is to be written, ${free} is free, and ${reserve} is kept in reserve`;
    throw blockFault('disk-full', `Its disk is full: ${sizes}.`);
  }
}
