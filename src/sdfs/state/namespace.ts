// The replicated state of SDFS: files, old versions, their blocks and holders, and uploads. It has no clock. Leases and
// the readers' grace are timed by the master, and end here only when the log says so.

import { NewerReleaseError, quote } from '../../base/index.ts';
import { RpcError } from '../../net/index.ts';
import type { Applied, CommandOf, LogPosition, Quorum, SdfsCommand, SdfsResult } from './commands.ts';
import {
  DEFAULT_REPLICAS,
  type AttributeUpdate,
  type FileAttributes,
  type Refusal,
  type WrittenBlock,
  type WrittenFile,
} from '../methods.ts';
import { attributesFileOf, fileName } from '../names.ts';
import {
  blankFile,
  fileIdOf,
  withTrimmedBlockList,
  type BlockTable,
  type BlockGroup,
  type StoredFile,
} from './block-table.ts';
import type { FileTree } from './file-tree.ts';
import { JobData, type HoldTable } from './job-data.ts';
import { join } from './joining.ts';
import { SnapshotReader, emptyState, writeSnapshot, type NamespaceState } from './snapshot.ts';
import type { Trash } from './trash.ts';
import {
  append,
  checkAppend,
  checkStaged,
  checkWritten,
  type OpenUpload,
  type UploadTable,
} from './uploads.ts';
import { Versioning, byName, copy, restore, type FileEvent } from './versioning.ts';

/** Told in the middle of `apply`, so a listener only takes note. */
export type NamespaceEvent =
  | { kind: 'new-group'; group: BlockGroup }
  /** These nodes may delete their replicas. */
  | { kind: 'freed'; blockId: string; nodeIds: readonly string[] }
  | { kind: 'retired'; fileId: string }
  | { kind: 'file-event'; event: FileEvent }
  | { kind: 'upload-begun'; uploadId: string }
  /** Unless it ended cleanly, it may have left blocks on any node. */
  | { kind: 'upload-ended'; uploadId: string; isClean: boolean }
  /** Anything may be different. */
  | { kind: 'replaced' };

/** `garbage` is final. `unknown` means that this log is behind, or has never heard of the block's upload. */
export type BlockStatus = 'stored' | 'uploading' | 'garbage' | 'unknown';

export class Namespace {
  readonly #listeners = new Set<(change: NamespaceEvent) => void>();
  #state = this.#emptyState();
  readonly #versioning = new Versioning({
    state: () => this.#state,
    retire: (file) => this.#retire(file),
    report: (event) => this.#emit({ kind: 'file-event', event }),
  });
  readonly jobData = new JobData({
    versioning: this.#versioning,
    retire: (file) => this.#retire(file),
    endUpload: (uploadId) => this.#end(uploadId, false),
  });

  get files(): FileTree {
    return this.#state.files;
  }

  get trash(): Trash {
    return this.#state.trash;
  }

  get blocks(): BlockTable {
    return this.#state.blocks;
  }

  get uploads(): UploadTable {
    return this.#state.uploads;
  }

  get holds(): HoldTable {
    return this.#state.holds;
  }

  get retired(): ReadonlyMap<string, StoredFile> {
    return this.#state.retired;
  }

  get position(): LogPosition {
    return this.#state.position;
  }

  hasReached({ epoch, index }: LogPosition): boolean {
    return this.position.epoch === epoch ? this.position.index >= index : this.position.epoch > epoch;
  }

  statusOfBlock(blockId: string): BlockStatus {
    if (this.blocks.get(blockId)) return 'stored';
    return ({ open: 'uploading', over: 'garbage', unknown: 'unknown' } as const)[
      this.uploads.stateOf(blockId)
    ];
  }

  /** Gives back the way to stop listening. */
  observe(listener: (change: NamespaceEvent) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  apply(command: SdfsCommand, { epoch, index }: LogPosition): SdfsResult {
    const { position } = this.#state;
    this.#state.position = { epoch, index };
    try {
      return this.#run(command) ?? {};
    } catch (error) {
      if (error instanceof NewerReleaseError) this.#state.position = position;
      if (!(error instanceof RpcError)) throw error;
      return { refusal: error.code as Refusal, message: error.message, data: error.data };
    }
  }

  snapshot(): Iterable<string> {
    return writeSnapshot(this.#state);
  }

  /** Nothing changes until `finish`. No chunks at all make it empty. */
  startRestore(): { add(chunk: string): void; finish(): void } {
    const reader = new SnapshotReader(this.#emptyState());
    return {
      add: (chunk) => reader.add(chunk),
      finish: () => {
        this.#state = reader.finish();
        this.#emit({ kind: 'replaced' });
      },
    };
  }

  #emptyState(): NamespaceState {
    const state: NamespaceState = emptyState((group) => {
      if (state === this.#state) this.#emit({ kind: 'new-group', group });
    });
    return state;
  }

  #emit(change: NamespaceEvent): void {
    for (const listener of this.#listeners) {
      try {
        listener(change);
      } catch (error) {
        // Only this node has this listener, so its fault must not cut the entry short. It stops the process instead.
        queueMicrotask(() => {
          throw error;
        });
      }
    }
  }

  #run(command: SdfsCommand): Applied | void {
    switch (command.type) {
      case 'sdfs.begin':
        return this.#begin(command);
      case 'sdfs.add-blocks':
        return this.#addBlocks(command);
      case 'sdfs.commit':
        return this.#commit(command);
      case 'sdfs.append':
        return this.#append(command);
      case 'sdfs.commit-objects':
        return this.#commitObjects(command);
      case 'sdfs.join':
        this.#retire(join(this.#state, command));
        return this.#end(command.uploadId, true);
      case 'sdfs.end':
        return command.uploadIds.forEach((id) => this.#end(id, false));
      case 'sdfs.delete':
        return this.#versioning.deleteNamed(command);
      case 'sdfs.delete-folder':
        return this.#versioning.deleteFolder(command);
      case 'sdfs.rename':
        return this.#versioning.rename(command);
      case 'sdfs.copy':
        return copy(this.#versioning, command);
      case 'sdfs.restore':
        return restore(this.#versioning, command);
      case 'sdfs.empty-trash':
        return this.#versioning.emptyTrash(command);
      case 'sdfs.drop-versions':
        return this.#versioning.dropChosen(command);
      case 'sdfs.advance-clock':
        return this.trash.advanceClock(command.elapsedMs);
      case 'sdfs.set-retention':
        return this.trash.setRetention(command.retention);
      case 'sdfs.set-attributes':
        return setAttributes(this.#versioning, command.name, command.attributes, command.nowMs);
      case 'sdfs.update-attributes':
        return updateAttributes(this.#state, command.updates);
      case 'sdfs.add-keying':
        return this.#addKeying(command);
      case 'sdfs.set-replicas':
        return setReplicas(this.#state, command.name, command.replicas);
      case 'sdfs.reclaim':
        return command.fileIds.forEach((id) => this.#reclaim(id));
      case 'sdfs.replicas':
        return this.#noteReplicas(command);
      case 'sdfs.drop':
        return this.#drop(command);
      case 'sdfs.forget-node':
        return this.#forgetNode(command.id);
      case 'sdfs.recovered':
        return this.#recover();
      default:
        throw new NewerReleaseError(
          `The log has an entry of type ${quote((command satisfies never as SdfsCommand).type)}`,
        );
    }
  }

  #begin({ tag, replicas, names, force, nowMs }: CommandOf<'sdfs.begin'>): Applied {
    this.files.checkWrite(names, force, nowMs);
    const uploadId = this.uploads.begin(tag, replicas).id;
    this.#emit({ kind: 'upload-begun', uploadId });
    return { uploadId };
  }

  #addBlocks({ uploadId, blocks, quorum }: CommandOf<'sdfs.add-blocks'>): void {
    const upload = this.uploads.require(uploadId);
    checkWritten(this.blocks, upload, blocks, quorum);
    this.#stage(upload, blocks, quorum);
  }

  /** The keying is replaced and not changed, because a snapshot may still be reading it. */
  #addKeying({ uploadId, keying: added }: CommandOf<'sdfs.add-keying'>): void {
    const { staged } = this.uploads.require(uploadId);
    const parts = (staged.keying?.parts ?? []).concat(added.parts);
    const sources = (staged.keying?.sources ?? []).concat(added.sources ?? []);
    staged.keying = { metadata: added.metadata, parts, ...(sources.length > 0 && { sources }) };
  }

  #stage({ staged }: OpenUpload, blocks: WrittenBlock[], { stayingIds }: Quorum): void {
    for (const block of blocks) {
      const holderIds = stayingIds.filter((id) => block.holderIds.includes(id));
      this.blocks.append(staged, block, holderIds);
    }
  }

  #commit({ uploadId, files, quorum, force, isLast, nowMs, origin }: CommandOf<'sdfs.commit'>): void {
    const upload = this.uploads.require(uploadId);
    const names = files.map(({ name }) => name);
    this.files.checkWrite(names, force, nowMs);
    const written = this.#complete(upload, files, quorum);
    for (const file of written) file.modifiedMs = nowMs;
    this.#versioning.place(written.sort(byName), origin);
    if (isLast) this.#end(uploadId, true);
  }

  #append({ uploadId, file, quorum, expects, isLast, nowMs }: CommandOf<'sdfs.append'>): void {
    const upload = this.uploads.require(uploadId);
    checkAppend(this.files, file.name, expects);
    for (const tail of this.#complete(upload, [file], quorum)) append(this.#versioning, tail, nowMs);
    if (isLast) this.#end(uploadId, true);
  }

  #commitObjects({ uploadId, files, quorum, isLast }: CommandOf<'sdfs.commit-objects'>): void {
    const upload = this.uploads.require(uploadId);
    for (const file of this.#complete(upload, files, quorum)) {
      if (file.blocks.length === 0) continue;
      this.holds.add(uploadId, fileIdOf(file));
      this.holds.addObject(file);
    }
    upload.isClean = isLast;
  }

  #complete(upload: OpenUpload, files: WrittenFile[], quorum: Quorum): StoredFile[] {
    const written = files.flatMap(({ blocks }) => blocks);
    checkStaged(upload);
    checkWritten(this.blocks, upload, written, quorum);
    return files.map(({ name, digest, blocks, attributes }) => {
      this.#stage(upload, blocks, quorum);
      const file = Object.assign(withTrimmedBlockList(upload.staged), { name, digest }, attributes);
      upload.staged = blankFile(file.replicas);
      return file;
    });
  }

  /** It tells of an upload that was over already too, since its writer may have gone on for a while. */
  #end(uploadId: string, isClean: boolean): void {
    const upload = this.uploads.open.get(uploadId);
    this.uploads.open.delete(uploadId);
    if (upload) this.#free(upload.staged);
    // No one has been reading the objects that no job adopted, so they need no grace.
    for (const object of upload ? this.#takeObjectsOf(upload) : []) this.#free(object);
    this.#emit({ kind: 'upload-ended', uploadId, isClean: isClean || upload?.isClean === true });
  }

  #takeObjectsOf(upload: OpenUpload): StoredFile[] {
    return this.holds.idsOf(upload.id).flatMap((id) => this.holds.remove(upload.id, id) ?? []);
  }

  #retire(file: StoredFile | undefined): void {
    if (!file?.blocks.length) return;
    if (this.holds.ownerCountOf(fileIdOf(file)) > 0) return this.holds.addObject(file);
    this.#state.retired.set(fileIdOf(file), file);
    this.#emit({ kind: 'retired', fileId: fileIdOf(file) });
  }

  #reclaim(fileId: string): void {
    const file = this.retired.get(fileId);
    this.#state.retired.delete(fileId);
    if (file) this.#free(file);
  }

  #free(file: StoredFile): void {
    this.blocks.release(file, (blockId, nodeIds) => this.#emit({ kind: 'freed', blockId, nodeIds }));
  }

  #noteReplicas({ nodeId, soundIds, missingIds, corruptIds }: CommandOf<'sdfs.replicas'>): void {
    for (const id of soundIds) this.#noteReplica(id, nodeId, 'sound');
    for (const id of missingIds) this.#noteReplica(id, nodeId, 'missing');
    for (const id of corruptIds) this.#noteReplica(id, nodeId, 'corrupt');
  }

  /** Corrupt replicas are freed only once their block has all its holders without them, as it may at once. */
  #noteReplica(blockId: string, nodeId: string, state: 'sound' | 'missing' | 'corrupt'): void {
    const block = this.blocks.get(blockId);
    if (!block) return;
    this.blocks.setHolder(block, nodeId, state === 'sound');
    this.blocks.setCorrupt(blockId, nodeId, state === 'corrupt');
    const nodeIds = this.blocks.corruptOn.get(blockId);
    if (!nodeIds || block.group.holderIds.length < block.group.replicas) return;
    this.blocks.corruptOn.delete(blockId);
    this.#emit({ kind: 'freed', blockId, nodeIds });
  }

  #drop({ drops }: CommandOf<'sdfs.drop'>): void {
    for (const { blockId, nodeId, keeperIds } of drops) {
      const isKept = (id: string): boolean => id !== nodeId && this.blocks.holds(id, blockId);
      if (keeperIds.length === 0 || !keeperIds.every(isKept)) continue;
      if (!this.blocks.setHolder(this.blocks.get(blockId)!, nodeId, false)) continue;
      this.#emit({ kind: 'freed', blockId, nodeIds: [nodeId] });
    }
  }

  #forgetNode(nodeId: string): void {
    this.blocks.removeHolder(nodeId);
    for (const blockId of this.blocks.corruptOn.keys()) this.blocks.setCorrupt(blockId, nodeId, false);
  }

  /** The open uploads' blocks become unknown, not garbage, and no node is told to free them. */
  #recover(): void {
    for (const upload of this.uploads.open.values()) {
      for (const file of [upload.staged, ...this.#takeObjectsOf(upload)]) this.blocks.release(file);
    }
    this.uploads.startEpoch();
    this.#emit({ kind: 'replaced' });
  }
}

// Changes a file's permission bits, its times, and the count of replicas that it should have.
// A folder has no entry of its own, so an empty file in it holds its attributes.

/** The file is replaced by a copy, because a snapshot may still be reading it. */
function change({ files, blocks }: NamespaceState, file: StoredFile, changes: Partial<StoredFile>): void {
  const copy: StoredFile = { ...file, ...changes };
  blocks.handOver(file, copy);
  files.put(copy);
}

/** An attribute that is left out stays as it is. */
export function setAttributes(
  versioning: Versioning,
  name: string,
  attributes: FileAttributes,
  nowMs: number,
): void {
  const { state } = versioning;
  const { files } = state;
  if (name !== '' && !files.isFolder(name)) return change(state, files.require(name), attributes);
  const holder = fileName(attributesFileOf(name));
  files.checkNameIsUsable(holder);
  if (!files.get(holder))
    versioning.place([{ ...blankFile(DEFAULT_REPLICAS), name: holder, modifiedMs: nowMs }], undefined);
  change(state, files.require(holder), attributes);
}

export function updateAttributes(state: NamespaceState, updates: readonly AttributeUpdate[]): void {
  for (const { name, digest, attributes } of updates) {
    const file = state.files.get(name);
    if (file?.digest === digest) change(state, file, attributes);
  }
}

/** Repair then copies or drops replicas, as it does for any block that has too few or too many. */
export function setReplicas(state: NamespaceState, name: string, replicas: number): void {
  change(state, state.files.require(name), { replicas });
}
