// Writes a new file and fsyncs it, through the page cache or around it.

import { constants, open, type FileHandle } from 'node:fs/promises';
import { KIB, MIB } from '../../base/index.ts';

/** Direct writes must start and end on the disk's sectors, in the file and in memory. */
const SECTOR_BYTES = 4 * KIB;
const WASM_PAGE_BYTES = 64 * KIB;
/** Long enough that a spinning disk writes more than it seeks. */
const STAGE_BYTES = 2 * MIB;
const STAGE_COUNT = 8;

type Pieces = AsyncIterable<Buffer>;

async function writeAll(file: FileHandle, bytes: Buffer): Promise<void> {
  for (let done = 0; done < bytes.length;) done += (await file.write(bytes, done)).bytesWritten;
}

async function writeCached(file: FileHandle, pieces: Pieces): Promise<void> {
  for await (const piece of pieces) await writeAll(file, piece);
}

async function writeDirect(file: FileHandle, pieces: Pieces, stage: Buffer): Promise<void> {
  let sizeBytes = 0;
  for await (const piece of pieces) {
    for (let taken = 0; taken < piece.length;) {
      const copiedBytes = piece.copy(stage, sizeBytes % STAGE_BYTES, taken);
      taken += copiedBytes;
      sizeBytes += copiedBytes;
      if (sizeBytes % STAGE_BYTES === 0) await writeAll(file, stage);
    }
  }
  await writeAll(file, stage.subarray(0, Math.ceil((sizeBytes % STAGE_BYTES) / SECTOR_BYTES) * SECTOR_BYTES));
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

/** WebAssembly's memory is the only kind that JavaScript can have aligned. */
function makeStages(): Buffer[] {
  const pages = (STAGE_COUNT * STAGE_BYTES) / WASM_PAGE_BYTES;
  const { buffer } = new WebAssembly.Memory({ initial: pages, maximum: pages });
  return Array.from({ length: STAGE_COUNT }, (_, index) =>
    Buffer.from(buffer, index * STAGE_BYTES, STAGE_BYTES),
  );
}

export class DraftWriter {
  #freeStages: Buffer[] = [];

  /** Finds out whether the file system takes direct writes, by writing a file at `path`. */
  async probe(path: string): Promise<void> {
    const stages = makeStages();
    try {
      await using file = await open(path, constants.O_WRONLY | constants.O_CREAT | constants.O_DIRECT);
      await writeAll(file, stages[0]!.subarray(0, SECTOR_BYTES));
      this.#freeStages = stages;
    } catch {
      // All writes go through the cache then. A full or failing disk is theirs to report.
    }
  }

  /** What is not soon read goes around the cache, while a stage is free: filling it costs more than TLS does. */
  async write(path: string, pieces: Pieces, isSoonRead: boolean): Promise<void> {
    const stage = isSoonRead ? undefined : this.#freeStages.pop();
    if (!stage) return writeSynced(path, 0, (file) => writeCached(file, pieces));
    try {
      await writeSynced(path, constants.O_DIRECT, (file) => writeDirect(file, pieces, stage));
    } finally {
      this.#freeStages.push(stage);
    }
  }
}
