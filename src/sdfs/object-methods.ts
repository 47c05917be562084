// What any node can be asked about objects, which are files with no name, and about keyed sets.

import { z } from 'zod';
import { defineMethod } from '../net/index.ts';
import { blockIdSchema } from './blocks/methods.ts';
import { MAX_EXCLUDES, MAX_EXCLUDE_LENGTH, type InputRule, type Skips } from './input-rule.ts';
import { REQUEST_FIELDS, commitFiles, type LocatedFile } from './methods.ts';
import { MAX_NAME_BYTES } from './names.ts';

export const MAX_IDS_PER_LOOKUP = 256;

/** The ways to read a job's source, in the order in which they are tried. */
export const SOURCE_KINDS = ['file', 'folder', 'glob', 'prefix'] as const;
export type SourceKind = (typeof SOURCE_KINDS)[number];
/** `run` takes no prefix of names for an input, as it takes none on one machine. */
export const RUN_SOURCE_KINDS: readonly SourceKind[] = ['file', 'folder', 'glob'];

export const inputRuleSchema: z.ZodType<InputRule> = z.object({
  exclude: z.array(z.string().max(MAX_EXCLUDE_LENGTH)).max(MAX_EXCLUDES),
  isOnlyInput: z.boolean(),
  output: z.string().optional(),
});

const stale = z.boolean().optional();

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

/** A file that went into a keyed set, as it was then. */
export interface KeyedSource {
  name: string;
  fileId: string;
  sizeBytes: number;
  /** Empty if the file had none. */
  digest: string;
  /** Stands for the program that read it. */
  recipe: string;
}

/** What makes a file a keyed set. SDFS keeps the metadata and does not look into it. */
export interface Keying {
  metadata: unknown;
  parts: readonly KeyedPart[];
  /** Clients are not sent these. */
  sources?: readonly KeyedSource[] | undefined;
}

/** As `commitFiles`, but the files become objects of the upload, which stays open until it is adopted. */
export const commitObjects = defineMethod<null>()('sdfs.commit-objects', commitFiles.request);

/** Files or objects, in the order asked. It fails with `not-found` if any is gone. */
export const lookupIds = defineMethod<LocatedFile[]>()(
  'sdfs.lookup-ids',
  z.object({ ids: z.array(blockIdSchema).max(MAX_IDS_PER_LOOKUP), stale }),
);

export interface PrefixMatch {
  prefix: string;
  /** Where the key begins in the name. */
  keyStart: number;
}

/** The keyed sets for which the name could be `PREFIX_K`, the longest first. Its beginning is enough. */
export const findPrefixes = defineMethod<PrefixMatch[]>()(
  'sdfs.find-prefixes',
  z.object({ name: z.string().max(MAX_NAME_BYTES + 1), stale }),
);

/** With some of its parts, from `firstPart` on. */
export const lookupKeyed = defineMethod<FileVersion & Keying & { partCount: number }>()(
  'sdfs.lookup-keyed',
  z.object({
    prefix: z.string().max(MAX_NAME_BYTES),
    firstPart: z.int().min(0),
    stale,
    version: REQUEST_FIELDS.version,
  }),
);

/** What a job would read for this source now, in input order, some thousands at a time. */
export const listSource = defineMethod<{ files: FileVersion[]; fileCount: number; skips: Skips }>()(
  'sdfs.list-source',
  z.object({
    source: z.string().max(MAX_NAME_BYTES),
    kinds: z.array(z.enum(SOURCE_KINDS)).max(SOURCE_KINDS.length).optional(),
    rule: inputRuleSchema.optional(),
    firstIndex: z.int().min(0).optional(),
    stale,
  }),
);
