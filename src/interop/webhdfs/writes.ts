// In SDFS a folder exists while it holds a file, but clients make one and then upload or rename into it.
// So a folder that they leave empty holds a marker: an empty file, which they are not shown and jobs skip.

import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { posix } from 'node:path';
import { PassThrough, Readable, finished } from 'node:stream';
import { Semaphore, quote } from '../../base/index.ts';
import { appendFile, putFile, type AppendOptions } from '../../client/index.ts';
import {
  ATTRIBUTES_FILE,
  MAX_NAME_BYTES,
  MAX_REPLICAS,
  actorOf,
  checkNames,
  deleteFiles,
  foldersAbove,
} from '../../sdfs/index.ts';
import * as sdfs from '../../sdfs/index.ts';
import { Fault, missing, shown, taken, type Answer, type Call } from './request.ts';

const MARKER = '.maplejuice-folder';

function markerOf(folder: string): string {
  return `${folder}/${MARKER}`;
}

/** The file that holds a folder's attributes counts as one too. */
export function isMarker(name: string): boolean {
  return [MARKER, ATTRIBUTES_FILE].includes(name.slice(name.lastIndexOf('/') + 1));
}

export async function markFolder({ cluster, signal }: Call, folder: string): Promise<void> {
  await appendFile(cluster, Readable.from([]), markerOf(folder), { signal, sizeBytes: 0 });
}

/** The change that came before has succeeded, so a failure here is not the client's to hear. */
export async function afterArrival({ cluster, signal }: Call, name: string): Promise<void> {
  const names = [...foldersAbove(name)]
    .map(markerOf)
    .filter((each) => Buffer.byteLength(each) <= MAX_NAME_BYTES);
  if (names.length === 0) return;
  const request = { requestId: randomUUID(), names, ignoreMissing: true, purge: true, by: actorOf(cluster) };
  await cluster.call(deleteFiles, request, { signal }).catch(() => undefined);
}

/** As `afterArrival`, it never fails. */
export async function afterDeparture(call: Call, name: string): Promise<void> {
  const folder = [...foldersAbove(name)].at(-1);
  if (folder === undefined) return;
  await call
    .find(folder)
    .then((entry) => (entry ? undefined : markFolder(call, folder)))
    .catch(() => undefined);
}

// SETPERMISSION, SETTIMES and SETREPLICATION. Permissions are kept and shown, but only tokens decide access.

/** What is shown for a file or a folder whose permission bits nobody has set. */
export const DEFAULT_MODES = { file: 0o644, folder: 0o755 } as const;

export function permissionOf(call: Call): number | undefined {
  const text = call.text('permission');
  if (text === undefined) return undefined;
  if (/^0*1?[0-7]{1,3}$/.test(text)) return parseInt(text, 8);
  const cause = `permission must be an octal number from 0 to 1777, not ${quote(text)}.`;
  throw new Fault('IllegalArgumentException', cause);
}

async function store({ cluster, name, signal }: Call, attributes: sdfs.FileAttributes): Promise<void> {
  await cluster.call(sdfs.setAttributes, { requestId: randomUUID(), name, attributes }, { signal });
}

/** Hadoop's client names a permission for all that it makes, so the usual one is not stored. */
export function firstAttributes(kind: 'file' | 'folder', mode?: number): sdfs.FileAttributes | undefined {
  return mode === undefined || mode === DEFAULT_MODES[kind] ? undefined : { mode };
}

export async function setFolderMode(call: Call, mode?: number): Promise<void> {
  const attributes = firstAttributes('folder', mode);
  if (attributes) await store(call, attributes);
}

export async function setPermission(call: Call): Promise<Answer> {
  // HDFS takes a missing parameter for 755, even on a file.
  const mode = permissionOf(call) ?? DEFAULT_MODES.folder;
  await call.require();
  await store(call, { mode });
  return {};
}

export async function setTimes(call: Call): Promise<Answer> {
  // Hadoop's client sends -1 for a time that is to stay as it is.
  const timeOf = (key: string): number | undefined =>
    call.text(key) === '-1' ? undefined : call.count(key, 0, sdfs.MAX_TIME_MS);
  const [mtimeMs, atimeMs] = [timeOf('modificationtime'), timeOf('accesstime')];
  await call.require();
  if ((mtimeMs ?? atimeMs) !== undefined) await store(call, { mtimeMs, atimeMs });
  return {};
}

export async function setReplication(call: Call): Promise<Answer> {
  const { cluster, name, signal } = call;
  const replicas = call.count('replication', 1, sdfs.MAX_REPLICAS) ?? sdfs.DEFAULT_REPLICAS;
  const isFile = (await call.require()).kind === 'file';
  if (isFile) await cluster.call(sdfs.setReplicas, { requestId: randomUUID(), name, replicas }, { signal });
  return { json: { boolean: isFile } };
}

// CREATE and APPEND. A first request is checked and redirected; the second brings the data, all or nothing.

/** Each may hold four blocks in memory. The others wait their turn. */
const uploads = new Semaphore(32);

type Store = (body: AsyncIterable<Buffer>, options: AppendOptions) => Promise<unknown>;

/**
 * Whether to take this request's body and not redirect it. A client that sends data with its first request
 * would have to send it all again, and one that reads a pipe would send nothing the second time.
 */
async function bringsData(call: Call): Promise<boolean> {
  const { request, signal } = call;
  if (call.flag('data')) return true;
  if (call.flag('noredirect')) return false;
  const isOnItsWay = request.headers.expect === undefined && !request.complete;
  if (isOnItsWay && request.readableLength === 0) await once(request, 'readable', { signal });
  return request.readableLength > 0;
}

/** Gives the answer's headers, which carry any warning. */
async function receive({ request, signal }: Call, store: Store): Promise<Record<string, string>> {
  const headers: Record<string, string> = {};
  const onWarning = (message: string): void => {
    headers['x-maplejuice-warning'] = message.replaceAll(/[^ -~]/g, '?');
  };
  // Whoever reads the body next finds the error in it.
  const body = new PassThrough().on('error', () => undefined);
  finished(request, (error) => error && body.destroy(error));
  // The first read sends `100 Continue`, so it waits until the upload has its turn and the master's consent.
  async function* chunks(): AsyncGenerator<Buffer> {
    yield* request.pipe(body);
  }
  const length = request.headers['content-length'];
  try {
    await uploads.run(() =>
      store(chunks(), { signal, onWarning, sizeBytes: length === undefined ? undefined : Number(length) }),
    );
    return headers;
  } finally {
    // A client that is still sending reads the reason only if its bytes keep being taken.
    const isUninvited = request.headers.expect !== undefined && request.readableFlowing === null;
    if (!isUninvited) request.unpipe(body).resume();
  }
}

export async function create(call: Call): Promise<Answer> {
  const { cluster, name, signal } = call;
  const overwrites = call.flag('overwrite');
  const replicas = call.count('replication', 1, MAX_REPLICAS);
  const attributes = firstAttributes('file', permissionOf(call));
  const entry = await call.find();
  if (entry?.kind === 'folder')
    throw new Fault('FileAlreadyExistsException', `${shown(name)} already exists as a folder.`);
  if (entry && !overwrites) throw taken(name);
  if (!(await bringsData(call))) {
    await cluster.call(checkNames, { names: [name], force: true }, { signal });
    return call.redirect();
  }
  const headers = await receive(call, (body, options) =>
    overwrites
      ? putFile(cluster, body, name, { ...options, replicas, attributes, force: true })
      : appendFile(cluster, body, name, { ...options, replicas, attributes, expects: 'nothing' }),
  );
  if (!entry) await afterArrival(call, name);
  return { status: 201, headers };
}

export async function append(call: Call): Promise<Answer> {
  await call.requireFile();
  if (!(await bringsData(call))) return call.redirect();
  const headers = await receive(call, (body, options) =>
    appendFile(call.cluster, body, call.name, { ...options, expects: 'file' }),
  );
  return { headers };
}

// MKDIRS, RENAME and DELETE. Where HDFS answers a refused rename with `false`, this gives the reason:
// fsspec does not look at that answer, and its user would take the file for moved.

/** A large folder goes in steps, and the answer comes after the last. */
const FOLDER_TIMEOUT_MS = 120_000;
const DONE = { json: { boolean: true } };

export async function mkdirs(call: Call): Promise<Answer> {
  const mode = permissionOf(call);
  const entry = await call.find();
  if (entry?.kind === 'file') throw taken(call.name);
  if (entry) return DONE;
  await markFolder(call, call.name);
  await setFolderMode(call, mode);
  await afterArrival(call, call.name);
  return DONE;
}

export async function rename(call: Call): Promise<Answer> {
  const { cluster, name: from, signal } = call;
  const destination = call.text('destination');
  if (!destination?.startsWith('/'))
    throw new Fault('IllegalArgumentException', 'RENAME needs a destination that begins with /.');
  const force = /\boverwrite\b/i.test(call.text('renameoptions') ?? '');
  const asked = sdfs.folderName(destination);
  const [source, target] = await Promise.all([call.find(), call.find(asked)]);
  if (!source) throw missing(from);
  const movesInto = target?.kind === 'folder' && asked !== from;
  const to = movesInto ? sdfs.folderPrefix(asked) + posix.basename(from) : asked;
  if (to !== from && !force && (movesInto ? await call.find(to) : target)) throw taken(to);
  await cluster.call(
    sdfs.rename,
    { requestId: randomUUID(), from, to, force, by: sdfs.actorOf(cluster) },
    { signal },
  );
  await Promise.all([afterArrival(call, to), afterDeparture(call, from)]);
  return DONE;
}

/** Only the markers go, so a file that arrives meanwhile is not deleted with them. */
async function deleteEmptyFolder({ cluster, name, signal }: Call): Promise<void> {
  const { files } = await cluster.call(sdfs.listChildren, { name }, { signal });
  if (!files.every((entry) => isMarker(entry.name))) {
    const cause = `${shown(name)} is not empty. Pass recursive=true to delete all that is in it.`;
    throw new Fault('PathIsNotEmptyDirectoryException', cause);
  }
  const request = {
    requestId: randomUUID(),
    names: files.map((entry) => entry.name),
    ignoreMissing: true,
    by: sdfs.actorOf(cluster),
  };
  await cluster.call(sdfs.deleteFiles, request, { signal });
}

export async function remove(call: Call): Promise<Answer> {
  const { cluster, signal } = call;
  const name = sdfs.fileName(call.name || '/');
  const isRecursive = call.flag('recursive');
  const requestId = randomUUID();
  const entry = await call.find();
  if (!entry) return { json: { boolean: false } };
  if (entry.kind === 'file') {
    const request = { requestId, names: [name], ignoreMissing: true, by: sdfs.actorOf(cluster) };
    const { fileCount } = await cluster.call(sdfs.deleteFiles, request, { signal });
    if (fileCount === 0) return { json: { boolean: false } };
  } else if (isRecursive) {
    await cluster.call(
      sdfs.deleteFolder,
      { requestId, folder: name, by: sdfs.actorOf(cluster) },
      { signal, timeoutMs: FOLDER_TIMEOUT_MS },
    );
  } else await deleteEmptyFolder(call);
  await afterDeparture(call, name);
  return DONE;
}
