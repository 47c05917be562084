// An index is a folder: `index.json`, which describes it, and a file for each shard.

import { createHash } from 'node:crypto';
import { z } from 'zod';
import { UsageError } from '../../base/index.ts';

const FORMAT = 1;

export const MANIFEST_FILE = 'index.json';
export const MAX_SHARDS = 256;
/** The command that indexes holds a list of them all, which must fit its heap. */
export const MAX_DOCUMENTS = 2_000_000;

export const SHARD_ROLES = ['index', 'document'] as const;

export type ShardRole = (typeof SHARD_ROLES)[number];

/** What the master has to know of an index. */
export const outlineSchema = z.object({
  /** A digest of all else, and so of the shards' contents. */
  id: z.string().regex(/^[\da-f]{16}$/),
  shards: z.int().min(1).max(MAX_SHARDS),
  wordBlocks: z.int().min(1),
  /** Documents are numbered below this. The numbers of skipped files stay unused. */
  idLimit: z.int().min(0).max(MAX_DOCUMENTS),
  documents: z.int().min(0),
});

const manifestSchema = outlineSchema.extend({
  format: z.literal(FORMAT),
  /** Of each shard's directory, by the name of its file. */
  digests: z.record(z.string(), z.string()),
});

export type Outline = z.infer<typeof outlineSchema>;
export type Manifest = z.infer<typeof manifestSchema>;

export function shardFileName(role: ShardRole, shard: number): string {
  return `${role}-${shard}`;
}

export function isIndexFileName(name: string): boolean {
  return name === MANIFEST_FILE || /^(index|document)-\d+$/.test(name);
}

export function digestOf(bytes: string | Uint8Array): string {
  return createHash('sha256').update(bytes).digest('hex').slice(0, 16);
}

function idOf({ shards, wordBlocks, idLimit, documents, digests }: Omit<Manifest, 'format' | 'id'>): string {
  const byName = Object.keys(digests).sort();
  return digestOf([shards, wordBlocks, idLimit, documents, ...byName.map((name) => digests[name])].join(' '));
}

export function manifestOf(contents: Omit<Manifest, 'format' | 'id'>): Manifest {
  return { format: FORMAT, id: idOf(contents), ...contents };
}

function parseJson(bytes: Uint8Array): unknown {
  try {
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    return undefined;
  }
}

export function parseManifest(bytes: Uint8Array, indexName: string): Manifest {
  const json = parseJson(bytes);
  const { data } = manifestSchema.safeParse(json);
  if (data && data.id === idOf(data)) return data;
  const newer = z.object({ format: z.int().gt(FORMAT) }).safeParse(json).data;
  throw new UsageError(
    newer
      ? `${indexName} has format ${newer.format}, and this release reads format ${FORMAT}. Use a newer release.`
      : `The ${MANIFEST_FILE} of ${indexName} is damaged, or is not that of a search index. Copy the index again, or make it with: maplejuice search index`,
  );
}
