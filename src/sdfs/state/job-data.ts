// What jobs do to the namespace, from within their own Raft entries. A method either does all that it says, or throws
// an `RpcError` and changes nothing. An entry that makes several changes calls the checks first.
//
// An owner is any text, such as a job's id. It holds objects, which are files with no name, and pins on files. A held
// file keeps its blocks when it loses its name, and is then an object. The empty id stands for empty content: it is
// accepted everywhere, and never held.

import { atOnce, quote, type Steps } from '../../base/index.ts';
import type { Origin } from './commands.ts';
import type { InputRule } from '../input-rule.ts';
import {
  DEFAULT_REPLICAS,
  type FileCount,
  type FileVersion,
  type KeyedPart,
  type KeyedSource,
  type Keying,
  type ObjectInfo,
  type SourceKind,
} from '../methods.ts';
import { blankFile, fileIdOf, type BlockGroup, type StoredFile } from './block-table.ts';
import { Listing, type Expansion } from './job-inputs.ts';
import { refusal } from './file-tree.ts';
import { NameIndex } from './name-index.ts';
import type { NamespaceState } from './snapshot.ts';
import { byName, requireVersion, type Versioning } from './versioning.ts';

export type { Listing };

/** One entry releases at most this many of an owner's pins, and as many of its scratch objects. */
export const HOLDS_PER_RELEASE = 4000;
/** Holds that wait to be released belong to an owner whose name is this, followed by that of their former owner. */
const DROPPED = 'dropped:';
const DROPPED_SCRATCH = `${DROPPED}scratch:`;

/** The objects of a job that can be resumed belong to an owner whose name starts with this. */
export const KEPT_OWNER = 'kept:';

export interface PublishOptions {
  /** Allows replacing the file that has the name. */
  force?: boolean | undefined;
  /** If an origin is given, the replaced file is kept as an old version. */
  origin?: Origin | undefined;
}

/** A file of a folder, which is made of one object or of several. */
export interface FolderPart {
  name: string;
  fileId: string;
  moreIds?: string[];
}

export interface KeyedOptions extends PublishOptions {
  /** Adds to the keyed set of that name, if there is one. It wins over `force`. */
  append?: boolean | undefined;
}

/** A keyed set is one file, the concatenation of its parts, and is read by its id like any other. */
export type KeyedSet = FileVersion & Keying;

export interface NewKeying {
  metadata: unknown;
  parts: { objectId: string; metadata: unknown }[];
  sources?: KeyedSource[];
}

interface JobDataHooks {
  readonly versioning: Versioning;
  /** Called for a file that has just lost its name or its last hold. */
  retire(file: StoredFile | undefined, isScratch?: boolean): void;
  endUpload(uploadId: string): void;
}

function versionOf(file: StoredFile): FileVersion {
  const { name, sizeBytes, modifiedMs } = file;
  return { id: fileIdOf(file), name, sizeBytes, modifiedMs };
}

export class JobData {
  readonly #hooks: JobDataHooks;

  constructor(hooks: JobDataHooks) {
    this.#hooks = hooks;
  }

  /**
   * Lists the files that a source stands for, in input order. `kinds` are the ways to read the source, tried in order.
   */
  expand(source: string, kinds?: readonly SourceKind[], rule?: InputRule): Expansion {
    return atOnce(this.list(rule, (listing) => listing.expand(source, kinds)));
  }

  /** All that the work expands is as it was at the work's first step. */
  *list<Result>(rule: InputRule | undefined, work: (listing: Listing) => Steps<Result>): Steps<Result> {
    const listing = new Listing(this.#state.files, rule);
    try {
      return yield* work(listing);
    } finally {
      listing.close();
    }
  }

  /** It is undefined unless one of the owners holds that file or object. */
  sizeOfHeld(owners: readonly string[], id: string): number | undefined {
    const { holds, blocks } = this.#state;
    return owners.some((owner) => holds.holds(owner, id)) ? blocks.fileOf(id)?.sizeBytes : undefined;
  }

  /** Whether only holds keep it: it never had a name, or has neither one nor a place in the trash any more. */
  isObject(id: string): boolean {
    return this.#state.holds.object(id) !== undefined;
  }

  idOfFile(name: string): string | undefined {
    const file = this.#state.files.get(name);
    return file && fileIdOf(file);
  }

  fileNamed(name: string): Readonly<StoredFile> | undefined {
    return this.#state.files.get(name);
  }

  /** Yields the files under a folder in byte order. Nothing may change during the iteration. */
  filesIn(folder: string): Generator<Readonly<StoredFile>> {
    return this.#state.files.withPrefix(`${folder}/`);
  }

  /** The first of these names, which are in byte order, that a file has. It throws if no file could have one of them. */
  firstTaken(names: readonly string[]): string | undefined {
    const { files } = this.#state;
    const isUsable = files.nameChecker();
    for (const name of names) if (!isUsable(name)) files.checkNameIsUsable(name);
    const find = files.finder();
    return names.find((name) => find(name) !== undefined);
  }

  filesStartingWith(start: string): FileVersion[] {
    return Array.from(this.#state.files.withPrefix(start), versionOf);
  }

  /** The digest is empty for a file that a job wrote, or that was appended to. */
  digestOf(fileId: string): string {
    return this.#state.blocks.fileOf(fileId)?.digest ?? '';
  }

  keyed(prefix: string, version?: number): KeyedSet | undefined {
    const file =
      version === undefined ? this.#state.files.get(prefix) : requireVersion(this.#state, prefix, version);
    return file?.keying && { ...versionOf(file), ...file.keying };
  }

  /**
   * Lists what the owner holds, in the order in which it took them. An open upload owns the objects that it committed.
   */
  heldBy(owner: string): ObjectInfo[] {
    return this.#state.holds.idsOf(owner).map((id) => {
      const { name, sizeBytes } = this.#state.blocks.fileOf(id)!;
      return { id, name, sizeBytes };
    });
  }

  /** For each block with bytes between `start` and `end`, returns how many of them it has and which nodes hold it. */
  placesOf(id: string, start = 0, end = Infinity): { sizeBytes: number; holderIds: readonly string[] }[] {
    const locations = [];
    let blockStart = 0;
    for (const block of this.#state.blocks.fileOf(id)?.blocks ?? []) {
      if (blockStart >= end) break;
      const sizeBytes = Math.min(end, blockStart + block.sizeBytes) - Math.max(start, blockStart);
      if (sizeBytes > 0) locations.push({ sizeBytes, holderIds: block.group.holderIds });
      blockStart += block.sizeBytes;
    }
    return locations;
  }

  /**
   * Keeps these files or objects readable by their ids until the owner releases them. The master lists a job's inputs
   * before it pins them, so a file may have been deleted or replaced by then. It is pinned as long as its blocks exist.
   */
  pin(owner: string, fileIds: readonly string[]): void {
    const { blocks, holds, retired } = this.#state;
    const ids = fileIds.filter((id) => id !== '');
    if (ids.some((id) => blocks.fileOf(id) === undefined))
      throw refusal('not-found', 'An input was deleted or replaced before the job could start.');
    for (const id of ids) {
      holds.add(owner, id);
      const file = retired.get(id);
      retired.delete(id);
      if (file) holds.addObject(file);
    }
  }

  /** It passes over the ids that `from` does not hold. */
  moveHolds(from: string, to: string, ids: readonly string[]): void {
    this.#state.holds.move(from, to, ids);
  }

  /** Gives up the holds. A file left with no name and no owner is freed after the readers' grace. This never throws. */
  release(owner: string, ids: readonly string[] = this.#state.holds.idsOf(owner)): void {
    for (const id of ids) this.#hooks.retire(this.#state.holds.remove(owner, id));
  }

  /**
   * Gives up objects that only the owner's own tasks read, which are then freed without the readers' grace. Those
   * beyond the first `HOLDS_PER_RELEASE` are left to `releaseDropped`.
   */
  dropScratch(owner: string, ids: readonly string[]): void {
    this.#state.holds.move(owner, DROPPED_SCRATCH + owner, ids);
    this.#releaseSome(DROPPED_SCRATCH + owner);
  }

  /** Drops all that the owner holds besides `keptIds`. The time that it takes does not depend on the number of pins. */
  dropAll(owner: string, scratchIds: readonly string[] = [], keptIds: readonly string[] = []): void {
    const { holds } = this.#state;
    holds.moveAll(owner, DROPPED + owner);
    holds.move(DROPPED + owner, owner, keptIds);
    holds.move(DROPPED + owner, DROPPED_SCRATCH + owner, scratchIds);
    this.#releaseSome(DROPPED_SCRATCH + owner);
    this.#releaseSome(DROPPED + owner);
  }

  get hasDropped(): boolean {
    return this.#state.holds.firstDroppedOwner !== undefined;
  }

  releaseDropped(): void {
    const owner = this.#state.holds.firstDroppedOwner;
    if (owner !== undefined) this.#releaseSome(owner);
  }

  #releaseSome(owner: string): void {
    const { holds } = this.#state;
    const isScratch = owner.startsWith(DROPPED_SCRATCH);
    for (const id of holds.idsOf(owner, HOLDS_PER_RELEASE))
      this.#hooks.retire(holds.remove(owner, id), isScratch);
  }

  checkAdopt(uploadId: string): void {
    const { uploads, holds, blocks } = this.#state;
    uploads.require(uploadId);
    const ids = holds.idsOf(uploadId);
    const isLostGroup = ({ holderIds }: BlockGroup): boolean => holderIds.length === 0;
    // A large upload has more objects than the cluster has groups.
    if (ids.length > HOLDS_PER_RELEASE && !Iterator.from(blocks.groups()).some(isLostGroup)) return;
    if (ids.some((id) => holds.object(id)!.blocks.some(({ group }) => isLostGroup(group))))
      throw refusal('upload-expired', 'Every replica of a part of the upload is lost. Start it again.');
  }

  /** Gives the upload's objects to the owner, and ends the upload. */
  adopt(owner: string, uploadId: string): ObjectInfo[] {
    this.checkAdopt(uploadId);
    const objects = this.heldBy(uploadId);
    this.#state.holds.moveAll(uploadId, owner);
    this.#hooks.endUpload(uploadId);
    return objects;
  }

  /** Makes one object of several without copying bytes. The original objects are no longer readable. */
  join(owner: string, objectIds: readonly string[]): ObjectInfo {
    const file = this.#concatenate(owner, objectIds);
    const id = fileIdOf(file);
    if (id !== '') {
      this.#state.holds.add(owner, id);
      this.#state.holds.addObject(file);
    }
    return { id, name: '', sizeBytes: file.sizeBytes };
  }

  checkPublishFile(name: string, { force }: PublishOptions): void {
    this.#state.files.checkNameIsUsable(name);
    if (force || !this.#state.files.get(name)) return;
    const wayOut = 'Choose another name, or pass --force to replace it.';
    throw refusal('name-taken', `${quote(name)} already exists in SDFS. ${wayOut}`);
  }

  /** Joins the objects in order and publishes them as a file. The owner no longer holds them. */
  publishFile(
    owner: string,
    name: string,
    objectIds: readonly string[],
    options: PublishOptions & { nowMs: number },
  ): FileVersion {
    this.checkPublishFile(name, options);
    const file = Object.assign(this.#concatenate(owner, objectIds), { name, modifiedMs: options.nowMs });
    this.#hooks.versioning.place([file], options.origin);
    return versionOf(file);
  }

  /**
   * Publishes the parts as the files of a folder. Their names must be distinct, and none the folder of another. They
   * replace all that the folder has or, if it `isShared`, their namesakes. The caller must have checked that they may.
   */
  publishFolder(
    owner: string,
    folder: string,
    parts: readonly FolderPart[],
    {
      nowMs,
      origin,
      isShared,
    }: Omit<PublishOptions, 'force'> & { nowMs: number; isShared?: boolean | undefined },
  ): void {
    const ids: string[] = [];
    const counts = parts.map(({ fileId, moreIds }) => {
      const before = ids.length;
      if (fileId !== '') ids.push(fileId);
      if (moreIds) ids.push(...moreIds.filter((id) => id !== ''));
      return ids.length - before;
    });
    const objects = this.#takeObjects(owner, ids);
    let end = 0;
    const files = parts.map(({ name }, index) => {
      const start = end;
      end += counts[index]!;
      const file = this.#fileMadeOf(objects.slice(start, end));
      file.name = `${folder}/${name}`;
      file.modifiedMs = nowMs;
      return file;
    });
    files.sort(byName);
    if (isShared) this.#hooks.versioning.place(files, origin);
    else this.#hooks.versioning.replaceFolder(folder, files, origin);
  }

  checkPublishKeyed(prefix: string, { force, append }: KeyedOptions): void {
    const existing = this.#state.files.get(prefix);
    if (existing && !existing.keying && append) {
      const cause = `${quote(prefix)} is a file, not the keys of an earlier maple`;
      throw refusal('name-taken', `${cause}. Choose another PREFIX.`);
    }
    if (!existing?.keying) return this.checkPublishFile(prefix, { force });
    if (force || append) return;
    const wayOut = 'Pass --force to replace them, or --append to add to them.';
    throw refusal('name-taken', `${quote(prefix)} already holds the keys of a maple. ${wayOut}`);
  }

  /** The metadata must be plain JSON, and the caller must not change it afterwards. */
  publishKeyed(
    owner: string,
    prefix: string,
    { metadata, parts: newParts, sources: newSources = [] }: NewKeying,
    options: KeyedOptions & { nowMs: number },
  ): FileVersion {
    this.checkPublishKeyed(prefix, options);
    const { files, holds } = this.#state;
    const base = options.append ? files.get(prefix) : undefined;
    const parts: KeyedPart[] = [...(base?.keying?.parts ?? [])];
    let start = base?.sizeBytes ?? 0;
    for (const part of newParts) {
      if (part.objectId !== '') parts.push({ start, metadata: part.metadata });
      start += holds.object(part.objectId)?.sizeBytes ?? 0;
    }
    const objectIds = newParts.map(({ objectId }) => objectId);
    const file = this.#concatenate(owner, objectIds, base);
    const sources = (base?.keying?.sources ?? []).concat(newSources);
    const keying = { metadata, parts, ...(sources.length > 0 && { sources }) };
    Object.assign(file, { name: prefix, modifiedMs: options.nowMs, keying });
    if (base) files.put(file);
    else this.#hooks.versioning.place([file], options.origin);
    return versionOf(file);
  }

  /** Moves the file to the trash, if there is one. It leaves a keyed set alone, and never throws. */
  deleteIfPresent(name: string, origin: Origin | undefined): void {
    const file = this.#state.files.get(name);
    if (file && !file.keying)
      this.#hooks.versioning.deleteNamed({ type: 'sdfs.delete', names: [name], ignoreMissing: true, origin });
  }

  /** Deletes the file or keyed set for good, unless it was replaced, added to or renamed since. It never throws. */
  deleteIfUnchanged({ id, name, sizeBytes, modifiedMs }: FileVersion): boolean {
    const file = this.#state.files.get(name);
    if (!file || fileIdOf(file) !== id || file.sizeBytes !== sizeBytes || file.modifiedMs !== modifiedMs)
      return false;
    this.#state.files.remove(file);
    this.#hooks.retire(file);
    return true;
  }

  get #state(): NamespaceState {
    return this.#hooks.versioning.state;
  }

  /** Joins objects into a new file. The originals are left unchanged, since a snapshot may still be reading them. */
  #concatenate(owner: string, objectIds: readonly string[], base?: StoredFile): StoredFile {
    const objects = this.#takeObjects(owner, objectIds);
    return this.#fileMadeOf(base ? [base, ...objects] : objects, base);
  }

  #takeObjects(owner: string, objectIds: readonly string[]): StoredFile[] {
    const ids = objectIds.filter((id) => id !== '');
    const objects = this.#state.holds.takeObjects(owner, ids);
    if (objects) return objects;
    throw refusal('bad-request', `Only objects that ${quote(owner)} alone holds can be joined, once each.`);
  }

  #fileMadeOf(sources: StoredFile[], base?: StoredFile): StoredFile {
    const file = blankFile(sources[0]?.replicas ?? DEFAULT_REPLICAS);
    file.blocks = sources.length === 1 ? sources[0]!.blocks.slice() : sources.flatMap(({ blocks }) => blocks);
    if (base?.id !== undefined) file.id = base.id;
    if (base?.version !== undefined) file.version = base.version;
    for (const source of sources) {
      this.#state.blocks.handOver(source, file);
      file.sizeBytes += source.sizeBytes;
    }
    return file;
  }
}

interface HeldObject {
  /** The object's id. */
  name: string;
  file: StoredFile;
  isTaken: boolean;
}

/** Going through this many entries of the index costs about as much as searching it for one. */
const ENTRIES_PER_SEARCH = 50;

/** Records which owners hold which files, and keeps the held files that have no name. */
export class HoldTable {
  /** Each owner's ids are in the order in which it took them. */
  readonly #idsByOwner = new Map<string, Set<string>>();
  readonly #ownerCounts = new Map<string, number>();
  /** Objects are sorted by id, so that `fsck` can go through them a page at a time. */
  readonly #objects = new NameIndex<HeldObject>();
  readonly #objectsById = new Map<string, HeldObject>();
  readonly #droppedOwners = new Set<string>();
  readonly #objectTotal = { fileCount: 0, sizeBytes: 0 };

  get objectTotal(): Readonly<FileCount> {
    return this.#objectTotal;
  }

  /** The number of held files that still have their names. */
  get pinnedCount(): number {
    return this.#ownerCounts.size - this.#objectTotal.fileCount;
  }

  /** The objects that are kept work. Nothing else holds them. */
  keptObjects(): StoredFile[] {
    const owners = this.owners().filter((owner) => owner.startsWith(KEPT_OWNER));
    return owners.flatMap((owner) => this.idsOf(owner).flatMap((id) => this.object(id) ?? []));
  }

  owners(): string[] {
    return [...this.#idsByOwner.keys()];
  }

  get firstDroppedOwner(): string | undefined {
    return this.#droppedOwners.values().next().value;
  }

  idsOf(owner: string, maxCount = Infinity): string[] {
    const ids = this.#idsByOwner.get(owner) ?? new Set();
    return ids.size <= maxCount ? [...ids] : ids.values().take(maxCount).toArray();
  }

  holds(owner: string, id: string): boolean {
    return this.#idsByOwner.get(owner)?.has(id) ?? false;
  }

  ownerCountOf(id: string): number {
    return this.#ownerCounts.get(id) ?? 0;
  }

  add(owner: string, id: string): void {
    if (this.holds(owner, id)) return;
    this.#setIds(owner, (this.#idsByOwner.get(owner) ?? new Set<string>()).add(id));
    this.#ownerCounts.set(id, this.ownerCountOf(id) + 1);
  }

  /** Gives the holds on these ids to another owner. It passes over those that `from` does not hold. */
  move(from: string, to: string, ids: Iterable<string>): void {
    const given = this.#idsByOwner.get(from);
    if (given === undefined) return;
    const taken = this.#idsByOwner.get(to) ?? new Set<string>();
    for (const id of ids) {
      if (!given.delete(id)) continue;
      if (taken.has(id)) this.#ownerCounts.set(id, this.ownerCountOf(id) - 1);
      else taken.add(id);
    }
    this.#setIds(from, given);
    this.#setIds(to, taken);
  }

  /** It takes constant time if `to` holds nothing yet. */
  moveAll(from: string, to: string): void {
    const ids = this.#idsByOwner.get(from) ?? new Set();
    if (this.#idsByOwner.has(to)) return this.move(from, to, [...ids]);
    this.#setIds(from, new Set());
    this.#setIds(to, ids);
  }

  /** It changes nothing, and returns undefined, unless the ids are of distinct objects that the owner alone holds. */
  takeObjects(owner: string, ids: readonly string[]): StoredFile[] | undefined {
    const held = this.#idsByOwner.get(owner) ?? new Set();
    const entries: HeldObject[] = [];
    for (const id of ids) {
      const entry = this.#objectsById.get(id);
      if (entry === undefined || entry.isTaken || !held.has(id) || this.ownerCountOf(id) > 1) {
        for (const each of entries) each.isTaken = false;
        return undefined;
      }
      entry.isTaken = true;
      entries.push(entry);
    }
    if (entries.length * ENTRIES_PER_SEARCH < this.#objectsById.size) this.#objects.removeAll(entries);
    else this.#objects.removeIf(({ isTaken }) => isTaken);
    for (const { name: id, file } of entries) {
      held.delete(id);
      this.#ownerCounts.delete(id);
      this.#objectsById.delete(id);
      this.#count(file, -1);
    }
    this.#setIds(owner, held);
    return entries.map(({ file }) => file);
  }

  /** Removes one hold. If it was the last hold on an object, that object is returned. */
  remove(owner: string, id: string): StoredFile | undefined {
    const ids = this.#idsByOwner.get(owner);
    if (!ids?.delete(id)) return undefined;
    if (ids.size === 0) this.#setIds(owner, ids);
    const count = this.ownerCountOf(id) - 1;
    if (count > 0) {
      this.#ownerCounts.set(id, count);
      return undefined;
    }
    this.#ownerCounts.delete(id);
    const entry = this.#objectsById.get(id);
    if (!entry) return undefined;
    this.#objectsById.delete(id);
    this.#objects.remove(entry);
    this.#count(entry.file, -1);
    return entry.file;
  }

  object(id: string): StoredFile | undefined {
    return this.#objectsById.get(id)?.file;
  }

  /** Yields the objects from that id on. The table must not change during the iteration. */
  *objects(firstId = ''): Generator<StoredFile> {
    for (const { file } of this.#objects.withPrefix('', firstId)) yield file;
  }

  addObject(file: StoredFile): void {
    const entry = { name: fileIdOf(file), file, isTaken: false };
    this.#objects.add(entry);
    this.#objectsById.set(entry.name, entry);
    this.#count(file, 1);
  }

  #setIds(owner: string, ids: Set<string>): void {
    if (ids.size === 0) {
      this.#idsByOwner.delete(owner);
      this.#droppedOwners.delete(owner);
    } else {
      this.#idsByOwner.set(owner, ids);
      if (owner.startsWith(DROPPED)) this.#droppedOwners.add(owner);
    }
  }

  #count({ sizeBytes }: StoredFile, sign: 1 | -1): void {
    this.#objectTotal.fileCount += sign;
    this.#objectTotal.sizeBytes += sign * sizeBytes;
  }
}
