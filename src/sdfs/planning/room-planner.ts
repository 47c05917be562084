// Chooses what to give up so that a write fits. Files are offered in the order in which they should go. A block
// counts only once every file that shares it has been offered, and only files that help are chosen.

import { recordBytes } from '../blocks/record.ts';
import { majorityOf, type RoomRequest } from '../room-methods.ts';
import { ownersOf, type Block, type StoredFile } from '../state/block-table.ts';

export class RoomPlanner {
  readonly #request: RoomRequest;
  /** Of every node that takes replicas: its room, were all that has been offered gone. */
  readonly #rooms: Map<string, number>;
  /** Of shared blocks: how many of their files have been offered. */
  readonly #offerCounts = new Map<Block, number>();
  /** For each node that refused, the blocks that must go for it to have the room. */
  readonly #doomed = new Map<string, Block[]>();
  /** The nodes that have refused, in the order in which they come to have the room. */
  readonly #satisfiedIds: string[];

  constructor(request: RoomRequest, rooms: ReadonlyMap<string, number>) {
    this.#request = request;
    this.#rooms = new Map(rooms);
    for (const id of request.nodeIds) if (rooms.has(id)) this.#doomed.set(id, []);
    this.#satisfiedIds = this.#idsWith(request.sizeBytes);
  }

  /** Whether offering more would change nothing. */
  get isDone(): boolean {
    return this.#satisfiedIds.length >= this.#request.neededCount && this.#fitsWhole();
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
        if (before >= sizeBytes || !this.#doomed.has(id)) continue;
        this.#doomed.get(id)!.push(block);
        if (after >= sizeBytes) this.#satisfiedIds.push(id);
      }
    }
  }

  /** The nodes that get the room and the files that go for it, unless the write would fail anyway. */
  choice(): { nodeIds: string[]; files: Set<StoredFile> } | undefined {
    const { neededCount, leastBytes } = this.#request;
    const nodeIds = [...new Set([...this.#satisfiedIds, ...this.#idsWith(leastBytes)])].slice(0, neededCount);
    if (nodeIds.length < neededCount || !this.#fitsWhole()) return undefined;
    return { nodeIds, files: new Set(nodeIds.flatMap((id) => this.#doomed.get(id)!.flatMap(ownersOf))) };
  }

  #idsWith(sizeBytes: number): string[] {
    return [...this.#doomed.keys()].filter((id) => this.#rooms.get(id)! >= sizeBytes);
  }

  /** A writer makes all the replicas while it can. So they all must fit, or most nodes must each hold everything. */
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
