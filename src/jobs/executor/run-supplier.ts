// Supplies the runs that a juice or a ranges task reads. A merge reads a little of every run in turn, so all
// that the task needs is gathered first, with one request to each node that keeps some of it.

import { Semaphore, allOf } from '../../base/index.ts';
import type { Extent, FileRange, JuiceTask, RangesTask, InputRequest } from '../../workers/index.ts';
import type { RunHolder } from './methods.ts';
import { parseLocator } from '../locators.ts';
import { fetchKept, lostInput, type KeptFiles, type WantedRange } from './shuffle.ts';
import type { Spool } from './spool.ts';
import type { Site, StoredInput } from './stored-input.ts';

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
