// The files of an index, and how they are read from any storage. An index is a folder with `index.json`, which
// describes it, and a file for each shard. A shard's file holds its blocks, then a directory with the length and the
// CRC-32 of each block, and then the number of blocks.

import { createHash } from 'node:crypto';
import { closeSync, fstatSync, openSync, readSync, writeFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { setImmediate } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { z } from 'zod';
import { MIB, OperationError, UsageError, causeOf } from '../base/index.ts';
import { Scratch } from '../jobs/scratch.ts';
import { childOf, type Location } from '../storage/location.ts';
import { fetchFile, isNotFound, type Storage } from '../storage/storage.ts';

const FORMAT = 1;

export const MANIFEST_FILE = 'index.json';
export const MAX_SHARDS = 256;
/** The command that indexes holds a list of them all, which must fit its heap. */
export const MAX_DOCUMENTS = 2_000_000;

export const SHARD_ROLES = ['index', 'document'] as const;

export type ShardRole = (typeof SHARD_ROLES)[number];

/** What the master has to know of an index. */
export const indexSummarySchema = z.object({
  /** A digest of the manifest's other fields, and so of the shards' contents. */
  id: z.string().regex(/^[\da-f]{16}$/),
  shards: z.int().min(1).max(MAX_SHARDS),
  wordBlocks: z.int().min(1),
  /** Documents are numbered below this. The numbers of skipped files stay unused. */
  idLimit: z.int().min(0).max(MAX_DOCUMENTS),
  documents: z.int().min(0),
});

const manifestSchema = indexSummarySchema.extend({
  format: z.literal(FORMAT),
  /** The digest of each shard's directory, by the name of the shard's file. */
  digests: z.record(z.string(), z.string()),
});

export type IndexSummary = z.infer<typeof indexSummarySchema>;
export type Manifest = z.infer<typeof manifestSchema>;

export function shardFileName(role: ShardRole, shard: number): string {
  return `${role}-${shard}`;
}

export function isIndexFileName(name: string): boolean {
  return name === MANIFEST_FILE || /^(index|document)-\d+$/.test(name);
}

function digestOf(bytes: string | Uint8Array): string {
  return createHash('sha256').update(bytes).digest('hex').slice(0, 16);
}

function idOf({ shards, wordBlocks, idLimit, documents, digests }: Omit<Manifest, 'format' | 'id'>): string {
  const byName = Object.keys(digests).sort();
  return digestOf([shards, wordBlocks, idLimit, documents, ...byName.map((name) => digests[name])].join(' '));
}

export function manifestOf(contents: Omit<Manifest, 'format' | 'id'>): Manifest {
  return { format: FORMAT, id: idOf(contents), ...contents };
}

function parseJson(bytes: Uint8Array): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    return undefined;
  }
}

export function parseManifest(bytes: Uint8Array, indexName: string): Manifest {
  const json = parseJson(bytes);
  const { data } = manifestSchema.safeParse(json);
  if (data && data.id === idOf(data)) return data;
  const newer = z.object({ format: z.int().gt(FORMAT) }).safeParse(json).data;
  throw new UsageError(
    newer
      ? `${indexName} has format ${newer.format}, and this release reads format ${FORMAT}. Use a newer release.`
      : `The ${MANIFEST_FILE} of ${indexName} is damaged, or is not that of a search index. Copy the index again, or make it with: maplejuice search index`,
  );
}

const FIELD_BYTES = 4;
const ENTRY_BYTES = 2 * FIELD_BYTES;
const WRITE_BYTES = MIB;
const BLOCKS_BETWEEN_PAUSES = 4096;

export class ShardWriter implements Disposable {
  readonly #descriptor: number;
  readonly #directory: number[] = [];
  readonly #unwritten: Buffer[] = [];
  #unwrittenBytes = 0;

  constructor(path: string) {
    this.#descriptor = openSync(path, 'wx');
  }

  /** Blocks must be added in ascending order. Those that are left out are empty. */
  add(block: number, bytes: Buffer): void {
    while (this.#directory.length < 2 * block) this.#directory.push(0, 0);
    this.#directory.push(bytes.length, crc32(bytes));
    this.#unwritten.push(bytes);
    this.#unwrittenBytes += bytes.length;
    if (this.#unwrittenBytes >= WRITE_BYTES) this.#flush();
  }

  /** Returns the digest of the directory. */
  finish(): string {
    const fields = [...this.#directory, this.#directory.length / 2];
    const directory = Buffer.alloc(fields.length * FIELD_BYTES);
    fields.forEach((field, at) => directory.writeUInt32LE(field, at * FIELD_BYTES));
    this.#unwritten.push(directory);
    this.#flush();
    return digestOf(directory);
  }

  [Symbol.dispose](): void {
    closeSync(this.#descriptor);
  }

  #flush(): void {
    writeFileSync(this.#descriptor, Buffer.concat(this.#unwritten.splice(0)));
    this.#unwrittenBytes = 0;
  }
}

/** Only the directory stays in memory. Blocks are read when asked for, and the system caches those in demand. */
export class Shard {
  readonly #descriptor: number;
  readonly #name: string;
  readonly #directory: Buffer;
  /** The offset in the file of each block, and last that of the directory. */
  readonly #starts: Float64Array;

  private constructor(descriptor: number, name: string, digest: string | undefined) {
    this.#descriptor = descriptor;
    this.#name = name;
    const { size } = fstatSync(descriptor);
    const count = this.#read(size - FIELD_BYTES, size).readUInt32LE();
    this.#directory = this.#read(size - FIELD_BYTES - count * ENTRY_BYTES, size);
    if (digestOf(this.#directory) !== digest) throw this.#damaged();
    this.#starts = new Float64Array(count + 1);
    for (let block = 0; block < count; block++)
      this.#starts[block + 1] = this.#starts[block]! + this.#directory.readUInt32LE(block * ENTRY_BYTES);
  }

  /** Verifies every block. The shard owns the descriptor, so it outlasts a change of the index on disk. */
  static async open(descriptor: number, name: string, digest?: string, signal?: AbortSignal): Promise<Shard> {
    try {
      const shard = new Shard(descriptor, name, digest);
      for (let block = 0; block < shard.#starts.length - 1; block++) {
        if (block % BLOCKS_BETWEEN_PAUSES === 0) await setImmediate(undefined, { signal });
        shard.block(block);
      }
      return shard;
    } catch (error) {
      closeSync(descriptor);
      throw error;
    }
  }

  block(block: number): Buffer {
    const [start, end] = this.#starts.subarray(block, block + 2);
    if (start === undefined || end === undefined) return Buffer.alloc(0);
    const bytes = this.#read(start, end);
    if (crc32(bytes) !== this.#directory.readUInt32LE(block * ENTRY_BYTES + FIELD_BYTES))
      throw this.#damaged();
    return bytes;
  }

  close(): void {
    closeSync(this.#descriptor);
  }

  #read(start: number, end: number): Buffer {
    if (start < 0) throw this.#damaged();
    const bytes = Buffer.allocUnsafe(end - start);
    if (readSync(this.#descriptor, bytes, 0, bytes.length, start) < bytes.length) throw this.#damaged();
    return bytes;
  }

  #damaged(): OperationError {
    return new OperationError(`${this.#name} is damaged, or is of another index. Copy the index again.`);
  }
}

export interface IndexSource {
  storage: Storage;
  folder: Location;
  /** Where a shard that is not local is copied to. */
  tmp?: string | undefined;
  signal: AbortSignal;
}

async function explainingFailure<Result>(
  { folder, signal }: IndexSource,
  file: string,
  work: Promise<Result>,
): Promise<Result> {
  try {
    return await work;
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof OperationError && !isNotFound(error)) throw error;
    const cause = error instanceof OperationError ? 'there is no such file' : causeOf(error);
    throw new UsageError(
      `Cannot read ${file} of the index ${folder.text}: ${cause}. An index is a folder that search index has made.`,
    );
  }
}

/** Returns a descriptor of the file or of a copy. A copy is unlinked at once, so no crash leaves it behind. */
async function openFile({ storage, folder, tmp, signal }: IndexSource, file: string): Promise<number> {
  await using cleanUps = new AsyncDisposableStack();
  const scratchFolder = (): string => cleanUps.use(new Scratch(tmp)).folder;
  return openSync(await fetchFile(storage, childOf(folder, file), scratchFolder, signal), 'r');
}

export async function readManifest(source: IndexSource): Promise<Manifest> {
  const { storage, folder, signal } = source;
  const reading = buffer(storage.read(childOf(folder, MANIFEST_FILE), { signal }));
  return parseManifest(await explainingFailure(source, MANIFEST_FILE, reading), folder.text);
}

export async function openShard(
  source: IndexSource,
  { digests }: Manifest,
  { role, shard }: { role: ShardRole; shard: number },
): Promise<Shard> {
  const file = shardFileName(role, shard);
  const descriptor = await explainingFailure(source, file, openFile(source, file));
  return Shard.open(descriptor, `${source.folder.text}/${file}`, digests[file], source.signal);
}
