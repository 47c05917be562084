// A scratch file for bytes that an attempt has fetched. Several fetches may fill it at once, each its own part.

import { open, rm, type FileHandle } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { KIB, MIB, Semaphore, allOf } from '../../base/index.ts';
import { isRpcError } from '../../net/index.ts';
import {
  Download,
  MAX_BLOCKS_PER_REQUEST,
  findReplica,
  inGroups,
  isSmall,
  locateIds,
  locatePosition,
  type Cluster,
  type LocatedBlock,
  type LocatedFile,
} from '../../sdfs/index.ts';
import {
  FORMAT_MARK_BYTES,
  checkReserve,
  formatOf,
  refusalOf,
  type Extent,
  type FileRange,
  type InputRequest,
  type Piece,
} from '../../workers/index.ts';
import { parseLocator } from '../locators.ts';
import { HOLDER_MAX_WAIT_MS, type InputFormat, type ProbedFile } from './methods.ts';

export class Spool {
  readonly path: string;
  readonly #reserveBytes: number;
  #file: Promise<FileHandle> | undefined;
  #sizeBytes = 0;

  constructor(path: string, reserveBytes: number) {
    this.path = path;
    this.#reserveBytes = reserveBytes;
  }

  /** Sets aside the next part, and returns where it starts. */
  claim(sizeBytes: number): number {
    return (this.#sizeBytes += sizeBytes) - sizeBytes;
  }

  async write(bytes: Buffer, offset: number): Promise<void> {
    const file = await (this.#file ??= open(this.path, 'wx'));
    for (let done = 0; done < bytes.length;)
      done += (await file.write(bytes, done, bytes.length - done, offset + done)).bytesWritten;
    checkReserve(this.path, this.#reserveBytes);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await (await this.#file?.catch(() => undefined))?.close();
  }
}

// Brings ranges of SDFS files within one attempt's reach. This node's large replicas are read where they lie,
// and all else is copied into a spool, from whichever holder has it sound.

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

// Supplies a maple task's input in windows, one ahead of the task, so that fetching overlaps with computing
// and the scratch that it takes does not grow with the split. The task may also ask outside its pieces: for a
// header, for the end of its last line, or to number a line.

const WINDOW_BYTES = 8 * MIB;
const OUTSIDE_WINDOW_BYTES = MIB;
/** A piece's last line usually ends within this much after it. */
const OVERHANG_BYTES = 64 * KIB;
/** The start of a piece, its end, the file's header, and the window ahead. */
const MAX_WINDOWS = 4;

interface Window {
  ranges: FileRange[];
  /** Where reading will go on after it. */
  next: Place | undefined;
  spoolPath: string;
  extents: Promise<Extent[]>;
}

interface Place {
  piece: number;
  position: number;
}

/** A task reads the byte before its piece, to see whether a line starts there. */
function reachOf({ file, start, end }: Piece): FileRange {
  return {
    path: file.path,
    start: Math.max(start - 1, 0),
    end: Math.min(end + OVERHANG_BYTES, file.sizeBytes),
  };
}

export class SplitSupplier {
  readonly #pieces: Piece[];
  readonly #stored: StoredInput;
  readonly #newSpool: () => Spool;
  /** The most recently used comes last. */
  #windows: Window[] = [];

  constructor(pieces: Piece[], stored: StoredInput, newSpool: () => Spool) {
    this.#pieces = pieces;
    this.#stored = stored;
    this.#newSpool = newSpool;
    const first = this.#startOf(0);
    if (first) this.#windowAt(first);
  }

  async extentsFor({ piece = 0, position, faultyPath }: InputRequest): Promise<Extent[]> {
    if (faultyPath !== undefined && this.#stored.distrust(faultyPath)) this.#keepOnly(0);
    const { next, extents } = this.#windowAt({ piece, position });
    const ready = await extents;
    if (next) this.#windowAt(next);
    return ready;
  }

  #startOf(index: number): Place | undefined {
    // An empty file has nothing to fetch, and may have no object.
    while (this.#pieces[index]?.file.sizeBytes === 0) index++;
    const piece = this.#pieces[index];
    return piece && { piece: index, position: reachOf(piece).start };
  }

  #windowAt(place: Place): Window {
    const { file } = this.#pieces[place.piece] as Piece;
    const holdsPlace = ({ path, start, end }: FileRange): boolean =>
      path === file.path && start <= place.position && place.position < end;
    const window = this.#windows.find(({ ranges }) => ranges.some(holdsPlace)) ?? this.#open(place);
    this.#windows = [...this.#windows.filter((other) => other !== window), window];
    this.#keepOnly(MAX_WINDOWS);
    return window;
  }

  #keepOnly(count: number): void {
    for (const { extents, spoolPath } of this.#windows.splice(0, Math.max(this.#windows.length - count, 0)))
      // What this leaves goes with the attempt's folder.
      extents.finally(() => rm(spoolPath, { force: true })).catch(() => undefined);
  }

  /** A window takes in the pieces that follow while it has room, so small files share their requests. */
  #cut(from: Place): Pick<Window, 'ranges' | 'next'> {
    const piece = this.#pieces[from.piece] as Piece;
    const reach = reachOf(piece);
    if (from.position < reach.start || from.position >= reach.end) {
      const end = Math.min(from.position + OUTSIDE_WINDOW_BYTES, piece.file.sizeBytes);
      return { ranges: [{ path: reach.path, start: from.position, end }], next: undefined };
    }
    const ranges: FileRange[] = [];
    let next: Place | undefined = from;
    for (let roomBytes = WINDOW_BYTES; next && roomBytes > 0 && ranges.length < MAX_BLOCKS_PER_REQUEST;) {
      const { path, end: reachEnd } = reachOf(this.#pieces[next.piece] as Piece);
      const end: number = Math.min(next.position + roomBytes, reachEnd);
      ranges.push({ path, start: next.position, end });
      roomBytes -= end - next.position;
      next = end < reachEnd ? { piece: next.piece, position: end } : this.#startOf(next.piece + 1);
    }
    return { ranges, next };
  }

  #open(place: Place): Window {
    const { ranges, next } = this.#cut(place);
    const spool = this.#newSpool();
    const extents = this.#stored.stage(ranges, spool).finally(() => spool[Symbol.asyncDispose]());
    // A failure matters only if the task comes to ask for this window.
    extents.catch(() => undefined);
    return { ranges, next, spoolPath: spool.path, extents };
  }
}

// Tells the master how files must be read, before it cuts them into splits.

const READS_AT_ONCE = 8;

export async function probeFormats(
  cluster: Cluster,
  inputs: ProbedFile[],
  encoding: string | undefined,
  signal: AbortSignal,
): Promise<(InputFormat | null)[]> {
  const files = await locateNearby(
    cluster,
    inputs.map(({ fileId }) => fileId),
    signal,
  );
  const download = new Download(cluster, { signal, maxWaitMs: HOLDER_MAX_WAIT_MS });
  const probe = async ({ fileId, name }: ProbedFile): Promise<InputFormat | null> => {
    const file = files.get(fileId);
    try {
      const head = file ? await buffer(download.read(file, 0, FORMAT_MARK_BYTES)) : Buffer.alloc(0);
      return refusalOf(name, head) === undefined ? formatOf(head, encoding, name) : null;
    } catch (error) {
      if (isRpcError(error, 'unreadable')) return null;
      throw error;
    }
  };
  const reads = new Semaphore(READS_AT_ONCE);
  return Promise.all(inputs.map((input) => reads.run(() => probe(input)))).finally(() => download.close());
}
