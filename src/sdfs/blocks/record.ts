// A block's record, which is the same on disk and on the wire. Format 1:
//
//   table   for each 64 KiB chunk of the block, its CRC-32, as 4 bytes, least significant first
//   data    the block's bytes
//
// The namespace keeps a block's size, which gives the table's length, and its checksum, which is the CRC-32
// of the table. So the table and any one chunk can be verified without the other chunks.

import { finished, type Readable } from 'node:stream';
import { crc32 } from 'node:zlib';
import { KIB, MIB, causeOf, formatDuration } from '../../base/index.ts';
import { freeBuffer } from '../../net/buffers.ts';
import { RpcError } from '../../net/method.ts';
import { MAX_BLOCKS_PER_REQUEST, damaged, type BlockRange, type BlockRef } from './methods.ts';

export const CHUNK_BYTES = 64 * KIB;
const ENTRY_BYTES = 4;

/**
 * Blocks up to this size are sent and fsynced in batches, and stored as rows. Changing it changes the stored format.
 */
export const SMALL_BLOCK_BYTES = 256 * KIB;

export interface BlockRecord {
  block: BlockRef;
  table: Buffer;
  data: Buffer;
}

export function tableBytes(sizeBytes: number): number {
  return Math.ceil(sizeBytes / CHUNK_BYTES) * ENTRY_BYTES;
}

export function recordBytes({ sizeBytes }: BlockRef): number {
  return tableBytes(sizeBytes) + sizeBytes;
}

export function isSmall({ sizeBytes }: BlockRef): boolean {
  return sizeBytes <= SMALL_BLOCK_BYTES;
}

export function wholeOf(block: BlockRef): BlockRange {
  return { block, start: 0, end: block.sizeBytes };
}

/** Returns the smallest range of whole chunks that holds the given one. */
function chunksAround({ block, start, end }: BlockRange): BlockRange {
  return {
    block,
    start: start - (start % CHUNK_BYTES),
    end: Math.min(Math.ceil(end / CHUNK_BYTES) * CHUNK_BYTES, block.sizeBytes),
  };
}

export function tableOf(data: Buffer): Buffer {
  const table = Buffer.allocUnsafe(tableBytes(data.length));
  for (let start = 0; start < data.length; start += CHUNK_BYTES) {
    table.writeUInt32LE(crc32(data.subarray(start, start + CHUNK_BYTES)), tableBytes(start));
  }
  return table;
}

export function makeRecord(id: string, data: Buffer): BlockRecord {
  const table = tableOf(data);
  return { block: { id, sizeBytes: data.length, checksum: crc32(table) }, table, data };
}

export function isSoundTable(block: BlockRef, table: Buffer): boolean {
  return crc32(table) === block.checksum;
}

/** Verifies `chunks`, which must be whole chunks that begin at `start` in the block. */
function areSoundChunks(table: Buffer, start: number, chunks: Buffer): boolean {
  return tableOf(chunks).equals(table.subarray(tableBytes(start), tableBytes(start + chunks.length)));
}

export function isSoundRecord(block: BlockRef, record: Buffer): boolean {
  if (record.length !== recordBytes(block)) return false;
  const table = record.subarray(0, tableBytes(block.sizeBytes));
  return isSoundTable(block, table) && areSoundChunks(table, 0, record.subarray(table.length));
}

const GROUP_BYTES = 2 * MIB;

/** Groups neighbouring small items, so that they share a request and an fsync. A large item gets a group of its own. */
export function* inGroups<Item>(items: Item[], sizeOf: (item: Item) => number): Generator<Item[]> {
  let group: Item[] = [];
  let groupBytes = 0;
  for (const item of items) {
    const itemBytes = sizeOf(item) > SMALL_BLOCK_BYTES ? Infinity : sizeOf(item);
    const isFull = group.length === MAX_BLOCKS_PER_REQUEST || groupBytes + itemBytes > GROUP_BYTES;
    if (isFull && group.length > 0) {
      yield group;
      [group, groupBytes] = [[], 0];
    }
    group.push(item);
    groupBytes += itemBytes;
  }
  if (group.length > 0) yield group;
}

// A record's bytes come from a `RecordSource`. `takeTable` and `takeData` read one, and verify all that they read.

/** This many bytes are verified, written or sent at a time. It must be a multiple of the chunk size. */
export const BUFFER_BYTES = MIB;

/** Gives a record's table, and then the chunks around some range. */
export interface RecordSource {
  /** Fills all of `target` with the next bytes. */
  fill(target: Buffer): Promise<void>;
}

/** How many bytes a source gives for the range. */
export function sourceBytes(range: BlockRange): number {
  const { start, end } = chunksAround(range);
  return tableBytes(range.block.sizeBytes) + end - start;
}

export async function takeTable(source: RecordSource, { block }: BlockRange): Promise<Buffer> {
  const table = Buffer.allocUnsafe(tableBytes(block.sizeBytes));
  await source.fill(table);
  if (!isSoundTable(block, table)) throw damaged(block, 'corrupt');
  return table;
}

/** Yields the range's verified bytes. If `scratch` is given, each buffer is overwritten by the next. */
export async function* takeData(
  source: RecordSource,
  range: BlockRange,
  table: Buffer,
  scratch?: Buffer,
): AsyncGenerator<Buffer> {
  const { start, end } = chunksAround(range);
  for (let position = start; position < end; position += BUFFER_BYTES) {
    const length = Math.min(BUFFER_BYTES, end - position);
    const buffer = scratch?.subarray(0, length) ?? Buffer.allocUnsafe(length);
    await source.fill(buffer);
    if (!areSoundChunks(table, position, buffer)) throw damaged(range.block, 'corrupt');
    yield buffer.subarray(Math.max(range.start - position, 0), range.end - position);
  }
}

/** Makes a source for the range from a function that reads a whole record, wherever that is kept. */
export function recordSource(
  range: BlockRange,
  read: (target: Buffer, position: number) => unknown,
): RecordSource {
  const dataPosition = tableBytes(range.block.sizeBytes);
  let position = 0;
  return {
    async fill(target: Buffer): Promise<void> {
      await read(target, position);
      position += target.length;
      if (position === dataPosition) position += chunksAround(range).start;
    },
  };
}

interface PendingFill {
  target: Buffer;
  filledBytes: number;
  settle: PromiseWithResolvers<void>;
  stallTimer: NodeJS.Timeout;
}

/**
 * Copies what a socket delivers straight into the reader's buffer. Iterating over the stream would cost
 * a second copy, and a promise for every 16 KiB.
 */
export class StreamSource implements RecordSource {
  readonly #stream: Readable;
  readonly #stallMs: number;
  #unread: Buffer = Buffer.alloc(0);
  #fill: PendingFill | undefined;
  #failure: Error | undefined;

  /** Only the time in which a reader waits counts towards `stallMs`. */
  constructor(stream: Readable, stallMs: number) {
    this.#stream = stream;
    this.#stallMs = stallMs;
    stream.pause().on('data', this.#receive);
    finished(stream, { writable: false }, (error) =>
      this.#fail(`The transfer broke off${error ? `: ${causeOf(error).replace(/\.$/, '')}` : ''}.`),
    );
  }

  fill(target: Buffer): Promise<void> {
    const filledBytes = this.#unread.copy(target);
    this.#unread = this.#unread.subarray(filledBytes);
    if (filledBytes === target.length) return Promise.resolve();
    if (this.#failure) return Promise.reject(this.#failure);
    const stall = (): void => this.#fail(`No data came for ${formatDuration(this.#stallMs)}.`);
    const settle = Promise.withResolvers<void>();
    this.#fill = { target, filledBytes, settle, stallTimer: setTimeout(stall, this.#stallMs) };
    this.#stream.resume();
    return settle.promise;
  }

  /** Lets the rest of the stream pass unread, so that its connection can be used again. */
  release(): void {
    this.#stream.off('data', this.#receive).resume();
  }

  readonly #receive = (bytes: Buffer): void => {
    const fill = this.#fill;
    const copiedBytes = fill ? bytes.copy(fill.target, fill.filledBytes) : 0;
    if (copiedBytes < bytes.length) {
      this.#unread = bytes.subarray(copiedBytes);
      this.#stream.pause();
    } else {
      freeBuffer(bytes);
    }
    if (!fill) return;
    fill.filledBytes += copiedBytes;
    if (fill.filledBytes < fill.target.length) fill.stallTimer.refresh();
    else this.#endFill()?.resolve();
  };

  #fail(message: string): void {
    this.#failure ??= new RpcError('unreachable', message);
    this.#endFill()?.reject(this.#failure);
  }

  #endFill(): PromiseWithResolvers<void> | undefined {
    const fill = this.#fill;
    this.#fill = undefined;
    clearTimeout(fill?.stallTimer);
    return fill?.settle;
  }
}
