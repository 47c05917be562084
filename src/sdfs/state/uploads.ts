// The uploads that are open, and enough about those that are over to tell what became of any block id.
// An upload's id is `TAG-SERIAL`, and its blocks' ids add a dash and a suffix. Each epoch of each cluster
// has a random tag, so no id is ever given twice, not even after `recover` has lost the end of a log.

import { formatCount, quote } from '../../base/index.ts';
import type { Quorum } from './commands.ts';
import { hasEnoughReplicas, type AppendCondition, type WrittenBlock } from '../methods.ts';
import { blankFile, type BlockTable, type StoredFile } from './block-table.ts';
import { refusal, type FileTree } from './file-tree.ts';
import type { Versioning } from './versioning.ts';

export interface OpenUpload {
  readonly id: string;
  /** The blocks that were added ahead of a commit. It has no name yet, but is repaired like any file. */
  staged: StoredFile;
  /** Its writer has finished, and left no stray replica on any node. */
  isClean: boolean;
}

/** Plain data, as a snapshot stores it. */
export interface UploadHistory {
  /** This epoch's, once it has had an upload. */
  tag: string | null;
  begunCounts: Record<string, number>;
  /** Uploads that were open at a `recover`. The lost part of the log may have committed them. */
  doubtfulIds: string[];
}

export class UploadTable {
  readonly open = new Map<string, OpenUpload>();
  readonly history: UploadHistory;

  constructor(history: UploadHistory = { tag: null, begunCounts: {}, doubtfulIds: [] }) {
    this.history = history;
  }

  begin(freshTag: string, replicas: number): OpenUpload {
    const tag = (this.history.tag ??= freshTag);
    const serial = this.history.begunCounts[tag] ?? 0;
    this.history.begunCounts[tag] = serial + 1;
    const upload = { id: `${tag}-${serial}`, staged: blankFile(replicas), isClean: false };
    this.open.set(upload.id, upload);
    return upload;
  }

  require(id: string): OpenUpload {
    const upload = this.open.get(id);
    if (upload) return upload;
    throw refusal('upload-expired', 'The upload was silent for too long, and is over. Start it again.');
  }

  startEpoch(): void {
    this.history.tag = null;
    for (const id of this.open.keys()) this.history.doubtfulIds.push(id);
    this.open.clear();
  }

  /** Of the upload that wrote the block. */
  stateOf(blockId: string): 'open' | 'over' | 'unknown' {
    const [, id = '', tag = '', serial] = /^((\w+)-(\d+))-/.exec(blockId) ?? [];
    if (this.open.has(id)) return 'open';
    const wasBegun = Number(serial) < (this.history.begunCounts[tag] ?? 0);
    return wasBegun && !this.history.doubtfulIds.includes(id) ? 'over' : 'unknown';
  }
}

// Decides whether the blocks that a writer reports may enter the namespace.

/** Keeps a refusal small. A writer that mends these hears of the next ones. */
const MAX_SHORT_BLOCKS = 256;

export function checkWritten(
  table: BlockTable,
  upload: OpenUpload,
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

export function checkStaged({ staged }: OpenUpload): void {
  if (staged.blocks.every(({ group }) => group.holderIds.length > 0)) return;
  throw refusal('upload-expired', 'Every replica of an earlier part of the upload is lost. Start it again.');
}

// Adds blocks to the end of a file. Its id and its earlier bytes stay, so whoever noted its size goes on
// reading just what they opened.

export function checkAppend(files: FileTree, name: string, expects: AppendCondition | undefined): void {
  files.checkNameIsUsable(name);
  const file = expects === 'file' ? files.require(name) : files.get(name);
  if (file && expects === 'nothing') throw refusal('name-taken', `${quote(name)} already exists.`);
  if (file?.keying)
    throw refusal('name-taken', `${quote(name)} holds the keys of a maple. Add to them with maple --append.`);
}

/** A snapshot may still be reading the file, and copies only those that it knows to be growing. */
function asGrowing(blocks: BlockTable, file: StoredFile): StoredFile {
  if (file.isGrowing) return file;
  const copy: StoredFile = { ...file, blocks: [...file.blocks], isGrowing: true };
  blocks.handOver(file, copy);
  return copy;
}

/** It takes time in proportion to the tail, however long the file is. */
export function append(versioning: Versioning, tail: StoredFile, nowMs: number): void {
  const { files, blocks } = versioning.state;
  const base = files.get(tail.name);
  if (!base) return versioning.place([Object.assign(tail, { modifiedMs: nowMs })], undefined);
  if (tail.blocks.length === 0) return;
  files.remove(base);
  const file = asGrowing(blocks, base);
  // No one has seen all of the new content, so `putdir` will take it for changed.
  file.digest = base.blocks.length === 0 ? tail.digest : '';
  file.modifiedMs = nowMs;
  if (file.mtimeMs !== undefined) file.mtimeMs = undefined;
  for (const block of tail.blocks) file.blocks.push(block);
  blocks.handOver(tail, file);
  file.sizeBytes += tail.sizeBytes;
  files.put(file);
}
