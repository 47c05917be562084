// The replicated state of SDFS: files, old versions, their blocks and holders, and uploads. `apply` hands each Raft
// entry to the code for its type. The namespace has no clock: the master times leases and the readers' grace, and they
// end here only when an entry says so.

import { NewerReleaseError, quote } from '../../base/index.ts';
import { RpcError } from '../../net/method.ts';
import { reclaimFile, retireFile } from '../block-freeing.ts';
import { DEFAULT_REPLICAS, type AttributeUpdate, type FileAttributes, type Refusal } from '../methods.ts';
import { attributesFileOf, fileName } from '../names.ts';
import { blankFile, fileIdOf, type BlockGroup, type BlockTable, type StoredFile } from './block-table.ts';
import type { Applied, CommandOf, LogPosition, SdfsCommand, SdfsResult } from './commands.ts';
import type { FileTree } from './file-tree.ts';
import { JobData, type HoldTable } from './job-data.ts';
import { join } from './joining.ts';
import { SnapshotReader, emptyState, writeSnapshot, type NamespaceState } from './snapshot.ts';
import type { Trash } from './trash.ts';
import { UploadCommands, type UploadTable } from './uploads.ts';
import { Versioning, copy, restore, type FileEvent } from './versioning.ts';

/** Events are emitted in the middle of `apply`, so a listener may only take note and must act later. */
export type NamespaceEvent =
  | { kind: 'new-group'; group: BlockGroup }
  /** These nodes may delete their replicas. */
  | { kind: 'freed'; blockId: string; nodeIds: readonly string[] }
  /** Nobody can be reading a file that `isScratch`. */
  | { kind: 'retired'; fileId: string; isScratch: boolean }
  | { kind: 'file-event'; event: FileEvent }
  | { kind: 'upload-begun'; uploadId: string }
  /** An upload that did not end cleanly may have left replicas on any node. */
  | { kind: 'upload-ended'; uploadId: string; isClean: boolean }
  /** A snapshot was restored or the cluster was recovered, so anything may be different. */
  | { kind: 'reset' };

/** The files that the event has removed for good. An empty file has the empty id. */
export function filesPurgedBy(event: NamespaceEvent): { id: string; name: string }[] {
  if (event.kind !== 'file-event' || event.event.verb !== 'purged') return [];
  return event.event.files.map((file) => ({ id: fileIdOf(file), name: file.name }));
}

export type Emit = (event: NamespaceEvent) => void;

/** `garbage` is final. `unknown` means that this node is behind, or that its Raft log never had the block's upload. */
export type BlockStatus = 'stored' | 'uploading' | 'garbage' | 'unknown';

const BLOCK_STATUS_BY_UPLOAD = { open: 'uploading', over: 'garbage', unknown: 'unknown' } as const;

export class Namespace {
  readonly #listeners = new Set<(event: NamespaceEvent) => void>();
  readonly #emit: Emit = (event) => {
    for (const listener of this.#listeners) {
      try {
        listener(event);
      } catch (error) {
        // Other nodes do not run this listener, so its error must not cut the entry short. It stops the process
        // instead.
        queueMicrotask(() => {
          throw error;
        });
      }
    }
  };
  #state = this.#emptyState();
  readonly #versioning = new Versioning({
    state: () => this.#state,
    retire: (file) => retireFile(this.#state, file, this.#emit),
    report: (event) => this.#emit({ kind: 'file-event', event }),
  });
  readonly #uploadCommands = new UploadCommands(this.#versioning, this.#emit);
  readonly jobData = new JobData({
    versioning: this.#versioning,
    retire: (file, isScratch) => retireFile(this.#state, file, this.#emit, isScratch),
    endUpload: (uploadId) => this.#uploadCommands.end(uploadId, false),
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
    return BLOCK_STATUS_BY_UPLOAD[this.uploads.stateOf(blockId)];
  }

  /** Returns a function that removes the listener. */
  observe(listener: (event: NamespaceEvent) => void): () => void {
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

  /** Starts reading a snapshot. Nothing changes until `finish`, and a snapshot with no chunks empties the namespace. */
  startRestore(): { add(chunk: string): void; finish(): void } {
    const reader = new SnapshotReader(this.#emptyState());
    return {
      add: (chunk) => reader.add(chunk),
      finish: () => {
        this.#state = reader.finish();
        this.#emit({ kind: 'reset' });
      },
    };
  }

  #emptyState(): NamespaceState {
    const state: NamespaceState = emptyState((group) => {
      if (state === this.#state) this.#emit({ kind: 'new-group', group });
    });
    return state;
  }

  #run(command: SdfsCommand): Applied | void {
    switch (command.type) {
      case 'sdfs.begin':
        return this.#uploadCommands.begin(command);
      case 'sdfs.add-blocks':
        return this.#uploadCommands.addBlocks(command);
      case 'sdfs.commit':
        return this.#uploadCommands.commit(command);
      case 'sdfs.append':
        return this.#uploadCommands.append(command);
      case 'sdfs.commit-objects':
        return this.#uploadCommands.commitObjects(command);
      case 'sdfs.join':
        retireFile(this.#state, join(this.#state, command), this.#emit);
        return this.#uploadCommands.end(command.uploadId, true);
      case 'sdfs.end':
        return command.uploadIds.forEach((id) => this.#uploadCommands.end(id, false));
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
        return this.#uploadCommands.addKeying(command);
      case 'sdfs.set-replicas':
        return setReplicas(this.#state, command.name, command.replicas);
      case 'sdfs.reclaim':
        return command.fileIds.forEach((id) => reclaimFile(this.#state, id, this.#emit));
      case 'sdfs.replicas':
        return this.#noteReplicas(command);
      case 'sdfs.drop':
        return this.#drop(command);
      case 'sdfs.forget-node':
        return this.#forgetNode(command.id);
      case 'sdfs.recovered':
        this.#uploadCommands.startEpoch();
        return this.#emit({ kind: 'reset' });
      default:
        throw new NewerReleaseError(
          `The log has an entry of type ${quote((command satisfies never as SdfsCommand).type)}`,
        );
    }
  }

  #noteReplicas({ nodeId, soundIds, missingIds, corruptIds }: CommandOf<'sdfs.replicas'>): void {
    for (const id of soundIds) this.#noteReplica(id, nodeId, 'sound');
    for (const id of missingIds) this.#noteReplica(id, nodeId, 'missing');
    for (const id of corruptIds) this.#noteReplica(id, nodeId, 'corrupt');
  }

  /** Corrupt replicas are freed only once their block has enough sound ones, which may be so at once. */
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
}

/** An attribute that is left out stays as it is. A folder has no entry, so an empty file in it holds its attributes. */
export function setAttributes(
  versioning: Versioning,
  name: string,
  attributes: FileAttributes,
  nowMs: number,
): void {
  const { state } = versioning;
  const { files } = state;
  if (name !== '' && !files.isFolder(name)) return updateFile(state, files.require(name), attributes);
  const attributesName = fileName(attributesFileOf(name));
  files.checkNameIsUsable(attributesName);
  if (!files.get(attributesName))
    versioning.place(
      [{ ...blankFile(DEFAULT_REPLICAS), name: attributesName, modifiedMs: nowMs }],
      undefined,
    );
  updateFile(state, files.require(attributesName), attributes);
}

export function updateAttributes(state: NamespaceState, updates: readonly AttributeUpdate[]): void {
  for (const { name, digest, attributes } of updates) {
    const file = state.files.get(name);
    if (file?.digest === digest) updateFile(state, file, attributes);
  }
}

/** Repair then copies or drops replicas, as it does for any block that has too few or too many. */
export function setReplicas(state: NamespaceState, name: string, replicas: number): void {
  updateFile(state, state.files.require(name), { replicas });
}

/** The file is replaced by a copy, because a snapshot may still be reading it. */
function updateFile({ files, blocks }: NamespaceState, file: StoredFile, changes: Partial<StoredFile>): void {
  const copy: StoredFile = { ...file, ...changes };
  blocks.handOver(file, copy);
  files.put(copy);
}
