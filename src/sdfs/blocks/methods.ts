// The methods of a node's block store, and the errors with which it fails. Every method is safe to repeat. A call that
// moves or checks many bytes answers only when it is done, so give it a time-out to match.

import { z } from 'zod';
import { MIB, causeOf } from '../../base/index.ts';
import { RpcError, defineMethod, defineStream, isRpcError } from '../../net/method.ts';

/** Writers cut files into blocks of this size. */
export const BLOCK_BYTES = 16 * MIB;
const MAX_BLOCK_BYTES = 64 * MIB;
export const MAX_BLOCKS_PER_REQUEST = 256;
export const MAX_IDS_PER_REQUEST = 4096;
export const MAX_JOINED_BLOCKS = 1024;
const MAX_SOURCES = 64;

/** The codes of the `RpcError`s that a block store adds to those of the network. */
export type BlockFault = 'missing' | 'corrupt' | 'disk-full' | 'disk-failed';

export const blockIdSchema = z.string().regex(/^[0-9a-z-]{1,64}$/);

export const blockRefSchema = z.object({
  id: blockIdSchema,
  sizeBytes: z.int().min(1).max(MAX_BLOCK_BYTES),
  checksum: z.uint32(),
});

/** An empty file has no blocks. The checksum is explained in `record.ts`. */
export type BlockRef = z.infer<typeof blockRefSchema>;

const blocks = z.array(blockRefSchema).max(MAX_BLOCKS_PER_REQUEST);
const ids = z.array(blockIdSchema).max(MAX_IDS_PER_REQUEST);
const holder = z.object({ id: z.string(), address: z.string() });
/** A speed limit that all requests of one method on a node share. Without one, the node works at full speed. */
const bytesPerSecond = z.number().positive().optional();

const sourcedBlock = z.object({ block: blockRefSchema, sources: z.array(holder).max(MAX_SOURCES) });

export type Holder = z.infer<typeof holder>;

const range = z
  .object({ block: blockRefSchema, start: z.int().min(0), end: z.int() })
  .refine(({ block, start, end }) => start < end && end <= block.sizeBytes, 'The range is outside its block');

/** The bytes of a block from `start` up to `end`. */
export type BlockRange = z.infer<typeof range>;

/** The body is the blocks' records, one after another. The answer comes once all are fsynced. Only a
 * replica that `isSoonRead` is left in the node's page cache. */
export const writeBlocks = defineStream(
  'blocks.write',
  z.object({ blocks, isSoonRead: z.boolean().optional() }),
);

/** `ReplicaReader` calls this, and verifies what arrives. */
export const readBlocks = defineStream(
  'blocks.read',
  z.object({ ranges: z.array(range).max(MAX_BLOCKS_PER_REQUEST) }),
);

export interface CopyResult {
  /** Every block that is not listed here is now sound and fsynced on the node that was asked. */
  failed: { id: string; reason: string; isDiskFull: boolean }[];
  /** The sources' replicas that turned out to be unusable. */
  damaged: DamagedReplica[];
}

export interface DamagedReplica {
  blockId: string;
  holderId: string;
  fault: 'missing' | 'corrupt';
}

/** Fetches each block from the first of its sources that works. It replaces a corrupt replica. */
export const copyBlocks = defineMethod<CopyResult>()(
  'blocks.copy',
  z.object({
    copies: z.array(sourcedBlock).max(MAX_BLOCKS_PER_REQUEST),
    bytesPerSecond,
  }),
);

export interface JoinResult {
  /** The new block, which is fsynced on the node that was asked, or why there is none. */
  outcome: { block: BlockRef } | { failure: string };
  damaged: DamagedReplica[];
}

/** Stores the bytes of the parts, one after another, as a new block. The parts stay. */
export const joinBlocks = defineMethod<JoinResult>()(
  'blocks.join',
  z.object({
    id: blockIdSchema,
    parts: z
      .array(sourcedBlock)
      .min(1)
      .max(MAX_JOINED_BLOCKS)
      .refine(
        (parts) => parts.reduce((sum, { block }) => sum + block.sizeBytes, 0) <= BLOCK_BYTES,
        'The parts are too large for one block',
      ),
  }),
);

export interface VerifyResult {
  missing: string[];
  corrupt: string[];
}

/** Reads every byte of the given blocks. It changes nothing. */
export const verifyBlocks = defineMethod<VerifyResult>()(
  'blocks.verify',
  z.object({ blocks, bytesPerSecond }),
);

export interface InventoryPage {
  /** A page has some thousands of ids, in no order. A block that exists during the whole listing is on some page. */
  ids: string[];
  /** The cursor of the next page, unless this is the last. */
  next?: string;
}

export const listBlocks = defineMethod<InventoryPage>()(
  'blocks.inventory',
  z.object({ cursor: z.string().max(100).optional() }),
);

export interface Usage {
  blockCount: number;
  sizeBytes: number;
}

/** Deletes the blocks, and answers with the usage of those that were there. Unknown ids are ignored. */
export const deleteBlocks = defineMethod<Usage>()('blocks.delete', z.object({ ids }));

/** Keeps the blocks on disk, but hides them from every other method. */
export const setBlocksAside = defineMethod<Usage>()('blocks.set-aside', z.object({ ids }));

/** Deletes all that was set aside. */
export const releaseBlocks = defineMethod<Usage>()('blocks.release', z.object({}));

export interface Space {
  stored: Usage;
  aside: Usage;
  /** The room for more blocks, which is the disk's free space less the reserve. */
  freeBytes: number;
  /** How much of the reserve something else has taken. */
  overdrawnBytes: number;
  totalBytes: number;
  /** Set if the disk has next to no room, or had none for a recent block. Smaller blocks may still fit. */
  isFull: boolean;
}

export const blockSpace = defineMethod<Space>()('blocks.space', z.object({}));

export type ReplicaFault = DamagedReplica['fault'];

export function blockFault(fault: BlockFault, message: string): RpcError {
  return new RpcError(fault, message);
}

export function damaged(block: BlockRef, damage: ReplicaFault): RpcError {
  return blockFault(damage, `Block ${block.id} is ${damage}.`);
}

/** Returns what is wrong with the replica, or undefined if the error concerns its holder instead. */
export function damageOf(error: unknown): ReplicaFault | undefined {
  const code = error instanceof RpcError ? error.code : undefined;
  return code === 'missing' || code === 'corrupt' ? code : undefined;
}

/** The error for a write that the system refused although the disk shows room for it. */
export function overQuota(): RpcError {
  const message = 'Its disk is full, or a quota or a limit on files has been reached.';
  return new RpcError('disk-full', message, { data: { isOverQuota: true } });
}

export function isOverQuota(error: unknown): boolean {
  return isRpcError(error, 'disk-full') && error.data !== undefined;
}

export function writeFault(error: unknown): RpcError {
  if (error instanceof RpcError) return error;
  return blockFault('disk-failed', `It cannot write to its disk: ${causeOf(error)}.`);
}
