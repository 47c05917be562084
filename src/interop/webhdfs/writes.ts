// The WebHDFS operations that change files, folders or their attributes.
//
// In SDFS a folder exists only while it holds a file, but clients make a folder first and then upload or rename into
// it. So a folder that they leave empty holds a marker: an empty file, which they are not shown and which jobs skip.

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { posix } from 'node:path';
import { PassThrough, Readable, finished } from 'node:stream';
import { Semaphore, quote } from '../../base/index.ts';
import { appendFile, putFile, type AppendOptions } from '../../client/files/put-file.ts';
import {
  DEFAULT_REPLICAS,
  MAX_REPLICAS,
  MAX_TIME_MS,
  checkNames,
  deleteFiles,
  deleteFolder,
  listChildren,
  rename as renameFile,
  setAttributes,
  setReplicas,
  type FileAttributes,
} from '../../sdfs/methods.ts';
import {
  FOLDER_MARKER,
  MAX_NAME_BYTES,
  fileName,
  folderName,
  folderPrefix,
  foldersAbove,
  isMarker,
} from '../../sdfs/names.ts';
import { actorOf } from '../../sdfs/transfer/transfer.ts';
import {
  WebHdfsError,
  alreadyExistsError,
  notFoundError,
  quotedPath,
  type WebHdfsRequest,
  type WebHdfsResponse,
} from './request.ts';

function markerOf(folder: string): string {
  return `${folder}/${FOLDER_MARKER}`;
}

async function markFolder({ cluster, signal }: WebHdfsRequest, folder: string): Promise<void> {
  await appendFile(cluster, Readable.from([]), markerOf(folder), { signal, sizeBytes: 0 });
}

/**
 * Deletes the markers that a new name makes needless. It ignores failures, because the client's change has succeeded.
 */
async function unmarkFoldersAbove({ cluster, signal }: WebHdfsRequest, name: string): Promise<void> {
  const names = [...foldersAbove(name)]
    .map(markerOf)
    .filter((each) => Buffer.byteLength(each) <= MAX_NAME_BYTES);
  if (names.length === 0) return;
  const deletion = { requestId: randomUUID(), names, ignoreMissing: true, purge: true, by: actorOf(cluster) };
  await cluster.call(deleteFiles, deletion, { signal }).catch(() => undefined);
}

/**
 * Keeps a folder in being when its last name has gone. It ignores failures, because the client's change has succeeded.
 */
async function markParentIfEmpty(request: WebHdfsRequest, name: string): Promise<void> {
  const folder = [...foldersAbove(name)].at(-1);
  if (folder === undefined) return;
  await request
    .find(folder)
    .then((entry) => (entry ? undefined : markFolder(request, folder)))
    .catch(() => undefined);
}

// SETPERMISSION, SETTIMES and SETREPLICATION. Permissions are kept and shown, but only tokens decide access.

/** What is shown for a file or a folder whose permission bits nobody has set. */
export const DEFAULT_MODES = { file: 0o644, folder: 0o755 } as const;

function permissionOf(request: WebHdfsRequest): number | undefined {
  const text = request.text('permission');
  if (text === undefined) return undefined;
  if (/^0*1?[0-7]{1,3}$/.test(text)) return parseInt(text, 8);
  const cause = `permission must be an octal number from 0 to 1777, not ${quote(text)}.`;
  throw new WebHdfsError('IllegalArgumentException', cause);
}

async function store({ cluster, name, signal }: WebHdfsRequest, attributes: FileAttributes): Promise<void> {
  await cluster.call(setAttributes, { requestId: randomUUID(), name, attributes }, { signal });
}

/** Hadoop's client sends a permission for everything that it makes, so the default one is not stored. */
function initialAttributes(kind: 'file' | 'folder', mode?: number): FileAttributes | undefined {
  return mode === undefined || mode === DEFAULT_MODES[kind] ? undefined : { mode };
}

async function setFolderMode(request: WebHdfsRequest, mode?: number): Promise<void> {
  const attributes = initialAttributes('folder', mode);
  if (attributes) await store(request, attributes);
}

export async function setPermission(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  // HDFS takes a missing parameter for 755, even on a file.
  const mode = permissionOf(request) ?? DEFAULT_MODES.folder;
  await request.require();
  await store(request, { mode });
  return {};
}

export async function setTimes(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  // Hadoop's client sends -1 for a time that is to stay as it is.
  const timeOf = (key: string): number | undefined =>
    request.text(key) === '-1' ? undefined : request.count(key, 0, MAX_TIME_MS);
  const [mtimeMs, atimeMs] = [timeOf('modificationtime'), timeOf('accesstime')];
  await request.require();
  if ((mtimeMs ?? atimeMs) !== undefined) await store(request, { mtimeMs, atimeMs });
  return {};
}

export async function setReplication(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const { cluster, name, signal } = request;
  const replicas = request.count('replication', 1, MAX_REPLICAS) ?? DEFAULT_REPLICAS;
  const isFile = (await request.require()).kind === 'file';
  if (isFile) await cluster.call(setReplicas, { requestId: randomUUID(), name, replicas }, { signal });
  return { json: { boolean: isFile } };
}

// CREATE and APPEND. A first request is checked and redirected; the second brings the data, all or nothing.

/** Uploads beyond this number wait, because each may hold four blocks in memory. */
const uploads = new Semaphore(32);

type Store = (body: AsyncIterable<Buffer>, options: AppendOptions) => Promise<unknown>;

/**
 * Whether to take this request's body and not redirect it. A client that sends data with its first request
 * would have to send it all again, and one that reads a pipe would send nothing the second time.
 */
async function hasBody(request: WebHdfsRequest): Promise<boolean> {
  const { http, signal } = request;
  if (request.flag('data')) return true;
  if (request.flag('noredirect')) return false;
  const mayBeSending = http.headers.expect === undefined && !http.complete;
  if (mayBeSending && http.readableLength === 0) await once(http, 'readable', { signal });
  return http.readableLength > 0;
}

/** Passes the request's body to `store`. Returns the response's headers, which carry any warning. */
async function receive({ http, signal }: WebHdfsRequest, store: Store): Promise<Record<string, string>> {
  const headers: Record<string, string> = {};
  const onWarning = (message: string): void => {
    headers['x-maplejuice-warning'] = message.replaceAll(/[^ -~]/g, '?');
  };
  // The listener only keeps an error from being uncaught. The next read of the body throws it.
  const body = new PassThrough().on('error', () => undefined);
  finished(http, (error) => error && body.destroy(error));
  // The first read sends `100 Continue`, so it is put off until the upload has a slot and the master has accepted it.
  async function* chunks(): AsyncGenerator<Buffer> {
    yield* http.pipe(body);
  }
  const length = http.headers['content-length'];
  try {
    await uploads.run(() =>
      store(chunks(), { signal, onWarning, sizeBytes: length === undefined ? undefined : Number(length) }),
    );
    return headers;
  } finally {
    // The rest of the body is drained, because a client that is still sending would otherwise never read the error.
    const awaitsContinue = http.headers.expect !== undefined && http.readableFlowing === null;
    if (!awaitsContinue) http.unpipe(body).resume();
  }
}

export async function create(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const { cluster, name, signal } = request;
  const overwrites = request.flag('overwrite');
  const replicas = request.count('replication', 1, MAX_REPLICAS);
  const attributes = initialAttributes('file', permissionOf(request));
  const entry = await request.find();
  if (entry?.kind === 'folder')
    throw new WebHdfsError('FileAlreadyExistsException', `${quotedPath(name)} already exists as a folder.`);
  if (entry && !overwrites) throw alreadyExistsError(name);
  if (!(await hasBody(request))) {
    await cluster.call(checkNames, { names: [name], force: true }, { signal });
    return request.redirect();
  }
  const headers = await receive(request, (body, options) =>
    overwrites
      ? putFile(cluster, body, name, { ...options, replicas, attributes, force: true })
      : appendFile(cluster, body, name, { ...options, replicas, attributes, expects: 'nothing' }),
  );
  if (!entry) await unmarkFoldersAbove(request, name);
  return { status: 201, headers };
}

export async function append(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  await request.requireFile();
  if (!(await hasBody(request))) return request.redirect();
  const headers = await receive(request, (body, options) =>
    appendFile(request.cluster, body, request.name, { ...options, expects: 'file' }),
  );
  return { headers };
}

// MKDIRS, RENAME and DELETE. Where HDFS answers a refused rename with `false`, this gives the reason:
// fsspec does not look at that answer, and its user would take the file for moved.

/** A large folder is deleted in steps, and the answer comes only after the last. */
const FOLDER_TIMEOUT_MS = 120_000;
const DONE = { json: { boolean: true } };

export async function mkdirs(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const mode = permissionOf(request);
  const entry = await request.find();
  if (entry?.kind === 'file') throw alreadyExistsError(request.name);
  if (entry) return DONE;
  await markFolder(request, request.name);
  await setFolderMode(request, mode);
  await unmarkFoldersAbove(request, request.name);
  return DONE;
}

export async function rename(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const { cluster, name: from, signal } = request;
  const destination = request.text('destination');
  if (!destination?.startsWith('/'))
    throw new WebHdfsError('IllegalArgumentException', 'RENAME needs a destination that begins with /.');
  const force = /\boverwrite\b/i.test(request.text('renameoptions') ?? '');
  const asked = folderName(destination);
  const [source, target] = await Promise.all([request.find(), request.find(asked)]);
  if (!source) throw notFoundError(from);
  const movesInto = target?.kind === 'folder' && asked !== from;
  const to = movesInto ? folderPrefix(asked) + posix.basename(from) : asked;
  if (to !== from && !force && (movesInto ? await request.find(to) : target)) throw alreadyExistsError(to);
  await cluster.call(
    renameFile,
    { requestId: randomUUID(), from, to, force, by: actorOf(cluster) },
    { signal },
  );
  await Promise.all([unmarkFoldersAbove(request, to), markParentIfEmpty(request, from)]);
  return DONE;
}

/** It deletes only the markers, so that a file that arrives meanwhile is not deleted with them. */
async function deleteEmptyFolder({ cluster, name, signal }: WebHdfsRequest): Promise<void> {
  const { files } = await cluster.call(listChildren, { name }, { signal });
  if (!files.every((entry) => isMarker(entry.name))) {
    const cause = `${quotedPath(name)} is not empty. Pass recursive=true to delete all that is in it.`;
    throw new WebHdfsError('PathIsNotEmptyDirectoryException', cause);
  }
  const deletion = {
    requestId: randomUUID(),
    names: files.map((entry) => entry.name),
    ignoreMissing: true,
    by: actorOf(cluster),
  };
  await cluster.call(deleteFiles, deletion, { signal });
}

export async function remove(request: WebHdfsRequest): Promise<WebHdfsResponse> {
  const { cluster, signal } = request;
  const name = fileName(request.name || '/');
  const isRecursive = request.flag('recursive');
  const requestId = randomUUID();
  const entry = await request.find();
  if (!entry) return { json: { boolean: false } };
  if (entry.kind === 'file') {
    const deletion = { requestId, names: [name], ignoreMissing: true, by: actorOf(cluster) };
    const { fileCount } = await cluster.call(deleteFiles, deletion, { signal });
    if (fileCount === 0) return { json: { boolean: false } };
  } else if (isRecursive) {
    await cluster.call(
      deleteFolder,
      { requestId, folder: name, by: actorOf(cluster) },
      { signal, timeoutMs: FOLDER_TIMEOUT_MS },
    );
  } else await deleteEmptyFolder(request);
  await markParentIfEmpty(request, name);
  return DONE;
}
