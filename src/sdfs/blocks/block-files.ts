// Keeps the large blocks, one file each. A block is written as a draft, and gets its name only once it is whole and
// fsynced.

import { randomUUID } from 'node:crypto';
import { constants, mkdir, open, readdir, rename, rm, stat, unlink, type FileHandle } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { crc32 } from 'node:zlib';
import { KIB, MIB, Semaphore, errorCode, namesIn, syncPath } from '../../base/index.ts';
import { blockIdSchema, damaged, type BlockRange, type BlockRef, type Space, type Usage } from './methods.ts';
import {
  CHUNK_BYTES,
  isSmall,
  isSoundTable,
  recordBytes,
  recordSource,
  tableBytes,
  type RecordSource,
} from './record.ts';

export const SHARD_COUNT = 64;
const SUBFOLDERS = ['files', 'drafts', 'aside'] as const;

export interface OpenSource extends RecordSource {
  close?(): Promise<void>;
}

export function sumUsage(usages: Usage[]): Usage {
  return {
    blockCount: usages.reduce((sum, usage) => sum + usage.blockCount, 0),
    sizeBytes: usages.reduce((sum, usage) => sum + usage.sizeBytes, 0),
  };
}

/** The store imports this from here, because the simulator replaces this file. */
export const syncFolder = syncPath;

async function fileUsage(path: string): Promise<Usage> {
  try {
    return { blockCount: 1, sizeBytes: (await stat(path)).size };
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return sumUsage([]);
    throw error;
  }
}

async function folderUsage(folder: string): Promise<Usage> {
  return sumUsage(await Promise.all((await namesIn(folder)).map((name) => fileUsage(join(folder, name)))));
}

/** A file that the disk cannot read counts as corrupt, since it is as useless as one with wrong bytes. */
function readFault(block: BlockRef, error: unknown): unknown {
  const code = errorCode(error) ?? '';
  if (code === 'ENOENT') return damaged(block, 'missing');
  return ['EIO', 'EBADMSG', 'EUCLEAN'].includes(code) ? damaged(block, 'corrupt') : error;
}

function fileSource(file: FileHandle, range: BlockRange): OpenSource {
  const source = recordSource(range, async (target, position) => {
    const { bytesRead } = await file.read(target, { position }).catch((error: unknown) => {
      throw readFault(range.block, error);
    });
    if (bytesRead < target.length) throw damaged(range.block, 'corrupt');
  });
  return { ...source, close: () => file.close() };
}

function shardFolder(folder: string, shard: number): string {
  return join(folder, 'files', shard.toString(16).padStart(2, '0'));
}

export function blockPath(folder: string, id: string): string {
  return join(shardFolder(folder, crc32(id) % SHARD_COUNT), id);
}

export class BlockFiles {
  readonly #folder: string;
  /** Files are renamed and removed one at a time, which keeps the usage totals exact. */
  readonly #renameLock = new Semaphore(1);
  readonly #drafts = new DraftWriter();
  #stored: Usage | undefined;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Makes the folders, and removes the drafts that a crash left. */
  async prepare(): Promise<void> {
    await rm(this.#subfolder('drafts'), { recursive: true, force: true });
    await Promise.all(SUBFOLDERS.map((name) => mkdir(this.#subfolder(name), { recursive: true })));
    await syncFolder(this.#subfolder('files'));
    const probe = join(this.#subfolder('drafts'), 'probe');
    await this.#drafts.probe(probe);
    await rm(probe, { force: true });
  }

  async write(block: BlockRef, record: AsyncIterable<Buffer>, isSoonRead: boolean): Promise<void> {
    const draft = join(this.#subfolder('drafts'), randomUUID());
    const path = this.#pathOf(block.id);
    try {
      await this.#drafts.write(draft, record, isSoonRead);
      await this.#change(path, () => this.#publish(draft, path), {
        blockCount: 1,
        sizeBytes: recordBytes(block),
      });
    } catch (error) {
      await rm(draft, { force: true });
      throw error;
    }
    await syncFolder(dirname(path));
  }

  async open(range: BlockRange): Promise<OpenSource> {
    const { block } = range;
    const file = await open(this.#pathOf(block.id)).catch((error: unknown) => {
      throw readFault(block, error);
    });
    try {
      if ((await file.stat()).size !== recordBytes(block)) throw damaged(block, 'corrupt');
      return fileSource(file, range);
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  async list(shard: number): Promise<string[]> {
    const names = await namesIn(shardFolder(this.#folder, shard));
    return names.filter((name) => blockIdSchema.safeParse(name).success);
  }

  delete(ids: string[]): Promise<Usage> {
    return this.#removeEach(ids, (path) => unlink(path));
  }

  setAside(ids: string[]): Promise<Usage> {
    return this.#removeEach(ids, (path, id) => rename(path, join(this.#subfolder('aside'), id)));
  }

  release(): Promise<Usage> {
    const aside = this.#subfolder('aside');
    return this.#renameLock.run(async () => {
      const usage = await folderUsage(aside);
      for (const name of await readdir(aside)) await unlink(join(aside, name));
      return usage;
    });
  }

  usage(): Promise<Pick<Space, 'stored' | 'aside'>> {
    return this.#renameLock.run(async () => {
      if (!this.#stored) {
        const shards = [];
        for (let shard = 0; shard < SHARD_COUNT; shard++)
          shards.push(await folderUsage(shardFolder(this.#folder, shard)));
        this.#stored = sumUsage(shards);
      }
      return { stored: this.#stored, aside: await folderUsage(this.#subfolder('aside')) };
    });
  }

  async #publish(draft: string, path: string): Promise<void> {
    if (await mkdir(dirname(path), { recursive: true })) await syncFolder(this.#subfolder('files'));
    await rename(draft, path);
  }

  async #removeEach(ids: string[], remove: (path: string, id: string) => Promise<void>): Promise<Usage> {
    const removed = [];
    for (const id of ids) {
      const path = this.#pathOf(id);
      removed.push(await this.#change(path, async (exists) => (exists ? remove(path, id) : undefined)));
    }
    return sumUsage(removed);
  }

  /** Runs a change of one file under the lock, and resolves with the usage of what was at `path` before. */
  #change(path: string, change: (exists: boolean) => Promise<void>, added = sumUsage([])): Promise<Usage> {
    return this.#renameLock.run(async () => {
      const old = await fileUsage(path);
      await change(old.blockCount > 0);
      const removed = { blockCount: -old.blockCount, sizeBytes: -old.sizeBytes };
      this.#stored &&= sumUsage([this.#stored, added, removed]);
      return old;
    });
  }

  #subfolder(name: (typeof SUBFOLDERS)[number]): string {
    return join(this.#folder, name);
  }

  #pathOf(id: string): string {
    return blockPath(this.#folder, id);
  }
}

// Drafts are written and fsynced either through the page cache or, with `O_DIRECT`, around it.

/** Direct writes must start and end on the disk's sectors, in the file and in memory. */
const SECTOR_BYTES = 4 * KIB;
const WASM_PAGE_BYTES = 64 * KIB;
/** A direct write is this long, so that a spinning disk spends more time writing than seeking. */
const STAGING_BUFFER_BYTES = 2 * MIB;
const STAGING_BUFFER_COUNT = 8;

type Buffers = AsyncIterable<Buffer>;

async function writeAll(file: FileHandle, bytes: Buffer): Promise<void> {
  for (let done = 0; done < bytes.length;) done += (await file.write(bytes, done)).bytesWritten;
}

async function writeCached(file: FileHandle, buffers: Buffers): Promise<void> {
  for await (const buffer of buffers) await writeAll(file, buffer);
}

async function writeDirect(file: FileHandle, buffers: Buffers, staging: Buffer): Promise<void> {
  let sizeBytes = 0;
  for await (const buffer of buffers) {
    for (let taken = 0; taken < buffer.length;) {
      const copiedBytes = buffer.copy(staging, sizeBytes % STAGING_BUFFER_BYTES, taken);
      taken += copiedBytes;
      sizeBytes += copiedBytes;
      if (sizeBytes % STAGING_BUFFER_BYTES === 0) await writeAll(file, staging);
    }
  }
  await writeAll(
    file,
    staging.subarray(0, Math.ceil((sizeBytes % STAGING_BUFFER_BYTES) / SECTOR_BYTES) * SECTOR_BYTES),
  );
  await file.truncate(sizeBytes);
}

async function writeSynced(
  path: string,
  flags: number,
  write: (file: FileHandle) => Promise<void>,
): Promise<void> {
  await using file = await open(path, constants.O_WRONLY | constants.O_CREAT | flags);
  await write(file);
  await file.datasync();
}

/** The buffers come from WebAssembly memory, which is the only aligned memory that JavaScript can get. */
function makeStagingBuffers(): Buffer[] {
  const pages = (STAGING_BUFFER_COUNT * STAGING_BUFFER_BYTES) / WASM_PAGE_BYTES;
  const { buffer } = new WebAssembly.Memory({ initial: pages, maximum: pages });
  return Array.from({ length: STAGING_BUFFER_COUNT }, (_, index) =>
    Buffer.from(buffer, index * STAGING_BUFFER_BYTES, STAGING_BUFFER_BYTES),
  );
}

class DraftWriter {
  #freeStagingBuffers: Buffer[] = [];

  /** Finds out whether the file system takes direct writes, by writing a file at `path`. */
  async probe(path: string): Promise<void> {
    const stagingBuffers = makeStagingBuffers();
    try {
      await using file = await open(path, constants.O_WRONLY | constants.O_CREAT | constants.O_DIRECT);
      await writeAll(file, stagingBuffers[0]!.subarray(0, SECTOR_BYTES));
      this.#freeStagingBuffers = stagingBuffers;
    } catch {
      // All writes go through the cache then. If the disk is full or failing, those writes will report it.
    }
  }

  /**
   * A block that is not read soon bypasses the cache if a staging buffer is free, as filling the cache costs more than
   * TLS.
   */
  async write(path: string, buffers: Buffers, isSoonRead: boolean): Promise<void> {
    const staging = isSoonRead ? undefined : this.#freeStagingBuffers.pop();
    if (!staging) return writeSynced(path, 0, (file) => writeCached(file, buffers));
    try {
      await writeSynced(path, constants.O_DIRECT, (file) => writeDirect(file, buffers, staging));
    } finally {
      this.#freeStagingBuffers.push(staging);
    }
  }
}

/** A large replica that a task reads straight from its file, verifying each chunk as it goes. */
export interface ReplicaInPlace {
  path: string;
  /** Where the block's bytes start in that file. */
  offset: number;
  checks: { chunkBytes: number; checksums: number[] };
}

/** Returns undefined unless the block store in `folder` has the block as a file, with a sound checksum table. */
export async function findReplica(folder: string, block: BlockRef): Promise<ReplicaInPlace | undefined> {
  if (isSmall(block)) return undefined;
  const path = blockPath(folder, block.id);
  const table = Buffer.alloc(tableBytes(block.sizeBytes));
  try {
    await using file = await open(path);
    await file.read(table, { position: 0 });
  } catch {
    // The caller then reads the block the usual way, which finds another replica and reports this one.
    return undefined;
  }
  if (!isSoundTable(block, table)) return undefined;
  const entryBytes = tableBytes(CHUNK_BYTES);
  const checksums = Array.from({ length: table.length / entryBytes }, (_, chunk) =>
    table.readUInt32LE(chunk * entryBytes),
  );
  return { path, offset: table.length, checks: { chunkBytes: CHUNK_BYTES, checksums } };
}
