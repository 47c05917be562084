// Moves kept runs from the node that made them to the nodes that merge them: both ends. The reply is the
// ranges' bytes, one after another. It has no checksums of its own, as every frame of a run has one.

import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { z } from 'zod';
import { Semaphore, allOf, causeOf } from '../../base/index.ts';
import { RpcError, defineStream, isRpcError, type Router, type RpcClient } from '../../net/index.ts';
import { PIECE_BYTES, StreamSource, slicesOf, type Holder } from '../../sdfs/index.ts';
import {
  TaskError,
  type Extent,
  type FileRange,
  type InputRequest,
  type JuiceTask,
  type RangesTask,
} from '../../workers/index.ts';
import { parseLocator } from '../locators.ts';
import type { Site, Spool, StoredInput } from './input-staging.ts';
import type { RunHolder } from './methods.ts';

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

// Supplies the runs that a juice or a ranges task reads. A merge reads a little of every run in turn, so all
// that the task needs is gathered first, with one request to each node that keeps some of it.

const KEEPERS_AT_ONCE = 8;

export interface RunSources {
  site: Site;
  stored: StoredInput;
  keepers: Record<string, RunHolder>;
  keptFiles: KeptFiles;
  newSpool: () => Spool;
  signal: AbortSignal;
}

type KeptWithKeeper = WantedRange & { keeper: RunHolder };

function rangesOf(task: JuiceTask | RangesTask): FileRange[] {
  if (task.kind === 'juice') return task.partition.slices;
  return task.runs.map(({ path, end, indexEnd }) => ({ path, start: end, end: indexEnd }));
}

export class RunSupplier {
  readonly #sources: RunSources;
  #extents: Promise<Extent[]>;

  constructor(task: JuiceTask | RangesTask, sources: RunSources) {
    this.#sources = sources;
    this.#extents = this.#gather(rangesOf(task));
    // The task hears of a failure when it asks.
    this.#extents.catch(() => undefined);
  }

  async extentsFor({ faultyPath }: InputRequest): Promise<Extent[]> {
    if (faultyPath !== undefined && this.#sources.stored.distrust(faultyPath)) {
      const extents = await this.#extents;
      const { locator: path, start, end } = extents.find((extent) => extent.path === faultyPath) as Extent;
      const sound = extents.filter((extent) => extent.path !== faultyPath);
      this.#extents = this.#gather([{ path, start, end }]).then((fetched) => [...sound, ...fetched]);
    }
    return this.#extents;
  }

  async #gather(ranges: FileRange[]): Promise<Extent[]> {
    const { stored, keepers, newSpool } = this.#sources;
    const inSdfs: FileRange[] = [];
    const kept: KeptWithKeeper[] = [];
    for (const { path, start, end } of ranges) {
      const located = parseLocator(path);
      if (located.kind === 'replicated') {
        inSdfs.push({ path, start, end });
      } else {
        const keeper = keepers[located.task] as RunHolder;
        kept.push({ locator: path, start, end, file: located.file, attemptId: keeper.attemptId, keeper });
      }
    }
    await using spool = newSpool();
    // One lost run dooms the attempt, so the other fetches are not waited for.
    const doom = new AbortController();
    const signal = AbortSignal.any([this.#sources.signal, doom.signal]);
    const fetches = new Semaphore(KEEPERS_AT_ONCE);
    const take = (group: KeptWithKeeper[]): Promise<Extent[]> =>
      fetches
        .run(() => this.#takeKept(group, spool, signal))
        .catch((error: unknown) => {
          doom.abort(error);
          throw signal.reason;
        });
    const byKeeper = [...Map.groupBy(kept, ({ keeper }) => keeper.id).values()];
    return (await allOf([...byKeeper.map(take), stored.stage(inSdfs, spool)])).flat();
  }

  async #takeKept(group: KeptWithKeeper[], spool: Spool, signal: AbortSignal): Promise<Extent[]> {
    const { site, keptFiles } = this.#sources;
    const [{ keeper }] = group as [KeptWithKeeper];
    if (keeper.id !== site.nodeId()) return fetchKept(site.cluster.rpc, keeper, group, spool, signal);
    return group.map(({ locator, attemptId, file, start, end }) => {
      const path = keptFiles(attemptId, file);
      if (path === undefined) throw lostInput(locator, keeper, 'It no longer has them.');
      return { locator, start, end, path, offset: start };
    });
  }
}
