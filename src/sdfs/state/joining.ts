// Compaction's one change to the namespace: a run of blocks is replaced by one block with the same bytes.
//
// A copy starts with all the blocks of its original, and files grow only at their ends. So the files that share a
// block have the same blocks before it, and a run whose first and last blocks have equally many owners is whole in each
// of them. The run is replaced in all its owners at once, so they go on sharing, and no byte is stored twice.

import type { CommandOf } from './commands.ts';
import {
  blankFile,
  fileIdOf,
  ownersOf,
  type Block,
  type BlockTable,
  type StoredFile,
} from './block-table.ts';
import { refusal } from './file-tree.ts';
import type { NamespaceState } from './snapshot.ts';

/** A joined block must be on this many live nodes, so that none of its bytes has fewer replicas than before. */
export function replicasToKeep(run: readonly Block[]): number {
  return run.reduce((most, { group }) => Math.max(most, Math.min(group.holderIds.length, group.replicas)), 1);
}

export function haveSameOwners(earlier: Block, later: Block): boolean {
  return earlier.sharers?.length === later.sharers?.length;
}

/** Returns false once the block has been joined, or all its files are retired. */
export function isInUse(
  { blocks, retired }: { blocks: BlockTable; retired: ReadonlyMap<string, StoredFile> },
  block: Block,
): boolean {
  return blocks.get(block.id) === block && ownersOf(block).some((file) => !retired.has(fileIdOf(file)));
}

function findRun(state: NamespaceState, firstId: string, lastId: string): Block[] {
  const [first, last] = [state.blocks.get(firstId), state.blocks.get(lastId)];
  if (!first || !last || !isInUse(state, first) || !haveSameOwners(first, last)) return [];
  const list = first.file.blocks;
  const firstIndex = list.indexOf(first);
  return list.slice(firstIndex, list.indexOf(last, firstIndex) + 1);
}

/** Applies `sdfs.join`, and returns a nameless file with the replaced blocks for the caller to retire. */
export function join(state: NamespaceState, command: CommandOf<'sdfs.join'>): StoredFile {
  const { uploadId, firstId, lastId, block, quorum } = command;
  const { blocks, uploads, position } = state;
  uploads.require(uploadId);
  const run = findRun(state, firstId, lastId);
  const sizeBytes = run.reduce((sum, each) => sum + each.sizeBytes, 0);
  if (sizeBytes !== block.sizeBytes)
    throw refusal('not-found', 'The blocks were freed or joined while they were being read.');
  if (quorum.liveIds.filter((id) => block.holderIds.includes(id)).length < replicasToKeep(run))
    throw refusal('too-few-replicas', 'The joined block is on fewer live nodes than its parts are.');
  const replaced: StoredFile = {
    ...blankFile(run[0]!.group.replicas),
    sizeBytes,
    blocks: run,
    id: `joined-${position.epoch}-${position.index}`,
  };
  const holderIds = quorum.stayingIds.filter((id) => block.holderIds.includes(id));
  blocks.replace(replaced, block, holderIds);
  return replaced;
}
