// How an upload changes the namespace: it begins, stages blocks, commits files or appends to one, and ends. These are
// the rules of a `put`, and every node checks them as it applies the Raft entry.
//
// An upload's id is `TAG-SERIAL`, and its blocks' ids add a dash and a suffix. Each epoch of each cluster has a random
// tag, so no id is ever given twice, not even after `recover` has lost the end of a Raft log.

import { formatCount, quote } from '../../base/index.ts';
import { freeBlocksOf } from '../block-freeing.ts';
import type { Applied, CommandOf, Quorum } from './commands.ts';
import { hasEnoughReplicas, type AppendCondition, type WrittenBlock, type WrittenFile } from '../methods.ts';
import {
  blankFile,
  fileIdOf,
  withTrimmedBlockList,
  type BlockTable,
  type StoredFile,
} from './block-table.ts';
import { refusal, type FileTree } from './file-tree.ts';
import type { Emit } from './namespace.ts';
import type { NamespaceState } from './snapshot.ts';
import { byName, type Versioning } from './versioning.ts';

/** This limit keeps a refusal small. A writer that adds replicas to the listed blocks is then told of the next ones. */
const MAX_SHORT_BLOCKS = 256;

export interface OpenUpload {
  readonly id: string;
  /** A nameless file with the blocks that were added ahead of a commit. It is repaired like any other file. */
  staged: StoredFile;
  /** Whether the writer has finished, and left no unlisted replica on any node. */
  isClean: boolean;
}

/** Applies the Raft entries of an upload. A method that refuses its entry throws before it changes anything. */
export class UploadCommands {
  readonly #versioning: Versioning;
  readonly #emit: Emit;

  constructor(versioning: Versioning, emit: Emit) {
    this.#versioning = versioning;
    this.#emit = emit;
  }

  get #state(): NamespaceState {
    return this.#versioning.state;
  }

  begin({ tag, replicas, names, force, nowMs }: CommandOf<'sdfs.begin'>): Applied {
    this.#state.files.checkWrite(names, force, nowMs);
    const uploadId = this.#state.uploads.begin(tag, replicas).id;
    this.#emit({ kind: 'upload-begun', uploadId });
    return { uploadId };
  }

  addBlocks({ uploadId, blocks, quorum }: CommandOf<'sdfs.add-blocks'>): void {
    const upload = this.#state.uploads.require(uploadId);
    checkWritten(this.#state.blocks, upload, blocks, quorum);
    this.#stage(upload, blocks, quorum);
  }

  /** The keying is replaced and not changed, because a snapshot may still be reading it. */
  addKeying({ uploadId, keying: added }: CommandOf<'sdfs.add-keying'>): void {
    const { staged } = this.#state.uploads.require(uploadId);
    const parts = (staged.keying?.parts ?? []).concat(added.parts);
    const sources = (staged.keying?.sources ?? []).concat(added.sources ?? []);
    staged.keying = { metadata: added.metadata, parts, ...(sources.length > 0 && { sources }) };
  }

  commit({ uploadId, files, quorum, force, isLast, nowMs, origin }: CommandOf<'sdfs.commit'>): void {
    const upload = this.#state.uploads.require(uploadId);
    const names = files.map(({ name }) => name);
    this.#state.files.checkWrite(names, force, nowMs);
    const written = this.#buildFiles(upload, files, quorum);
    for (const file of written) file.modifiedMs = nowMs;
    this.#versioning.place(written.sort(byName), origin);
    if (isLast) this.end(uploadId, true);
  }

  append({ uploadId, file, quorum, expects, isLast, nowMs }: CommandOf<'sdfs.append'>): void {
    const upload = this.#state.uploads.require(uploadId);
    checkAppend(this.#state.files, file.name, expects);
    for (const tail of this.#buildFiles(upload, [file], quorum)) appendTail(this.#versioning, tail, nowMs);
    if (isLast) this.end(uploadId, true);
  }

  commitObjects({ uploadId, files, quorum, isLast }: CommandOf<'sdfs.commit-objects'>): void {
    const upload = this.#state.uploads.require(uploadId);
    for (const file of this.#buildFiles(upload, files, quorum)) {
      if (file.blocks.length === 0) continue;
      this.#state.holds.add(uploadId, fileIdOf(file));
      this.#state.holds.addObject(file);
    }
    upload.isClean = isLast;
  }

  /** The event is emitted even for an upload that was over already, since its writer may have gone on writing. */
  end(uploadId: string, isClean: boolean): void {
    const upload = this.#state.uploads.open.get(uploadId);
    this.#state.uploads.open.delete(uploadId);
    if (upload) freeBlocksOf(this.#state, upload.staged, this.#emit);
    // No one has been reading the objects that no job adopted, so they need no grace.
    for (const object of upload ? this.#takeObjectsOf(upload) : [])
      freeBlocksOf(this.#state, object, this.#emit);
    this.#emit({ kind: 'upload-ended', uploadId, isClean: isClean || upload?.isClean === true });
  }

  /** Applies `recover`. The blocks of open uploads become unknown rather than garbage, so no node deletes them. */
  startEpoch(): void {
    for (const upload of this.#state.uploads.open.values()) {
      for (const file of [upload.staged, ...this.#takeObjectsOf(upload)]) this.#state.blocks.release(file);
    }
    this.#state.uploads.startEpoch();
  }

  #buildFiles(upload: OpenUpload, files: WrittenFile[], quorum: Quorum): StoredFile[] {
    const written = files.flatMap(({ blocks }) => blocks);
    checkStaged(upload);
    checkWritten(this.#state.blocks, upload, written, quorum);
    return files.map(({ name, digest, blocks, attributes }) => {
      this.#stage(upload, blocks, quorum);
      const file = Object.assign(withTrimmedBlockList(upload.staged), { name, digest }, attributes);
      upload.staged = blankFile(file.replicas);
      return file;
    });
  }

  #stage({ staged }: OpenUpload, blocks: WrittenBlock[], { stayingIds }: Quorum): void {
    for (const block of blocks) {
      const holderIds = stayingIds.filter((id) => block.holderIds.includes(id));
      this.#state.blocks.append(staged, block, holderIds);
    }
  }

  #takeObjectsOf(upload: OpenUpload): StoredFile[] {
    return this.#state.holds.idsOf(upload.id).flatMap((id) => this.#state.holds.remove(upload.id, id) ?? []);
  }
}

function checkWritten(table: BlockTable, upload: OpenUpload, blocks: WrittenBlock[], quorum: Quorum): void {
  const seen = new Set<string>();
  for (const { id } of blocks) {
    if (!id.startsWith(`${upload.id}-`) || table.get(id) || seen.has(id)) {
      throw refusal('bad-request', `${id} is not a new block of upload ${upload.id}.`);
    }
    seen.add(id);
  }
  // A holder that has failed since its fsync does not count, because in a long upload all of a block's holders may
  // fail.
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

function checkStaged({ staged }: OpenUpload): void {
  if (staged.blocks.every(({ group }) => group.holderIds.length > 0)) return;
  throw refusal('upload-expired', 'Every replica of an earlier part of the upload is lost. Start it again.');
}

function checkAppend(files: FileTree, name: string, expects: AppendCondition | undefined): void {
  files.checkNameIsUsable(name);
  const file = expects === 'file' ? files.require(name) : files.get(name);
  if (file && expects === 'nothing') throw refusal('name-taken', `${quote(name)} already exists.`);
  if (file?.keying)
    throw refusal('name-taken', `${quote(name)} holds the keys of a maple. Add to them with maple --append.`);
}

/**
 * Returns a file that may be changed in place. A snapshot copies only growing files, and may still be reading others.
 */
function asGrowing(blocks: BlockTable, file: StoredFile): StoredFile {
  if (file.isGrowing) return file;
  const copy: StoredFile = { ...file, blocks: [...file.blocks], isGrowing: true };
  blocks.handOver(file, copy);
  return copy;
}

/**
 * Adds the tail's blocks to the file of that name, in time proportional to the tail. The file keeps its id and its
 * earlier bytes, so a reader that noted its size goes on reading just what it opened.
 */
function appendTail(versioning: Versioning, tail: StoredFile, nowMs: number): void {
  const { files, blocks } = versioning.state;
  const base = files.get(tail.name);
  if (!base) return versioning.place([Object.assign(tail, { modifiedMs: nowMs })], undefined);
  if (tail.blocks.length === 0) return;
  files.remove(base);
  const file = asGrowing(blocks, base);
  // No writer has seen the whole new content, so the digest is cleared and `putdir` takes the file for changed.
  file.digest = base.blocks.length === 0 ? tail.digest : '';
  file.modifiedMs = nowMs;
  if (file.mtimeMs !== undefined) file.mtimeMs = undefined;
  for (const block of tail.blocks) file.blocks.push(block);
  blocks.handOver(tail, file);
  file.sizeBytes += tail.sizeBytes;
  files.put(file);
}

/** Enough about past uploads to tell what became of any block id. A snapshot stores this as it is. */
export interface UploadHistory {
  /** The tag of this epoch, or null until the epoch has had an upload. */
  tag: string | null;
  begunCounts: Record<string, number>;
  /** Uploads that were open at a `recover`. The lost part of the Raft log may have committed them. */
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
    // A node that was restored from a snapshot has its uploads in another order than one that was not.
    for (const id of [...this.open.keys()].sort()) this.history.doubtfulIds.push(id);
    this.open.clear();
  }

  /** Returns the state of the upload that wrote the block. */
  stateOf(blockId: string): 'open' | 'over' | 'unknown' {
    const [, id = '', tag = '', serial] = /^((\w+)-(\d+))-/.exec(blockId) ?? [];
    if (this.open.has(id)) return 'open';
    const wasBegun = Number(serial) < (this.history.begunCounts[tag] ?? 0);
    return wasBegun && !this.history.doubtfulIds.includes(id) ? 'over' : 'unknown';
  }
}
