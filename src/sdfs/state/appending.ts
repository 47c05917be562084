// Adds blocks to the end of a file. Its id and its earlier bytes stay, so whoever noted its size goes on
// reading just what they opened.

import { quote } from '../../base/index.ts';
import type { Expectation } from '../methods.ts';
import type { BlockTable, StoredFile } from './block-table.ts';
import { refusal, type FileTree } from './file-tree.ts';
import type { Versioning } from './versioning.ts';

export function checkAppend(files: FileTree, name: string, expects: Expectation | undefined): void {
  files.checkRoomFor(name);
  const file = expects === 'file' ? files.require(name) : files.get(name);
  if (file && expects === 'nothing') throw refusal('name-taken', `${quote(name)} already exists.`);
  if (file?.keying)
    throw refusal('name-taken', `${quote(name)} holds the keys of a maple. Add to them with maple --append.`);
}

/** A snapshot may still be reading the file, and copies only those that it knows to be growing. */
function growing(blocks: BlockTable, file: StoredFile): StoredFile {
  if (file.isGrowing) return file;
  const copy: StoredFile = { ...file, blocks: [...file.blocks], isGrowing: true };
  blocks.handOver(file, copy);
  return copy;
}

/** It takes time in proportion to the tail, however long the file is. */
export function append(versioning: Versioning, tail: StoredFile, nowMs: number): void {
  const { files, blocks } = versioning.state;
  const base = files.get(tail.name);
  if (!base) return versioning.place([Object.assign(tail, { modifiedMs: nowMs })], undefined);
  if (tail.blocks.length === 0) return;
  files.remove(base);
  const file = growing(blocks, base);
  // No one has seen all of the new content, so `putdir` will take it for changed.
  file.digest = base.blocks.length === 0 ? tail.digest : '';
  file.modifiedMs = nowMs;
  if (file.mtimeMs !== undefined) file.mtimeMs = undefined;
  for (const block of tail.blocks) file.blocks.push(block);
  blocks.handOver(tail, file);
  file.sizeBytes += tail.sizeBytes;
  files.put(file);
}
