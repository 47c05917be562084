// What the master and the holders of blocks ask each other.

import { z } from 'zod';
import { defineMethod } from '../net/index.ts';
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

/** For calls that read or write many blocks before they answer. */
export const DISK_WORK_TIMEOUT_MS = 120_000;

const blockIds = z.array(blockIdSchema).max(MAX_BLOCKS_PER_REQUEST);

/** To a holder. It copies the blocks, and has the log record those that it now holds. */
export const fetchReplicas = defineMethod<CopyResult>()('sdfs.fetch-replicas', copyBlocks.request);

export interface CheckResult extends VerifyResult {
  /** Not there because the log has freed them since `position`. */
  freed: string[];
}

/** To a holder. It verifies its replicas, and has the log record those that it has lost. */
export const checkReplicas = defineMethod<CheckResult>()(
  'sdfs.check-replicas',
  z.object({
    blocks: z.array(blockRefSchema).max(MAX_BLOCKS_PER_REQUEST),
    position: z.object({ epoch: z.int(), index: z.int() }),
  }),
);

/** To the master. The answer is at or past the entry that records the report. */
export const reportReplicas = defineMethod<LogPosition>()(
  'sdfs.report-replicas',
  z.object({ nodeId: z.string().max(100), soundIds: blockIds, missingIds: blockIds, corruptIds: blockIds }),
);

/** To the master. The answer is at or past every entry that was committed before the call. */
export const readPosition = defineMethod<LogPosition>()('sdfs.read-position', z.object({}));

/** To a holder. It answers once it has deleted the replicas that the log had freed at that position. */
export const sweepReplicas = defineMethod<Space>()(
  'sdfs.sweep-replicas',
  z.object({ epoch: z.int(), index: z.int() }),
);
