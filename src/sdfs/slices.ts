// Cuts lists of blocks into the portions that one request to a block store may carry.

import { MIB } from '../base/index.ts';
import { MAX_BLOCKS_PER_REQUEST } from './blocks/methods.ts';

export function* slicesOf<Item>(items: readonly Item[], length: number): Generator<Item[]> {
  for (let start = 0; start < items.length; start += length) yield items.slice(start, start + length);
}

/** A batch ends with the block that brings it to `batchBytes`. */
export function* inDiskBatches<Item extends { sizeBytes: number }>(
  blocks: Iterable<Item>,
  batchBytes = 64 * MIB,
): Generator<Item[]> {
  let batch: Item[] = [];
  let sizeBytes = 0;
  for (const block of blocks) {
    sizeBytes += block.sizeBytes;
    if (batch.push(block) < MAX_BLOCKS_PER_REQUEST && sizeBytes < batchBytes) continue;
    yield batch;
    batch = [];
    sizeBytes = 0;
  }
  if (batch.length > 0) yield batch;
}
