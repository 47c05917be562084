// Chooses the runs of small blocks to join, and the nodes for each joined block.

import { MIB } from '../../base/index.ts';
import { BLOCK_BYTES, MAX_JOINED_BLOCKS } from '../blocks/methods.ts';
import { MIN_RUN_BLOCKS, type Block, type BlockTable } from '../state/block-table.ts';
import { haveSameOwners, replicasToKeep } from '../state/joining.ts';

/** A block of this size costs little memory for its bytes, and is never rewritten. */
const SETTLED_BYTES = 2 * MIB;
/**
 * A joined block is at least this many times as large as each of its parts. So a byte is rewritten at most 11 times,
 * however long its file grows, and a file has a few small blocks for each power of four.
 */
const GROWTH = 4;

/** The longest stretches that could each become one block, if their sizes allowed it. */
function* stretchesOf(blocks: readonly Block[], mayJoin: (block: Block) => boolean): Generator<Block[]> {
  let stretch: Block[] = [];
  let sizeBytes = 0;
  for (const block of blocks) {
    const isPart = block.sizeBytes < SETTLED_BYTES && mayJoin(block);
    const fits = stretch.length < MAX_JOINED_BLOCKS && sizeBytes + block.sizeBytes <= BLOCK_BYTES;
    if (stretch.length > 0 && !(isPart && fits && haveSameOwners(stretch[0]!, block))) {
      yield stretch;
      stretch = [];
      sizeBytes = 0;
    }
    if (!isPart) continue;
    stretch.push(block);
    sizeBytes += block.sizeBytes;
  }
  yield stretch;
}

/** A block that is too large for the whole stretch is too large for any part of it, so the search goes on beside it. */
function runsIn(stretch: Block[]): Block[][] {
  if (stretch.length < MIN_RUN_BLOCKS) return [];
  const sizes = stretch.map(({ sizeBytes }) => sizeBytes);
  const largestBytes = Math.max(...sizes);
  if (sizes.reduce((sum, size) => sum + size) >= GROWTH * largestBytes) return [stretch];
  const index = sizes.indexOf(largestBytes);
  return [...runsIn(stretch.slice(0, index)), ...runsIn(stretch.slice(index + 1))];
}

/** The runs of a file's blocks that are worth joining now, in their order. */
export function runsOf(blocks: readonly Block[], mayJoin: (block: Block) => boolean = () => true): Block[][] {
  return [...stretchesOf(blocks, mayJoin)].flatMap(runsIn);
}

/**
 * The nodes that hold the most of the run already, so that they read from their own disks and end up no fuller.
 * It gives none if the candidates are too few to keep the run's replicas.
 */
export function targetsFor(
  table: BlockTable,
  run: readonly Block[],
  candidateIds: readonly string[],
): string[] {
  if (candidateIds.length < replicasToKeep(run)) return [];
  const heldBytes = new Map(candidateIds.map((id) => [id, 0]));
  for (const { group, sizeBytes } of run) {
    for (const id of group.holderIds) heldBytes.set(id, (heldBytes.get(id) ?? 0) + sizeBytes);
  }
  return candidateIds
    .toSorted(
      (a, b) =>
        heldBytes.get(b)! - heldBytes.get(a)! || table.usageOf(a).sizeBytes - table.usageOf(b).sizeBytes,
    )
    .slice(0, run[0]!.group.replicas);
}
