// A run's sparse index: the first key, the size and the weight of each block, as one frame of JSON.

import type { Attempt } from '../attempt.ts';
import type { Run } from '../task.ts';
import { FRAME_HEADER_BYTES, damagedRun, openFrame, sealFrame } from './frames.ts';

/**
 * Index keys are cut to this length. Range boundaries are index keys, so they are no longer, and a cut
 * key is below such a boundary exactly when the whole key is.
 */
export const MAX_INDEX_KEY_BYTES = 1024;

export type IndexEntry = [firstKey: string, frameBytes: number, weight: number];

export function encodeIndex(entries: IndexEntry[]): Buffer {
  return sealFrame(
    Buffer.concat([Buffer.alloc(FRAME_HEADER_BYTES), Buffer.from(JSON.stringify(entries), 'latin1')]),
  );
}

export function readIndex(run: Run, input: Pick<Attempt, 'readInput'>): IndexEntry[] {
  const frame = Buffer.allocUnsafe(run.indexEnd - run.end);
  const body = openFrame(frame.subarray(0, input.readInput(run.path, frame, run.end)));
  if (body === undefined) throw damagedRun(run.path, run.end);
  return JSON.parse(body.toString('latin1')) as IndexEntry[];
}
