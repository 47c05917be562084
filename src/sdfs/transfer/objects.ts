// Writes objects, which are files with no name. They belong to their upload until a job adopts them, and are freed if
// its lease runs out first. Small sources may be packed into shared objects, because an object costs a block, a hold and
// a row on every holder, however small it is.

import { Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MIB, unlessAborted, type FileIdentity } from '../../base/index.ts';
import { SMALL_BLOCK_BYTES, inGroups } from '../blocks/record.ts';
import { BLOCK_BYTES } from '../blocks/methods.ts';
import type { ObjectInfo, WrittenFile } from '../methods.ts';
import { OverwritePolicy, Upload } from './upload.ts';
import { openSource, readSmallFile, streamSource } from './local-source.ts';
import { ProgressMeter, type Cluster, type WriteOptions } from './transfer.ts';

const OBJECTS_PER_COMMIT = 1024;
/** A pack is one block. It is well under the largest, so that the packs of a modest job still spread over the nodes. */
const PACK_BYTES = 4 * MIB;

export interface ObjectSource {
  /** The path of a file or a pipe, bytes, a stream, or a function that reads the bytes when they are due. */
  from: string | Buffer | AsyncIterable<Uint8Array> | (() => Buffer);
  name?: string;
  /** The size of a regular file. Small files are sent together only if it is given. */
  sizeBytes?: number | undefined;
  /** If this is given, reading fails unless the file is still the one that was listed. */
  identity?: FileIdentity | undefined;
  /** If it is small, it may share an object with other sources that have this. */
  mayBePacked?: boolean;
}

/** A source that was packed is the `sizeBytes` from `offset` on in the object. */
export type WrittenSource = ObjectInfo & { offset?: number };

/** The upload's lease is renewed until `forget` or `abandon` is called, or the signal aborts. */
export interface WrittenObjects {
  /** A job adopts the objects by this id. */
  uploadId: string;
  /** There is one for each source, in order. An empty object has the empty id, and is not stored. */
  objects: WrittenSource[];
  /** Stops renewing the lease. Unless the objects were adopted, they are freed when it runs out. */
  forget(): void;
  /** Frees the objects now, unless they were adopted. This never fails. */
  abandon(): Promise<void>;
}

function sizeOf({ from, sizeBytes }: ObjectSource): number | undefined {
  return Buffer.isBuffer(from) ? from.length : sizeBytes;
}

export function isSmallSource(source: ObjectSource): boolean {
  return (sizeOf(source) ?? Infinity) <= SMALL_BLOCK_BYTES;
}

function contentOf({ from }: ObjectSource): string | Buffer | AsyncIterable<Uint8Array> {
  return typeof from === 'function' ? from() : from;
}

function smallContentOf(source: ObjectSource): Buffer | undefined {
  if (!isSmallSource(source)) return undefined;
  const from = contentOf(source);
  const data = typeof from === 'string' ? readSmallFile(from, source.identity) : from;
  // A file may have grown since it was listed.
  return Buffer.isBuffer(data) && data.length <= SMALL_BLOCK_BYTES ? data : undefined;
}

async function sendLarge(upload: Upload, given: ObjectSource): Promise<WrittenFile> {
  const { name = '', identity } = given;
  const from = contentOf(given);
  const source =
    typeof from === 'string'
      ? await unlessAborted(openSource(from, identity), upload.signal)
      : streamSource(Buffer.isBuffer(from) ? Readable.from(from) : from);
  return upload.sendFile(name, source).finally(() => source.close());
}

function describe({ name, blocks }: WrittenFile): ObjectInfo {
  return { id: blocks[0]?.id ?? '', name, sizeBytes: blocks.reduce((sum, each) => sum + each.sizeBytes, 0) };
}

/** A small source that has been read, and its place among the sources. */
interface SmallSource {
  index: number;
  name: string;
  data: Buffer;
}

class ObjectWriter {
  readonly #upload: Upload;
  readonly #meter: ProgressMeter;
  readonly #written: WrittenSource[] = [];
  readonly #uncommitted: WrittenFile[] = [];
  /** The pack that is being filled. It stays open while larger sources are sent. */
  readonly #pack: SmallSource[] = [];
  #packBytes = 0;

  constructor(upload: Upload, meter: ProgressMeter) {
    this.#upload = upload;
    this.#meter = meter;
  }

  async writeAll(sources: ObjectSource[]): Promise<WrittenSource[]> {
    for (const batch of inGroups([...sources.entries()], ([, source]) => sizeOf(source) ?? BLOCK_BYTES)) {
      if (this.#uncommitted.length >= OBJECTS_PER_COMMIT)
        await this.#upload.commitSoon(this.#uncommitted.splice(0));
      await this.#writeBatch(batch);
      await nextTurn();
    }
    await this.#sendPack();
    await this.#upload.finish(this.#uncommitted);
    return this.#written;
  }

  async #writeBatch(batch: [number, ObjectSource][]): Promise<void> {
    const unpacked: SmallSource[] = [];
    for (const [index, source] of batch) {
      const { name = '', mayBePacked } = source;
      const data = smallContentOf(source);
      if (data === undefined) {
        this.#note(index, await sendLarge(this.#upload, source));
      } else if (mayBePacked) {
        if (this.#packBytes + data.length > PACK_BYTES) await this.#sendPack();
        this.#pack.push({ index, name, data });
        this.#packBytes += data.length;
      } else {
        unpacked.push({ index, name, data });
      }
    }
    const files = await this.#upload.sendSmallFiles(unpacked);
    for (const [at, { index }] of unpacked.entries()) this.#note(index, files[at]!);
  }

  #note(index: number, file: WrittenFile): void {
    this.#written[index] = describe(file);
    this.#uncommitted.push(file);
  }

  async #sendPack(): Promise<void> {
    const members = this.#pack.splice(0);
    this.#packBytes = 0;
    const [first] = members;
    if (first === undefined) return;
    // An error about a lost block then names a file of the user's.
    const pack = { name: first.name, data: Buffer.concat(members.map(({ data }) => data)) };
    const [file] = (await this.#upload.sendSmallFiles([pack])) as [WrittenFile];
    this.#uncommitted.push(file);
    // The commit counts the pack as one more file.
    this.#meter.add(0, members.length - 1);
    const { id } = describe(file);
    let offset = 0;
    for (const { index, name, data } of members) {
      this.#written[index] = { id, name, offset, sizeBytes: data.length };
      offset += data.length;
    }
  }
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
    const objects = await new ObjectWriter(upload, meter).writeAll(sources);
    return { uploadId: upload.id, objects, forget: () => upload.forget(), abandon: () => upload.end() };
  } catch (error) {
    await upload.end();
    throw error;
  }
}
