// The job of `search index`. Each maple task turns its documents into drafts, which are its parts of the index's
// blocks, and juice merges the drafts of each block. The command ships the catalog, and writes the blocks into shards.

import { isAscii, isUtf8 } from 'node:buffer';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Context, Emit } from '../../src/base/module.ts';
import {
  CATALOG_FILE,
  Catalog,
  FieldWriter,
  MAX_WORD_BYTES,
  SNIPPET_BYTES,
  encodeDocument,
  foldWord,
  keyOf,
  mergeDrafts,
  packDocuments,
  parseKey,
  blockOfDocument,
  blockOfWord,
  writeDraftWord,
  type SkipReason,
} from './index-format.ts';
import { WordScanner } from './word-scanner.ts';
import { WordTable } from './word-table.ts';

/**
 * Each task has its own indexer, found by its context, so that a failed task leaves nothing to the thread's next one.
 */
const indexers = new WeakMap<Context, Indexer>();

export function mapleFile(chunks: AsyncIterable<Uint8Array>, emit: Emit, context: Context): Promise<void> {
  let indexer = indexers.get(context);
  if (indexer === undefined) {
    indexer = new Indexer(new Catalog(readFileSync(join(context.dir, CATALOG_FILE))), emit);
    indexers.set(context, indexer);
  }
  return indexer.add(context.file ?? '', chunks);
}

export function finish(_emit: Emit, context: Context): void {
  indexers.get(context)?.flush();
  indexers.delete(context);
}

function* decoded(values: Iterable<string>): Generator<Buffer> {
  for (const value of values) yield Buffer.from(value, 'base64');
}

export function juice(key: string, values: IterableIterator<string>, emit: Emit): void {
  const { kind } = parseKey(key);
  if (kind === 'index') emit(key, mergeDrafts(decoded(values)).toString('base64'));
  else if (kind === 'document') emit(key, packDocuments([...decoded(values)]).toString('base64'));
  else for (const reason of values) emit(key, reason);
}

/** Only this much of a file decides whether it is text, so that a document of any size can be streamed. */
const HEAD_BYTES = 64 * 1024;
const MAX_CHARACTER_BYTES = 4;

/** Returns the first `limit` bytes at most, without cutting a character in two. */
function cutAt(bytes: Buffer, limit: number): Buffer {
  let end = limit;
  while (end > limit - MAX_CHARACTER_BYTES + 1 && ((bytes[end] ?? 0) & 0xc0) === 0x80) end--;
  return bytes.subarray(0, end);
}

function reasonToSkip(head: Buffer): SkipReason | undefined {
  if (head.includes(0)) return 'binary';
  return isUtf8(head) ? undefined : 'not-utf-8';
}

/** Does one maple task's work. It emits each document's name and snippet at once, and words when its table is full. */
class Indexer {
  readonly #catalog: Catalog;
  readonly #emit: Emit;
  readonly #table = new WordTable();
  readonly #writer = new FieldWriter();
  /** The buffer has one extra byte, which shows whether the head ends within a character. */
  readonly #head = Buffer.allocUnsafe(HEAD_BYTES + 1);
  readonly #scanner = new WordScanner((word, length, hash) => {
    if (this.#table.isFull) this.flush();
    this.#table.add(word, length, hash);
  });

  constructor(catalog: Catalog, emit: Emit) {
    this.#catalog = catalog;
    this.#emit = emit;
  }

  async add(file: string, chunks: AsyncIterable<Uint8Array>): Promise<void> {
    const [, id, name] = this.#catalog.find(file) ?? [];
    if (id === undefined || name === undefined)
      throw new Error(`${file} was added after the documents were listed. Run the command again`);
    let headLength = 0;
    let isStarted = false;
    try {
      for await (const chunk of chunks) {
        const taken = chunk.subarray(0, this.#head.length - headLength);
        this.#head.set(taken, headLength);
        headLength += taken.length;
        if (headLength < this.#head.length) continue;
        isStarted ||= this.#startIfText(id, name, file, this.#head);
        if (!isStarted) return;
        this.#scanner.scan(chunk.subarray(taken.length));
      }
    } catch (error) {
      // A damaged file can be skipped only before it is started, because emitted words cannot be taken back.
      if (isStarted || (error as NodeJS.ErrnoException).code !== 'DAMAGED') throw error;
      return this.#skip(id, file, 'damaged');
    }
    if (isStarted || this.#startIfText(id, name, file, this.#head.subarray(0, headLength)))
      this.#scanner.finish();
  }

  /** Emits a draft of each block that has words in the table. */
  flush(): void {
    const { shape } = this.#catalog;
    const { count, spellingOf, idsOf } = this.#table.drain();
    const foldedOf = (word: number): Buffer => {
      const spelling = spellingOf(word);
      return isAscii(spelling) ? spelling : Buffer.from(foldWord(spelling.toString()));
    };
    // Each key packs a word's shard, its block and its number, so a numeric sort groups the words by block.
    const sortKeys = new Float64Array(count).map((_, word) => {
      const { shard, block } = blockOfWord(foldedOf(word), shape);
      return (shard * shape.wordBlocks + block) * count + word;
    });
    sortKeys.sort();
    for (let at = 0; at < count;) {
      const blockNumber = Math.floor(sortKeys[at]! / count);
      for (; at < count && Math.floor(sortKeys[at]! / count) === blockNumber; at++) {
        const word = sortKeys[at]! % count;
        const folded = foldedOf(word);
        if (folded.length <= MAX_WORD_BYTES) writeDraftWord(this.#writer, folded, idsOf(word));
      }
      const key = keyOf('index', {
        shard: Math.floor(blockNumber / shape.wordBlocks),
        block: blockNumber % shape.wordBlocks,
      });
      this.#emit(key, this.#writer.take().toString('base64'));
    }
  }

  /** Starts the document with these first bytes, unless they show that it is not text. */
  #startIfText(id: number, name: string, file: string, head: Buffer): boolean {
    const reason = reasonToSkip(cutAt(head, HEAD_BYTES));
    if (reason !== undefined) {
      this.#skip(id, file, reason);
      return false;
    }
    const record = encodeDocument(id, name, cutAt(head, SNIPPET_BYTES), this.#writer);
    this.#emit(keyOf('document', blockOfDocument(id, this.#catalog.shape.shards)), record.toString('base64'));
    this.#table.startDocument(id);
    this.#scanner.scan(head);
    return true;
  }

  #skip(id: number, file: string, reason: SkipReason): void {
    this.#emit(
      keyOf('skipped', { shard: id, block: 0 }),
      `${reason} ${Buffer.from(file).toString('base64')}`,
    );
  }
}
