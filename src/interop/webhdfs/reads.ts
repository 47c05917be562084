// The operations that change nothing.

import { bytesOf, readFile } from '../../client/index.ts';
import { isRpcError } from '../../net/index.ts';
import {
  BLOCK_BYTES,
  Digest,
  allFiles,
  allPages,
  foldersAbove,
  listChildren,
  listFiles,
  type LocatedFile,
  type TreeEntry,
} from '../../sdfs/index.ts';
import { isKeyed, type Answer, type Call } from './call.ts';
import { isMarker } from './empty-folders.ts';
import { Fault, shown } from './faults.ts';

/** SDFS has no users or permissions, but clients expect the fields. */
const OWNER = 'maplejuice';
const NO_QUOTA = -1;

function statusOf(entry: TreeEntry, pathSuffix: string): object {
  const common = {
    pathSuffix,
    modificationTime: entry.modifiedMs,
    accessTime: 0,
    owner: OWNER,
    group: OWNER,
  };
  if (entry.kind === 'folder')
    return { ...common, type: 'DIRECTORY', length: 0, permission: '755', replication: 0, blockSize: 0 };
  const { sizeBytes: length, replicas: replication } = entry;
  return { ...common, type: 'FILE', length, permission: '644', replication, blockSize: BLOCK_BYTES };
}

export async function getFileStatus(call: Call): Promise<Answer> {
  return { json: { FileStatus: statusOf(await call.require(), '') } };
}

/** A page at a time, so a folder of any size takes little memory. */
async function* listingOf({ cluster, name, signal }: Call): AsyncGenerator<string> {
  let opening = '{"FileStatuses":{"FileStatus":[';
  let separator = '';
  for await (const files of allPages((after) => cluster.call(listChildren, { name, after }, { signal }))) {
    const statuses = files
      .filter((entry) => !isMarker(entry.name) && !isKeyed(entry))
      .map((entry) => JSON.stringify(statusOf(entry, entry.name.slice(entry.name.lastIndexOf('/') + 1))));
    if (statuses.length > 0) {
      yield opening + separator + statuses.join(',');
      [opening, separator] = ['', ','];
    }
  }
  yield `${opening}]}}`;
}

export async function listStatus(call: Call): Promise<Answer> {
  const entry = await call.require();
  if (entry.kind === 'file') return { json: { FileStatuses: { FileStatus: [statusOf(entry, '')] } } };
  return { headers: { 'content-type': 'application/json; charset=utf-8' }, stream: listingOf(call) };
}

export async function getContentSummary(call: Call): Promise<Answer> {
  const { cluster, name, signal } = call;
  const isFolder = (await call.require()).kind === 'folder';
  const summary = { directoryCount: Number(isFolder), fileCount: 0, length: 0, spaceConsumed: 0 };
  let previous = '';
  for await (const file of allFiles((after) => cluster.call(listFiles, { name, after }, { signal }))) {
    // A folder's files come one after another.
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

async function locate(call: Call): Promise<LocatedFile> {
  try {
    return (await readFile(call.cluster, call.name, { signal: call.signal })).file;
  } catch (error) {
    // For the cause in WebHDFS's words.
    if (isRpcError(error, 'not-found')) await call.requireFile();
    throw error;
  }
}

export async function open(call: Call): Promise<Answer> {
  const [start = 0, length = Infinity] = [call.count('offset'), call.count('length')];
  const file = await locate(call);
  if (start > file.sizeBytes) {
    const cause = `The offset ${start} is past the end of ${shown(file.name)}, at ${file.sizeBytes}.`;
    throw new Fault('IllegalArgumentException', cause);
  }
  if (call.flag('noredirect')) return call.redirect();
  const end = Math.min(start + length, file.sizeBytes);
  return {
    // With the length, a client can tell a read that failed halfway from a short file.
    headers: { 'content-type': 'application/octet-stream', 'content-length': end - start },
    stream: bytesOf(call.cluster, file, { start, end, signal: call.signal }),
  };
}

async function digestOf({ cluster, signal }: Call, file: LocatedFile): Promise<string> {
  const digest = new Digest();
  for await (const piece of bytesOf(cluster, file, { signal })) digest.add(piece);
  return digest.finish();
}

/** A file that was put together from parts has no stored digest, and is read. */
export async function getFileChecksum(call: Call): Promise<Answer> {
  const file = await locate(call);
  const [version = '', tag = ''] = (file.digest || (await digestOf(call, file))).split(':');
  const bytes = Buffer.from(tag, 'base64url');
  const algorithm = `MAPLEJUICE-${version.toUpperCase()}`;
  return { json: { FileChecksum: { algorithm, bytes: bytes.toString('hex'), length: bytes.length } } };
}

/** So a relative path is the same name as on the command line. */
export function getHomeDirectory(): Promise<Answer> {
  return Promise.resolve({ json: { Path: '/' } });
}
