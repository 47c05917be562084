// `ls`, `du` and `store`. They print page by page, so a listing of any length takes little memory.

import {
  OperationError,
  UsageError,
  formatCount,
  formatSize,
  printable,
  quote,
  readWholeNumber,
} from '../../base/index.ts';
import { findKeyViews, keyName, listKeys, lookupKeys, measureKeyView } from '../../client/files/keys.ts';
import { filesMatching } from '../../client/files/matching.ts';
import { isRpcError } from '../../net/method.ts';
import { allPages } from '../../sdfs/batches.ts';
import {
  MAX_DEPTH,
  countFolders,
  describeName,
  listFiles,
  listLevels,
  listStored,
  trashTotal,
  type FileInfo,
  type FolderCount,
  type LevelEntry,
  type ListedFile,
} from '../../sdfs/methods.ts';
import { folderName, foldersAbove } from '../../sdfs/names.ts';
import type { ReadOptions } from '../../sdfs/transfer/transfer.ts';
import { formatJson, writeOutput } from '../terminal.ts';
import { shownTime, type FileInvocation } from './display.ts';

export const SIZE_WIDTH = 9;
const TIME_WIDTH = '2026-01-31T09:30:00Z'.length;
const COUNT_WIDTH = '1,000,000 files'.length;

type Cluster = FileInvocation['cluster'];

interface Listing<File> {
  pages: AsyncIterable<File[]>;
  toJson: (file: File) => object;
  toLine: (file: File) => string;
}

export async function printListing<File>(asJson: boolean, listing: Listing<File>): Promise<void> {
  let count = 0;
  const format = (file: File): string => {
    const isFirst = count++ === 0;
    return asJson
      ? (isFirst ? '[' : ',') + formatJson(listing.toJson(file))
      : `${printable(listing.toLine(file))}\n`;
  };
  for await (const files of listing.pages) await writeOutput(files.map(format).join(''));
  if (asJson) await writeOutput(count === 0 ? '[]\n' : ']\n');
}

function summarize({ name, sizeBytes, modifiedMs, isKeyed }: FileInfo): {
  name: string;
  size: number;
  modified: string;
  keyed: true | undefined;
} {
  return { name, size: sizeBytes, modified: new Date(modifiedMs).toISOString(), keyed: isKeyed };
}

function describe(file: FileInfo): string {
  return `${formatSize(file.sizeBytes).padStart(SIZE_WIDTH)}  ${shownTime(file.modifiedMs)}  ${file.name}${file.isKeyed ? ' (keys)' : ''}`;
}

function toJson(file: ListedFile): object {
  return { ...summarize(file), replicas: file.addresses };
}

function toLine(file: ListedFile): string {
  return `${describe(file)}  [${file.addresses.join(' ')}]`;
}

/** Returns the listing from which a key's line is made, since a key shows the time and the nodes of its PREFIX. */
async function keyTemplate(cluster: Cluster, prefix: string, { stale }: ReadOptions): Promise<ListedFile> {
  const [set] = (await cluster.call(listFiles, { name: prefix, stale })).files;
  if (!set) throw new OperationError(`${quote(prefix)} was deleted while it was listed.`);
  return { ...set, isKeyed: undefined };
}

function nothingNamed(name: string): OperationError {
  return new OperationError(
    `There is no file or folder ${quote(name)} in SDFS. \`ls\` alone shows what there is.`,
  );
}

async function* filesNamed(
  cluster: Cluster,
  text: string,
  options: ReadOptions,
): AsyncGenerator<ListedFile[]> {
  let absence: unknown;
  try {
    const name = folderName(text);
    let isFound = name === '';
    for await (const files of allPages((after) =>
      cluster.call(listFiles, { name, after, stale: options.stale }),
    )) {
      isFound ||= files.length > 0;
      yield files;
    }
    if (isFound) return;
    absence = nothingNamed(name);
  } catch (error) {
    if (!isRpcError(error, 'bad-name')) throw error;
    absence = error;
  }
  const views = await findKeyViews(cluster, text, options);
  if (views.length === 0) throw absence;
  const { prefix, key, sizeBytes } = await measureKeyView(cluster, views, options);
  yield [{ ...(await keyTemplate(cluster, prefix, options)), name: keyName(prefix, key), sizeBytes }];
}

async function lsKeys(
  cluster: Cluster,
  prefix: string,
  asJson: boolean,
  options: ReadOptions,
): Promise<void> {
  if (prefix === '') throw new UsageError('--keys needs the PREFIX of a maple, as in `ls --keys wc`.');
  const keys = await lookupKeys(cluster, prefix, options);
  const template = toJson(await keyTemplate(cluster, keys.name, options));
  return printListing(asJson, {
    pages: listKeys(cluster, keys, options),
    toJson: ({ key, sizeBytes }) => ({ ...template, name: keyName(keys.name, key), size: sizeBytes }),
    toLine: ({ key }) => keyName(keys.name, key),
  });
}

function lsLevels(
  cluster: Cluster,
  name: string,
  depth: number,
  asJson: boolean,
  { stale }: ReadOptions,
): Promise<void> {
  return printListing<LevelEntry>(asJson, {
    pages: allPages((after) => cluster.call(listLevels, { name, depth, after, stale })),
    toJson: (entry) => (entry.kind === 'file' ? toJson(entry) : { name: entry.name, folder: true }),
    toLine: (entry) =>
      entry.kind === 'file'
        ? toLine(entry)
        : `${'folder'.padStart(SIZE_WIDTH)}  ${' '.repeat(TIME_WIDTH)}  ${entry.name}/`,
  });
}

/** A bad name is no error here, because it may still be the name of a key. */
async function isFolder(cluster: Cluster, name: string, { stale }: ReadOptions): Promise<boolean> {
  try {
    return (await cluster.call(describeName, { name, stale }))?.kind === 'folder';
  } catch (error) {
    if (isRpcError(error, 'bad-name')) return false;
    throw error;
  }
}

export async function ls({ cluster, operands: [name = ''], flags, signal }: FileInvocation): Promise<void> {
  const options = { stale: flags.stale === true, signal };
  const asJson = flags.json === true;
  if (flags.keys) return lsKeys(cluster, name, asJson, options);
  if (flags.glob && name === '')
    throw new UsageError("--glob needs a pattern, as in `ls --glob 'logs/*.gz'`.");
  if (typeof flags.depth === 'string') {
    const depth = readWholeNumber('--depth', flags.depth, 1, MAX_DEPTH);
    if (await isFolder(cluster, name, options)) return lsLevels(cluster, name, depth, asJson, options);
  }
  const pages = flags.glob ? filesMatching(cluster, name, options) : filesNamed(cluster, name, options);
  return printListing(asJson, { pages, toJson, toLine });
}

/** Yields each folder after its subfolders, with their files counted in. The last folder is `top`. */
async function* folderTotals(
  top: string,
  pages: AsyncIterable<FolderCount[]>,
): AsyncGenerator<FolderCount[]> {
  const open: FolderCount[] = [{ name: top, fileCount: 0, sizeBytes: 0 }];
  for await (const counts of pages) {
    const totals = [];
    for (const { name, fileCount, sizeBytes } of counts) {
      const path = [top, ...[...foldersAbove(name), name].filter(({ length }) => length > top.length)];
      const sharedCount = open.filter((folder, level) => folder.name === path[level]).length;
      totals.push(...open.splice(sharedCount).reverse());
      open.push(...path.slice(sharedCount).map((each) => ({ name: each, fileCount: 0, sizeBytes: 0 })));
      for (const folder of open) {
        folder.fileCount += fileCount;
        folder.sizeBytes += sizeBytes;
      }
    }
    yield totals;
  }
  yield open.reverse();
}

async function* spaceOf(
  cluster: Cluster,
  name: string,
  depth: number,
  stale: boolean,
): AsyncGenerator<(FolderCount & { isTrash?: true })[]> {
  const entry = await cluster.call(describeName, { name, stale });
  const { fileCount, sizeBytes } = await cluster.call(trashTotal, { name, stale });
  if (!entry && fileCount === 0) throw nothingNamed(name);
  if (entry?.kind === 'file') yield [{ name, fileCount: 1, sizeBytes: entry.sizeBytes }];
  else
    yield* folderTotals(
      name,
      allPages((after) => cluster.call(countFolders, { name, depth, after, stale })),
    );
  if (fileCount > 0) yield [{ name: '(trash)', fileCount, sizeBytes, isTrash: true }];
}

export function du({ cluster, operands: [text = ''], flags }: FileInvocation): Promise<void> {
  const depth = readWholeNumber('--depth', String(flags.depth), 0, MAX_DEPTH);
  return printListing(flags.json === true, {
    pages: spaceOf(cluster, folderName(text), depth, flags.stale === true),
    toJson: ({ name, fileCount, sizeBytes, isTrash }) => ({
      name: name || '/',
      files: fileCount,
      size: sizeBytes,
      trash: isTrash,
    }),
    toLine: ({ name, fileCount, sizeBytes }) =>
      `${formatSize(sizeBytes).padStart(SIZE_WIDTH)}  ${formatCount(fileCount, 'file').padStart(COUNT_WIDTH)}  ${name || '/'}`,
  });
}

export function store({ cluster, flags }: FileInvocation): Promise<void> {
  return printListing(flags.json === true, {
    pages: allPages((after) => cluster.callNode(listStored, { after })),
    toJson: summarize,
    toLine: describe,
  });
}
