// Writes objects, which are files with no name. They belong to their upload until a job adopts them, and are freed if
// its lease runs out first.

import { Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { unlessAborted, type FileIdentity } from '../../base/index.ts';
import { SMALL_BLOCK_BYTES, inGroups } from '../blocks/record.ts';
import { BLOCK_BYTES } from '../blocks/methods.ts';
import type { ObjectInfo, WrittenFile } from '../methods.ts';
import { OverwritePolicy, Upload } from './upload.ts';
import { openSource, readSmallFile, streamSource } from './local-source.ts';
import { ProgressMeter, type Cluster, type WriteOptions } from './transfer.ts';

const OBJECTS_PER_COMMIT = 1024;

export interface ObjectSource {
  /** The path of a file or a pipe, bytes, or a stream. */
  from: string | Buffer | AsyncIterable<Uint8Array>;
  name?: string;
  /** The size of a regular file. Small files are sent together only if it is given. */
  sizeBytes?: number | undefined;
  /** If this is given, reading fails unless the file is still the one that was listed. */
  identity?: FileIdentity | undefined;
}

/** The upload's lease is renewed until `forget` or `abandon` is called, or the signal aborts. */
export interface WrittenObjects {
  /** A job adopts the objects by this id. */
  uploadId: string;
  /** There is one object for each source, in order. An empty one has the empty id, and is not stored. */
  objects: ObjectInfo[];
  /** Stops renewing the lease. Unless the objects were adopted, they are freed when it runs out. */
  forget(): void;
  /** Frees the objects now, unless they were adopted. This never fails. */
  abandon(): Promise<void>;
}

function sizeOf({ from, sizeBytes }: ObjectSource): number | undefined {
  return Buffer.isBuffer(from) ? from.length : sizeBytes;
}

function smallContentOf(source: ObjectSource): Buffer | undefined {
  const { from } = source;
  if ((sizeOf(source) ?? Infinity) > SMALL_BLOCK_BYTES) return undefined;
  const data = typeof from === 'string' ? readSmallFile(from, source.identity) : from;
  // A file may have grown since it was listed.
  return Buffer.isBuffer(data) && data.length <= SMALL_BLOCK_BYTES ? data : undefined;
}

async function sendLarge(upload: Upload, { from, name = '', identity }: ObjectSource): Promise<WrittenFile> {
  const source =
    typeof from === 'string'
      ? await unlessAborted(openSource(from, identity), upload.signal)
      : streamSource(Buffer.isBuffer(from) ? Readable.from(from) : from);
  return upload.sendFile(name, source).finally(() => source.close());
}

async function sendInOrder(upload: Upload, sources: ObjectSource[]): Promise<WrittenFile[]> {
  const written: WrittenFile[] = [];
  const small: { name: string; data: Buffer }[] = [];
  for (const source of sources) {
    const data = smallContentOf(source);
    if (data) small.push({ name: source.name ?? '', data });
    else written.push(...(await upload.sendSmallFiles(small.splice(0))), await sendLarge(upload, source));
  }
  return [...written, ...(await upload.sendSmallFiles(small))];
}

function describe({ name, blocks }: WrittenFile): ObjectInfo {
  return { id: blocks[0]?.id ?? '', name, sizeBytes: blocks.reduce((sum, each) => sum + each.sizeBytes, 0) };
}

async function sendAll(upload: Upload, sources: ObjectSource[]): Promise<ObjectInfo[]> {
  const objects: ObjectInfo[] = [];
  const uncommitted: WrittenFile[] = [];
  for (const batch of inGroups(sources, (source) => sizeOf(source) ?? BLOCK_BYTES)) {
    if (uncommitted.length >= OBJECTS_PER_COMMIT) await upload.commitSoon(uncommitted.splice(0));
    const written = await sendInOrder(upload, batch);
    objects.push(...written.map(describe));
    uncommitted.push(...written);
    await nextTurn();
  }
  await upload.finish(uncommitted);
  return objects;
}

/** Resolves once the objects' blocks are as safe as a stored file's. The first replica goes to the asked node. */
export async function writeObjects(
  cluster: Cluster,
  sources: ObjectSource[],
  options: Omit<WriteOptions, 'force' | 'confirmOverwrite'> = {},
): Promise<WrittenObjects> {
  const sizes = sources.map(sizeOf);
  const totalBytes = sizes.includes(undefined) ? undefined : sizes.reduce((sum, size) => sum! + size!, 0);
  const meter = new ProgressMeter(options, totalBytes, sources.length);
  const plan = {
    names: [],
    sizeBytes: sizes[0] ?? BLOCK_BYTES,
    overwritePolicy: new OverwritePolicy({}),
    meter,
  };
  const upload = await Upload.begin(cluster, { ...plan, makesObjects: true }, options);
  try {
    const objects = await sendAll(upload, sources);
    return { uploadId: upload.id, objects, forget: () => upload.forget(), abandon: () => upload.end() };
  } catch (error) {
    await upload.end();
    throw error;
  }
}
