// What `getdir` and `putdir` ask of a node to carry more than bytes: what makes a file a keyed set, and attributes.

import { z } from 'zod';
import { defineMethod } from '../net/index.ts';
import { REQUEST_FIELDS, batchOf, fileAttributes } from './methods.ts';
import type { FileVersion, KeyedPart, KeyedSource } from './object-methods.ts';

const { requestId, uploadId, name, stale } = REQUEST_FIELDS;
const digest = z.string().max(128);
const count = z.int().min(0);

export const keyedSourceSchema = z.object({
  name,
  fileId: z.string().max(100),
  sizeBytes: count,
  digest,
  recipe: digest,
});

/** Ids mean nothing to another cluster, so a backup notes which stored file has a source's id. */
export const storedAsSchema = z.object({ name, sizeBytes: count, digest });
export type TracedSource = KeyedSource & { storedAs?: z.infer<typeof storedAsSchema> | undefined };

export interface KeyingPage extends FileVersion {
  metadata: unknown;
  partCount: number;
  sourceCount: number;
  parts: KeyedPart[];
  sources: TracedSource[];
}

/** A keyed set's parts and sources, some at a time. While it keeps its id, both lists only grow. */
export const readKeying = defineMethod<KeyingPage>()(
  'sdfs.read-keying',
  z.object({ prefix: name, firstPart: count, firstSource: count, stale }),
);

/** The next file that the upload commits becomes a keyed set. Each call adds to its parts and sources. */
export const addKeying = defineMethod<null>()(
  'sdfs.add-keying',
  z.object({
    requestId,
    uploadId,
    metadata: z.unknown(),
    parts: batchOf(z.object({ start: count, metadata: z.unknown() })),
    sources: batchOf(keyedSourceSchema),
  }),
);

const attributeUpdate = z.object({ name, digest, attributes: fileAttributes });
export type AttributeUpdate = z.infer<typeof attributeUpdate>;

/** As `setAttributes`, for many files. One that no longer has that digest is left as it is. */
export const updateAttributes = defineMethod<null>()(
  'sdfs.update-attributes',
  z.object({ requestId, updates: batchOf(attributeUpdate) }),
);
