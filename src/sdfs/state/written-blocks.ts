// Decides whether the blocks that a writer reports may enter the namespace.

import { formatCount } from '../../base/index.ts';
import type { Quorum } from '../commands.ts';
import type { WrittenBlock } from '../methods.ts';
import type { BlockTable } from './block-table.ts';
import { refusal } from './file-tree.ts';
import type { Upload } from './upload-table.ts';

/** Keeps a refusal small. A writer that mends these hears of the next ones. */
const MAX_SHORT_BLOCKS = 256;

/** A holder that died after its fsync still counts: that is a failure after the write, which repair mends. */
function isShort({ holderIds }: WrittenBlock, replicas: number, { liveIds, stayingIds }: Quorum): boolean {
  const count = stayingIds.filter((id) => holderIds.includes(id)).length;
  return count < replicas && (count === 0 || liveIds.some((id) => !holderIds.includes(id)));
}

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
  const { replicas } = upload.staged;
  const short = blocks.filter((block) => isShort(block, replicas, quorum));
  if (short.length === 0) return;
  const requiredCount = Math.max(1, Math.min(replicas, quorum.liveIds.length));
  throw refusal(
    'too-few-replicas',
    `${formatCount(short.length, 'block')} reached fewer than ${formatCount(requiredCount, 'node')}, ` +
      'so the write is not safe. See `status`, and try again.',
    { blockIds: short.slice(0, MAX_SHORT_BLOCKS).map(({ id }) => id), requiredCount },
  );
}

export function checkStaged({ staged }: Upload): void {
  if (staged.blocks.every(({ group }) => group.holderIds.length > 0)) return;
  throw refusal('upload-expired', 'Every replica of an earlier part of the upload is lost. Start it again.');
}
