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
  deleteFiles,
  folderName,
  foldersAbove,
  inBatches,
  inGroups,
  openSource,
  readSmallFile,
  type Cluster,
  type FileCount,
  type FolderOptions,
  type WriteOptions,
  type WrittenFile,
} from '../../sdfs/index.ts';
import { compare } from './comparison.ts';
import { scanTree, type LocalFile } from './local-tree.ts';

const FILES_PER_COMMIT = 1024;
const BYTES_PER_COMMIT = 256 * MIB;

export interface PutFolderOptions extends WriteOptions, FolderOptions {
  /** Deletes the stored files that the local folder no longer has. */
  deleteMissing?: boolean | undefined;
}

export interface StoredFolder {
  /** In its one spelling. */
  folder: string;
  stored: FileCount;
  identical: FileCount;
  deleted: FileCount;
}

function countOf(files: { sizeBytes: number }[]): FileCount {
  return { fileCount: files.length, sizeBytes: files.reduce((sum, { sizeBytes }) => sum + sizeBytes, 0) };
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
  return [...(await upload.sendSmallFiles(small)), ...large];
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
  const { signal, deleteMissing } = options;
  const folder = folderName(prefix);
  const omissions = new Omissions(options);
  const tree = await scanTree(path, folder, omissions, signal);
  const meter = new Meter(options, countOf(tree.files).sizeBytes, tree.files.length);
  const { changed, identical, goneNames } = await compare(cluster, tree, folder, meter, options);
  const doomedNames = deleteMissing ? goneNames : [];
  const newNames = changed.map(({ name }) => name);
  const result = { folder, stored: countOf([]), identical: countOf(identical), deleted: countOf([]) };
  const deleteAll = async (allNames: string[]): Promise<void> => {
    for (const names of inBatches(allNames)) {
      const request = { requestId: randomUUID(), names, ignoreMissing: true };
      const { fileCount, sizeBytes } = await cluster.call(deleteFiles, request, { signal });
      result.deleted.fileCount += fileCount;
      result.deleted.sizeBytes += sizeBytes;
    }
  };

  const overwriting = new Overwriting(options);
  const isBlocked = clashesWith(doomedNames);
  await overwriting.check(
    cluster,
    newNames.filter((name) => !isBlocked(name)),
    signal,
  );
  const isInTheWay = clashesWith(newNames.filter(isBlocked));
  await deleteAll(doomedNames.filter(isInTheWay));
  if (changed.length > 0) {
    const plan = { names: [], sizeBytes: changed[0]?.sizeBytes ?? 0, overwriting, meter };
    result.stored = await Upload.run(cluster, plan, options, (upload) => store(upload, changed, omissions));
  }
  await deleteAll(doomedNames.filter((name) => !isInTheWay(name)));
  omissions.throwIfAny('stored');
  return result;
}
