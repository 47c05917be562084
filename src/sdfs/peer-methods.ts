// The methods that the master and the holders of blocks call on each other.

import { z } from 'zod';
import { defineMethod } from '../net/method.ts';
import {
  MAX_BLOCKS_PER_REQUEST,
  blockIdSchema,
  blockRefSchema,
  copyBlocks,
  type CopyResult,
  type Space,
  type VerifyResult,
} from './blocks/methods.ts';
import type { LogPosition } from './state/commands.ts';

/** The time-out for calls that read or write many blocks before they answer. */
export const DISK_WORK_TIMEOUT_MS = 120_000;

const blockIds = z.array(blockIdSchema).max(MAX_BLOCKS_PER_REQUEST);

/** Asks a holder to copy the blocks, and to report to the master those that it then holds. */
export const fetchReplicas = defineMethod<CopyResult>()('sdfs.fetch-replicas', copyBlocks.request);

export interface CheckResult extends VerifyResult {
  /** The replicas that are gone only because they were freed after `position`. */
  freed: string[];
}

/** Asks a holder to verify its replicas, and to report to the master those that are missing or corrupt. */
export const checkReplicas = defineMethod<CheckResult>()(
  'sdfs.check-replicas',
  z.object({
    blocks: z.array(blockRefSchema).max(MAX_BLOCKS_PER_REQUEST),
    position: z.object({ epoch: z.int(), index: z.int() }),
  }),
);

/** Reports a holder's replicas to the master. The answer is at or past the entry that records the report. */
export const reportReplicas = defineMethod<LogPosition>()(
  'sdfs.report-replicas',
  z.object({ nodeId: z.string().max(100), soundIds: blockIds, missingIds: blockIds, corruptIds: blockIds }),
);

/** Asks the master for a position that is at or past every entry that was committed before the call. */
export const readPosition = defineMethod<LogPosition>()('sdfs.read-position', z.object({}));

/** Asks a holder to delete the replicas that were freed up to that position, and then to report its space. */
export const sweepReplicas = defineMethod<Space>()(
  'sdfs.sweep-replicas',
  z.object({ epoch: z.int(), index: z.int() }),
);
