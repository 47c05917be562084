// `putdir`: lists a local folder, compares it with the stored one, and stores what differs. Files are committed in
// name order as it goes, so a `putdir` that was interrupted resumes by skipping what is identical.

import { isUtf8 } from 'node:buffer';
import { randomUUID } from 'node:crypto';
import { accessSync, constants, readdirSync, realpathSync, statSync, type BigIntStats } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MIB, UsageError, causeOf, errorCode, printable, quote } from '../../base/index.ts';
import { allFiles, inBatches } from '../../sdfs/batches.ts';
import { BUFFER_BYTES, SMALL_BLOCK_BYTES, inGroups } from '../../sdfs/blocks/record.ts';
import {
  listFiles,
  updateAttributes,
  type AttributeUpdate,
  type FileAttributes,
  type FileCount,
  type ListedFile,
  type WrittenFile,
} from '../../sdfs/methods.ts';
import { folderName, folderPrefix, foldersAbove } from '../../sdfs/names.ts';
import {
  Digest,
  LocalFileError,
  cannotRead,
  localAttributes,
  openSource,
  readSmallFile,
} from '../../sdfs/transfer/local-source.ts';
import {
  FileProblems,
  ProgressMeter,
  type Cluster,
  type FolderOptions,
  type WriteOptions,
} from '../../sdfs/transfer/transfer.ts';
import { OverwritePolicy, Upload } from '../../sdfs/transfer/upload.ts';
import {
  digestOfKeys,
  readBackupIn,
  sendKeys,
  storedIdsIn,
  type BackupFile,
  type KeysHeader,
  type StoredIds,
} from './backup.ts';
import { Deletion, countOf, refuseLikelyMistake, sumOf, type PlannedChange } from './deletion.ts';

const FILES_PER_COMMIT = 1024;
const BYTES_PER_COMMIT = 256 * MIB;

export interface PutFolderOptions extends WriteOptions, FolderOptions {
  /** Deletes the stored files that the local folder no longer has. */
  deleteMissing?: boolean | undefined;
  /**
   * If this is given, nothing is changed and it is told what would be. The call still fails where the real one would.
   */
  onDryRun?: ((changes: PlannedChange[], result: StoredFolder) => Promise<void>) | undefined;
}

export interface StoredFolder {
  /** The normalized name of the folder. */
  folder: string;
  stored: FileCount;
  identical: FileCount;
  /** The identical files that got another mode or time. */
  updated: FileCount;
  deleted: FileCount;
  /** Set if files were replaced or deleted. `restore` takes it to bring those back. */
  changeId?: string | undefined;
}

/**
 * A file that cannot be stored does not stop the others: it fails the call at the end. Stored files are
 * deleted last, unless they stand in the way of a new one.
 */
export async function putFolder(
  cluster: Cluster,
  path: string,
  prefix: string,
  options: PutFolderOptions = {},
): Promise<StoredFolder> {
  const { signal, force, deleteMissing = false, onDryRun } = options;
  const folder = folderName(prefix);
  if (!force) checkRoots(path, prefix, deleteMissing);
  const problems = new FileProblems(options);
  const tree = await readBackupIn(await scanTree(path, folder, problems, signal), problems, signal);
  const meter = new ProgressMeter(options, countOf(tree.files).sizeBytes, tree.files.length);
  const comparison = await compare(cluster, tree, folder, meter, options);
  if (deleteMissing && !force) checkDeleteIsIntended(path, prefix, comparison);
  const { changed, identical, updates } = comparison;
  const toDelete = deleteMissing ? comparison.gone : [];
  const newNames = changed.map(({ name }) => name);
  const overwritePolicy = new OverwritePolicy(options);
  const isBlocked = clashesWith(toDelete.map(({ name }) => name));
  await overwritePolicy.check(
    cluster,
    newNames.filter((name) => !isBlocked(name)),
    signal,
  );

  const result: StoredFolder = {
    folder,
    stored: countOf(changed),
    identical: countOf(identical),
    updated: countOf(updates),
    deleted: countOf(toDelete),
  };
  if (onDryRun) {
    await onDryRun(changesOf(comparison, toDelete), result);
  } else {
    const deletion = new Deletion(cluster, signal);
    const isInTheWay = clashesWith(newNames.filter(isBlocked));
    await deletion.add(toDelete.filter(({ name }) => isInTheWay(name)));
    const work = { folder, overwritePolicy, meter, problems, changeId: deletion.id };
    result.stored = await storeAll(cluster, changed, work, options);
    for (const batch of inBatches(updates))
      await cluster.call(updateAttributes, { requestId: randomUUID(), updates: batch }, { signal });
    // If no file could be read after all, the local folder counts as empty, and deleting needs --force.
    if (force || result.stored.fileCount + identical.length > 0)
      await deletion.add(toDelete.filter(({ name }) => !isInTheWay(name)));
    result.deleted = deletion.total;
    if (toDelete.length > 0 || changed.some(({ isReplacing }) => isReplacing)) result.changeId = deletion.id;
  }
  problems.throwIfAny('stored', result.stored.fileCount);
  return result;
}

function changesOf({ changed, updates }: Comparison, toDelete: Comparison['gone']): PlannedChange[] {
  const planned = (
    action: PlannedChange['action'],
    { name, sizeBytes }: Comparison['gone'][number],
  ): PlannedChange => ({ action, name, sizeBytes });
  return [
    ...changed.map((file) => planned(file.isReplacing ? 'replace' : 'store', file)),
    ...updates.map((file) => planned('update', file)),
    ...toDelete.map((file) => planned('delete', file)),
  ];
}

/** Returns a test for names that clash with these, by being a file where they have a folder, or the reverse. */
function clashesWith(otherNames: string[]): (name: string) => boolean {
  const files = new Set(otherNames);
  const folders = new Set(otherNames.flatMap((name) => [...foldersAbove(name)]));
  return (name) => folders.has(name) || [...foldersAbove(name)].some((folder) => files.has(folder));
}

interface FolderUpload {
  folder: string;
  overwritePolicy: OverwritePolicy;
  meter: ProgressMeter;
  problems: FileProblems;
  changeId: string;
}

/**
 * Each count of replicas needs an upload of its own. A PREFIX comes last, since it refers to the files that went into
 * it.
 */
async function storeAll(
  cluster: Cluster,
  files: LocalFile[],
  { folder, overwritePolicy, meter, problems, changeId }: FolderUpload,
  options: WriteOptions,
): Promise<FileCount> {
  const withUpload = <Result>(
    { sizeBytes, replicas }: LocalFile,
    work: (upload: Upload) => Promise<Result>,
  ): Promise<Result> =>
    Upload.run(
      cluster,
      { names: [], sizeBytes, overwritePolicy, meter, changeId },
      { ...options, replicas: options.replicas ?? replicas },
      work,
    );
  let stored = countOf([]);
  const ordinary = files.filter(({ keys }) => !keys);
  for (const group of Map.groupBy(ordinary, ({ replicas }) => options.replicas ?? replicas).values())
    stored = sumOf(stored, await withUpload(group[0]!, (upload) => store(upload, group, problems)));
  let ids: StoredIds | undefined;
  for (const file of files) {
    const { name, keys, attributes } = file;
    if (!keys) continue;
    const known = (ids ??= await storedIdsIn(cluster, folder, options.signal));
    await withUpload(file, async (upload) =>
      upload.finish([{ ...(await sendKeys(cluster, upload, name, keys, known)), attributes }]),
    );
    stored = sumOf(stored, countOf([file]));
  }
  return stored;
}

async function store(upload: Upload, files: LocalFile[], problems: FileProblems): Promise<FileCount> {
  const stored = { fileCount: 0, sizeBytes: 0 };
  let uncommitted: WrittenFile[] = [];
  let committedBytes = 0;
  for (const batch of inGroups(files, (file) => file.sizeBytes)) {
    if (uncommitted.length >= FILES_PER_COMMIT || stored.sizeBytes - committedBytes >= BYTES_PER_COMMIT) {
      await upload.commitSoon(uncommitted);
      [uncommitted, committedBytes] = [[], stored.sizeBytes];
    }
    const written = await send(upload, batch, problems);
    uncommitted.push(...written);
    stored.fileCount += written.length;
    stored.sizeBytes += countOf(written.flatMap(({ blocks }) => blocks)).sizeBytes;
    await nextTurn();
  }
  await upload.finish(uncommitted);
  return stored;
}

async function send(upload: Upload, files: LocalFile[], problems: FileProblems): Promise<WrittenFile[]> {
  const small = [];
  const large = [];
  for (const { path, name, sizeBytes } of files) {
    try {
      const data = sizeBytes <= SMALL_BLOCK_BYTES ? readSmallFile(path) : undefined;
      // The size is checked again, because the file may have grown since it was listed.
      if (data && data.length <= SMALL_BLOCK_BYTES) {
        small.push({ name, data });
      } else {
        const source = await openSource(path);
        large.push(await upload.sendFile(name, source).finally(() => source.close()));
      }
    } catch (error) {
      if (!(error instanceof LocalFileError)) throw error;
      problems.fail(error.message);
    }
  }
  const attributes = new Map(files.map((file) => [file.name, file.attributes]));
  const written = [...(await upload.sendSmallFiles(small)), ...large];
  return written.map((file) => ({ ...file, attributes: attributes.get(file.name) }));
}

// Listing the local folder. Hidden files count, and links are followed, as for a job's input.

/**
 * The listing uses synchronous calls, which are many times quicker. It pauses this often, so that Ctrl-C is noticed.
 */
const ENTRIES_PER_TURN = 1000;

export interface LocalFile {
  path: string;
  name: string;
  sizeBytes: number;
  attributes: FileAttributes;
  /** Only a file from a backup has these two fields. */
  replicas?: number | undefined;
  keys?: BackupFile<KeysHeader>;
}

export interface LocalTree {
  files: LocalFile[];
  /** The names of what exists but could not be listed. They must not count as deleted. */
  omittedNames: Set<string>;
}

class TreeScanner {
  readonly tree: LocalTree = { files: [], omittedNames: new Set() };
  readonly #problems: FileProblems;
  readonly #signal: AbortSignal | undefined;
  /** The folders from the top down to the one being read. */
  readonly #ancestors = new Set<string>();
  #entryCount = 0;

  constructor(problems: FileProblems, signal: AbortSignal | undefined) {
    this.#problems = problems;
    this.#signal = signal;
  }

  async addFolder(path: string, name: string, { dev, ino }: BigIntStats): Promise<void> {
    const identity = `${dev}:${ino}`;
    if (this.#ancestors.has(identity))
      return this.#skip(path, name, 'it links back to a folder that holds it');
    const entries = readdirSync(path, 'buffer').sort(Buffer.compare);
    this.#ancestors.add(identity);
    for (const entry of entries) {
      if (++this.#entryCount % ENTRIES_PER_TURN === 0) await nextTurn();
      this.#signal?.throwIfAborted();
      await this.#addEntry(path.replace(/\/*$/, '/'), folderPrefix(name), entry);
    }
    this.#ancestors.delete(identity);
  }

  async #addEntry(pathPrefix: string, namePrefix: string, entry: Buffer): Promise<void> {
    const path = pathPrefix + entry.toString();
    const name = namePrefix + entry.toString();
    try {
      if (!isUtf8(entry)) throw new Error('its name is not UTF-8');
      folderName(name);
      const stats = statSync(path, { bigint: true });
      if (stats.isDirectory()) await this.addFolder(path, name, stats);
      else if (stats.isFile()) this.#addFile(path, name, stats);
      else this.#skip(path, name, 'it is a pipe, a socket or a device');
    } catch (error) {
      this.#signal?.throwIfAborted();
      if (['ENOENT', 'ELOOP'].includes(errorCode(error) ?? ''))
        return this.#skip(path, name, 'it leads to no file');
      this.tree.omittedNames.add(name);
      const oneLine = printable(path).replaceAll('\n', '\\x0a');
      this.#problems.fail(`Cannot store ${oneLine}: ${causeOf(error).replace(/\.$/, '')}.`);
    }
  }

  /** Access is checked now, because unreadable files have to be known before anything is deleted. */
  #addFile(path: string, name: string, stats: BigIntStats): void {
    accessSync(path, constants.R_OK);
    this.tree.files.push({ path, name, sizeBytes: Number(stats.size), attributes: localAttributes(stats) });
  }

  /** Skips an entry that has no content to store. Nothing is lost, so it is only a warning. */
  #skip(path: string, name: string, reason: string): void {
    this.tree.omittedNames.add(name);
    this.#problems.warn(`Skipped ${printable(path)}: ${reason}.`);
  }
}

async function scanTree(
  path: string,
  folder: string,
  problems: FileProblems,
  signal: AbortSignal | undefined,
): Promise<LocalTree> {
  const scan = new TreeScanner(problems, signal);
  try {
    await scan.addFolder(path, folder, statSync(path, { bigint: true }));
  } catch (error) {
    signal?.throwIfAborted();
    if (errorCode(error) !== 'ENOTDIR') throw cannotRead(path, error);
    throw new UsageError(`${printable(path)} is not a folder. Store a file with put.`);
  }
  return scan.tree;
}

// Comparing with the stored folder. This goes by content, since a file can change and keep its time.

const FILES_PER_TURN = 100;

async function digestOf(
  { path, sizeBytes, keys }: LocalFile,
  signal: AbortSignal | undefined,
): Promise<string> {
  if (keys) return digestOfKeys(keys);
  const digest = new Digest();
  if (sizeBytes <= SMALL_BLOCK_BYTES) return digest.add(readSmallFile(path)).finish();
  const source = await openSource(path);
  const buffer = Buffer.allocUnsafe(BUFFER_BYTES);
  try {
    while (!signal?.aborted) {
      const length = await source.fill(buffer);
      if (length === 0) break;
      digest.add(buffer.subarray(0, length));
    }
    return digest.finish();
  } finally {
    source.close();
  }
}

/** A file that cannot be read counts as changed: storing it then reports the cause. */
async function isIdentical(
  file: LocalFile,
  old: ListedFile,
  { replicas, signal }: WriteOptions,
): Promise<boolean> {
  const isKept = old.fewestReplicas > 0 && old.replicas === (replicas ?? file.replicas ?? old.replicas);
  return (
    isKept &&
    old.sizeBytes === file.sizeBytes &&
    old.digest === (await digestOf(file, signal).catch(() => undefined))
  );
}

function hasAttributesOf({ attributes }: LocalFile, { attributes: old = {} }: ListedFile): boolean {
  return (['mode', 'mtimeMs', 'atimeMs'] as const).every((key) => (attributes[key] ?? old[key]) === old[key]);
}

export interface Comparison {
  changed: (LocalFile & { isReplacing?: true })[];
  identical: LocalFile[];
  /** The new attributes of the identical files that have another mode or time. */
  updates: (AttributeUpdate & { sizeBytes: number })[];
  gone: { name: string; sizeBytes: number }[];
}

/** Identical files are added to the meter as done. */
export async function compare(
  cluster: Cluster,
  tree: LocalTree,
  folder: string,
  meter: ProgressMeter,
  options: WriteOptions,
): Promise<Comparison> {
  const { signal } = options;
  const local = new Map<string, Comparison['changed'][number]>(tree.files.map((file) => [file.name, file]));
  const identical = [];
  const updates = [];
  const gone = [];
  const request = { name: folderPrefix(folder), isPrefix: true };
  for await (const old of allFiles((after) => cluster.call(listFiles, { ...request, after }, { signal }))) {
    const { name, sizeBytes, digest } = old;
    const file = local.get(name);
    if (!file) {
      if (![name, ...foldersAbove(name)].some((each) => tree.omittedNames.has(each)))
        gone.push({ name, sizeBytes });
    } else if (await isIdentical(file, old, options)) {
      if (identical.push(file) % FILES_PER_TURN === 0) await nextTurn();
      local.delete(file.name);
      if (!hasAttributesOf(file, old)) updates.push({ name, sizeBytes, digest, attributes: file.attributes });
      meter.add(sizeBytes, 1);
    } else {
      local.set(name, { ...file, isReplacing: true });
    }
    signal?.throwIfAborted();
  }
  return { changed: [...local.values()], identical, updates, gone };
}

// Guards against a command that is likely to be a mistake. `--force` skips them.

function isLocalRoot(path: string): boolean {
  try {
    return realpathSync(path) === '/';
  } catch {
    // Reading the folder then reports the cause.
    return false;
  }
}

/** Refuses a root as DIR or PREFIX, which is what `"$SRC/"` and `"$A/$B"` become when their variables are not set. */
function checkRoots(path: string, prefix: string, deletes: boolean): void {
  if (isLocalRoot(path))
    refuseLikelyMistake(`${printable(path)} is the root of this machine. Is a shell variable not set?`);
  if (deletes && folderName(prefix) === '')
    refuseLikelyMistake(
      `--delete on the root of SDFS would delete every file in the cluster that is not in ${printable(path)}.`,
    );
}

/** Refuses a `putdir --delete` whose folder looks unmounted, or whose PREFIX looks as if it lacks a part. */
function checkDeleteIsIntended(path: string, prefix: string, { changed, identical, gone }: Comparison): void {
  const folder = folderName(prefix);
  const files = [...changed, ...identical];
  const isVisible = ({ name }: { name: string }): boolean =>
    !name.startsWith('.', folderPrefix(folder).length);
  const effect = `so --delete would empty ${quote(folder)}`;
  if (files.length === 0)
    refuseLikelyMistake(
      `${printable(path)} is empty or has no file that can be read, ${effect}. Is it mounted?`,
    );
  if (!files.some(isVisible) && gone.some(isVisible))
    refuseLikelyMistake(`${printable(path)} has only hidden files, ${effect} of all others. Is it mounted?`);
  const keepsAny = identical.length > 0 || changed.some(({ isReplacing }) => isReplacing);
  if (/\/(\/|$)/.test(prefix) && gone.length > 0 && !keepsAny) {
    const cause = `${printable(path)} has none of the files in ${quote(prefix)}, so --delete would delete them all`;
    refuseLikelyMistake(`${cause}. Is a shell variable after a / not set?`);
  }
}
