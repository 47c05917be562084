// Log entries and the messages between replicas. All are plain JSON, and under 4 MiB.

import { z } from 'zod';
import { NewerReleaseError, quote } from '../base/index.ts';

export const MAX_NAME_LENGTH = 256;

const count = z.int().nonnegative();
const name = z.string().max(MAX_NAME_LENGTH);
const voters = z.array(name).min(1).max(16);

const entrySchema = z.discriminatedUnion('kind', [
  // A command stays JSON text until it is applied: its size is known, and nobody can change it.
  z.object({ kind: z.literal('command'), term: count, json: z.string(), requestId: name.optional() }),
  z.object({ kind: z.literal('no-op'), term: count }),
  z.object({ kind: z.literal('voters'), term: count, voters }),
  z.object({ kind: z.literal('epoch'), term: count, voters, epoch: count }),
]);

const ENTRY_KINDS = new Set<string>(entrySchema.options.map(({ shape }) => shape.kind.value));

/**
 * An entry of an unknown kind must reach the follower, which then stops and says why. If the schema refused it, the
 * follower would fall behind in silence.
 */
const unknownEntrySchema = z.object({ kind: name.refine((kind) => !ENTRY_KINDS.has(kind)), term: count });

export function requireKnownKind(entry: { kind: string }): asserts entry is Entry {
  if (!ENTRY_KINDS.has(entry.kind))
    throw new NewerReleaseError(`The log has an entry of kind ${quote(entry.kind)}`);
}

/** `id` names the snapshot's pieces in its owner's store. The rest describes the log up to `index`. */
const snapshotSchema = z.object({
  id: count,
  index: count,
  term: count,
  epoch: count,
  voters,
  pieceCount: count,
  sizeBytes: count,
});

// `serial` numbers a leader's messages within its term, and each reply repeats the highest one seen.
const bodySchema = z.discriminatedUnion('type', [
  z.object({ type: z.literal('pre-vote'), lastTerm: count, lastIndex: count }),
  z.object({ type: z.literal('pre-vote-reply'), isGranted: z.boolean(), isContender: z.boolean() }),
  z.object({ type: z.literal('vote'), lastTerm: count, lastIndex: count, isTransfer: z.boolean() }),
  z.object({ type: z.literal('vote-granted') }),
  z.object({ type: z.literal('timeout-now') }),
  z.object({ type: z.literal('newer-term') }),
  z.object({
    type: z.literal('append'),
    serial: count,
    previousIndex: count,
    previousTerm: count,
    entries: z.array(z.union([entrySchema, unknownEntrySchema])),
    commitIndex: count,
    wantsReply: z.boolean(),
  }),
  z.object({ type: z.literal('stored'), serial: count, index: count }),
  z.object({
    type: z.literal('mismatch'),
    serial: count,
    previousIndex: count,
    /** The index that the leader should try next. It is missing if the follower needs a snapshot. */
    retryIndex: count.optional(),
  }),
  z.object({
    type: z.literal('piece'),
    serial: count,
    snapshot: snapshotSchema,
    number: count,
    text: z.string(),
  }),
  z.object({ type: z.literal('piece-wanted'), serial: count, snapshotId: count, number: count }),
]);

/** `group` is drawn at random by the founder, and `nonce` at the start of each epoch. */
const lineageSchema = z.object({ group: name, epoch: count, nonce: name });

export const messageSchema = z.object({ lineage: lineageSchema, term: count, body: bodySchema });

export type Entry = z.infer<typeof entrySchema>;
export type Snapshot = z.infer<typeof snapshotSchema>;
export type Lineage = z.infer<typeof lineageSchema>;
export type Body = z.infer<typeof bodySchema>;
export type BodyOf<Type extends Body['type']> = Extract<Body, { type: Type }>;
export type Message = z.infer<typeof messageSchema>;
