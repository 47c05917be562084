// What any node can be asked about old versions, the trash that keeps them, and copies.

import { z } from 'zod';
import { defineMethod } from '../net/index.ts';
import { REQUEST_FIELDS, type FileCount, type FileInfo, type Page } from './methods.ts';

export const MAX_KEEP_MS = 3650 * 24 * 3_600_000;
export const MAX_VERSIONS = 100;

const { requestId, name, force, stale, by, version } = REQUEST_FIELDS;

const retention = z.object({
  /** With 0, nothing is kept. */
  keepMs: z.int().min(0).max(MAX_KEEP_MS),
  /** The old versions of one name. A deleted file is one of them. */
  maxVersions: z.int().min(1).max(MAX_VERSIONS),
});
export type Retention = z.infer<typeof retention>;

export interface RemovalInfo {
  reason: 'deleted' | 'replaced';
  by: string;
  atMs: number;
  /** With it, `restore` undoes all that the same command deleted or replaced. */
  changeId?: string | undefined;
  /** How much longer it is kept. Only the time for which the cluster has a master counts. */
  remainingMs: number;
}

export interface VersionInfo extends FileInfo {
  version: number;
  /** The current version has none. */
  removal?: RemovalInfo | undefined;
}

export interface KeptVersion extends VersionInfo {
  removal: RemovalInfo;
}

/** Newest first. It fails with `not-found` if there are none. */
export const listVersions = defineMethod<VersionInfo[]>()('sdfs.list-versions', z.object({ name, stale }));

const trashRequest = z.object({ name, after: name.optional(), stale });

/** The old versions of that name and of the names in that folder. One name's come newest first. */
export const listTrash = defineMethod<Page<KeptVersion>>()('sdfs.list-trash', trashRequest);

/** Its name is from the root. A name that has been both a file and a folder has two entries. */
export type TrashEntry =
  | { kind: 'file'; name: string; newest: KeptVersion; versionCount: number }
  | { kind: 'folder'; name: string };

/** One level of a folder's trash, from the name `start` on. A folder sorts as its name with a `/`. */
export const listTrashChildren = defineMethod<TrashEntry[]>()(
  'sdfs.list-trash-children',
  z.object({ name, start: name.optional(), maxCount: z.int().min(1).max(1000), stale }),
);

/** What `listTrash` would list. Give `lastSerial` to `emptyTrash`, so that it spares what is deleted meanwhile. */
export const trashTotal = defineMethod<FileCount & { lastSerial: number }>()(
  'sdfs.trash-total',
  z.object({ name, stale }),
);

export const emptyTrash = defineMethod<FileCount>()(
  'sdfs.empty-trash',
  z.object({ requestId, name, lastSerial: z.int().min(0).optional(), by }),
);

export interface Restored extends FileCount {
  /** For a file: the version whose bytes it now has. With no file restored, that was the current one. */
  version?: number | undefined;
  /** For a folder: the files that stay in the trash, because their names have been written since. */
  skippedCount: number;
  /** For a folder: who made the change that was undone, and when. */
  undone?: Pick<RemovalInfo, 'by' | 'atMs'> | undefined;
}

/**
 * Undoes the latest deletion of a file or in a folder, or brings back a file's previous version, or the one asked for.
 * With `changeId` it undoes what that change deleted or replaced in the folder.
 */
export const restore = defineMethod<Restored>()(
  'sdfs.restore',
  z.object({ requestId, name, version, force, by, changeId: requestId.optional() }),
);

/** A file or a folder, all at once. With `force` it replaces a file, or adds to a folder. */
export const copyFiles = defineMethod<FileCount>()(
  'sdfs.copy',
  z.object({ requestId, from: name, to: name, version, force, by }),
);

/** `maxCount` is the most that the trash holds, which the master's memory sets. */
export const readRetention = defineMethod<Retention & { maxCount: number }>()(
  'sdfs.read-retention',
  z.object({ stale }),
);

/** What is left out stays as it is. Whatever is then too old or too many is dropped afterwards. */
export const setRetention = defineMethod<null>()(
  'sdfs.set-retention',
  z.object({ requestId, retention: retention.partial(), by }),
);
