// The entries that SDFS writes to the Raft log, and the results of applying them. They are a stored format: a released
// command keeps its meaning, and a new meaning gets a new type or a new field.

import type {
  AttributeUpdate,
  Deleted,
  AppendCondition,
  FileAttributes,
  Keying,
  Refusal,
  WrittenBlock,
  WrittenFile,
} from '../methods.ts';

/** The master's view of the members when it took the request. */
export interface Quorum {
  /** The members that are live and not leaving. Only their replicas count towards a write. */
  liveIds: string[];
  /** The members that are admitted and not leaving. Only their replicas are recorded. */
  stayingIds: string[];
}

/** Who deletes or replaces files, and when. An entry with no origin keeps nothing in the trash. */
export interface Origin {
  by: string;
  atMs: number;
  /** Set on a deletion. One `restore` undoes all the entries that share it. */
  deletionId?: string | undefined;
  /** Set by a command that can replace many files. Only a `restore` that names it undoes those replacements. */
  changeId?: string | undefined;
}

/** Every name in a command has been normalized by `fileName` or `folderName`. */
export type SdfsCommand =
  /** `tag` is random. The tag of an epoch's first upload starts the ids of all the uploads of that epoch. */
  | { type: 'sdfs.begin'; tag: string; replicas: number; names: string[]; force: boolean; nowMs: number }
  | { type: 'sdfs.add-blocks'; uploadId: string; blocks: WrittenBlock[]; quorum: Quorum }
  | {
      type: 'sdfs.commit';
      uploadId: string;
      files: WrittenFile[];
      quorum: Quorum;
      force: boolean;
      isLast: boolean;
      nowMs: number;
      origin?: Origin;
    }
  | {
      type: 'sdfs.append';
      uploadId: string;
      file: WrittenFile;
      quorum: Quorum;
      expects?: AppendCondition | undefined;
      isLast: boolean;
      nowMs: number;
    }
  /**
   * The files' names are only labels. Even with `isLast` the upload stays open, so that a job can adopt its objects.
   */
  | { type: 'sdfs.commit-objects'; uploadId: string; files: WrittenFile[]; quorum: Quorum; isLast: boolean }
  /** `block` has the bytes of the blocks from `firstId` to `lastId`, and takes their place. It ends the upload. */
  | {
      type: 'sdfs.join';
      uploadId: string;
      firstId: string;
      lastId: string;
      block: WrittenBlock;
      quorum: Quorum;
    }
  /** The writer gave up, or its lease ran out. */
  | { type: 'sdfs.end'; uploadIds: string[] }
  | {
      type: 'sdfs.delete';
      names: string[];
      ignoreMissing: boolean;
      origin?: Origin;
      purge?: boolean | undefined;
    }
  | {
      type: 'sdfs.delete-folder';
      folder: string;
      maxCount?: number;
      origin?: Origin;
      purge?: boolean | undefined;
    }
  | { type: 'sdfs.rename'; from: string; to: string; force: boolean; origin?: Origin }
  | {
      type: 'sdfs.copy';
      from: string;
      to: string;
      version?: number | undefined;
      force: boolean;
      origin: Origin;
    }
  /** A large restore takes several entries. Each later one takes `deletionId` and `start` from the result before it. */
  | {
      type: 'sdfs.restore';
      name: string;
      version?: number | undefined;
      force: boolean;
      maxCount: number;
      deletionId?: string | undefined;
      /** What was deleted or replaced under this id comes back, in place of the latest deletion. */
      changeId?: string | undefined;
      start?: string;
      origin: Origin;
    }
  | {
      type: 'sdfs.empty-trash';
      name: string;
      isFolderOnly: boolean;
      lastSerial?: number | undefined;
      maxCount: number;
      start?: string;
      origin: Origin;
    }
  /** Drops the old versions that the master has chosen. Each is given by its name and the serial of its removal. */
  | { type: 'sdfs.drop-versions'; versions: [name: string, serial: number][] }
  | { type: 'sdfs.advance-clock'; elapsedMs: number }
  | {
      type: 'sdfs.set-retention';
      retention: { keepMs?: number | undefined; maxVersions?: number | undefined };
    }
  | { type: 'sdfs.set-attributes'; name: string; attributes: FileAttributes; nowMs: number }
  | { type: 'sdfs.update-attributes'; updates: AttributeUpdate[] }
  /** Makes the upload's next file a keyed set. It adds to the parts and sources of earlier entries of this type. */
  | { type: 'sdfs.add-keying'; uploadId: string; keying: Keying }
  | { type: 'sdfs.set-replicas'; name: string; replicas: number }
  /** The readers' grace for these replaced or deleted files is over. */
  | { type: 'sdfs.reclaim'; fileIds: string[] }
  /** A node reports which of its replicas are sound, missing or corrupt. */
  | { type: 'sdfs.replicas'; nodeId: string; soundIds: string[]; missingIds: string[]; corruptIds: string[] }
  /** Drops surplus replicas. A drop takes effect only if the verified `keeperIds` are all still holders. */
  | { type: 'sdfs.drop'; drops: { blockId: string; nodeId: string; keeperIds: string[] }[] }
  | { type: 'sdfs.forget-node'; id: string }
  | { type: 'sdfs.recovered' };

export type CommandOf<Type> = Extract<SdfsCommand, { type: Type }>;

/** The position of an entry in the Raft log. */
export interface LogPosition {
  epoch: number;
  index: number;
}

export interface Refused {
  refusal: Refusal;
  message: string;
  data?: unknown;
}

export interface Applied extends Partial<Deleted> {
  uploadId?: string;
  version?: number;
  skippedCount?: number;
  deletionId?: string | undefined;
  /** Who made the change that a folder's `restore` undid, and when. */
  undone?: Pick<Origin, 'by' | 'atMs'> | undefined;
  /** The name at which the next step starts, if one is needed. */
  next?: string | undefined;
}

/**
 * A result must be small and plain JSON, because it is kept to answer a repeated request. A refusal changes no file.
 */
export type SdfsResult = Applied | Refused;
