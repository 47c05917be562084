// Brings ranges of SDFS files within one attempt's reach. This node's large replicas are read where they lie,
// and all else is copied into a spool, from whichever holder has it sound.

import { Semaphore, allOf } from '../../base/index.ts';
import { isRpcError } from '../../net/index.ts';
import {
  Download,
  findReplica,
  inGroups,
  isSmall,
  locateIds,
  locatePosition,
  type Cluster,
  type LocatedBlock,
  type LocatedFile,
} from '../../sdfs/index.ts';
import type { Extent, FileRange } from '../../workers/index.ts';
import { HOLDER_MAX_WAIT_MS } from './methods.ts';
import { parseLocator } from '../locators.ts';
import type { Spool } from './spool.ts';

const FETCHES_AT_ONCE = 4;

/** What the I/O thread knows of its node. */
export interface Site {
  cluster: Cluster;
  blocksFolder: string;
  nodeId(): string;
}

/** A range that lies in one block. */
interface Part extends FileRange {
  file: LocatedFile;
  block: LocatedBlock;
  blockStart: number;
}

/** This node's own copy of the log answers, unless it is too far behind to know the file. */
async function askNearest<Answer>(ask: (stale: boolean) => Promise<Answer>): Promise<Answer> {
  return ask(true).catch((error: unknown) =>
    isRpcError(error, 'not-found') ? ask(false) : Promise.reject(error as Error),
  );
}

export function locateNearby(
  cluster: Cluster,
  ids: string[],
  signal: AbortSignal,
): Promise<Map<string, LocatedFile>> {
  return askNearest((stale) => locateIds(cluster, ids, { stale, signal }));
}

function fileIdOf(locator: string): string {
  const located = parseLocator(locator);
  return located.kind === 'replicated' ? located.fileId : '';
}

/** Groups the parts that follow each other in one file. */
function stretchesOf(parts: Part[]): Part[][] {
  const stretches: Part[][] = [];
  for (const part of parts) {
    const last = stretches.at(-1)?.at(-1);
    if (last?.path === part.path && last.end === part.start) stretches.at(-1)!.push(part);
    else stretches.push([part]);
  }
  return stretches;
}

export class StoredInput {
  readonly #site: Site;
  readonly #download: Download;
  /** By id. A long file's `blocks` grow as far as it has been read. */
  readonly #files = new Map<string, LocatedFile>();
  readonly #replicaPaths = new Set<string>();
  readonly #faultyPaths = new Set<string>();
  readonly #remoteBlockIds = new Set<string>();

  constructor(site: Site, signal: AbortSignal) {
    this.#site = site;
    this.#download = new Download(site.cluster, { signal, maxWaitMs: HOLDER_MAX_WAIT_MS });
  }

  /** Aborts when the attempt is stopped, and when this is closed. */
  get signal(): AbortSignal {
    return this.#download.signal;
  }

  /** Whether that was a replica in place, which will now be fetched instead. */
  distrust(path: string): boolean {
    this.#faultyPaths.add(path);
    return this.#replicaPaths.has(path);
  }

  /** An extent may reach beyond its range. */
  async stage(ranges: FileRange[], spool: Spool): Promise<Extent[]> {
    await this.#locate(ranges);
    const parts = ranges.flatMap((range) => this.#partsOf(range));
    const fetches = new Semaphore(FETCHES_AT_ONCE);
    const stageGroup = (group: Part[]): Promise<Extent[]> =>
      fetches.run(async () => {
        this.#download.signal.throwIfAborted();
        const [first] = group as [Part];
        return isSmall(first.block) ? this.#stageSmall(group, spool) : [await this.#stagePart(first, spool)];
      });
    return (await allOf([...inGroups(parts, ({ block }) => block.sizeBytes)].map(stageGroup))).flat();
  }

  /** How much of these ranges lies in blocks that came from other nodes. */
  remoteBytesOf(ranges: FileRange[]): number {
    return ranges
      .flatMap((range) => this.#partsOf(range))
      .reduce(
        (sum, { block, start, end }) => sum + (this.#remoteBlockIds.has(block.id) ? end - start : 0),
        0,
      );
  }

  close(): Promise<void> {
    return this.#download.close();
  }

  async #locate(ranges: FileRange[]): Promise<void> {
    const { cluster } = this.#site;
    const { signal } = this.#download;
    const unknown = ranges.map(({ path }) => fileIdOf(path)).filter((id) => !this.#files.has(id));
    for (const [id, file] of await locateNearby(cluster, unknown, signal))
      if (!this.#files.has(id)) this.#files.set(id, file);
    for (const { path, end } of ranges) {
      const fileId = fileIdOf(path);
      const file = this.#files.get(fileId) as LocatedFile;
      // This node may not have heard yet of an append that the job counts in.
      file.sizeBytes = Math.max(file.sizeBytes, end);
      await this.#download.locateUpTo(file, end, (position) =>
        askNearest((stale) => cluster.call(locatePosition, { fileId, position, stale }, { signal })),
      );
    }
  }

  #partsOf({ path, start, end }: FileRange): Part[] {
    const file = this.#files.get(fileIdOf(path));
    if (file === undefined) return [];
    const parts: Part[] = [];
    let blockStart = 0;
    for (const block of file.blocks) {
      const common = { start: Math.max(start, blockStart), end: Math.min(end, blockStart + block.sizeBytes) };
      if (common.start < common.end) parts.push({ path, ...common, file, block, blockStart });
      blockStart += block.sizeBytes;
    }
    return parts;
  }

  #isHeldHere({ holders }: LocatedBlock): boolean {
    return holders[0]?.id === this.#site.nodeId();
  }

  async #stagePart(part: Part, spool: Spool): Promise<Extent> {
    const { path: locator, block, blockStart } = part;
    const replica = await findReplica(this.#site.blocksFolder, block);
    if (replica && !this.#faultyPaths.has(replica.path)) {
      this.#replicaPaths.add(replica.path);
      return { locator, start: blockStart, end: blockStart + block.sizeBytes, ...replica };
    }
    return this.#fetch([part], spool);
  }

  /** The parts follow each other in one file. */
  async #fetch(parts: Part[], spool: Spool): Promise<Extent> {
    const { path: locator, start, file } = parts[0]!;
    const { end } = parts.at(-1)!;
    for (const { block } of parts)
      if (!(isSmall(block) && this.#isHeldHere(block))) this.#remoteBlockIds.add(block.id);
    const offset = spool.claim(end - start);
    let position = offset;
    for await (const bytes of this.#download.read(file, start, end)) {
      await spool.write(bytes, position);
      position += bytes.length;
    }
    return { locator, start, end, path: spool.path, offset };
  }

  /** Small blocks share their requests, and one write. */
  async #stageSmall(parts: Part[], spool: Spool): Promise<Extent[]> {
    const found = await this.#download.tryBlocks([...new Set(parts.map(({ block }) => block))]);
    const extents: Extent[] = [];
    // Blocks that compaction has joined go missing together, and one read then finds them all.
    for (const stretch of stretchesOf(parts.filter(({ block }) => !found.has(block.id))))
      extents.push(await this.#fetch(stretch, spool));
    const arrived = parts.filter(({ block }) => found.has(block.id));
    const bytes = Buffer.concat(
      arrived.map(({ block, blockStart, start, end }) =>
        (found.get(block.id) as Buffer).subarray(start - blockStart, end - blockStart),
      ),
    );
    let offset = spool.claim(bytes.length);
    await spool.write(bytes, offset);
    for (const { path: locator, start, end, block } of arrived) {
      if (!this.#isHeldHere(block)) this.#remoteBlockIds.add(block.id);
      const last = extents.at(-1);
      const goesOn =
        last?.locator === locator && last.end === start && last.offset + start - last.start === offset;
      if (goesOn && last.path === spool.path) last.end = end;
      else extents.push({ locator, start, end, path: spool.path, offset });
      offset += end - start;
    }
    return extents;
  }
}
