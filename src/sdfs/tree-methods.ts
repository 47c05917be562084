// What any node can be asked by those who see the names as a tree, one folder at a time.

import { z } from 'zod';
import { defineMethod } from '../net/index.ts';
import {
  REQUEST_FIELDS,
  lookupFile,
  type FileAttributes,
  type FileCount,
  type FileInfo,
  type ListedFile,
  type Page,
} from './methods.ts';

/** No name has more parts. */
export const MAX_DEPTH = 512;

/** Its name is from the root. A folder keeps no time, and gives that of the first file below it. */
export type TreeEntry =
  | ({ kind: 'file' } & FileInfo)
  | { kind: 'folder'; name: string; modifiedMs: number; attributes?: FileAttributes | undefined };

/** Null if there is nothing of that name. The root is always a folder. */
export const describeName = defineMethod<TreeEntry | null>()('sdfs.describe-name', lookupFile.request);

/** The files and folders that are directly in a folder. A folder sorts as its name with a `/`. */
export const listChildren = defineMethod<Page<TreeEntry>>()(
  'sdfs.list-children',
  lookupFile.request.and(z.object({ after: z.string().optional() })),
);

const { name, stale } = REQUEST_FIELDS;
const depthRequest = z.object({ name, depth: z.int().min(0).max(MAX_DEPTH), after: name.optional(), stale });

export type LevelEntry = ({ kind: 'file' } & ListedFile) | Extract<TreeEntry, { kind: 'folder' }>;

/** The files down to `depth` levels below a folder. A folder on the last level stands for all that is in it. */
export const listLevels = defineMethod<Page<LevelEntry>>()(
  'sdfs.list-levels',
  depthRequest.extend({ depth: depthRequest.shape.depth.min(1) }),
);

/** Files that follow each other in the folder of that name. */
export interface FolderCount extends FileCount {
  name: string;
}

/**
 * Counts the files below a folder, in order. Each counts once, for the deepest folder within `depth` levels that holds
 * it. So a folder may come several times, and the caller adds up.
 */
export const countFolders = defineMethod<Page<FolderCount>>()('sdfs.count-folders', depthRequest);
