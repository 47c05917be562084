// The WebHDFS operations that change nothing: status, listings, OPEN and checksums.

import { bytesOf, readFile } from '../../client/files/get-file.ts';
import { isRpcError } from '../../net/method.ts';
import { allFiles, allPages } from '../../sdfs/batches.ts';
import { BLOCK_BYTES } from '../../sdfs/blocks/methods.ts';
import {
  DEFAULT_REPLICAS,
  listChildren,
  listFiles,
  type LocatedFile,
  type TreeEntry,
} from '../../sdfs/methods.ts';
import { compareNames, folderPrefix, foldersAbove, isMarker } from '../../sdfs/names.ts';
import { Digest } from '../../sdfs/transfer/local-source.ts';
import { WebHdfsError, isKeyed, quotedPath, type WebHdfsRequest, type WebHdfsResponse } from './request.ts';
import { DEFAULT_MODES } from './writes.ts';

/** SDFS has no users, but clients expect the fields. */
const OWNER = 'maplejuice';
const NO_QUOTA = -1;
/** HDFS's default for `dfs.ls.limit`. */
const ENTRIES_PER_BATCH = 1000;

function statusOf(entry: TreeEntry, pathSuffix: string): object {
  const {
    mode = DEFAULT_MODES[entry.kind],
    mtimeMs = entry.modifiedMs,
    atimeMs = 0,
  } = entry.attributes ?? {};
  const common = {
    pathSuffix,
    modificationTime: mtimeMs,
    accessTime: atimeMs,
    permission: mode.toString(8),
    owner: OWNER,
    group: OWNER,
  };
  if (entry.kind === 'folder')
    return { ...common, type: 'DIRECTORY', length: 0, replication: 0, blockSize: 0 };
  const { sizeBytes: length, replicas: replication } = entry;
  return { ...common, type: 'FILE', length, replication, blockSize: BLOCK_BYTES };
}

export async function getFileStatus(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  return { json: { FileStatus: statusOf(await request.require(), '') } };
}

function childStatusOf(entry: TreeEntry): object {
  return statusOf(entry, entry.name.slice(entry.name.lastIndexOf('/') + 1));
}

/** The children that clients are shown, from the name `start` on. A folder sorts as its name with a `/`. */
async function* childPages(
  { cluster, name, signal }: WebHdfsRequest,
  start?: string,
): AsyncGenerator<TreeEntry[]> {
  for await (const files of allPages((after = start) =>
    cluster.call(listChildren, { name, after }, { signal }),
  ))
    yield files.filter((entry) => !isMarker(entry.name) && !isKeyed(entry));
}

/** Yields the listing's JSON a page at a time, so that a folder of any size takes little memory. */
async function* listingOf(request: WebHdfsRequest): AsyncGenerator<string> {
  let opening = '{"FileStatuses":{"FileStatus":[';
  let separator = '';
  for await (const files of childPages(request)) {
    const statuses = files.map((entry) => JSON.stringify(childStatusOf(entry)));
    if (statuses.length > 0) {
      yield opening + separator + statuses.join(',');
      [opening, separator] = ['', ','];
    }
  }
  yield `${opening}]}}`;
}

export async function listStatus(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const entry = await request.require();
  if (entry.kind === 'file') return { json: { FileStatuses: { FileStatus: [statusOf(entry, '')] } } };
  return { headers: { 'content-type': 'application/json; charset=utf-8' }, stream: listingOf(request) };
}

/** The folders whose names come before this child's, but which SDFS lists after it, as `a/` after `a.txt`. */
async function foldersListedLate(request: WebHdfsRequest, { name }: TreeEntry): Promise<TreeEntry[]> {
  const folders: TreeEntry[] = [];
  for (let end = folderPrefix(request.name).length + 1; end < name.length; end++) {
    const isDots = /(^|\/)\.\.?$/.test(name.slice(0, end));
    const entry = name.charAt(end) < '/' && !isDots ? await request.find(name.slice(0, end)) : null;
    if (entry?.kind === 'folder') folders.push(entry);
  }
  return folders;
}

/**
 * Returns the children after that name: more than one batch of them, or all that are left. They are sorted by their
 * bare names, so that the next batch starts at the right place even if the last child has been deleted meanwhile.
 */
async function childrenAfter(request: WebHdfsRequest, startAfter: string): Promise<TreeEntry[]> {
  const start = folderPrefix(request.name) + startAfter;
  const isAfter = ({ name }: TreeEntry): boolean => compareNames(name, start) > 0;
  const children: TreeEntry[] = [];
  for await (const page of childPages(request, start)) {
    if (children.push(...page.filter(isAfter)) <= ENTRIES_PER_BATCH) continue;
    children.push(...(await foldersListedLate(request, children.at(-1)!)).filter(isAfter));
    break;
  }
  return children.sort((a, b) => compareNames(a.name, b.name));
}

export async function listStatusBatch(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const entry = await request.require();
  const statuses =
    entry.kind === 'file'
      ? [statusOf(entry, '')]
      : (await childrenAfter(request, request.text('startafter') ?? '')).map(childStatusOf);
  const partialListing = { FileStatuses: { FileStatus: statuses.slice(0, ENTRIES_PER_BATCH) } };
  // The true count would take a walk through the whole folder, and clients only compare it with 0.
  const remainingEntries = Math.max(0, statuses.length - ENTRIES_PER_BATCH);
  return { json: { DirectoryListing: { partialListing, remainingEntries } } };
}

export async function getContentSummary(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const { cluster, name, signal } = request;
  const isFolder = (await request.require()).kind === 'folder';
  const summary = { directoryCount: Number(isFolder), fileCount: 0, length: 0, spaceConsumed: 0 };
  let previous = '';
  for await (const file of allFiles((after) => cluster.call(listFiles, { name, after }, { signal }))) {
    // The files of a folder are listed together, so a folder is new unless the previous file was in it.
    for (const folder of foldersAbove(file.name))
      if (folder.length > name.length && !previous.startsWith(`${folder}/`)) summary.directoryCount++;
    previous = file.name;
    if (file.isKeyed || isMarker(file.name)) continue;
    summary.fileCount++;
    summary.length += file.sizeBytes;
    summary.spaceConsumed += file.sizeBytes * file.fewestReplicas;
  }
  return { json: { ContentSummary: { ...summary, quota: NO_QUOTA, spaceQuota: NO_QUOTA } } };
}

async function locate(request: WebHdfsRequest): Promise<LocatedFile> {
  try {
    return (await readFile(request.cluster, request.name, { signal: request.signal })).file;
  } catch (error) {
    // This throws the same cause as the exception that a WebHDFS client expects.
    if (isRpcError(error, 'not-found')) await request.requireFile();
    throw error;
  }
}

export async function open(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const [start = 0, length = Infinity] = [request.count('offset'), request.count('length')];
  const file = await locate(request);
  if (start > file.sizeBytes) {
    const cause = `The offset ${start} is past the end of ${quotedPath(file.name)}, at ${file.sizeBytes}.`;
    throw new WebHdfsError('IllegalArgumentException', cause);
  }
  if (request.flag('noredirect')) return request.redirect();
  const end = Math.min(start + length, file.sizeBytes);
  return {
    // With the length, a client can tell a read that failed halfway from a short file.
    headers: { 'content-type': 'application/octet-stream', 'content-length': end - start },
    stream: bytesOf(request.cluster, file, { start, end, signal: request.signal }),
  };
}

async function digestOf({ cluster, signal }: WebHdfsRequest, file: LocatedFile): Promise<string> {
  const digest = new Digest();
  for await (const piece of bytesOf(cluster, file, { signal })) digest.add(piece);
  return digest.finish();
}

/** A file that was joined from parts has no stored digest, so it is read to compute one. */
export async function getFileChecksum(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const file = await locate(request);
  const [version = '', tag = ''] = (file.digest || (await digestOf(request, file))).split(':');
  const bytes = Buffer.from(tag, 'base64url');
  const algorithm = `MAPLEJUICE-${version.toUpperCase()}`;
  return { json: { FileChecksum: { algorithm, bytes: bytes.toString('hex'), length: bytes.length } } };
}

/** The home folder is the root, so that a relative path means the same name as on our command line. */
export function getHomeDirectory(): Promise<WebHdfsResponse> {
  return Promise.resolve({ json: { Path: '/' } });
}

/** `hadoop fs -rm` asks for these, to learn whether it should move files to a trash folder. */
export function getServerDefaults(): Promise<WebHdfsResponse> {
  const FsServerDefaults = { blockSize: BLOCK_BYTES, replication: DEFAULT_REPLICAS, trashInterval: 0 };
  return Promise.resolve({ json: { FsServerDefaults } });
}

/** Spark asks for these before it reads. No host is named, since all data passes through the node that is asked. */
export async function getFileBlockLocations(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const { sizeBytes: length } = await locate(request);
  const nowhere = { names: [], hosts: [], cachedHosts: [], topologyPaths: [], storageTypes: [] };
  return { json: { BlockLocations: { BlockLocation: [{ offset: 0, length, corrupt: false, ...nowhere }] } } };
}
