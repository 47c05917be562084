// Decides whether the blocks that a writer reports may enter the namespace.

import { formatCount } from '../../base/index.ts';
import type { Quorum } from '../commands.ts';
import type { WrittenBlock } from '../methods.ts';
import { hasEnoughReplicas } from '../room-methods.ts';
import type { BlockTable } from './block-table.ts';
import { refusal } from './file-tree.ts';
import type { Upload } from './upload-table.ts';

/** Keeps a refusal small. A writer that mends these hears of the next ones. */
const MAX_SHORT_BLOCKS = 256;

export function checkWritten(
  table: BlockTable,
  upload: Upload,
  blocks: WrittenBlock[],
  quorum: Quorum,
): void {
  const seen = new Set<string>();
  for (const { id } of blocks) {
    if (!id.startsWith(`${upload.id}-`) || table.get(id) || seen.has(id)) {
      throw refusal('bad-request', `${id} is not a new block of upload ${upload.id}.`);
    }
    seen.add(id);
  }
  // A holder that has failed since its fsync does not count: in a long upload, all of a block's may have.
  const { liveIds } = quorum;
  const requiredCount = Math.max(1, Math.min(upload.staged.replicas, liveIds.length));
  const short = blocks.filter((block) => !hasEnoughReplicas(block, liveIds, requiredCount));
  if (short.length === 0) return;
  throw refusal(
    'too-few-replicas',
    `${formatCount(short.length, 'block')} reached fewer than ${formatCount(requiredCount, 'live node')}, ` +
      'so the write is not safe. See `status`, and try again.',
    { blockIds: short.slice(0, MAX_SHORT_BLOCKS).map(({ id }) => id), requiredCount },
  );
}

export function checkStaged({ staged }: Upload): void {
  if (staged.blocks.every(({ group }) => group.holderIds.length > 0)) return;
  throw refusal('upload-expired', 'Every replica of an earlier part of the upload is lost. Start it again.');
}
