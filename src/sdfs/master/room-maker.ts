// Makes room on full disks for a write that would otherwise be refused. Retired files, which only wait for their
// readers' grace, go first, then jobs' kept work, and then the oldest versions in the trash. A file that somebody may be
// reading is waited for, but for no longer than the grace, and is then passed over.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { MIB, type BackgroundTasks } from '../../base/index.ts';
import { isLive } from '../../membership/member.ts';
import { slicesOf } from '../batches.ts';
import type { Space } from '../blocks/methods.ts';
import { recordBytes } from '../blocks/record.ts';
import { callMember, membersById, type SdfsContext } from '../context.ts';
import { majorityOf, type RoomAnswer, type RoomRequest } from '../methods.ts';
import { sweepReplicas } from '../peer-methods.ts';
import { fileIdOf, ownersOf, type Block, type StoredFile } from '../state/block-table.ts';
import type { OldVersion } from '../state/trash.ts';
import { Deadlines } from '../timings.ts';
import type { TrashExpiry } from './trash-expiry.ts';

const FILES_PER_STEP = 2000;
const SWEEP_TIMEOUT_MS = 3000;
/** Some file systems show freed space only with their next commit, which can take five seconds. */
const SPACE_LAG_MS = 6000;
const POLL_MS = 200;
const FORGET_EVERY_MS = 1000;

interface Eviction {
  nodeIds: string[];
  files: StoredFile[];
  versions: OldVersion[];
}

function roomOf({ freeBytes, overdrawnBytes }: Space): number {
  return freeBytes - overdrawnBytes;
}

/** Whether the disk shows most of what was deleted as free, or as taken by new replicas. */
function showsFreedSpace(before: Space, after: Space): boolean {
  const deletedBytes = before.stored.sizeBytes - after.stored.sizeBytes;
  return deletedBytes < MIB || roomOf(after) - roomOf(before) >= deletedBytes / 2;
}

export class RoomMaker {
  readonly #context: SdfsContext;
  readonly #background: BackgroundTasks;
  readonly #expiry: TrashExpiry;
  readonly #nowMs: () => number;
  readonly #graceMs: number;
  readonly #readers: Deadlines;
  /** Until this time every file may have readers, because a new master does not know what was looked up before it. */
  readonly #knowsReadersFromMs: number;
  #isBusy = false;

  constructor(
    context: SdfsContext,
    background: BackgroundTasks,
    expiry: TrashExpiry,
    nowMs: () => number,
    graceMs: number,
  ) {
    this.#context = context;
    this.#background = background;
    this.#expiry = expiry;
    this.#nowMs = nowMs;
    this.#graceMs = graceMs;
    this.#readers = new Deadlines(graceMs);
    this.#knowsReadersFromMs = nowMs() + graceMs;
    background.repeat('forget silent readers', () => {
      for (const id of this.#readers.expired(nowMs(), Infinity)) this.#readers.forget(id);
      return FORGET_EVERY_MS;
    });
  }

  noteReader(fileId: string): void {
    this.#readers.renew(fileId, this.#nowMs());
  }

  /** Answers one request at a time, since each has to see the room that the one before has made. */
  async answer(request: RoomRequest): Promise<RoomAnswer> {
    if (this.#isBusy) return 'wait';
    this.#isBusy = true;
    try {
      return await this.#answer(request);
    } catch (error) {
      // This node is no longer the master, so the writer is told to ask again and reaches the next one.
      if (this.#background.signal.aborted) return 'wait';
      throw error;
    } finally {
      this.#isBusy = false;
    }
  }

  async #answer(request: RoomRequest): Promise<RoomAnswer> {
    const context = this.#context;
    await context.confirmMaster();
    const writableIds = context
      .members()
      .flatMap((member) => (isLive(member) && !member.isLeaving ? member.id : []));
    const spaces = await this.#sweep(writableIds);
    // A new master waits even if the writer has waited long at the last one, or it would pass over every file.
    const mayWait =
      request.waitedMs < this.#graceMs + 2 * FORGET_EVERY_MS || this.#nowMs() < this.#knowsReadersFromMs;
    if (mayWait && spaces.size < writableIds.length) return 'wait';
    const choice = await this.#choose(request, spaces, mayWait);
    if (choice === 'changed') return 'wait';
    if (!choice) return 'none';
    if (choice.files.length === 0) return 'made';
    if (choice.files.some((file) => this.#mayBeRead(file))) return 'wait';
    await this.#free(choice);
    return (await this.#awaitFreedSpace(choice.nodeIds, spaces)) ? 'made' : 'none';
  }

  #mayBeRead(file: StoredFile): boolean {
    return this.#nowMs() < this.#knowsReadersFromMs || this.#readers.has(fileIdOf(file));
  }

  /** It gives `changed` if kept work has gone, so that the disks have to be measured again. */
  async #choose(
    request: RoomRequest,
    spaces: Map<string, Space>,
    mayWait: boolean,
  ): Promise<Eviction | 'changed' | undefined> {
    const { retired, trash, holds } = this.#context.namespace;
    const planner = new RoomPlanner(request, new Map([...spaces].map(([id, space]) => [id, roomOf(space)])));
    const { read = [], unread = [] } = Object.groupBy(retired.values(), (file) =>
      this.#mayBeRead(file) ? 'read' : 'unread',
    );
    /** Returns how many of the files were needed. */
    const offer = async (files: StoredFile[]): Promise<number> => {
      let count = 0;
      for (const file of files) {
        if (planner.isDone) break;
        const isHeld = holds.ownerCountOf(fileIdOf(file)) > 0 || (!mayWait && this.#mayBeRead(file));
        if (!isHeld) planner.offer(file);
        if (++count % FILES_PER_STEP === 0) await nextTurn();
      }
      return count;
    };
    await offer([...unread, ...read]);
    if (!planner.isDone && (await this.#context.keptWork?.makeRoom(planner.lackingBytes()))) return 'changed';
    const versions = [...trash.oldestFirst()];
    const offeredCount = await offer(versions.map(({ file }) => file));
    const choice = planner.choice();
    if (!choice) return undefined;
    const offered = versions.slice(0, offeredCount);
    return {
      nodeIds: choice.nodeIds,
      files: [...choice.files],
      versions: offered.filter(({ file }) => choice.files.has(file)),
    };
  }

  async #free({ nodeIds, files, versions }: Eviction): Promise<void> {
    const context = this.#context;
    const members = membersById(context);
    const addresses = nodeIds.map((id) => members.get(id)?.address ?? id).join(', ');
    await this.#expiry.drop(versions, `before their time, to make room for a write on ${addresses}`, true);
    for (const slice of slicesOf(files, FILES_PER_STEP)) {
      // A reader may have looked a version up just before it was dropped.
      const fileIds = slice.filter((file) => !this.#mayBeRead(file)).map(fileIdOf);
      await context.commit({
        type: 'sdfs.reclaim',
        fileIds: fileIds.filter((id) => context.namespace.retired.has(id)),
      });
    }
  }

  /**
   * Returns false if deleting frees nothing, as on a file system with snapshots. Dropping more would then be in vain.
   */
  async #awaitFreedSpace(nodeIds: string[], before: Map<string, Space>): Promise<boolean> {
    for (
      const endMs = this.#nowMs() + SPACE_LAG_MS;
      this.#nowMs() < endMs;
      await this.#background.pause(POLL_MS)
    ) {
      const spaces = await this.#sweep(nodeIds);
      if ([...spaces].every(([id, space]) => showsFreedSpace(before.get(id)!, space))) return true;
    }
    return false;
  }

  /** Returns the space of the nodes that answer, once they have deleted every replica that was freed so far. */
  async #sweep(nodeIds: string[]): Promise<Map<string, Space>> {
    const { position } = this.#context.namespace;
    const options = { signal: this.#background.signal, timeoutMs: SWEEP_TIMEOUT_MS };
    const spaces = new Map<string, Space>();
    const ask = async (id: string): Promise<void> => {
      spaces.set(id, await callMember(this.#context, id, sweepReplicas, position, options));
    };
    await Promise.allSettled(nodeIds.map(ask));
    return spaces;
  }
}

/**
 * Chooses what to give up so that a write fits. Files are offered in the order in which they should go. A block counts
 * only once every file that shares it has been offered, and only files that help are chosen.
 */
class RoomPlanner {
  readonly #request: RoomRequest;
  /** The room that each writable node would have if all the offered files were gone. */
  readonly #rooms: Map<string, number>;
  /** For each shared block, how many of its files have been offered. */
  readonly #offerCounts = new Map<Block, number>();
  /** For each node that refused, the blocks that must go for it to have the room. */
  readonly #blocksToFree = new Map<string, Block[]>();
  /** The nodes that have refused, in the order in which they come to have the room. */
  readonly #satisfiedIds: string[];

  constructor(request: RoomRequest, rooms: ReadonlyMap<string, number>) {
    this.#request = request;
    this.#rooms = new Map(rooms);
    for (const id of request.nodeIds) if (rooms.has(id)) this.#blocksToFree.set(id, []);
    this.#satisfiedIds = this.#idsWith(request.sizeBytes);
  }

  /** Whether offering more would change nothing. */
  get isDone(): boolean {
    return this.#satisfiedIds.length >= this.#request.neededCount && this.#fitsWhole();
  }

  /** What each node lacks. While the whole write does not fit, that is the room to hold all of it. */
  lackingBytes(): Map<string, number> {
    const { sizeBytes, whole } = this.#request;
    const lacking = new Map<string, number>();
    for (const [id, roomBytes] of this.#rooms) {
      const forBlock = this.#blocksToFree.has(id) ? sizeBytes : -Infinity;
      const forWhole =
        whole && !this.#fitsWhole() ? whole.sizeBytes - (whole.storedBytes[id] ?? 0) : -Infinity;
      const wantedBytes = Math.max(forBlock, forWhole);
      if (wantedBytes > roomBytes) lacking.set(id, wantedBytes - roomBytes);
    }
    return lacking;
  }

  offer(file: StoredFile): void {
    const { sizeBytes } = this.#request;
    for (const block of file.blocks) {
      if (block.sharers) {
        const count = (this.#offerCounts.get(block) ?? 0) + 1;
        this.#offerCounts.set(block, count);
        if (count <= block.sharers.length) continue;
      }
      for (const id of block.group.holderIds) {
        const before = this.#rooms.get(id);
        if (before === undefined) continue;
        const after = before + recordBytes(block);
        this.#rooms.set(id, after);
        if (before >= sizeBytes || !this.#blocksToFree.has(id)) continue;
        this.#blocksToFree.get(id)!.push(block);
        if (after >= sizeBytes) this.#satisfiedIds.push(id);
      }
    }
  }

  /** Returns the nodes that get the room and the files that go for it, or undefined if the write would fail anyway. */
  choice(): { nodeIds: string[]; files: Set<StoredFile> } | undefined {
    const { neededCount, leastBytes } = this.#request;
    const nodeIds = [...new Set([...this.#satisfiedIds, ...this.#idsWith(leastBytes)])].slice(0, neededCount);
    if (nodeIds.length < neededCount || !this.#fitsWhole()) return undefined;
    return {
      nodeIds,
      files: new Set(nodeIds.flatMap((id) => this.#blocksToFree.get(id)!.flatMap(ownersOf))),
    };
  }

  #idsWith(sizeBytes: number): string[] {
    return [...this.#blocksToFree.keys()].filter((id) => this.#rooms.get(id)! >= sizeBytes);
  }

  /**
   * A writer makes every replica while it can. So either all replicas must fit, or most nodes must each hold
   * everything.
   */
  #fitsWhole(): boolean {
    if (!this.#request.whole) return true;
    const { sizeBytes, replicas, storedBytes } = this.#request.whole;
    let totalBytes = 0;
    let ampleCount = 0;
    for (const [id, roomBytes] of this.#rooms) {
      const shareBytes = Math.min(Math.max(roomBytes, 0) + (storedBytes[id] ?? 0), sizeBytes);
      totalBytes += shareBytes;
      if (shareBytes === sizeBytes) ampleCount++;
    }
    return totalBytes >= replicas * sizeBytes || ampleCount >= majorityOf(replicas);
  }
}
