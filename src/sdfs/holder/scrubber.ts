// Reads all of this node's replicas slowly, over and over, to find rot before a reader or a repair needs them.

import { randomInt } from 'node:crypto';
import { KIB, MIB } from '../../base/index.ts';
import { causeOfFailure, type BackgroundTasks } from '../../base/index.ts';
import type { SdfsHost } from '../host.ts';
import { usageOf } from '../journal.ts';
import { inDiskBatches } from '../slices.ts';
import type { Timings } from '../timings.ts';
import type { ReplicaKeeper } from './replica-keeper.ts';

const BATCH_BYTES = 4 * MIB;
/** What a seek costs, in bytes that could have been read meanwhile. */
const SEEK_BYTES = 32 * KIB;
/** At 8 MiB/s, a terabyte is then read about once a fortnight. */
const REST_PER_WORK = 9;
const MAX_REST_MS = 14 * 24 * 3_600_000;

export function startScrubber(
  host: SdfsHost,
  keeper: ReplicaKeeper,
  background: BackgroundTasks,
  timings: Timings,
): void {
  const { scrubRestMs, scrubBytesPerSecond } = timings;
  const what = "scrub this node's blocks";

  async function scrubAll(): Promise<number> {
    const { position } = host.namespace;
    const blocks = keeper.hasCaughtUp ? host.namespace.blocks.blocksOn(host.self.id) : [];
    // A node that restarts often would otherwise never reach the end.
    const first = randomInt(blocks.length + 1);
    let workMs = 0;
    for (const batch of inDiskBatches(blocks.slice(first).concat(blocks.slice(0, first)), BATCH_BYTES)) {
      const held = batch.filter(({ id }) => keeper.holds(id));
      await keeper
        .check(held, position)
        .catch((error: unknown) => background.complain(what, causeOfFailure(error)));
      const batchMs = (1000 * (usageOf(held).sizeBytes + held.length * SEEK_BYTES)) / scrubBytesPerSecond;
      await background.pause(batchMs);
      workMs += batchMs;
    }
    return Math.max(scrubRestMs, Math.min(MAX_REST_MS, REST_PER_WORK * workMs));
  }

  background.start(what, async () => {
    await background.pause(scrubRestMs);
    background.repeat(what, scrubAll);
  });
}
