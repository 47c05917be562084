// The job of `search index`. Maple turns documents into drafts of blocks, and juice makes each block from its
// drafts. The command ships the catalog, and files the finished blocks into shards.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Context, Emit } from '../../src/base/module.ts';
import { CATALOG_FILE, Catalog } from './catalog.ts';
import { packDocuments } from './document-blocks.ts';
import { Indexer } from './indexer.ts';
import { parseKey } from './records.ts';
import { mergeDrafts } from './word-blocks.ts';

/** A thread runs one task after another, and one that fails must leave nothing to the next. */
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
