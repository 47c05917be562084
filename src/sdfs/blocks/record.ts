// A block's record, which is the same on disk and on the wire. Format 1:
//
//   table   for each 64 KiB chunk of the block, its CRC-32, as 4 bytes, least significant first
//   data    the block's bytes
//
// The namespace keeps a block's size, which gives the table's length, and its checksum, which is the CRC-32
// of the table. So the table and any one chunk can be verified without the other chunks.

import { crc32 } from 'node:zlib';
import { KIB } from '../../base/index.ts';
import type { BlockRange, BlockRef } from './methods.ts';

export const CHUNK_BYTES = 64 * KIB;
const ENTRY_BYTES = 4;

/** Blocks up to this size travel and are fsynced in batches. Where a block is kept depends on it. */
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

/** The smallest range of whole chunks that holds the given one. */
export function chunksAround({ block, start, end }: BlockRange): BlockRange {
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

/** `chunks` are whole chunks, the first of them at `start` in the block. */
export function areSoundChunks(table: Buffer, start: number, chunks: Buffer): boolean {
  return tableOf(chunks).equals(table.subarray(tableBytes(start), tableBytes(start + chunks.length)));
}

export function isSoundRecord(block: BlockRef, record: Buffer): boolean {
  if (record.length !== recordBytes(block)) return false;
  const table = record.subarray(0, tableBytes(block.sizeBytes));
  return isSoundTable(block, table) && areSoundChunks(table, 0, record.subarray(table.length));
}
