// Takes the job's result, a block to a line, and files it into the shards of a draft of the index.

import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parseKey, type SkipReason } from '../../../exe_src/index.ts';
import { cannotWrite } from '../../base/index.ts';
import type { IndexOutline } from '../../jobs/index.ts';
import type { Destination, FolderDestination, FolderFormat } from '../../storage/index.ts';
import {
  MANIFEST_FILE,
  SHARD_ROLES,
  isIndexFileName,
  manifestOf,
  shardFileName,
  type Manifest,
} from '../store/manifest.ts';
import { ShardWriter } from '../store/shard-file.ts';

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
  /** Set when it has been committed. */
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
    for (let end; (end = chunk.indexOf(LF, start)) >= 0; start = end + 1) {
      const rest = chunk.subarray(start, end);
      this.#addLine(this.#pending.length > 0 ? Buffer.concat([...this.#pending.splice(0), rest]) : rest);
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
