// What any node can be asked about objects, which are files with no name, and about keyed sets.

import { z } from 'zod';
import { defineMethod } from '../net/index.ts';
import { blockIdSchema } from './blocks/methods.ts';
import { commitFiles, type LocatedFile } from './methods.ts';

export const MAX_IDS_PER_LOOKUP = 256;

export interface ObjectInfo {
  /** As a file's id, it is its first block's. */
  id: string;
  /** Any text that its writer chose. It need not be unique, and nothing is looked up by it. */
  name: string;
  sizeBytes: number;
}

/** A file or a keyed set as it was at some time. */
export interface FileVersion extends ObjectInfo {
  modifiedMs: number;
}

export interface KeyedPart {
  /** Where its bytes start in the set. */
  start: number;
  metadata: unknown;
}

/** What makes a file a keyed set. SDFS keeps the metadata and does not look into it. */
export interface Keying {
  metadata: unknown;
  parts: readonly KeyedPart[];
}

/** As `commitFiles`, but the files become objects of the upload, which stays open until it is adopted. */
export const commitObjects = defineMethod<null>()('sdfs.commit-objects', commitFiles.request);

/** Files or objects, in the order asked. It fails with `not-found` if any is gone. */
export const lookupIds = defineMethod<LocatedFile[]>()(
  'sdfs.lookup-ids',
  z.object({ ids: z.array(blockIdSchema).max(MAX_IDS_PER_LOOKUP), stale: z.boolean().optional() }),
);
