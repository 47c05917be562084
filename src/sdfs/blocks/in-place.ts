// Lets a node's tasks read its large replicas where they lie, and verify each chunk as they go.

import { open } from 'node:fs/promises';
import { blockPath } from './block-files.ts';
import type { BlockRef } from './methods.ts';
import { CHUNK_BYTES, isSmall, isSoundTable, tableBytes } from './record.ts';

export interface ReplicaInPlace {
  path: string;
  /** Where the block's bytes start in that file. */
  offset: number;
  checks: { chunkBytes: number; checksums: number[] };
}

/** Undefined unless the block store in `folder` has the block as a file, with a sound table. */
export async function findReplica(folder: string, block: BlockRef): Promise<ReplicaInPlace | undefined> {
  if (isSmall(block)) return undefined;
  const path = blockPath(folder, block.id);
  const table = Buffer.alloc(tableBytes(block.sizeBytes));
  try {
    await using file = await open(path);
    await file.read(table, { position: 0 });
  } catch {
    // Reading it the usual way finds another replica, and reports this one.
    return undefined;
  }
  if (!isSoundTable(block, table)) return undefined;
  const entryBytes = tableBytes(CHUNK_BYTES);
  const checksums = Array.from({ length: table.length / entryBytes }, (_, chunk) =>
    table.readUInt32LE(chunk * entryBytes),
  );
  return { path, offset: table.length, checks: { chunkBytes: CHUNK_BYTES, checksums } };
}
