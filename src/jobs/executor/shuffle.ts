// Moves kept runs from the node that made them to the nodes that merge them: both ends. The reply is the
// ranges' bytes, one after another. It has no checksums of its own, as every frame of a run has one.

import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { z } from 'zod';
import { causeOf } from '../../base/index.ts';
import { RpcError, defineStream, isRpcError, type Router, type RpcClient } from '../../net/index.ts';
import { PIECE_BYTES, StreamSource, slicesOf, type Holder } from '../../sdfs/index.ts';
import { TaskError, type Extent } from '../../workers/index.ts';
import type { Spool } from './spool.ts';

const RANGES_PER_REQUEST = 2048;
/** By then a keeper that has stopped is failed by the members too, and making its runs again is quicker. */
const STALL_MS = 3000;

const keptRange = z
  .object({ attemptId: z.string(), file: z.string(), start: z.int().min(0), end: z.int() })
  .refine(({ start, end }) => start < end, 'The range is empty');

export type KeptRange = z.infer<typeof keptRange>;
export type WantedRange = KeptRange & { locator: string };

/** The path of a file that one of this node's attempts has kept. No other file has one. */
export type KeptFiles = (attemptId: string, file: string) => string | undefined;

/** It fails with `missing`, whose data is the index of the range. */
export const readKept = defineStream(
  'executor.read-kept',
  z.object({ ranges: z.array(keptRange).max(RANGES_PER_REQUEST) }),
);

export function serveKept(router: Router, pathOf: KeptFiles): void {
  router.handleStream(readKept, async ({ ranges }) => {
    const check = async (
      { attemptId, file, start, end }: KeptRange,
      index: number,
    ): Promise<[string, number, number]> => {
      const path = pathOf(attemptId, file);
      const stats = path === undefined ? undefined : await stat(path).catch(() => undefined);
      if (path !== undefined && stats !== undefined && end <= stats.size) return [path, start, end];
      throw new RpcError('missing', 'It no longer has them.', { data: index });
    };
    const parts = await Promise.all(ranges.map(check));
    return (async function* (): AsyncGenerator<Buffer> {
      for (const [path, start, end] of parts)
        yield* createReadStream(path, { start, end: end - 1, highWaterMark: PIECE_BYTES });
    })();
  });
}

export function lostInput(locator: string, keeper: Holder, cause: string): TaskError {
  const message = `The runs that ${keeper.address} kept could not be fetched. ${cause}`;
  return new TaskError('retry', message, { badInput: locator });
}

async function fetchBatch(
  rpc: RpcClient,
  keeper: Holder,
  wanted: WantedRange[],
  spool: Spool,
  signal: AbortSignal,
): Promise<Extent[]> {
  const extents = wanted.map(({ locator, start, end }) => ({
    locator,
    start,
    end,
    path: spool.path,
    offset: spool.claim(end - start),
  }));
  const last = extents.at(-1) as Extent;
  const spoolEnd = last.offset + last.end - last.start;
  let offset = (extents[0] as Extent).offset;
  let reply;
  try {
    const ranges = wanted.map(({ attemptId, file, start, end }) => ({ attemptId, file, start, end }));
    reply = await rpc.open(keeper, readKept, { ranges }, { signal, timeoutMs: STALL_MS });
    const source = new StreamSource(reply, STALL_MS);
    const buffer = Buffer.allocUnsafe(Math.min(PIECE_BYTES, spoolEnd - offset));
    for (; offset < spoolEnd; offset += buffer.length) {
      const bytes = buffer.subarray(0, spoolEnd - offset);
      await source.fill(bytes);
      await spool.write(bytes, offset);
    }
    source.release();
    return extents;
  } catch (error) {
    reply?.destroy();
    if (signal.aborted || !(error instanceof RpcError)) throw error;
    const blamed = isRpcError(error, 'missing')
      ? extents[error.data as number]
      : extents.findLast((extent) => extent.offset <= offset);
    throw lostInput((blamed ?? last).locator, keeper, causeOf(error));
  }
}

export async function fetchKept(
  rpc: RpcClient,
  keeper: Holder,
  wanted: WantedRange[],
  spool: Spool,
  signal: AbortSignal,
): Promise<Extent[]> {
  const extents: Extent[] = [];
  for (const batch of slicesOf(wanted, RANGES_PER_REQUEST))
    extents.push(...(await fetchBatch(rpc, keeper, batch, spool, signal)));
  return extents;
}
