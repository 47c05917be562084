// Which nodes hold which blocks. Blocks with the same holders and the same wanted count form a group, which
// stores that list once. Health and repair look at groups, of which ten nodes have a few hundred at most
// however many blocks there are.

import type { BlockRef, Usage } from '../blocks/methods.ts';
import type { FileAttributes, Keying } from '../methods.ts';

/** Compaction joins no fewer blocks than this, since each join costs three entries of the log. */
export const MIN_RUN_BLOCKS = 8;

/** Attributes are fields of the file itself, so that a file without them takes no more memory. */
export interface StoredFile extends FileAttributes {
  name: string;
  sizeBytes: number;
  modifiedMs: number;
  digest: string;
  replicas: number;
  blocks: Block[];
  /** Set on a file that its first block does not identify, such as a copy or a file that was compacted. */
  id?: string;
  /** Its number among the versions of its name. Without one, it is the first. */
  version?: number;
  /** Set on a keyed set. */
  keying?: Keying;
  /**
   * Appends change it in place. In any other file that is complete, only the name and the version ever change, and
   * compaction sets the id and puts a new list in `blocks`.
   */
  isGrowing?: true;
}

export interface Block extends Readonly<BlockRef> {
  file: StoredFile;
  /** The other files that have it. It is freed with the last of them all. */
  sharers?: StoredFile[] | undefined;
  group: BlockGroup;
}

export interface BlockGroup {
  readonly key: string;
  /** Sorted. Failed nodes stay listed, since they may come back. */
  readonly holderIds: readonly string[];
  readonly replicas: number;
  /** A group that empties is discarded for good. */
  readonly blocks: Set<Block>;
  sizeBytes: number;
}

export function blankFile(replicas: number): StoredFile {
  return { name: '', sizeBytes: 0, modifiedMs: 0, digest: '', replicas, blocks: [] };
}

/** Block ids are never reused, so the first one tells a file from any other. */
export function fileIdOf(file: StoredFile): string {
  return file.id ?? file.blocks[0]?.id ?? '';
}

/** It is undefined for a file that has none, as most have. */
export function attributesOf({ mode, mtimeMs, atimeMs }: FileAttributes): FileAttributes | undefined {
  return (mode ?? mtimeMs ?? atimeMs) === undefined ? undefined : { mode, mtimeMs, atimeMs };
}

export function ownersOf({ file, sharers = [] }: Block): StoredFile[] {
  return [file, ...sharers];
}

/** For a file that is complete. An array that grew by `push` keeps room for sixteen more. */
export function withTrimmedBlockList(file: StoredFile): StoredFile {
  file.blocks = file.blocks.slice();
  return file;
}

export function refOf({ id, sizeBytes, checksum }: BlockRef): BlockRef {
  return { id, sizeBytes, checksum };
}

export class BlockTable {
  readonly #blocks = new Map<string, Block>();
  /** Only those that have an `id` field. */
  readonly #filesById = new Map<string, StoredFile>();
  readonly #groups = new Map<string, BlockGroup>();
  readonly #usages = new Map<string, Usage>();
  /** By block: the nodes with a corrupt replica. They are no holders, but may have all that is left of it. */
  readonly corruptOn = new Map<string, readonly string[]>();
  /**
   * The files with many blocks that have changed since the master found nothing to join in them. It spares a master
   * from searching all files, and is no part of the replicated state: only a master takes a file out.
   */
  readonly compactionCandidates = new Set<StoredFile>();
  readonly #onNewGroup: (group: BlockGroup) => void;

  constructor(onNewGroup: (group: BlockGroup) => void) {
    this.#onNewGroup = onNewGroup;
  }

  get count(): number {
    return this.#blocks.size;
  }

  get(id: string): Block | undefined {
    return this.#blocks.get(id);
  }

  /** Whether it has a name or not. An object that became a later part of a file is gone. */
  fileOf(fileId: string): StoredFile | undefined {
    const block = this.get(fileId);
    return (
      this.#filesById.get(fileId) ?? (block && ownersOf(block).find((file) => fileIdOf(file) === fileId))
    );
  }

  groups(): Iterable<BlockGroup> {
    return this.#groups.values();
  }

  groupsOn(nodeId: string): BlockGroup[] {
    return [...this.groups()].filter((group) => group.holderIds.includes(nodeId));
  }

  blocksOn(nodeId: string): Block[] {
    return this.groupsOn(nodeId).flatMap((group) => [...group.blocks]);
  }

  holds(nodeId: string, blockId: string): boolean {
    return this.get(blockId)?.group.holderIds.includes(nodeId) ?? false;
  }

  usageOf(nodeId: string): Readonly<Usage> {
    return this.#usages.get(nodeId) ?? { blockCount: 0, sizeBytes: 0 };
  }

  /** Makes it the file's last block. A block that another file has already is shared with that one. */
  append(file: StoredFile, { id, sizeBytes, checksum }: BlockRef, holderIds: readonly string[]): void {
    const known = this.get(id);
    const block = known ?? { id, sizeBytes, checksum, file, group: this.#groupFor(holderIds, file.replicas) };
    if (known) this.#addOwner(block, file);
    else this.#enter(block);
    this.#blocks.set(id, block);
    file.blocks.push(block);
    file.sizeBytes += sizeBytes;
    this.#register(file);
  }

  /** Makes a new file an owner of the blocks in its list, which other files have too. */
  share(file: StoredFile): void {
    for (const block of file.blocks) this.#addOwner(block, file);
    this.#register(file);
  }

  /** The heir takes the file's place as an owner of its blocks. Neither's list of blocks changes. */
  handOver(file: StoredFile, newOwner: StoredFile): void {
    for (const block of file.blocks) {
      if (block.file === file) block.file = newOwner;
      else block.sharers![block.sharers!.indexOf(file)] = newOwner;
      this.#regroup(block);
    }
    this.#unregister(file);
    this.#register(newOwner);
  }

  /** Puts a new block in the place of a run, in every file that has the run. `replaced` lists the run, and gets it. */
  replace(replaced: StoredFile, { id, sizeBytes, checksum }: BlockRef, holderIds: readonly string[]): void {
    const first = replaced.blocks[0]!;
    const group = this.#groupFor(holderIds, first.group.replicas);
    const block: Block = { id, sizeBytes, checksum, file: first.file, group };
    if (first.sharers) block.sharers = [...first.sharers];
    this.#blocks.set(id, block);
    this.#enter(block);
    for (const file of ownersOf(block)) {
      file.id = fileIdOf(file);
      file.blocks = file.blocks.toSpliced(file.blocks.indexOf(first), replaced.blocks.length, block);
      this.#register(file);
    }
    for (const part of replaced.blocks) {
      part.file = replaced;
      if (part.sharers) part.sharers = undefined;
    }
    this.#register(replaced);
  }

  /** Forgets the file. `onFreed` hears of each block that no other file has, with the nodes that had a replica. */
  release(file: StoredFile, onFreed?: (blockId: string, nodeIds: string[]) => void): void {
    this.#unregister(file);
    // Compaction joins only blocks with the same owners, so with one owner fewer the others may have longer runs.
    const lastShared = file.blocks.findLast(({ sharers }) => sharers);
    for (const owner of lastShared ? ownersOf(lastShared) : []) if (owner !== file) this.#register(owner);
    for (const block of file.blocks) {
      const [newOwner, ...sharers] = ownersOf(block).filter((owner) => owner !== file);
      if (newOwner) {
        Object.assign(block, { file: newOwner, sharers: sharers.length > 0 ? sharers : undefined });
        this.#regroup(block);
        continue;
      }
      const nodeIds = [...block.group.holderIds, ...(this.corruptOn.get(block.id) ?? [])];
      this.#blocks.delete(block.id);
      this.corruptOn.delete(block.id);
      this.#leave(block);
      onFreed?.(block.id, nodeIds);
    }
  }

  /** Whether that changed anything. */
  setHolder(block: Block, nodeId: string, isHolder: boolean): boolean {
    const { holderIds, replicas } = block.group;
    if (holderIds.includes(nodeId) === isHolder) return false;
    this.#leave(block);
    const newIds = isHolder ? [...holderIds, nodeId] : holderIds.filter((id) => id !== nodeId);
    block.group = this.#groupFor(newIds, replicas);
    this.#enter(block);
    return true;
  }

  /** Of all its blocks, a group at a time. */
  removeHolder(nodeId: string): void {
    for (const { key, holderIds, replicas, blocks, sizeBytes } of this.groupsOn(nodeId)) {
      const newOwner = this.#groupFor(
        holderIds.filter((id) => id !== nodeId),
        replicas,
      );
      for (const block of blocks) (block.group = newOwner).blocks.add(block);
      newOwner.sizeBytes += sizeBytes;
      blocks.clear();
      this.#groups.delete(key);
    }
    this.#usages.delete(nodeId);
  }

  setCorrupt(blockId: string, nodeId: string, isCorrupt: boolean): void {
    const otherIds = this.corruptOn.get(blockId)?.filter((id) => id !== nodeId) ?? [];
    if (isCorrupt) otherIds.push(nodeId);
    if (otherIds.length > 0) this.corruptOn.set(blockId, otherIds);
    else this.corruptOn.delete(blockId);
  }

  #register(file: StoredFile): void {
    if (file.id !== undefined) this.#filesById.set(file.id, file);
    if (file.blocks.length >= MIN_RUN_BLOCKS) this.compactionCandidates.add(file);
  }

  #unregister(file: StoredFile): void {
    if (file.id !== undefined) this.#filesById.delete(file.id);
    this.compactionCandidates.delete(file);
  }

  #addOwner(block: Block, file: StoredFile): void {
    if (block.sharers) block.sharers.push(file);
    else block.sharers = [file];
    if (file.replicas > block.group.replicas) this.#regroup(block);
  }

  /** A block wants as many replicas as the owner that wants the most. */
  #regroup(block: Block): void {
    let { replicas } = block.file;
    for (const sharer of block.sharers ?? []) replicas = Math.max(replicas, sharer.replicas);
    if (replicas === block.group.replicas) return;
    this.#leave(block);
    block.group = this.#groupFor(block.group.holderIds, replicas);
    this.#enter(block);
  }

  #groupFor(unsortedIds: readonly string[], replicas: number): BlockGroup {
    const holderIds = [...new Set(unsortedIds)].sort();
    const key = JSON.stringify([replicas, holderIds]);
    let group = this.#groups.get(key);
    if (!group) {
      group = { key, holderIds, replicas, blocks: new Set(), sizeBytes: 0 };
      this.#groups.set(key, group);
      this.#onNewGroup(group);
    }
    return group;
  }

  #enter(block: Block): void {
    block.group.blocks.add(block);
    this.#count(block, 1);
  }

  #leave(block: Block): void {
    block.group.blocks.delete(block);
    if (block.group.blocks.size === 0) this.#groups.delete(block.group.key);
    this.#count(block, -1);
  }

  #count({ group, sizeBytes }: Block, sign: 1 | -1): void {
    group.sizeBytes += sign * sizeBytes;
    for (const nodeId of group.holderIds) {
      const usage = this.usageOf(nodeId);
      const blockCount = usage.blockCount + sign;
      if (blockCount === 0) this.#usages.delete(nodeId);
      else this.#usages.set(nodeId, { blockCount, sizeBytes: usage.sizeBytes + sign * sizeBytes });
    }
  }
}
