// What a writer that has found full nodes asks the master, and the rule for writing without those nodes.

import { z } from 'zod';
import { defineMethod } from '../net/index.ts';
import type { Space } from './blocks/methods.ts';
import type { WrittenBlock } from './methods.ts';

/** The fewest replicas with which a block is accepted, when the others are missing for lack of room. */
export function majorityOf(wantedCount: number): number {
  return Math.floor(wantedCount / 2) + 1;
}

export function countAmong({ holderIds }: WrittenBlock, liveIds: readonly string[]): number {
  return liveIds.filter((id) => holderIds.includes(id)).length;
}

/** Whether the block has all its replicas, or most of them, with full nodes to account for the rest. */
export function hasEnoughReplicas(
  block: WrittenBlock,
  liveIds: readonly string[],
  wantedCount: number,
): boolean {
  const { holderIds, fullIds = [] } = block;
  const heldCount = countAmong(block, liveIds);
  const fullCount = liveIds.filter((id) => fullIds.includes(id) && !holderIds.includes(id)).length;
  return heldCount >= majorityOf(wantedCount) && heldCount + fullCount >= wantedCount;
}

/** The start of a sentence, such as "The disk of vm2:7400 is full". */
export function describeFull(nodes: readonly { address: string }[]): string {
  const addresses = nodes.map(({ address }) => address).sort();
  const last = addresses.pop();
  if (addresses.length === 0) return `The disk of ${last} is full`;
  return `The disks of ${addresses.join(', ')} and ${last} are full`;
}

const nodeId = z.string().max(100);

const roomRequest = z.object({
  /** The nodes that have refused, of which `neededCount` must get room. */
  nodeIds: z.array(nodeId).max(1000),
  neededCount: z.int().min(1),
  /** Counted from the reserve that blocks leave. Tasks may use part of that, so theirs can be negative. */
  sizeBytes: z.int(),
  /** With less room than this the writer would fail anyway. */
  leastBytes: z.int(),
  /** Set if the writer knows the size of all that it writes. Nothing is dropped unless all of it can fit. */
  whole: z
    .object({ sizeBytes: z.int().min(0), replicas: z.int().min(1), storedBytes: z.record(nodeId, z.int()) })
    .optional(),
  /** For how long the master has answered `wait`. */
  waitedMs: z.number().min(0),
});
export type RoomRequest = z.infer<typeof roomRequest>;

export type RoomAnswer = 'made' | 'wait' | 'none';

/** Only for a write that would otherwise be refused: it frees deleted files at once, and drops old versions. */
export const makeRoom = defineMethod<RoomAnswer>()('sdfs.make-room', roomRequest);

/** To a holder. It answers once it has deleted the replicas that the log had freed at that position. */
export const sweepReplicas = defineMethod<Space>()(
  'sdfs.sweep-replicas',
  z.object({ epoch: z.int(), index: z.int() }),
);
