// Small blocks, and the small files that they are, travel and are fsynced in groups.

import { MIB } from '../../base/index.ts';
import { MAX_BLOCKS_PER_REQUEST } from './methods.ts';
import { SMALL_BLOCK_BYTES } from './record.ts';

const GROUP_BYTES = 2 * MIB;

/** Neighbouring small items come together, as many as fit one request. A large one comes alone. */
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
