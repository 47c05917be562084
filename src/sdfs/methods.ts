// What any node can be asked about files. A request with a `requestId` applies once however often it is
// sent, and gives its first answer again: after a refusal, ask anew under a new id.
//
// Writing: `beginUpload`, write blocks to the nodes of a ranking (`placeBlocks` gives more), `commitFiles`.
// Reading: `lookupFile` or `lookupFolder`, then `locatePosition` for the rest of a long file.

import { z } from 'zod';
import { KIB } from '../base/index.ts';
import { defineMethod } from '../net/index.ts';
import { blockIdSchema, blockRefSchema, type BlockRef, type Holder, type Usage } from './blocks/methods.ts';

export const DEFAULT_REPLICAS = 4;
export const MAX_REPLICAS = 64;
/** Call `renewUpload` while writing, and `keepReading` while reading, at least this often. */
export const RENEW_EVERY_MS = 5000;
/** Of the names, blocks or files in one request, as JSON. `inBatches` keeps to it. */
export const MAX_BATCH_BYTES = 768 * KIB;
/** The latest time that a `Date` can hold. */
export const MAX_TIME_MS = 8.64e15;
export const MAX_ACTOR_LENGTH = 200;
const MAX_PLACEMENTS = 64;

/** The codes of the `RpcError`s that the namespace adds to those of the network. */
export type Refusal =
  | 'bad-name'
  | 'not-found'
  /** A name would be both a file and a folder, or a rename's target is taken. */
  | 'name-taken'
  /** Its data is a `RecentWrites`. Ask the user, then repeat with `force`. */
  | 'recently-written'
  | 'upload-expired'
  /** Its data is a `ShortBlocks`. Put them on more nodes, or wait for a dead node to be noticed. */
  | 'too-few-replicas'
  | 'bad-request';

export interface RecentWrites {
  count: number;
  /** The first of them. */
  name: string;
  ageMs: number;
}

export interface ShortBlocks {
  blockIds: string[];
  requiredCount: number;
  /** The nodes that take new replicas now. */
  nodes: Holder[];
}

const requestId = z.string().min(1).max(100);
const uploadId = z.string().max(40);
const nodeId = z.string().max(100);
/** The namespace checks names itself, so that it can say what is wrong with one. */
const name = z.string().max(64 * KIB);
const force = z.boolean().optional();
/** Read the copy of the node that was asked, which needs no master and may be out of date. */
const stale = z.boolean().optional();
/** Who asks, from `actorOf`. It is shown in the trash and the node log, and proves nothing. */
const by = z.string().max(MAX_ACTOR_LENGTH).optional();
/** Keeps nothing in the trash, and drops the old versions that are there. */
const purge = z.boolean().optional();
const version = z.int().min(1).optional();
const sizesBytes = z.array(z.int().min(0)).max(MAX_PLACEMENTS);

/** For the methods that other files define. */
export const REQUEST_FIELDS = { requestId, uploadId, name, force, stale, by, version };

export function batchOf<Item>(item: z.ZodType<Item>): z.ZodType<Item[]> {
  const fits = (items: Item[]): boolean => Buffer.byteLength(JSON.stringify(items)) <= MAX_BATCH_BYTES;
  return z.array(item).refine(fits, `Too big: expected at most ${MAX_BATCH_BYTES} bytes`);
}

/** `id` is the upload's id, a dash, and a suffix that the upload has not used. */
const writtenBlock = blockRefSchema.extend({
  holderIds: z.array(nodeId).max(2 * MAX_REPLICAS),
  /** Nodes that would have had a replica, but had no room for one. */
  fullIds: z.array(nodeId).max(1000).optional(),
});
export type WrittenBlock = z.infer<typeof writtenBlock>;

const timeMs = z.int().min(-MAX_TIME_MS).max(MAX_TIME_MS).optional();

/** What a user has said of a file, as `chmod` and `touch` would. SDFS keeps these, and never acts on them. */
export const fileAttributes = z.object({
  mode: z.int().min(0).max(0o7777).optional(),
  /** It is apart from `modifiedMs`, which is always the time of the write. An append removes it. */
  mtimeMs: timeMs,
  atimeMs: timeMs,
});
export type FileAttributes = z.infer<typeof fileAttributes>;

/** The digest is the writer's, and only ever compared. */
const writtenFile = z.object({
  name,
  digest: z.string().max(128),
  blocks: z.array(writtenBlock),
  attributes: fileAttributes.optional(),
});
export type WrittenFile = z.infer<typeof writtenFile>;

export interface Placements {
  /** Write to this many nodes from the front of a ranking. Those behind replace any that fail. */
  replicaCount: number;
  /** For each size that was asked for, every node that takes replicas, best first. */
  rankings: Holder[][];
}

/** Checks `names` as `checkNames` does. Each size stands for a block, or a batch of small ones. */
export const beginUpload = defineMethod<Placements & { uploadId: string }>()(
  'sdfs.begin-upload',
  z.object({
    requestId,
    names: batchOf(name),
    force,
    replicas: z.int().min(1).max(MAX_REPLICAS).optional(),
    sizesBytes,
  }),
);

/** Fails as a commit of these names would fail now. */
export const checkNames = defineMethod<null>()('sdfs.check-names', z.object({ names: batchOf(name), force }));

export const placeBlocks = defineMethod<Placements>()(
  'sdfs.place-blocks',
  z.object({ uploadId, sizesBytes, excludedIds: z.array(nodeId).max(1000).optional() }),
);

export const renewUpload = defineMethod<null>()('sdfs.renew-upload', z.object({ uploadId }));

/** For a file too long for one commit: these blocks go in front of the next commit's first file. */
export const addBlocks = defineMethod<null>()(
  'sdfs.add-blocks',
  z.object({ requestId, uploadId, blocks: batchOf(writtenBlock) }),
);

/** All the files appear, or none. `isLast` ends an upload that has left no stray replica on any node. */
export const commitFiles = defineMethod<null>()(
  'sdfs.commit-files',
  z.object({
    requestId,
    uploadId,
    files: batchOf(writtenFile),
    force,
    isLast: z.boolean().optional(),
    by,
    changeId: requestId.optional(),
  }),
);

/** What must have the name for an append to go ahead. Without one, a missing file is made. */
const expectation = z.enum(['file', 'nothing']);
export type Expectation = z.infer<typeof expectation>;

/** As `commitFiles`, but the blocks go at the end of the file of that name. */
export const commitAppend = defineMethod<null>()(
  'sdfs.commit-append',
  z.object({
    requestId,
    uploadId,
    file: writtenFile.extend({ blocks: batchOf(writtenBlock) }),
    expects: expectation.optional(),
    isLast: z.boolean().optional(),
  }),
);

/** Frees whatever the upload wrote and did not commit. It is safe to repeat. */
export const endUpload = defineMethod<null>()('sdfs.end-upload', z.object({ uploadId }));

export interface FileInfo {
  name: string;
  sizeBytes: number;
  modifiedMs: number;
  digest: string;
  /** How many replicas it should have. */
  replicas: number;
  /** Set on the PREFIX of a maple. Its bytes are runs, not text. */
  isKeyed?: true;
  attributes?: FileAttributes | undefined;
}

export interface LocatedBlock extends BlockRef {
  /** The node that was asked comes first. Failed nodes, then corrupt replicas, come last. */
  holders: Holder[];
}

export interface LocatedFile extends FileInfo {
  /**
   * With `sizeBytes`, it stands for this content, also once the file is added to, renamed, replaced or deleted.
   * Empty for an empty file.
   */
  id: string;
  blockCount: number;
  /** The first of them: at least one, unless the file is empty. */
  blocks: LocatedBlock[];
}

/** In the byte order of their names. While there is a `next`, pass it as `after`, even if `files` is empty. */
export interface Page<File> {
  files: File[];
  next?: string;
}

const after = name.optional();

/** The current version, unless another is asked for. */
export const lookupFile = defineMethod<LocatedFile>()('sdfs.lookup-file', z.object({ name, stale, version }));

/** Every file below a folder, at any depth. The empty name is the root. */
export const lookupFolder = defineMethod<Page<LocatedFile>>()(
  'sdfs.lookup-folder',
  z.object({ folder: name, after, stale }),
);

export interface LocatedStretch {
  /** Where the first of the blocks starts in the file. */
  start: number;
  blocks: LocatedBlock[];
}

/**
 * Some blocks from the one that holds that byte on, with their present holders. Compaction changes a file's blocks,
 * but never the position of a byte. It fails with `not-found` if there is no such byte.
 */
export const locatePosition = defineMethod<LocatedStretch>()(
  'sdfs.locate-position',
  z.object({ fileId: blockIdSchema, position: z.int().min(0), stale }),
);

/** Keeps the blocks of these files, should they be replaced or deleted meanwhile. */
export const keepReading = defineMethod<null>()(
  'sdfs.keep-reading',
  z.object({ fileIds: batchOf(z.string()) }),
);

/** Send it to a holder whose replicas were missing or corrupt. It checks them and has them repaired. */
export const reportDamage = defineMethod<null>()(
  'sdfs.report-damage',
  z.object({ blockIds: z.array(blockIdSchema).max(256) }),
);

export interface ListedFile extends FileInfo {
  /** Of the live nodes that hold any of its blocks. */
  addresses: string[];
  /** The live replicas of its weakest block. An empty file has all that it wants. */
  fewestReplicas: number;
}

/** The file of that name or the files in that folder; with `isPrefix`, all whose names begin so. */
export const listFiles = defineMethod<Page<ListedFile>>()(
  'sdfs.list-files',
  z.object({ name, isPrefix: z.boolean().optional(), after, stale }),
);

/** The files with data on the node that was asked. It needs no master. */
export const listStored = defineMethod<Page<FileInfo>>()('sdfs.list-stored', z.object({ after }));

export interface FileCount {
  fileCount: number;
  sizeBytes: number;
}

export interface Deleted extends FileCount {
  /** Whether `restore` can bring the files back. */
  isKept?: boolean | undefined;
  /** The old versions that `purge` dropped. */
  purged?: FileCount | undefined;
}

/** One `restore` undoes all the requests that have the same `deletionId`. */
export const deleteFiles = defineMethod<Deleted>()(
  'sdfs.delete-files',
  z.object({
    requestId,
    names: batchOf(name),
    ignoreMissing: z.boolean().optional(),
    deletionId: requestId.optional(),
    purge,
    by,
  }),
);

export const deleteFolder = defineMethod<Deleted>()(
  'sdfs.delete-folder',
  z.object({ requestId, folder: name, purge, by }),
);

/** A file or a folder. With `force` a file replaces a file; nothing ever replaces a folder. */
export const rename = defineMethod<FileCount>()(
  'sdfs.rename',
  z.object({ requestId, from: name, to: name, force, by }),
);

/** For a file or a folder. An attribute that is left out stays as it is. */
export const setAttributes = defineMethod<null>()(
  'sdfs.set-attributes',
  z.object({ requestId, name, attributes: fileAttributes }),
);

/** It answers once the count is recorded. Replicas are copied or dropped afterwards. */
export const setReplicas = defineMethod<null>()(
  'sdfs.set-replicas',
  z.object({ requestId, name, replicas: z.int().min(1).max(MAX_REPLICAS) }),
);

/** Counts of blocks. A block can be both corrupt and one of the other two. */
export interface Damage {
  /** No live node has a sound replica. */
  missing: number;
  /** Some replica fails its checksums. */
  corrupt: number;
  /** It has sound replicas, but fewer than it should. */
  underReplicated: number;
}

/** Old versions come after the files. Objects come last, and go by their ids. */
const fsckCursor = z.object({
  section: z.enum(['files', 'trash', 'objects']),
  name,
  version: z.int().min(1),
  /** In bytes, since compaction may change the blocks between two pages. */
  position: z.int().min(0),
});

export interface FsckPage extends Damage {
  damagedFiles: (Damage & { name: string })[];
  checked: Usage;
  /** Of the members that count as live and did not answer. Their replicas count as absent. */
  silentAddresses: string[];
  next?: z.infer<typeof fsckCursor>;
}

/** One step of `runFsck`. What it finds gets repaired. It reads a lot: call it with a long time-out. */
export const fsckPage = defineMethod<FsckPage>()('sdfs.fsck', z.object({ from: fsckCursor.optional() }));

/** Deletes the blocks that live nodes set aside after `recover`. */
export const releaseAside = defineMethod<Usage & { silentAddresses: string[] }>()(
  'sdfs.release-aside',
  z.object({}),
);

export interface Health extends FileCount {
  blockCount: number;
  /** The old versions. */
  trash: FileCount;
  /** What jobs keep under no name: their objects, and inputs that were deleted or replaced under them. */
  scratch: FileCount;
  /** The files that jobs are reading. */
  pinnedCount: number;
  /** By the log and the members' states. Only `fsck` reads the disks. */
  missing: number;
  underReplicated: number;
  /** The live replicas of the weakest block, unless nothing is stored. */
  fewestReplicas: number | null;
}

export interface NodeSpace extends Holder {
  stored: Usage;
  /** These are absent while the node does not answer. */
  aside?: Usage;
  freeBytes?: number;
  totalBytes?: number;
  isFull?: boolean;
}

/** As the node that was asked sees it. It needs no master. */
export const storeStatus = defineMethod<Health & { nodes: NodeSpace[] }>()('sdfs.status', z.object({}));
