// Stands in for the threads that keep the Raft log and small blocks in SQLite, and for the files of large blocks.
// Simulated blocks are all small, so there are no such files.

import { NOTHING_STORED, type Write } from '../../../src/raft/protocol.ts';
import type { Row } from '../../../src/sdfs/blocks/row-table.ts';
import { DiskQueue } from '../disk.ts';
import { world } from '../world.ts';

export class LogStore {
  readonly #disk = world.running.machine.disk;
  readonly #queue = new DiskQueue();

  load() {
    return this.#queue.read(() => (this.#disk.log ??= NOTHING_STORED));
  }

  write(write: Write) {
    return this.#queue.write(() => {
      const before = this.#disk.log!;
      this.#disk.checkRoom();
      this.#disk.writeLog(write);
      world.safety.checkLog(this.#disk, before);
    });
  }

  readPiece(snapshotId: number, number: number) {
    return this.#queue.read(() => this.#disk.pieces.get(snapshotId)?.[number]);
  }

  shrink() {
    return this.#queue.read(() => undefined);
  }

  close() {
    return this.#queue.read(() => undefined);
  }
}

const CHANGES = ['put', 'delete', 'setAside', 'release'];

function usageOf(records: Iterable<Buffer>) {
  const all = [...records];
  return { blockCount: all.length, sizeBytes: all.reduce((sum, { length }) => sum + length, 0) };
}

export const startRowThread = () => undefined;

export class Rows {
  readonly #machine = world.running.machine;
  readonly #disk = this.#machine.disk;
  readonly #queue = new DiskQueue();

  call(name: string, ...args: unknown[]) {
    const work = () => this[name](...args);
    return CHANGES.includes(name) ? this.#queue.write(work) : this.#queue.read(work);
  }

  open() {}

  async close() {}

  put(rows: Row[]) {
    this.#disk.checkRoom();
    for (const { id, record } of rows) {
      this.#disk.blocks.set(id, Buffer.from(record));
      this.#disk.rottenIds.delete(id);
      world.safety.noteReplica(id, this.#disk);
    }
  }

  get(ids: string[]) {
    return ids.map((id) => this.#disk.blocks.get(id));
  }

  list(after: string, limit: number) {
    return [...this.#disk.blocks.keys()]
      .filter((id) => id > after)
      .sort()
      .slice(0, limit);
  }

  delete(ids: string[]) {
    const { blocks, rottenIds } = this.#disk;
    const usage = usageOf(ids.flatMap((id) => blocks.get(id) ?? []));
    for (const id of ids) {
      if (this.#disk.hasSound(id)) world.safety.checkDeletion(id, this.#machine);
      blocks.delete(id);
      rottenIds.delete(id);
    }
    return usage;
  }

  setAside(ids: string[]) {
    const { blocks, aside } = this.#disk;
    for (const id of ids) if (blocks.has(id)) aside.set(id, blocks.get(id)!);
    return this.delete(ids);
  }

  release() {
    const usage = usageOf(this.#disk.aside.values());
    this.#disk.aside.clear();
    return usage;
  }

  usage() {
    return { stored: usageOf(this.#disk.blocks.values()), aside: usageOf(this.#disk.aside.values()) };
  }
}

const NONE = { blockCount: 0, sizeBytes: 0 };

export const SHARD_COUNT = 1;
export const findReplica = async () => undefined;
export const syncFolder = async () => undefined;
export { sumUsage } from '../../../src/sdfs/blocks/block-files.ts';

export class BlockFiles {
  prepare = async () => undefined;
  list = async () => [];
  delete = async () => NONE;
  setAside = async () => NONE;
  release = async () => NONE;
  usage = async () => ({ stored: NONE, aside: NONE });
}
