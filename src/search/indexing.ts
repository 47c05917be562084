// The steps of `search index` around its job. Before the job, `findCorpus` numbers the documents in the byte order
// of their names, so that a tie in relevance is broken by number and no server needs the names to rank. After it,
// `IndexWriter` sorts the job's result, which has a block on each line, into the shards' files.

import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  formatCatalog,
  parseKey,
  type CatalogEntry,
  type IndexShape,
  type SkipReason,
} from '../../exe_src/index.ts';
import { KIB, UsageError, cannotWrite, quote } from '../base/index.ts';
import type { IndexOutline } from '../jobs/spec.ts';
import type { Skips } from '../sdfs/input-rule.ts';
import { compareNames } from '../sdfs/names.ts';
import { isStreamed } from '../storage/local-listing.ts';
import type { Location } from '../storage/location.ts';
import type {
  Destination,
  FolderDestination,
  FolderFormat,
  ListOptions,
  Listing,
  SourceFile,
  Storage,
} from '../storage/storage.ts';
import {
  MANIFEST_FILE,
  MAX_DOCUMENTS,
  SHARD_ROLES,
  ShardWriter,
  isIndexFileName,
  manifestOf,
  shardFileName,
  type Manifest,
} from './index-files.ts';

/** This much prose makes a block of about 4 KiB. */
const TEXT_BYTES_PER_WORD_BLOCK = 32 * KIB;
/** A server keeps 16 bytes for each block of its shard. */
const MAX_WORD_BLOCKS = 1 << 20;

interface Document {
  /** The name by which the job reads the document. */
  file: string;
  /** The name that search results show. */
  name: string;
  sizeBytes: number;
}

export interface Corpus {
  /** In the order of their numbers. An empty file has no words, so it is left out. */
  documents: Document[];
  shape: IndexShape;
  /** The files of each input, so that the job need not list them again. */
  listed: Listing;
  skips: Skips;
}

function documentsOf(input: Location, sources: SourceFile[]): Document[] {
  if (sources[0]?.location.text === input.text && isStreamed(sources[0]))
    throw new UsageError(
      `${input.text} is not a file or a folder. A document needs a name: save it as a file.`,
    );
  return sources.map(({ location, relativeName, sizeBytes }) => ({
    file: location.text,
    name: relativeName,
    sizeBytes,
  }));
}

function refuseDuplicateNames(sorted: Document[]): void {
  const at = sorted.findIndex(({ name }, index) => name === sorted[index + 1]?.name);
  const [first, second] = [sorted[at], sorted[at + 1]];
  if (first === undefined || second === undefined) return;
  throw new UsageError(
    `Two documents would be named ${quote(first.name)}: ${first.file} and ${second.file}. ` +
      'Index a folder that holds them both, or leave one out.',
  );
}

/** The `output` of the options is the index that is being made, so that an earlier index there is not indexed. */
export async function findCorpus(
  storage: Storage,
  inputs: Location[],
  shards: number,
  options: ListOptions,
): Promise<Corpus> {
  const skips: Skips = {};
  const listed = await storage.list(inputs, { ...options, skips });
  const groups = inputs.map((input) => documentsOf(input, listed.get(input.text) ?? []));
  const found = groups.flat().sort((a, b) => compareNames(a.name, b.name));
  refuseDuplicateNames(found);
  if (new Set(found.map(({ file }) => file)).size < found.length)
    throw new UsageError('One input lies within another, so its files would be indexed twice. Leave it out.');
  const documents = found.filter(({ sizeBytes }) => sizeBytes > 0);
  if (documents.length > MAX_DOCUMENTS)
    throw new UsageError(
      `There are ${documents.length} documents, and an index holds ${MAX_DOCUMENTS} at most.`,
    );
  const textBytes = documents.reduce((total, { sizeBytes }) => total + sizeBytes, 0);
  const wordBlocks = Math.min(
    Math.floor(textBytes / shards / TEXT_BYTES_PER_WORD_BLOCK) + 1,
    MAX_WORD_BLOCKS,
  );
  return { documents, shape: { shards, wordBlocks }, listed, skips };
}

export function catalogOf({ documents, shape }: Corpus): string {
  return formatCatalog(
    shape,
    documents.map(({ file, name }, id): CatalogEntry => [file, id, name]),
  );
}

const TAB = 9;
const LF = 10;

/** An index is created as a folder of this format, so that `--force` replaces an index and nothing else. */
export const INDEX_FORMAT: FolderFormat = { description: 'a search index', includes: isIndexFileName };

export interface SkippedFile {
  file: string;
  reason: SkipReason;
}

export interface WrittenIndex {
  manifest: Manifest;
  skipped: SkippedFile[];
  sizeBytes: number;
}

export class IndexWriter implements Destination {
  /** It is set once the index has been committed. */
  written: WrittenIndex | undefined;
  readonly outline: IndexOutline;
  readonly #folder: FolderDestination;
  readonly #digests = new Map<string, string>();
  readonly #skipped: SkippedFile[] = [];
  #current: { name: string; writer: ShardWriter } | undefined;
  /** The pieces of a line that has not ended yet. */
  readonly #pending: Buffer[] = [];

  constructor(outline: IndexOutline, folder: FolderDestination) {
    this.outline = outline;
    this.#folder = folder;
  }

  async add(part: AsyncIterable<Uint8Array>, signal: AbortSignal): Promise<void> {
    for await (const chunk of part) {
      if (signal.aborted) return;
      this.#writing(() => this.#addChunk(Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length)));
    }
  }

  async commit(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const written = this.#writing(() => this.#finish());
    await this.#folder.commit(signal);
    this.written = written;
  }

  close(): Promise<void> {
    this.#closeShard();
    return Promise.resolve();
  }

  #writing<Result>(action: () => Result): Result {
    try {
      return action();
    } catch (error) {
      throw cannotWrite(this.#folder.draftFolder, error);
    }
  }

  #addChunk(chunk: Buffer): void {
    let start = 0;
    for (let end = chunk.indexOf(LF); end >= 0; end = chunk.indexOf(LF, start)) {
      const rest = chunk.subarray(start, end);
      this.#addLine(this.#pending.length > 0 ? Buffer.concat([...this.#pending.splice(0), rest]) : rest);
      start = end + 1;
    }
    if (start < chunk.length) this.#pending.push(Buffer.from(chunk.subarray(start)));
  }

  #addLine(line: Buffer): void {
    const keyEnd = line.indexOf(TAB);
    const { kind, shard, block } = parseKey(line.toString('latin1', 0, keyEnd));
    const value = line.toString('latin1', keyEnd + 1);
    if (kind === 'skipped') {
      const [reason, file = ''] = value.split(' ');
      this.#skipped.push({ file: Buffer.from(file, 'base64').toString(), reason: reason as SkipReason });
    } else {
      this.#writerOf(shardFileName(kind, shard)).add(block, Buffer.from(value, 'base64'));
    }
  }

  /** The result is in order, so a shard is finished when the next begins. */
  #writerOf(name: string): ShardWriter {
    if (this.#current?.name === name) return this.#current.writer;
    this.#finishShard();
    this.#current = { name, writer: new ShardWriter(join(this.#folder.draftFolder, name)) };
    return this.#current.writer;
  }

  #finishShard(): void {
    if (this.#current) this.#digests.set(this.#current.name, this.#current.writer.finish());
    this.#closeShard();
  }

  #closeShard(): void {
    this.#current?.writer[Symbol.dispose]();
    this.#current = undefined;
  }

  #finish(): WrittenIndex {
    const { idLimit, ...shape } = this.outline;
    const draft = this.#folder.draftFolder;
    const names = SHARD_ROLES.flatMap((role) =>
      Array.from({ length: shape.shards }, (_, shard) => shardFileName(role, shard)),
    );
    this.#finishShard();
    for (const name of names) if (!this.#digests.has(name)) this.#writerOf(name);
    this.#finishShard();
    const manifest = manifestOf({
      ...shape,
      idLimit,
      documents: idLimit - this.#skipped.length,
      digests: Object.fromEntries(names.map((name) => [name, this.#digests.get(name) ?? ''])),
    });
    writeFileSync(join(draft, MANIFEST_FILE), `${JSON.stringify(manifest, undefined, 2)}\n`);
    const sizeBytes = [...names, MANIFEST_FILE].reduce(
      (sum, name) => sum + statSync(join(draft, name)).size,
      0,
    );
    return { manifest, skipped: this.#skipped, sizeBytes };
  }
}
