// Reads files and objects by their ids, whatever has become of their names.

import { inGroups } from '../blocks/groups.ts';
import { isSmall } from '../blocks/record.ts';
import type { LocatedFile } from '../methods.ts';
import { MAX_IDS_PER_LOOKUP, lookupIds } from '../object-methods.ts';
import { slicesOf } from '../slices.ts';
import { Download } from './download.ts';
import type { Cluster, ReadOptions } from './transfer.ts';

/** By default the whole of it. An end past its own is cut back. */
export interface StoredRange {
  id: string;
  start?: number | undefined;
  end?: number | undefined;
}

export interface RangePiece {
  /** Of its range, among those asked for. */
  index: number;
  /** In the file or object. */
  position: number;
  bytes: Buffer;
}

/** By id. In each block's holders, the node that was asked comes first. */
export async function locateIds(
  cluster: Cluster,
  allIds: Iterable<string>,
  { stale, signal }: ReadOptions = {},
): Promise<Map<string, LocatedFile>> {
  const files = new Map<string, LocatedFile>();
  const distinctIds = [...new Set(allIds)].filter((id) => id !== '');
  for (const ids of slicesOf(distinctIds, MAX_IDS_PER_LOOKUP)) {
    for (const file of await cluster.call(lookupIds, { ids, stale }, { signal })) files.set(file.id, file);
  }
  return files;
}

interface Wanted {
  index: number;
  file: LocatedFile;
  start: number;
  end: number;
}

async function* readGroup(download: Download, group: Wanted[]): AsyncGenerator<RangePiece> {
  const small = group
    .map(({ file }) => file)
    .filter((file) => file.blockCount === 1 && isSmall(file.blocks[0]!));
  const contents = await download.tryBatch([...new Set(small)]);
  for (const { index, file, start, end } of group) {
    // A longer file may share its first block with a copy that has no other.
    const data = file.blockCount === 1 ? contents.get(file.blocks[0]!.id)?.subarray(start, end) : undefined;
    let position = start;
    for await (const bytes of data ? [data] : download.read(file, start, end)) {
      yield { index, position, bytes };
      position += bytes.length;
    }
  }
}

/**
 * The ranges' verified bytes, in order, from the node that is asked where it has them. Small files share
 * requests. It fails with the code `unreadable` if no holder has a block, and `not-found` if an id is gone.
 */
export async function* readRanges(
  cluster: Cluster,
  ranges: readonly StoredRange[],
  options: ReadOptions = {},
): AsyncGenerator<RangePiece> {
  const ids = ranges.map(({ id }) => id);
  const files = await locateIds(cluster, ids, options);
  const wanted = ranges.flatMap(({ id, start = 0, end: askedEnd = Infinity }, index): Wanted[] => {
    const file = files.get(id);
    const end = Math.min(askedEnd, file?.sizeBytes ?? 0);
    return file && start < end ? [{ index, file, start, end }] : [];
  });
  const download = new Download(cluster, options);
  try {
    for (const group of inGroups(wanted, ({ file }) => file.sizeBytes)) {
      download.keep(group.map(({ file }) => file));
      yield* readGroup(download, group);
    }
  } finally {
    await download.close();
  }
}
