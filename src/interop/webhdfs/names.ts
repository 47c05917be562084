// MKDIRS, RENAME and DELETE. Where HDFS answers a refused rename with `false`, this gives the reason:
// fsspec does not look at that answer, and its user would take the file for moved.

import { randomUUID } from 'node:crypto';
import { posix } from 'node:path';
import * as sdfs from '../../sdfs/index.ts';
import { permissionOf, setFolderMode } from './attributes.ts';
import type { Answer, Call } from './call.ts';
import { afterArrival, afterDeparture, isMarker, markFolder } from './empty-folders.ts';
import { Fault, missing, shown, taken } from './faults.ts';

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
