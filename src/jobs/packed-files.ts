// How a job's spec lists small files that the client has packed into one object. The master parses a spec on its main
// thread and every node stores it, so the list is kept short: it has columns, and each name borrows from the one before.

import { tagged } from '../storage/location.ts';

/** The limit keeps the names from taking much more memory than their list does. */
export const MAX_SHARED_LENGTH = 1024;

/** Files that follow each other in an uploaded object. The lists have an item for each. */
export interface PackedFiles {
  fileId: string;
  /** Where the first of them starts in the object. */
  offset: number;
  /** How many characters at the start of each name are those of the name before it. */
  shared: number[];
  /** The rest of each name. */
  endings: string[];
  sizesBytes: number[];
  versions?: string[] | undefined;
  /** They all have the same one. */
  tag?: string | undefined;
}

export interface PackedFile {
  name: string;
  fileId: string;
  offset: number;
  sizeBytes: number;
  version?: string | undefined;
  tag?: string | undefined;
}

function sharedLengthOf(previous: string, name: string): number {
  const limit = Math.min(previous.length, name.length, MAX_SHARED_LENGTH);
  let length = 0;
  while (length < limit && previous.charCodeAt(length) === name.charCodeAt(length)) length++;
  return length;
}

/** Lists the files that follow each other in an object as one item. Other items keep their places. */
export function listPacked<Other extends object>(items: (PackedFile | Other)[]): (PackedFiles | Other)[] {
  const listed: (PackedFiles | Other)[] = [];
  let last: { list: PackedFiles; file: PackedFile } | undefined;
  for (const item of items) {
    if (!('offset' in item)) {
      listed.push(item);
      last = undefined;
      continue;
    }
    const { name, fileId, offset, sizeBytes, version, tag } = item;
    const before =
      last?.file.fileId === fileId &&
      last.file.offset + last.file.sizeBytes === offset &&
      last.file.tag === tag &&
      last;
    const list: PackedFiles = before
      ? before.list
      : tagged({ fileId, offset, shared: [], endings: [], sizesBytes: [] }, tag);
    if (!before) listed.push(list);
    const shared = before ? sharedLengthOf(before.file.name, name) : 0;
    list.shared.push(shared);
    list.endings.push(name.slice(shared));
    list.sizesBytes.push(sizeBytes);
    if (version !== undefined) list.versions ??= Array<string>(list.sizesBytes.length - 1).fill('');
    list.versions?.push(version ?? '');
    last = { list, file: item };
  }
  return listed;
}

export function* filesOf({
  fileId,
  offset,
  shared,
  endings,
  sizesBytes,
  versions,
  tag,
}: PackedFiles): Generator<PackedFile> {
  let name = '';
  for (const [index, sizeBytes] of sizesBytes.entries()) {
    name = name.slice(0, shared[index]) + (endings[index] as string);
    yield tagged({ name, fileId, offset, sizeBytes, ...(versions && { version: versions[index] }) }, tag);
    offset += sizeBytes;
  }
}

/** Where the last of the files ends in the object. */
export function endOf({ offset, sizesBytes }: PackedFiles): number {
  return sizesBytes.reduce((end, sizeBytes) => end + sizeBytes, offset);
}
