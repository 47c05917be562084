// Stores a tree. Files are committed in name order as it goes, so a `putdir` that was interrupted resumes
// by skipping what is identical.

import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MIB } from '../../base/index.ts';
import {
  LocalFileError,
  Meter,
  Omissions,
  Overwriting,
  SMALL_BLOCK_BYTES,
  Upload,
  folderName,
  foldersAbove,
  inBatches,
  inGroups,
  openSource,
  readSmallFile,
  updateAttributes,
  type Cluster,
  type FileCount,
  type FolderOptions,
  type WriteOptions,
  type WrittenFile,
} from '../../sdfs/index.ts';
import { readBackupIn, sendKeys, storedIdsIn, type StoredIds } from './backup.ts';
import { compare, type Comparison } from './comparison.ts';
import { Deletion, checkMirroring, checkRoots, countOf, sumOf, type PlannedChange } from './deletion.ts';
import { scanTree, type LocalFile } from './local-tree.ts';

const FILES_PER_COMMIT = 1024;
const BYTES_PER_COMMIT = 256 * MIB;

export interface PutFolderOptions extends WriteOptions, FolderOptions {
  /** Deletes the stored files that the local folder no longer has. */
  deleteMissing?: boolean | undefined;
  /** With it nothing is changed, and it is told what would be. The call still fails where the real one would. */
  onDryRun?: ((changes: PlannedChange[], result: StoredFolder) => Promise<void>) | undefined;
}

export interface StoredFolder {
  /** In its one spelling. */
  folder: string;
  stored: FileCount;
  identical: FileCount;
  /** Of the identical files, those that got another mode or time. */
  updated: FileCount;
  deleted: FileCount;
  /** Set if files were replaced or deleted. `restore` takes it to bring those back. */
  changeId?: string | undefined;
}

async function send(upload: Upload, files: LocalFile[], omissions: Omissions): Promise<WrittenFile[]> {
  const small = [];
  const large = [];
  for (const { path, name, sizeBytes } of files) {
    try {
      const data = sizeBytes <= SMALL_BLOCK_BYTES ? readSmallFile(path) : undefined;
      // It may have grown since it was listed.
      if (data && data.length <= SMALL_BLOCK_BYTES) {
        small.push({ name, data });
      } else {
        const source = await openSource(path);
        large.push(await upload.sendFile(name, source).finally(() => source.close()));
      }
    } catch (error) {
      if (!(error instanceof LocalFileError)) throw error;
      omissions.fail(error.message);
    }
  }
  const attributes = new Map(files.map((file) => [file.name, file.attributes]));
  const written = [...(await upload.sendSmallFiles(small)), ...large];
  return written.map((file) => ({ ...file, attributes: attributes.get(file.name) }));
}

async function store(upload: Upload, files: LocalFile[], omissions: Omissions): Promise<FileCount> {
  const stored = { fileCount: 0, sizeBytes: 0 };
  let uncommitted: WrittenFile[] = [];
  let committedBytes = 0;
  for (const batch of inGroups(files, (file) => file.sizeBytes)) {
    if (uncommitted.length >= FILES_PER_COMMIT || stored.sizeBytes - committedBytes >= BYTES_PER_COMMIT) {
      await upload.commitSoon(uncommitted);
      [uncommitted, committedBytes] = [[], stored.sizeBytes];
    }
    const written = await send(upload, batch, omissions);
    uncommitted.push(...written);
    stored.fileCount += written.length;
    stored.sizeBytes += countOf(written.flatMap(({ blocks }) => blocks)).sizeBytes;
    await nextTurn();
  }
  await upload.finish(uncommitted);
  return stored;
}

/** Those that have a folder where the others have a file, or the reverse. */
function clashesWith(otherNames: string[]): (name: string) => boolean {
  const files = new Set(otherNames);
  const folders = new Set(otherNames.flatMap((name) => [...foldersAbove(name)]));
  return (name) => folders.has(name) || [...foldersAbove(name)].some((folder) => files.has(folder));
}

interface Work {
  folder: string;
  overwriting: Overwriting;
  meter: Meter;
  omissions: Omissions;
  changeId: string;
}

/** An upload has one count of replicas. A PREFIX comes last, since it refers to the files that went into it. */
async function storeAll(
  cluster: Cluster,
  files: LocalFile[],
  { folder, overwriting, meter, omissions, changeId }: Work,
  options: WriteOptions,
): Promise<FileCount> {
  const withUpload = <Result>(
    { sizeBytes, replicas }: LocalFile,
    work: (upload: Upload) => Promise<Result>,
  ): Promise<Result> =>
    Upload.run(
      cluster,
      { names: [], sizeBytes, overwriting, meter, changeId },
      { ...options, replicas: options.replicas ?? replicas },
      work,
    );
  let stored = countOf([]);
  const ordinary = files.filter(({ keys }) => !keys);
  for (const group of Map.groupBy(ordinary, ({ replicas }) => options.replicas ?? replicas).values())
    stored = sumOf(stored, await withUpload(group[0]!, (upload) => store(upload, group, omissions)));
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

function changesOf({ changed, updates }: Comparison, doomed: Comparison['gone']): PlannedChange[] {
  const planned = (
    action: PlannedChange['action'],
    { name, sizeBytes }: Comparison['gone'][number],
  ): PlannedChange => ({ action, name, sizeBytes });
  return [
    ...changed.map((file) => planned(file.isReplacing ? 'replace' : 'store', file)),
    ...updates.map((file) => planned('update', file)),
    ...doomed.map((file) => planned('delete', file)),
  ];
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
  const omissions = new Omissions(options);
  const tree = await readBackupIn(await scanTree(path, folder, omissions, signal), omissions, signal);
  const meter = new Meter(options, countOf(tree.files).sizeBytes, tree.files.length);
  const comparison = await compare(cluster, tree, folder, meter, options);
  if (deleteMissing && !force) checkMirroring(path, prefix, comparison);
  const { changed, identical, updates } = comparison;
  const doomed = deleteMissing ? comparison.gone : [];
  const newNames = changed.map(({ name }) => name);
  const overwriting = new Overwriting(options);
  const isBlocked = clashesWith(doomed.map(({ name }) => name));
  await overwriting.check(
    cluster,
    newNames.filter((name) => !isBlocked(name)),
    signal,
  );

  const result: StoredFolder = {
    folder,
    stored: countOf(changed),
    identical: countOf(identical),
    updated: countOf(updates),
    deleted: countOf(doomed),
  };
  if (onDryRun) {
    await onDryRun(changesOf(comparison, doomed), result);
  } else {
    const deletion = new Deletion(cluster, signal);
    const isInTheWay = clashesWith(newNames.filter(isBlocked));
    await deletion.add(doomed.filter(({ name }) => isInTheWay(name)));
    const work = { folder, overwriting, meter, omissions, changeId: deletion.id };
    result.stored = await storeAll(cluster, changed, work, options);
    for (const batch of inBatches(updates))
      await cluster.call(updateAttributes, { requestId: randomUUID(), updates: batch }, { signal });
    // If no file could be read after all, the folder was as good as empty.
    if (force || result.stored.fileCount + identical.length > 0)
      await deletion.add(doomed.filter(({ name }) => !isInTheWay(name)));
    result.deleted = deletion.total;
    if (doomed.length > 0 || changed.some(({ isReplacing }) => isReplacing)) result.changeId = deletion.id;
  }
  omissions.throwIfAny('stored', result.stored.fileCount);
  return result;
}
