// Answers every read of the namespace: lookups, listings, the folder tree, old versions, and what jobs and backups
// need. The work for one page is bounded, whatever the number and size of the files.

import { Turns, quote } from '../../base/index.ts';
import { isLive } from '../../membership/member.ts';
import { RpcError, isRpcError, type Method } from '../../net/method.ts';
import {
  forwarder,
  holderOf,
  membersById,
  type Answer,
  type SdfsContext,
  type SdfsMember,
} from '../context.ts';
import {
  countFolders,
  describeName,
  findPrefixes,
  listChildren,
  listFiles,
  listLevels,
  listSource,
  listStored,
  listTrash,
  listTrashChildren,
  listVersions,
  locatePosition,
  lookupFile,
  lookupFolder,
  lookupIds,
  lookupKeyed,
  readKeying,
  readRetention,
  trashTotal,
  type FileInfo,
  type FolderCount,
  type KeptVersion,
  type KeyedSource,
  type ListedFile,
  type LocatedBlock,
  type LocatedBlocks,
  type LocatedFile,
  type Page,
  type TracedSource,
  type TrashEntry,
  type TreeEntry,
  type VersionInfo,
} from '../methods.ts';
import { attributesFileOf, fileName, folderName, folderPrefix, namePrefix } from '../names.ts';
import {
  attributesOf,
  fileIdOf,
  refOf,
  type Block,
  type BlockGroup,
  type BlockTable,
  type StoredFile,
} from '../state/block-table.ts';
import { refusal, type FileTree } from '../state/file-tree.ts';
import { prefixesOf, type Expansion } from '../state/job-inputs.ts';
import { changeIdOf, numberOf, type OldVersion, type Trash } from '../state/trash.ts';
import { requireVersion } from '../state/versioning.ts';
import type { Timings } from '../timings.ts';

/** A page ends with the file that brings it to this many files and blocks together. */
const PAGE_ITEMS = 2000;
const BLOCKS_PER_LOOKUP = 256;

type Members = ReadonlyMap<string, SdfsMember>;

/** `onRead` is called for each file whose blocks a client is told how to find. */
export function serveReads(context: SdfsContext, timings: Timings, onRead: (fileId: string) => void): void {
  serveLookups(context, onRead);
  serveTreeReads(context);
  serveVersionReads(context, timings);
  serveJobReads(context);
  serveBackupReads(context);
}

/**
 * A stale read is answered by this node. Any other is answered by the master, once it has confirmed that it still is.
 */
function serveRead<Request extends { stale?: boolean | undefined }, Response>(
  context: SdfsContext,
  method: Method<Request, Response>,
  answer: Answer<Request, Response>,
): void {
  const askMaster = forwarder(context, method, async (request, askedId) => {
    await context.confirmMaster();
    return answer(request, askedId);
  });
  context.handle(method, async (request) => {
    if (request.stale) return answer(request, context.self.id);
    return askMaster(request).catch((error: unknown) => {
      if (!isRpcError(error, 'no-master')) throw error;
      const hint = "With --stale, reads use this node's copy of the file list, which may be out of date.";
      throw new RpcError(error.code, `${error.message} ${hint}`, { data: error.data });
    });
  });
}

function infoOf(file: StoredFile): FileInfo {
  const { name, sizeBytes, modifiedMs, digest, replicas, keying } = file;
  const attributes = attributesOf(file);
  return { name, sizeBytes, modifiedMs, digest, replicas, attributes, ...(keying && { isKeyed: true }) };
}

function holdersOf({ holderIds }: BlockGroup, members: Members): SdfsMember[] {
  return holderIds.flatMap((id) => members.get(id) ?? []);
}

class Locator {
  readonly #blocks: BlockTable;
  readonly #members: Members;
  readonly #askedId: string;
  readonly #onRead: (fileId: string) => void;

  constructor(context: SdfsContext, askedId: string, onRead: (fileId: string) => void) {
    this.#blocks = context.namespace.blocks;
    this.#members = membersById(context);
    this.#askedId = askedId;
    this.#onRead = onRead;
  }

  file(file: StoredFile): LocatedFile {
    return {
      ...infoOf(file),
      id: fileIdOf(file),
      blockCount: file.blocks.length,
      blocks: this.blocks(file, 0),
    };
  }

  blocks(file: StoredFile, firstIndex: number): LocatedBlock[] {
    this.#onRead(fileIdOf(file));
    const blocks = file.blocks.slice(firstIndex, firstIndex + BLOCKS_PER_LOOKUP);
    return blocks.map((block) => ({ ...refOf(block), holders: this.#sourcesOf(block).map(holderOf) }));
  }

  blocksFrom(file: StoredFile, position: number): LocatedBlocks {
    let start = 0;
    const firstIndex = file.blocks.findIndex(({ sizeBytes }) => {
      if (position < start + sizeBytes) return true;
      start += sizeBytes;
      return false;
    });
    return { start, blocks: this.blocks(file, firstIndex) };
  }

  #sourcesOf({ id, group, checksum }: Block): SdfsMember[] {
    const tierOf = (member: SdfsMember): number =>
      member.id === this.#askedId ? -1 : ['alive', 'suspect', 'failed', 'left'].indexOf(member.state);
    const holders = holdersOf(group, this.#members);
    // The list is rotated by the checksum, which is as good as random, to spread readers over the holders.
    holders.push(...holders.splice(0, checksum % holders.length));
    const corruptHolders = this.#blocks.corruptOn
      .get(id)
      ?.flatMap((nodeId) => this.#members.get(nodeId) ?? []);
    return [...holders.sort((a, b) => tierOf(a) - tierOf(b)), ...(corruptHolders ?? [])];
  }
}

function listedFileOf(file: StoredFile, members: Members): ListedFile {
  const groups = [...new Set(file.blocks.map(({ group }) => group))];
  const holders = groups.map((group) => holdersOf(group, members).filter(isLive));
  const addresses = [...new Set(holders.flat().map(({ address }) => address))].sort();
  const fewest = holders.reduce((least, { length }) => Math.min(least, length), Infinity);
  return { ...infoOf(file), addresses, fewestReplicas: groups.length === 0 ? file.replicas : fewest };
}

function pageOf<File>(
  tree: FileTree,
  prefix: string,
  after: string | undefined,
  describeVersions: (file: StoredFile) => File | undefined,
): Page<File> {
  const files: File[] = [];
  let itemCount = 0;
  // The first possible name after `after` is that name with a NUL at its end.
  for (const file of tree.withPrefix(prefix, after === undefined ? prefix : `${after}\0`)) {
    const described = describeVersions(file);
    if (described) files.push(described);
    itemCount += 1 + file.blocks.length;
    if (itemCount >= PAGE_ITEMS) return { files, next: file.name };
  }
  return { files };
}

function serveLookups(context: SdfsContext, onRead: (fileId: string) => void): void {
  const { namespace } = context;

  /** A node that lags may know the file, and not yet what was appended to it. */
  function requireId(id: string, isLongEnough: (file: StoredFile) => boolean = () => true): StoredFile {
    const file = namespace.blocks.fileOf(id);
    if (file && isLongEnough(file)) return file;
    throw refusal('not-found', 'The file was deleted or replaced while it was read. Read it again.');
  }

  serveRead(context, lookupFile, ({ name, version }, askedId) =>
    new Locator(context, askedId, onRead).file(requireVersion(namespace, fileName(name), version)),
  );

  serveRead(context, lookupFolder, ({ folder, after }, askedId) => {
    const locator = new Locator(context, askedId, onRead);
    const prefix = folderPrefix(folderName(folder));
    return pageOf(namespace.files, prefix, after, (file) => locator.file(file));
  });

  serveRead(context, lookupIds, ({ ids }, askedId) => {
    const locator = new Locator(context, askedId, onRead);
    return ids.map((id) => locator.file(requireId(id)));
  });

  serveRead(context, locatePosition, ({ fileId, position }, askedId) =>
    new Locator(context, askedId, onRead).blocksFrom(
      requireId(fileId, ({ sizeBytes }) => position < sizeBytes),
      position,
    ),
  );

  serveRead(context, listFiles, ({ name, isPrefix, after }) => {
    const members = membersById(context);
    const file = isPrefix || after !== undefined ? undefined : namespace.files.get(folderName(name));
    if (file) return { files: [listedFileOf(file, members)] };
    const prefix = isPrefix ? namePrefix(name) : folderPrefix(folderName(name));
    return pageOf(namespace.files, prefix, after, (each) => listedFileOf(each, members));
  });

  context.handle(listStored, ({ after }) =>
    pageOf(namespace.files, '', after, (file) =>
      file.blocks.some(({ group }) => group.holderIds.includes(context.self.id)) ? infoOf(file) : undefined,
    ),
  );
}

// The names as a tree. A folder costs one search, however many files lie below it.

const ENTRIES_PER_PAGE = 1000;
/** Counting this many takes a few milliseconds of the main thread. */
const FILES_COUNTED_PER_PAGE = 20_000;

type FolderEntry = Extract<TreeEntry, { kind: 'folder' }>;

/** Returns the first possible name after the entry and its contents. `0` is the character after `/`. */
function successorOf({ kind, name }: TreeEntry): string {
  return name + (kind === 'file' ? '\0' : '0');
}

function folderEntry(tree: FileTree, name: string, modifiedMs: number): FolderEntry {
  return {
    kind: 'folder',
    name,
    modifiedMs,
    attributes: attributesOf(tree.get(attributesFileOf(name)) ?? {}),
  };
}

/** The folder that holds the name `depth` levels below `prefix`, if the name is that deep. */
function folderAt(name: string, prefix: string, depth: number): string | undefined {
  let end = prefix.length - 1;
  for (let level = 0; level < depth; level++) {
    end = name.indexOf('/', end + 1);
    if (end === -1) return undefined;
  }
  return name.slice(0, Math.max(end, 0));
}

function levelsOf<File extends FileInfo>(
  tree: FileTree,
  { name, depth, after }: { name: string; depth: number; after?: string | undefined },
  describeVersions: (file: StoredFile) => File,
  weigh: (file: StoredFile) => number = () => 1,
): Page<FolderEntry | ({ kind: 'file' } & File)> {
  const prefix = folderPrefix(folderName(name));
  const files = [];
  let next = after ?? prefix;
  for (let weight = 0; weight < ENTRIES_PER_PAGE;) {
    const [file] = tree.withPrefix(prefix, next);
    if (!file) return { files };
    const folder = folderAt(file.name, prefix, depth);
    const entry =
      folder === undefined
        ? { kind: 'file' as const, ...describeVersions(file) }
        : folderEntry(tree, folder, file.modifiedMs);
    files.push(entry);
    weight += folder === undefined ? weigh(file) : 1;
    next = successorOf(entry);
  }
  return { files, next };
}

function countsOf(tree: FileTree, prefix: string, depth: number, start: string): Page<FolderCount> {
  const counts: FolderCount[] = [];
  let fileCount = 0;
  for (const { name, sizeBytes } of tree.withPrefix(prefix, start)) {
    if (fileCount++ === FILES_COUNTED_PER_PAGE || counts.length === ENTRIES_PER_PAGE)
      return { files: counts, next: name };
    const folder = folderAt(name, prefix, depth) ?? name.slice(0, Math.max(name.lastIndexOf('/'), 0));
    if (counts.at(-1)?.name !== folder) counts.push({ name: folder, fileCount: 0, sizeBytes: 0 });
    const count = counts.at(-1)!;
    count.fileCount++;
    count.sizeBytes += sizeBytes;
  }
  return { files: counts };
}

function serveTreeReads(context: SdfsContext): void {
  const { namespace } = context;

  serveRead(context, describeName, (request): TreeEntry | null => {
    const name = folderName(request.name);
    const file = namespace.files.get(name);
    if (file) return { kind: 'file', ...infoOf(file) };
    const [first] = namespace.files.withPrefix(folderPrefix(name));
    return first || name === '' ? folderEntry(namespace.files, name, first?.modifiedMs ?? 0) : null;
  });

  serveRead(context, listChildren, ({ name, after }) =>
    levelsOf(namespace.files, { name, depth: 1, after }, infoOf),
  );

  serveRead(context, listLevels, (request) => {
    const members = membersById(context);
    return levelsOf(
      namespace.files,
      request,
      (file) => listedFileOf(file, members),
      ({ blocks }) => blocks.length || 1,
    );
  });

  serveRead(context, countFolders, ({ name, depth, after }) => {
    const prefix = folderPrefix(folderName(name));
    return countsOf(namespace.files, prefix, depth, after ?? prefix);
  });
}

// Old versions and the trash.

const VERSIONS_PER_PAGE = 2000;

function describeVersions({ header }: Trash, versions: readonly OldVersion[]): KeptVersion[] {
  return versions.toReversed().map(({ file, removal }) => ({
    ...infoOf(file),
    version: numberOf(file),
    removal: {
      reason: removal.deletionId === undefined ? 'replaced' : 'deleted',
      by: removal.by,
      atMs: removal.atMs,
      changeId: changeIdOf(removal),
      remainingMs: Math.max(0, removal.clockMs + header.retention.keepMs - header.clockMs),
    },
  }));
}

function trashPageOf(trash: Trash, name: string, after: string | undefined): Page<KeptVersion> {
  const files = after === undefined ? describeVersions(trash, trash.versionsOf(name)) : [];
  for (const history of trash.withPrefix(
    folderPrefix(name),
    after === undefined ? undefined : `${after}\0`,
  )) {
    if (files.push(...describeVersions(trash, history.versions)) >= VERSIONS_PER_PAGE)
      return { files, next: history.name };
  }
  return { files };
}

/** A folder costs one search, however much lies below it. */
function* childrenOf(trash: Trash, prefix: string, start = prefix): Generator<TrashEntry> {
  for (let next = start; ;) {
    const [history] = trash.withPrefix(prefix, next);
    if (!history) return;
    const { name, versions } = history;
    const end = name.indexOf('/', prefix.length);
    if (end === -1) {
      yield {
        kind: 'file',
        name,
        newest: describeVersions(trash, versions.slice(-1))[0]!,
        versionCount: versions.length,
      };
      next = `${name}\0`;
    } else {
      yield { kind: 'folder', name: name.slice(0, end) };
      // This skips the folder's contents, because `0` is the character after `/`.
      next = `${name.slice(0, end)}0`;
    }
  }
}

function serveVersionReads(context: SdfsContext, timings: Timings): void {
  const { namespace } = context;

  serveRead(context, listVersions, (request): VersionInfo[] => {
    const { files, trash } = namespace;
    const name = fileName(request.name);
    const current = files.get(name);
    const old = describeVersions(trash, trash.versionsOf(name));
    if (current) return [{ ...infoOf(current), version: numberOf(current) }, ...old];
    if (old.length > 0) return old;
    const isFolder = files.isFolder(name) || !trash.withPrefix(folderPrefix(name)).next().done;
    throw refusal(
      'not-found',
      isFolder
        ? `${quote(name)} is a folder, and only files have versions. \`trash\` lists the old versions in a folder.`
        : `There is no file ${quote(name)} in SDFS, and no old version of one. \`ls\` and \`trash\` show what there is.`,
    );
  });

  serveRead(context, listTrash, ({ name, after }) => trashPageOf(namespace.trash, folderName(name), after));

  serveRead(context, listTrashChildren, ({ name, start, maxCount }) =>
    childrenOf(namespace.trash, folderPrefix(folderName(name)), start)
      .take(maxCount)
      .toArray(),
  );

  serveRead(context, trashTotal, (request) => {
    const { trash } = namespace;
    const name = folderName(request.name);
    const total = { fileCount: 0, sizeBytes: 0, lastSerial: trash.header.lastSerial };
    if (name === '') return { ...total, ...trash.total };
    const add = (versions: readonly OldVersion[]): void => {
      total.fileCount += versions.length;
      for (const { file } of versions) total.sizeBytes += file.sizeBytes;
    };
    add(trash.versionsOf(name));
    for (const { versions } of trash.withPrefix(folderPrefix(name))) add(versions);
    return total;
  });

  serveRead(context, readRetention, () => ({
    ...namespace.trash.header.retention,
    maxCount: timings.maxTrashCount,
  }));
}

// Jobs' inputs and keyed sets. The keys themselves are in the blocks, which only clients read.

const PARTS_PER_PAGE = 256;
const FILES_PER_PAGE = 5000;
const KEEP_LISTING_MS = 10_000;

function serveJobReads(context: SdfsContext): void {
  const { namespace } = context;

  const turns = new Turns();
  // The later pages of a source come from the listing that gave the first, so that each page does not cost a listing.
  const unfinished = new Map<string, { expansion: Expansion; expiry: NodeJS.Timeout }>();
  serveRead(context, listSource, async ({ source, kinds, rule, firstIndex = 0 }) => {
    const key = JSON.stringify([source, kinds, rule]);
    const expansion =
      (firstIndex > 0 ? unfinished.get(key)?.expansion : undefined) ??
      (await turns.run(namespace.jobData.list(rule, (listing) => listing.expand(source, kinds))));
    const { files, skips } = expansion;
    clearTimeout(unfinished.get(key)?.expiry);
    unfinished.delete(key);
    if (firstIndex + FILES_PER_PAGE < files.length) {
      const expiry = setTimeout(() => unfinished.delete(key), KEEP_LISTING_MS).unref();
      unfinished.set(key, { expansion, expiry });
    }
    return { files: files.slice(firstIndex, firstIndex + FILES_PER_PAGE), fileCount: files.length, skips };
  });

  serveRead(context, findPrefixes, ({ name }) => prefixesOf(namespace.files, name));

  serveRead(context, lookupKeyed, ({ prefix, firstPart, version }) => {
    const name = fileName(prefix);
    const set = namespace.jobData.keyed(name, version);
    if (!set)
      throw refusal('not-found', `${quote(name)} is not the PREFIX of a maple. \`ls\` shows what there is.`);
    const { parts, sources: _, ...head } = set;
    return { ...head, partCount: parts.length, parts: parts.slice(firstPart, firstPart + PARTS_PER_PAGE) };
  });
}

const SOURCES_PER_PAGE = 2000;

function serveBackupReads(context: SdfsContext): void {
  const { namespace } = context;

  function withStoredName(source: KeyedSource): TracedSource {
    const file = namespace.blocks.fileOf(source.fileId);
    if (!file || namespace.files.get(file.name) !== file) return source;
    return { ...source, storedAs: { name: file.name, sizeBytes: file.sizeBytes, digest: file.digest } };
  }

  serveRead(context, readKeying, ({ prefix, firstPart, firstSource }) => {
    const set = namespace.jobData.keyed(fileName(prefix));
    if (!set) throw refusal('not-found', `${quote(prefix)} was deleted or replaced while it was read.`);
    const { parts, sources = [], ...head } = set;
    return {
      ...head,
      partCount: parts.length,
      sourceCount: sources.length,
      parts: parts.slice(firstPart, firstPart + PARTS_PER_PAGE),
      sources: sources.slice(firstSource, firstSource + SOURCES_PER_PAGE).map(withStoredName),
    };
  });
}
