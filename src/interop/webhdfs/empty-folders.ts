// In SDFS a folder exists while it holds a file, but clients make one and then upload or rename into it.
// So a folder that they leave empty holds a marker: an empty file, which they are not shown and jobs skip.

import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';
import { appendFile } from '../../client/index.ts';
import { ATTRIBUTES_FILE, MAX_NAME_BYTES, actorOf, deleteFiles, foldersAbove } from '../../sdfs/index.ts';
import type { Call } from './call.ts';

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
